"""Gathers what a tree states."""

from twoarm.repository.git import Repository
from twoarm.repository.trees import Tree
from twoarm.toolchains.stated.model import Stated


def read_stated(repository: Repository, tree: Tree, root: str = "", python: str = "") -> Stated:
    """What the tree states for the project in the folder `root`. `python`, such as 3.12, chooses among environments."""
    return Stated()
