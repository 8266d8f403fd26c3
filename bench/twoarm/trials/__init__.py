"""Runs a frozen protocol's trials, and records them.

One trial goes through these files, in this order:

    run.py       `twoarm run`: takes the pending trials from schedule.py, round by round
    trial.py     one trial from start to end, with each step written to the ledger
    agent.py     the agent works in its box
    capture.py   its work becomes a patch, with any that places.py finds outside the workspace
    measure.py   its claim, its patch's size and its model calls are read
    score.py     the hidden tests decide, and a loss stands only if the reference fix passes them
    checks/      the protocol's checks are answered

Each step is given an `Attempt` (attempt.py). blame.py says which endings are not the agent's fault. ledger.py stores
the records that events.py defines, and artifacts.py stores an attempt's files.

pace.py decides how many trials run at once. status.py says how a run stands, from the ledger and from what live.py
posts while the run is alive.

remote.py runs the steps on a cluster. carry.py and past_runs.py take over and disclose a study's earlier results.
"""
