"""Isolated places to run commands: one interface, with bubblewrap and Docker behind it."""
