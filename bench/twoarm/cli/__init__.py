"""The command line: parse, call, print.

Read `commands`, the table of every command with its options, then `main`, which parses by that table, and `terminal`,
through which all output goes. Each other file does the work of a group of commands. It is imported only when one of
them runs, so help and completion stay quick, and a command loads no other group's libraries.
"""
