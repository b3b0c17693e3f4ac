"""The patterns that name a program's own log files."""

FilePatterns = list[str]
