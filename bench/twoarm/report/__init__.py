"""Pure functions from a lock and its ledger to numbers and pages.

Start at `write`, which is `twoarm report`: it computes `numbers` and turns them into `pages`, and `tasks` adds
a page for each task.
`analyze` does the same for results from elsewhere, which `inputs` reads.
"""
