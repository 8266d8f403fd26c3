# yaml-language-server: $$schema=schemas/study.json
# A study is as private as its repository: it holds code, fixes and transcripts. To publish, use `twoarm export --public`.
version: 1
repository: $repository
${cloned_from}folder: $folder  # to keep to one project of a large repository
toolchain: $toolchain  # python | go | node | custom
sandbox: $sandbox  # auto | bubblewrap | docker
image: $image  # for Docker, with Python, git and make; by default $$TWOARM_IMAGE, else python:3.12-bookworm
# dockerfile: image/Dockerfile  # in place of `image`

# Every setting below is optional. The values shown are the defaults.

# Paths, as in .gitignore, to add to the built-in instruction layer or to exempt from it.
# layer:
#   add: []
#   exempt: []

# The same for test files, which are hidden and put back before scoring.
# tests:
#   add: []
#   exempt: []

# Where pull requests and issues come from: auto (the git remote) | off | OWNER/NAME | https://HOST/OWNER/NAME
# github: auto

# What the tests and the agent need, over what the project's own files state.
# variables: {}
# packages: []  # from conda-forge
# services: null  # such as [postgresql, redis]
# before_tests: null  # a command

# mining:
#   fixes_only: true  # false also takes features, refactorings and chores
#   max_files: 20
#   max_lines: 1000

# validation:
#   passes: 3
#   test_seconds: 10m
#   memory: 4GB
#   scope: changed  # the regression tests: changed | package | suite

$toolchain_settings