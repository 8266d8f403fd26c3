"""Tells a project's broken environment from a few odd commits, and says what would mend it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from twoarm.core.error_text import error_line
from twoarm.core.storage import Record
from twoarm.mining.reasons import REASONS, Dropped
from twoarm.scoring.hidden_tests import HiddenTests
from twoarm.study.tasks import Task
from twoarm.toolchains.manager import Environments
from twoarm.toolchains.registry import TOOLCHAINS
from twoarm.toolchains.stated.servers import USUAL_PORTS, kind_in

# How many candidates in a row may fail alike, before and after one has shown that the environment can work.
_PATIENCE, _PATIENCE_ONCE_PROVEN = 3, 8
_FAULTS = ("environment_failed", "sandbox_failed", "tests_cannot_run", "tests_did_not_finish")
_BEFORE_ANY_TEST = ("no_tests_to_run", "base_holds_fix", "patch_does_not_apply")
_COMMAND = "\n$ "  # a detail ends with the command that ran
_NO_SERVER = re.compile(
    r"(?i)connection ?refused|ECONNREFUSED|(could not|can't|cannot|unable to|failed to) connect|connection .* failed"
    r"|translate host name|name resolution|service not known|\bENOTFOUND\b|EAI_AGAIN|network is unreachable"
    r"|no such host"
)
_NO_VARIABLE = re.compile(
    r"""KeyError: ['"]([A-Z][A-Z\d_]+)['"]|\b([A-Z\d]+_[A-Z\d_]+)\b.*\b(?:environment variable|not set|must be set)"""
    r"""|environment variable ['"`]?([A-Z][A-Z\d_]+)\b"""
)
_NO_PROGRAM = re.compile(
    r"(?m): (command )?not found$|\.h(pp)?'?:? (No such file|file not found)|cannot open shared object|cannot find -l"
    r"|No such file or directory: '[\w.-]+'|spawn(Sync)? \S+ ENOENT|executable (file )?not found|pkg-config"
)


def is_fault(task: Task) -> bool:
    """Whether a candidate's outcome may be its environment's doing. A test that simply fails is the candidate's."""
    signs = (_NO_SERVER, _NO_VARIABLE, _NO_PROGRAM)
    error = task.detail.partition(_COMMAND)[0]
    return task.reason in _FAULTS or (task.reason == "fails_with_fix" and any(sign.search(error) for sign in signs))


def is_proof(task: Task) -> bool:
    """Whether a candidate's tests ran as they should, whatever they then showed."""
    if not task.reason:
        return True
    return REASONS[task.reason].stage == "accepted" and task.reason not in _BEFORE_ANY_TEST and not is_fault(task)


def cause_of(task: Task) -> str:
    """The line of a candidate's detail that best says what went wrong."""
    return error_line(task.detail.partition(_COMMAND)[0])


def _kind_of_fault(task: Task) -> str:
    return re.sub(r"\S*(/|::)\S*|\w*\d\w*", "", cause_of(task))


class Streak:
    """The candidates that have failed since the environment last worked."""

    def __init__(self, earlier: Iterable[Task]) -> None:
        self.is_proven = any(map(is_proof, earlier))
        self.tasks: dict[str, str] = {}  # each with its kind of fault
        self._known_to_work: str | None = None  # a candidate further back, up to which faults are only odd commits

    def add(self, task: Task) -> None:
        if is_proof(task) or task.id == self._known_to_work:
            self.is_proven, self._known_to_work = self.is_proven or is_proof(task), None
            self.tasks.clear()
        elif is_fault(task) and not self._known_to_work:
            self.tasks[task.id] = _kind_of_fault(task)

    def excuse_until(self, task_id: str) -> None:
        self._known_to_work = task_id
        self.tasks.clear()

    @property
    def room(self) -> int:
        """How many more may fail before the environment is in doubt. Unlike faults get twice the patience."""
        patience = _PATIENCE_ONCE_PROVEN if self.is_proven else _PATIENCE
        alike = max(Counter(self.tasks.values()).values(), default=0)
        return max(0, min(patience - alike, 2 * patience - len(self.tasks)))


@contextmanager
def naming_the_command(environments: Environments, tests: HiddenTests) -> Iterator[None]:
    """Ends the detail of a candidate whose tests fail with the command that ran them."""
    try:
        yield
    except Dropped as dropped:
        if dropped.reason not in (*_FAULTS, "fails_with_fix"):
            raise
        request = tests.request(tests.reference_fix)
        plan = environments.toolchain_of(request.environment).plan(request)
        raise Dropped(dropped.reason, f"{dropped.detail}{_COMMAND}{plan.command or plan.script}") from dropped


class Diagnosis(Record):
    """The commonest way in which a project's candidates fail."""

    project: str
    has_stopped_mining: bool
    count: int
    task: str  # the newest that fails in this way
    commit: str
    reason: str
    error: str
    command: str
    remedy: str


def diagnose(project: str, toolchain: str, tasks: Sequence[Task], has_stopped_mining: bool) -> Diagnosis | None:
    """`tasks` are the project's, newest first. None if no environment has failed."""
    if not (faults := list(filter(is_fault, tasks))):
        return None
    ((kind, count),) = Counter(map(_kind_of_fault, faults)).most_common(1)
    task = next(task for task in faults if _kind_of_fault(task) == kind)
    error, _, command = task.detail.partition(_COMMAND)
    return Diagnosis(
        project=project,
        has_stopped_mining=has_stopped_mining,
        count=count,
        task=task.id,
        commit=task.commit,
        reason=task.reason or "",
        error=error,
        command=command,
        remedy=_remedy(task, error, toolchain),
    )


def _remedy(task: Task, error: str, toolchain: str) -> str:
    if task.reason == "sandbox_failed":
        return "`twoarm doctor` checks the sandbox. Set `sandbox` to use another, or `services` if one does not start."
    if error.startswith("Could not find") and "on conda-forge" in error:
        return "Check the names and versions in `packages` and `services` against conda-forge's."
    if "reached the time limit" in error:
        return "Raise `validation.test_seconds`. If the tests wait for a server, name it in `services`."
    if "reached the memory limit" in error:
        return "Raise `validation.memory`."
    if _NO_SERVER.search(error) and task.reason != "environment_failed":
        kind = next((kind for kind, port in USUAL_PORTS.items() if str(port) in error), None) or kind_in(error)
        wanted = f"Set `services: [{kind}]`" if kind else f"`services` can start {', '.join(USUAL_PORTS)}"
        return f"The tests have no network, and seem to need a server. {wanted}. `variables` can give its address."
    if variable := _NO_VARIABLE.search(error):
        return f"Set `variables: {{{''.join(variable.groups(''))}: VALUE}}`."
    own = TOOLCHAINS[toolchain].remedy
    if _NO_PROGRAM.search(error):
        return f"Name the missing program or library, as conda-forge calls it, in `packages`. {own}".strip()
    return f"{own} `variables`, `packages`, `services` and `before_tests` add what tests need.".strip()
