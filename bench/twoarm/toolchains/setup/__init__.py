"""What every box gets beside its toolchain: variables, conda-forge's packages, servers and a command before the tests.

Read `pinning` (how what a project states and the user's settings become one `Setup`).
"""
