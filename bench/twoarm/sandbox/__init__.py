"""Isolated places to run commands: one interface, with bubblewrap and Docker behind it.

Read `interface`, then `choice` and one back end. `supervision` keeps a command's clock and limits for both, `store`
keeps their volumes, `spares` recycles workspaces, `links` is a box's one way out, `console` lets a user in by it, and
`installed` finds what a box must not see.
"""
