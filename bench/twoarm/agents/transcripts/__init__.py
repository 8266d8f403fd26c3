"""What an attempt's model calls show. Evidence never changes a verdict."""
