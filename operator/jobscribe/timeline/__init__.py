"""One picture of a run, from its structured record. docs/timeline.md describes it."""
