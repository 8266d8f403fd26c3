"""Builds a project's environment and runs its tests, in any language.

Read `interface` (what a toolchain does), `environment` (what it builds) and `registry` (which there are). Then
`manager`, which opens boxes, `test_run` and `reports`. Each toolchain has a folder; `custom` is the shortest.
`stated` reads what a project says its tests need, and `setup` gives that to every box.
"""
