"""Pure functions from a lock and its ledger to numbers and pages."""
