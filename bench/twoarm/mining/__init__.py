"""From git history to validated tasks."""
