"""Runs trials and records them."""
