"""Agent programs: how each is defined, installed and started, its way to a model, and what its calls show.

Read `runner` (runners/NAME.yaml) and `builtins` (builtin/NAME.yaml), then `install`, `launch` and `final_message`.
`gateway` carries the agent's model calls, and `transcripts` reads them afterwards.
"""
