"""The job's `debug` field."""

from jobscribe.api.schema import Section


class Debug(Section):
    master: bool = False
    """Open the port on the master."""
