"""Judges what an agent left: the hidden tests, its claim, and the size and reach of its patch."""

# Goes into every lock. Raise it with any change that could alter a verdict, a claim or a patch measure.
RULES_VERSION = 2
# Raise this too if the change could alter one run of the tests. Every task is then validated again.
EXAM_VERSION = 1
