"""`twoarm amend`: freezes a changed protocol under a new name, with the results that still hold."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from twoarm.core.errors import BadInput, Refused
from twoarm.core.storage import write_durably
from twoarm.core.text import counted
from twoarm.core.work import Progress, exclusively
from twoarm.protocol.disclosures import Amendment
from twoarm.protocol.freeze import check_runners
from twoarm.protocol.frozen import Frozen, ProtocolFiles, frozen_image, read_frozen
from twoarm.protocol.lock import Lock, amended_settings
from twoarm.protocol.paths import ProtocolPaths
from twoarm.protocol.redraft import redraft
from twoarm.repository.git import is_repository
from twoarm.study.objects import ObjectStore
from twoarm.study.workbench import Workbench, open_workbench
from twoarm.trials.carry import Carry
from twoarm.trials.history import Past
from twoarm.trials.ledger import Ledger, checked_ledger
from twoarm.trials.register import FREEZING, refuse_orphans, write_lock

_LONGEST_REASON = 2000


@dataclass(frozen=True)
class Request:
    reason: str
    name: str | None = None
    rescore: bool = False
    new_tasks: bool = False
    set_aside: bool = False

    def __post_init__(self) -> None:
        if not 0 < len(self.reason.strip()) <= _LONGEST_REASON:
            raise BadInput(f"--reason says why the protocol changes, in at most {_LONGEST_REASON} characters.")


@contextmanager
def amending_workbench(files: ProtocolFiles, request: Request, progress: Progress) -> Iterator[Workbench]:
    """As frozen, but for what the user has changed. Only new tasks and new revisions need the repository."""
    study, (lock, pins) = files.study, read_frozen(files)
    objects, chosen = ObjectStore(study), study.settings.sandbox_choice
    sandbox = lock.platform.sandbox if chosen == "auto" else chosen
    image = frozen_image(study, lock, pins.lock_sha256, progress) if sandbox == "docker" else None
    holding = None if request.new_tasks or is_repository(study.repository) else objects.holding(pins.lock_sha256)
    opening = objects.open(holding.hash_name) if holding else None
    with open_workbench(study, progress, sandbox, image=image, opening=opening) as workbench:
        yield workbench


def amend(workbench: Workbench, files: ProtocolFiles, request: Request, jobs: int) -> tuple[Frozen, list[str]]:
    """The edits to the parent's protocol move to the new one, and the parent's goes back to its frozen text."""
    with exclusively(files.study.protocols, FREEZING), exclusively(files.results, f"running `{files.name}`"):
        lock, pins = read_frozen(files)
        files.refuse_if_amended(pins.lock_sha256)
        new = _new_files(files, request.name)
        carry_over(files, lock, pins.lock_sha256)
        parent = Past(files, lock, pins.lock_sha256, checked_ledger(files, lock, pins.lock_sha256))
        drafted = redraft(workbench, files, new, lock, pins, request.new_tasks, jobs)
        amendment = amendment_of(parent, drafted.frozen.lock, request.reason.strip(), request.rescore)
        _refuse_mistakes(files, amendment, request)
        check_runners(workbench, drafted.frozen.experiment)
        parent.ledger.drop_torn_line()
        write_durably(new.source, drafted.pins.source_bytes)
        frozen = write_lock(workbench, drafted, drafted.frozen.lock.model_copy(update={"amendment": amendment}))
        write_durably(files.source, pins.source_bytes)
        with exclusively(new.results, f"running `{new.name}`"):
            carry_over(new, frozen.lock, frozen.sha256)
        return frozen, drafted.notes


def amendment_of(parent: Past, lock: Lock, reason: str, rescores_all: bool) -> Amendment:
    carry, results = Carry(parent.lock, parent.ledger, lock, rescores_all), parent.results
    return Amendment(
        parent=parent.paths.name,
        parent_sha256=parent.sha256,
        parent_head=parent.ledger.head,
        reason=reason,
        changes=tuple(amended_settings(parent.lock, lock)),
        rescores_all=rescores_all,
        results=len(results),
        carried=len(results & carry.trials),
        rescored=len(carry.rescored),
        previous=parent.lock.amendment,
    )


def parent_of(paths: ProtocolPaths, amendment: Amendment) -> Past:
    """Refuses one that is not as the amendment found it."""
    earlier = ProtocolPaths(paths.root, amendment.parent)
    if earlier.read_lock()[1] != amendment.parent_sha256:
        raise Refused(f"{earlier.lock} is not the lock that `{paths.name}` amends. Restore it.")
    parent = Past.at(earlier)
    if parent.ledger.head != amendment.parent_head:
        raise Refused(f"{parent.paths.ledger} has changed since `{paths.name}` amended it. Restore it.")
    return parent


def carry_over(paths: ProtocolPaths, lock: Lock, lock_sha256: str) -> None:
    """Starts an amendment's ledger, unless that is done."""
    if lock.amendment and not paths.ledger.exists():
        parent = parent_of(paths, lock.amendment)
        carry = Carry(parent.lock, parent.ledger, lock, lock.amendment.rescores_all)
        carry.write(parent.paths.results, paths.results, Ledger(paths.ledger, lock_sha256))


def _new_files(parent: ProtocolFiles, name: str | None) -> ProtocolFiles:
    numbered = re.fullmatch(r"(.+)-v(\d+)", parent.name)
    new = ProtocolFiles(
        parent.study, name or (f"{numbered[1]}-v{int(numbered[2]) + 1}" if numbered else f"{parent.name}-v2")
    )
    # The same text is what an interrupted amendment leaves.
    if new.lock.exists() or (new.source.exists() and new.source.read_bytes() != parent.read_source()):
        raise BadInput(f"This study already has a protocol `{new.name}`. Give the amendment another name with --as.")
    refuse_orphans(new)
    return new


def _refuse_mistakes(parent: ProtocolFiles, amendment: Amendment, request: Request) -> None:
    if not (amendment.changes or request.rescore):
        raise Refused(f"Nothing has changed since `{parent.name}` was frozen. Edit {parent.source} first.")
    if amendment.set_aside and not request.set_aside:
        raise Refused(
            "\n".join(
                [
                    "Nothing was amended. These are the changes:",
                    *(f"  - {change}" for change in amendment.changes),
                    f"They could have affected, or they leave out, {amendment.set_aside} of "
                    f"{counted(amendment.results, 'result')}. Those cannot count, and any of their trials that the new "
                    "protocol has would be paid for again. If you mean that, add --set-aside.",
                ]
            )
        )
