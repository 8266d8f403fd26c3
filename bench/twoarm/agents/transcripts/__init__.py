"""What an attempt's model calls show. Evidence never changes a verdict.

`evidence` gathers it, from `exposure` (what reached the model of the layer) and `commands` (what the agent ran).
`conduct` answers the checks `ran` and `skill`, and reads commands with `shell`. `steps` lays it out for a reader.
"""
