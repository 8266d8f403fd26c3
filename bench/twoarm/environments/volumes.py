"""Tells whether a cached volume still holds what it was filled with."""

from collections.abc import Collection

from twoarm.core.storage import write_durably
from twoarm.sandbox.interface import BoxSpec, Mount, Sandbox, SandboxError
from twoarm.sandbox.store import CONTENTS

_LISTING_SECONDS = 900
# As git does, it goes by each file's size, time and mode, since reading gigabytes at every start would take too long.
_LIST = """
for folder; do
  cd "$folder"
  find . ! -type d -exec stat -c '%n %s %y %a' {} + >/tmp/listing
  LC_ALL=C sort -o /tmp/listing /tmp/listing
  sha256sum /tmp/listing
done
"""


def record_new(sandbox: Sandbox) -> None:
    """Notes what is in each volume that has been filled since the last call."""
    damaged_among(
        sandbox, [volume for volume in sandbox.store.in_use if not sandbox.store.note(volume, CONTENTS).exists()]
    )


def damaged_among(sandbox: Sandbox, volumes: Collection[str]) -> set[str]:
    """A volume of which there is no note yet gets one."""
    damaged = {volume for volume in volumes if not sandbox.store.holds(volume)}
    mounts = [Mount(volume, f"/opt/volume-{number}") for number, volume in enumerate({*volumes} - damaged)]
    if not mounts:
        return damaged
    with sandbox.open(BoxSpec(mounts=mounts)) as box:
        result = box.run(["sh", "-ec", _LIST, "sh", *(mount.path for mount in mounts)], _LISTING_SECONDS)
    if not result.ok:
        raise SandboxError(f"The cache could not be read. Run `twoarm clean --max-size 0`.\n{result.summary()}")
    for mount, listing in zip(mounts, result.stdout.splitlines(), strict=True):
        note, stamp = sandbox.store.note(mount.volume, CONTENTS), f"{sandbox.store.stamp(mount.volume)}\n".encode()
        # Another twoarm, with another cache, may have filled it again.
        if not (note.exists() and note.read_bytes().startswith(stamp)):
            write_durably(note, stamp + listing)
        elif note.read_bytes() != stamp + listing:
            damaged.add(mount.volume)
    return damaged
