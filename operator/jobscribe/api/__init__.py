"""The job's schema and rules."""
