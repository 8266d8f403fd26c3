"""From git history to validated tasks. `miner` drives the steps, which read best in this order:

1. `history` groups commits into each `Change` that was merged.
2. `sources` words it, from `trackers` or its own `statement`, and `kind` tells whether it is a fix.
3. `screens` judges it with no sandbox, and gives a `Candidate`. It asks `hindsight`, `quotes` and `file_roles`.
4. `duplicates` passes over one that is already a task, and `validation` runs the tests of the others.
5. `records` writes each `Task`, and decides when one is validated again. `reasons` lists why one may be dropped.

`diffs` and `fix` read a fix's text for these steps.
"""
