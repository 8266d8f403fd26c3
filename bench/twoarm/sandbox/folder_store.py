"""bubblewrap's volumes, which are folders in the cache."""

from pathlib import Path

from twoarm.core.cache import cache_folder, remove_tree, size_of
from twoarm.sandbox.confinement import remove_cgroups
from twoarm.sandbox.store import COMPLETE, Store


class FolderStore(Store):
    def __init__(self, switch_user: bool) -> None:
        # The two ways of running give files different owners.
        self.root = cache_folder("twoarm-volumes-as-root" if switch_user else "twoarm-volumes")
        super().__init__(str(self.root))

    def path(self, volume: str) -> Path:
        return self.root / volume

    def _is_complete(self, volume: str) -> bool:
        return self.path(volume).is_dir() and self.path(volume + COMPLETE).exists()

    def _mark_complete(self, volume: str) -> None:
        self.path(volume + COMPLETE).touch()

    def stamp(self, volume: str) -> str:
        return f"{self.root} {self.path(volume + COMPLETE).stat().st_mtime_ns}"

    def remove(self, volume: str) -> None:
        self.path(volume + COMPLETE).unlink(missing_ok=True)
        remove_tree(self.path(volume))

    def sizes(self) -> dict[str, int]:
        return {path.name: size_of(path) for path in self.root.iterdir() if path.is_dir()}

    def remove_leftovers(self, owner: str) -> None:
        remove_cgroups(owner)
