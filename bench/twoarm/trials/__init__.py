"""Runs a frozen protocol's trials, and records them.

One trial goes through these files, in this order:

    run.py       `twoarm run`: takes the pending trials from schedule.py, round by round
    trial.py     one trial from start to end, with each step written to the ledger
    agent.py     the agent works in its box
    capture.py   its work becomes a patch
    measure.py   its claim, its patch's size and its model calls are read
    score.py     the hidden tests decide, and a loss waits for the reference fix to pass
    checks/      the protocol's checks are answered

blame.py says which endings are not the agent's fault. ledger.py stores events.py's records, and artifacts.py the files.
"""
