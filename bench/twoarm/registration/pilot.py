"""`twoarm run --pilot`: tries a protocol on a few tasks before it is frozen, under a lock and ledger of its own."""

from twoarm.core.errors import Refused
from twoarm.core.storage import write_durably
from twoarm.core.work import exclusively
from twoarm.protocol.experiment import Experiment
from twoarm.protocol.files import ProtocolFiles, pilots_of
from twoarm.protocol.frozen import Frozen
from twoarm.protocol.lock import Preflight, lock_hash
from twoarm.registration.freeze import draft
from twoarm.registration.preflight import check_runners
from twoarm.study.context import StudyContext
from twoarm.trials.carry import Carry
from twoarm.trials.ledger import Ledger
from twoarm.trials.past_runs import PastRun
from twoarm.trials.run import run_pending
from twoarm.trials.schedule import answer_of


def run_pilot(
    context: StudyContext, files: ProtocolFiles, tasks: int, jobs: int | None, scheduler: str | None
) -> tuple[Frozen, PastRun]:
    """Returns the whole protocol's draft, and the pilot.

    The same settings continue the last pilot. Others start a new one, which takes over the results that still hold.
    """
    if files.lock.exists():
        raise Refused(f"`{files.name}` is frozen, and a pilot comes before the freeze. Run it without --pilot.")
    with exclusively(files.pilots, f"running a pilot of `{files.name}`"):
        earlier = [PastRun.at(paths) for paths in pilots_of(files.root, files.name)]
        last = earlier[-1] if earlier else None
        whole = draft(context, files, context.jobs(jobs, context.sandbox.capacity.cpus))
        experiment, checks = _cut_down(whole, tasks, {task for past in earlier for task in past.lock.tasks})
        lock = experiment.lock(
            whole.lock.platform, {task: whole.lock.trees[task] for task in experiment.instances}, checks
        )
        is_new = not last or last.sha256 != lock_hash(lock.to_json())
        number = (last and last.paths.pilot) or 0
        pilot = Frozen.draft(ProtocolFiles(files.study, files.name, number + 1 if is_new else number), experiment, lock)
        if is_new:
            check_runners(context, experiment)
            if earlier:
                carries = [(past, Carry(past.lock, past.ledger, lock)) for past in reversed(earlier)]
                source, carry = max(carries, key=lambda pair: len(pair[1].trials))
                pilot.files.ledger.unlink(missing_ok=True)  # copies, left by a crash before the lock was written
                ledger = Ledger(pilot.files.ledger, pilot.sha256)
                carry.write(source.paths.results, pilot.files.results, ledger)
            pilot.store_objects(context.repository)
            write_durably(pilot.files.lock, lock.to_json())
        with pilot.context(context.progress, scheduler) as alone:
            return whole, PastRun(pilot.files, lock, pilot.sha256, run_pending(alone, pilot, jobs))


def disagreement(pilot: PastRun) -> tuple[int, int]:
    """In how many pairs an arm and the control differed, on the primary check or else in resolving, and of how many."""
    lock, control = pilot.lock, pilot.lock.control
    scores = {(t.task, t.repeat, t.arm): answer_of(lock, s, lock.primary) for t, s in pilot.ledger.trials.items()}
    pairs = [(scores[key], scores.get((*key[:2], control))) for key in scores if key[2] != control]
    known = [pair for pair in pairs if None not in pair]
    return sum(first != second for first, second in known), len(known)


def _cut_down(whole: Frozen, count: int, used: set[str]) -> tuple[Experiment, Preflight]:
    study, lock = whole.files.study, whole.lock

    def order(task: str) -> tuple[bool, str]:
        # Not the run's own, or a pilot would preview the first look of a sequential design.
        return task not in used, study.seal("pilot", task)

    # The projects take turns, so that each one's toolchain and layer are tried.
    turns = {
        task: turn for tasks in lock.tasks_by_project.values() for turn, task in enumerate(sorted(tasks, key=order))
    }
    chosen = sorted(sorted(lock.tasks, key=lambda task: (turns[task], order(task)))[:count])
    checks = Preflight(
        left_out={},
        controls={task: lock.checks.controls[task] for task in chosen},
        layer_postdates_fix=tuple(task for task in lock.checks.layer_postdates_fix if task in chosen),
        kept_guidance=lock.checks.kept_guidance,
        tried={name: {t: tried[t] for t in chosen if t in tried} for name, tried in lock.checks.tried.items()},
    )
    protocol = whole.experiment.protocol.model_copy(update={"sequential": False})
    instances = whole.experiment.instances
    return Experiment(study, protocol, whole.experiment.pins, [instances[task].task for task in chosen]), checks
