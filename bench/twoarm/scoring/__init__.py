"""Judges what an agent left: the hidden tests, its claim, and the size and reach of its patch.

Read `paths` (which changes count), `hidden_tests` (the tree that is tested) and `verdict` (whether they passed).
`claim` reads the STATUS line, and `outcomes` is the table of all that arms can be compared on.
A failure becomes a loss in trials/score.py, once the reference fix has passed the same tests.
"""

# Goes into every lock. Raise it with any change that could alter a verdict, a claim or a patch measure.
# If it could alter one run of the tests, raise the version in mining/validation/validator.py too.
RULES_VERSION = 3
