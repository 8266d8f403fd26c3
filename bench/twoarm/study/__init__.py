"""A study on disk.

`study` has its settings and folders, and `init` makes them. `tasks` and `objects` are its stores of tasks and of frozen
trees. `context` opens its repository and sandbox for a long command.
"""
