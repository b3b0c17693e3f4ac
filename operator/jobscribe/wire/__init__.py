"""The protocol between the archive and its sidecars and operator."""
