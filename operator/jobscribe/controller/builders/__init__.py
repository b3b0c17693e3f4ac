"""Pure functions from a job or a claim to the Kubernetes objects that serve it."""
