"""The volume's format: one writer, one reader."""
