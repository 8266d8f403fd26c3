"""Protocols: what users write, what it resolves to, and the lock that freezes it."""
