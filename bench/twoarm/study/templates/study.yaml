version: 1
repository: $repository
sandbox: $sandbox  # auto | bubblewrap | docker
image: $image  # for Docker, with Python, git and make; by default $$TWOARM_IMAGE, else python:3.12-bookworm

# Every setting below is optional. The values shown are the defaults.

# Paths, as in .gitignore, to add to the built-in instruction layer or to exempt from it.
# layer:
#   add: []
#   exempt: []

# The same for test files, which are hidden and put back before scoring.
# tests:
#   add: []
#   exempt: []

# mining:
#   fixes_only: true  # false also takes features, refactorings and chores
#   max_files: 20
#   max_lines: 1000

# validation:
#   passes: 3
#   test_seconds: 10m
#   memory: 4GB

# python:
#   version: null       # such as 3.11; by default, one that suits each commit's date
#   requirements: []    # packages that the tests need and the project does not declare
#   as_of_commit: true  # false for an index that gives no upload dates
