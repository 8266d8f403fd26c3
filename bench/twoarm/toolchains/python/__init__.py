"""Python, with uv, under pytest or a project's own runner for unittest's cases.

`toolchain` runs the tests. `build` makes their environment from `requirements` and `commands` (what a project says),
with `backend` (its own build), `resolver` and `venvs`. `choices` settles by trying what the project leaves open, and
`mends` reads what a failure asks for.
"""
