"""Copies the log files that a program writes itself. docs/own-files.md says what is promised."""
