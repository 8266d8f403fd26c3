"""The cache that the tests share. Its downloads last from run to run, and nothing else does."""

import os

import platformdirs

from twoarm.core.cache import cache_folder, other_processes, remove_tree
from twoarm.sandbox.bubblewrap import FolderStore

# The volumes of agents, of conda-forge's programs, and of uv with the packages that installers have fetched.
_DOWNLOADS = ("agent-", "conda-", "uv-")


def use_kept_cache():
    """Points twoarm at it, and removes what earlier runs built: a test may have damaged that, or the code changed."""
    os.environ["TWOARM_CACHE"] = os.environ.get("TWOARM_TEST_CACHE") or platformdirs.user_cache_dir("twoarm-tests")
    stores = [FolderStore(switch_user=False), FolderStore(switch_user=True)]
    with other_processes() as others:
        if any(others.values()):  # another run, or the process that started this worker
            return
        remove_tree(cache_folder("answers"))
        for store in stores:
            for path in list(store.root.iterdir()):
                if path.is_dir() and not path.name.startswith(_DOWNLOADS):
                    store.discard(path.name)
