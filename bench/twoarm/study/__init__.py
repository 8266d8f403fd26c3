"""A study on disk.

`study` has its settings, projects and folders. `init` makes them, and `add` gives it a further project. `tasks` and
`objects` are its stores of tasks and of frozen trees. `repositories` opens its projects' clones, and `context` opens
those and the sandbox for a long command.
"""
