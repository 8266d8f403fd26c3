"""`twoarm freeze`: writes a lock that discloses every result that came before it."""

from collections.abc import Callable
from contextlib import nullcontext, suppress

from twoarm.core.errors import Refused, TwoarmError
from twoarm.core.storage import sha256, write_durably
from twoarm.core.work import Progress, exclusively
from twoarm.protocol.freeze import Draft, check_runners, draft, unused_tasks
from twoarm.protocol.frozen import Frozen, ProtocolFiles, open_frozen, read_frozen
from twoarm.protocol.lock import Lock
from twoarm.protocol.paths import frozen_protocols
from twoarm.protocol.registration import registration
from twoarm.study.objects import ObjectStore
from twoarm.study.workbench import Workbench, open_workbench
from twoarm.trials.history import with_disclosures

FREEZING = "freezing a protocol of this study"


def freeze(
    files: ProtocolFiles, progress: Progress, jobs: int, preview: Callable[[Frozen], object] | None = None
) -> tuple[Frozen, list[str]]:
    """Also returns notes for the user. A lock is never overwritten: freezing again only checks it."""
    with exclusively(files.study.protocols, FREEZING):
        if not files.lock.exists():
            with open_workbench(files.study, progress) as workbench:
                return _freeze_anew(workbench, files, jobs, preview)
        if not files.registration.exists():
            lock, pins = read_frozen(files)
            write_durably(files.registration, registration(files.name, lock, pins.lock_sha256))
        frozen = open_frozen(files)
        with frozen.workbench(progress) as workbench:
            frozen.check_against(workbench)
        if preview:
            preview(frozen)
        note = f"Tasks mined since the freeze are not in it. `twoarm amend {files.name} --new-tasks` adds them."
        return frozen, [note] if unused_tasks(frozen) else []


def _freeze_anew(
    workbench: Workbench, files: ProtocolFiles, jobs: int, preview: Callable[[Frozen], object] | None
) -> tuple[Frozen, list[str]]:
    refuse_orphans(files)
    # A pilot that went on past the freeze would have trials that the lock does not disclose.
    with exclusively(files.pilots, f"running a pilot of `{files.name}`") if files.pilots.exists() else nullcontext():
        store_earlier_objects(workbench)
        drafted = draft(workbench, files, jobs)
        if preview:
            preview(drafted.frozen)
        check_runners(workbench, drafted.frozen.experiment)
        return write_lock(workbench, drafted, drafted.frozen.lock), drafted.notes


def store_earlier_objects(workbench: Workbench) -> None:
    """For the protocols that an earlier release froze, while the repository is at hand."""
    for paths in frozen_protocols(workbench.study.root):
        with suppress(TwoarmError):  # a command on that protocol says what is wrong with it
            if not ObjectStore(workbench.study).holding(sha256(paths.lock.read_bytes())):
                open_frozen(ProtocolFiles(workbench.study, paths.name)).store_objects(workbench.repository)


def refuse_orphans(files: ProtocolFiles) -> None:
    """What belongs to a lock that is gone must not pass to a new one."""
    if any(files.results.glob("*/*-attempt*")) or files.ledger.exists():
        raise Refused(f"{files.results} holds results, but {files.lock} is gone. Restore it, or use a new name.")
    for path in (files.timestamp, files.witnesses):
        if path.exists():
            raise Refused(f"{path} attests to {files.lock}, which is gone. Restore it, or use a new name.")


def write_lock(workbench: Workbench, drafted: Draft, lock: Lock) -> Frozen:
    """The lock comes last, so that a crash leaves a protocol either frozen whole or not frozen."""
    files = drafted.frozen.files
    lock = with_disclosures(files, lock)
    content = lock.to_json()
    Frozen(files, lock, sha256(content), drafted.frozen.experiment).store_objects(workbench.repository)
    write_durably(files.pins, drafted.pins.model_copy(update={"lock_sha256": sha256(content)}).to_json())
    write_durably(files.registration, registration(files.name, lock, sha256(content)))
    write_durably(files.lock, content)
    return open_frozen(files)
