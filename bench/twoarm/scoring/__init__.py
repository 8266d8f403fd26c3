"""Judges what an agent left: the hidden tests, its claim, and the size and reach of its patch."""

# Goes into every lock. Raise it with any change that could alter a verdict, a claim or a patch measure.
# If it could alter one run of the tests, raise the version in mining/validate.py too.
RULES_VERSION = 3
