"""Pure rules from objects and records to findings."""
