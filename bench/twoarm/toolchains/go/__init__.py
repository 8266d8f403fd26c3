"""Go, with its own tools."""
