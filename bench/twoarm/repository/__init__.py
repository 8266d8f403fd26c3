"""Reads the user's git repository, and never writes to it.

trees     a tree as a dictionary, and changes to it
git       `Repository`, which turns commits into trees, and trees into files and patches
mainline  a branch as the list of what landed on it
patterns  sets of paths, written as in .gitignore
github    where the repository lives, and the token for that host
"""
