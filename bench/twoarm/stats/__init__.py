"""Pure functions from a table of trials to numbers. docs/statistics.md gives the methods.

Read `criteria` (what counts as shown), then `rates` and `ratios`, which compare arms by the tests in `paired`.
`decision` joins their verdicts on several outcomes.
`power` plans a study. `sequential` is the design that may stop early, and `boundaries` computes its rule.
"""

# Goes into every lock. Raise it with any change that could alter a reported number or verdict.
RULES_VERSION = 1
