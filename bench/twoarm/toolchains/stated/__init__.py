"""Reads how a project says that its tests run, in any language. Nothing runs, and only the project's tree is read.

Read `model` (what is found) and `reader` (where it is looked for, and what comes first). A `job` is followed on paper
by a `shell`, which `syntax`, `expansion` and `launchers` serve. The rest each read one kind of file: `github` (with
`expressions`), `gitlab`, `containers`, `make`, `tox`, `python_tasks` and `package_scripts`. `servers` knows databases.
"""
