"""A study on disk: its settings, its folders and its tasks."""
