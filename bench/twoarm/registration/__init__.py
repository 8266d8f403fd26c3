"""Registering a protocol and holding it to its word. The files follow a protocol's life:

plan, pilot, leave_one_out  before the freeze: power and cost, a few trials, a protocol written for you
freeze, preflight           writing the lock, and what is tried before it
document                    the registration, which is the lock in words
witnesses, timestamp        who else has seen the hash
amend                       a changed protocol, with the results that still hold
bundle, verify              what a stranger needs, and the check that they run
"""
