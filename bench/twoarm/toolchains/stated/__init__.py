"""Reads how a project says that its tests run, in any language. Nothing runs, and only the project's tree is read.

1. `model` is what is found. `reader` says where it is looked for, and with `names` what comes first.
2. A `shell` follows each `job` on paper. `syntax`, `expansion` and `launchers` serve it, and `servers` knows databases.
3. `github` (with `expressions` and `matrices`), `gitlab` and `circleci` turn CI's files into jobs.
4. `make`, `tox`, `python_tasks`, `package_scripts` and `containers` each follow some programs into their files.
"""
