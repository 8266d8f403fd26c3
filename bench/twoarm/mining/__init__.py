"""From git history to validated tasks. `miner` drives the steps, which read best in this order:

1. `history` groups commits into each `Change` that was merged.
2. `sources` finds what was written about it, in `trackers` or its own `statement`. `kind` tells whether it is a fix.
3. `wording` makes the statement of that and the `changelog`, less the `remedy`, which `insides` helps to find.
4. `screens` judges it with no sandbox, and gives a `Candidate`. It asks `hindsight`, `quotes` and `file_roles`.
5. `duplicates` passes over one that is already a task, and `validation` runs the tests of the others.
6. `records` writes each `Task`, and decides when one is validated again. `reasons` lists why one may be dropped.

`diffs` and `fix` read a fix's text for these steps. `faults` tells when the environment is broken. `survey` and
`task_box` serve `init` and `shell`.
"""
