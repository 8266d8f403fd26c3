"""Tries a gate on history or on saved patches, as a classifier, before a team adopts it.

Read `results` for what a gate can say, then the gates: `gates` has the built-in ones and `command` runs a team's own.
`commits` replays a gate over history, and `patches` over a run's patches.
"""
