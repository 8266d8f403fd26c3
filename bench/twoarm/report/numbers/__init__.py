"""From the lock and the ledger to every number in a report.

Read `trials` (trials.csv), `arms` (what any such table shows) and `summary` (what a registered study adds to that).
`next_study` sizes a study that would decide what this one has left open.
"""
