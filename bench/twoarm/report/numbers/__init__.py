"""From the lock and the ledger to the table of trials, and every number that comes from it."""
