"""The folder that the tap fills and the sidecar empties."""
