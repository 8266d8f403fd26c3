"""From the lock and the ledger to every number in a report.

Read `trials` (trials.csv), `arms` (what any such table shows) and `summary` (what a registered study adds to that).
"""
