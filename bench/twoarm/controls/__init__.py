"""Scripted agents with known right outcomes, run through the real pipeline.

`run` is the command, and inside/agent.py is the script that plays each agent.
"""
