"""What every box gets beside its toolchain: variables, conda-forge's packages, servers and a command before the tests.

Read `pinning` (how what a project states and the user's settings become one `Setup`), with `debian` (apt's names).
Then what a box is given: `variables` and `servers`, and `image` for an exported task.
"""
