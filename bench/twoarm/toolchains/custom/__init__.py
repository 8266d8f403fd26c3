"""Any other project, with the user's own commands.

Read `toolchain`. Then `indexes` (what the set-up may use), `kept` (what stays of it) and `starts` (what `init` offers).
"""
