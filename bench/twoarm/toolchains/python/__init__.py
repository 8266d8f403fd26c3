"""Python, with uv and pytest."""
