"""Answers a protocol's checks about an agent's saved work. No check has a part in `resolved`.

Read `change`, which is all that a check sees of the work, and then `checker`, which tries a trial's checks and records
them. `command`, `failing_test` and `ask` each hold a kind that needs a sandbox, and `tampering` finds a change's edits
to the command that checks it. `ran` and `skill` read the transcript, in agents/transcripts/conduct.py.
"""
