"""Scripted agents with known right outcomes, run through the real pipeline."""
