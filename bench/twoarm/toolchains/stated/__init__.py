"""Reads how a project says that its tests run, in any language. Nothing runs, and only the project's tree is read.

Read `model` (what is found) and `reader` (where it is looked for).
"""
