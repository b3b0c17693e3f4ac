"""The operator: turns jobs into StatefulSets, and keeps their status."""
