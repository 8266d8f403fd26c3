"""`twoarm doctor`: tries what a study needs, and with `--runner` one tiny trial, and says what is wrong."""

import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from twoarm.agents.gateway.session import GatewayConfig, Retries, RunState, Session
from twoarm.agents.gateway.upstream import Upstream
from twoarm.agents.gateway.usage import ModelUse
from twoarm.agents.launch import AgentBox, job_files, runner_mounts
from twoarm.agents.runner import Runner, load_runner
from twoarm.agents.transcripts.exposure import Exposure
from twoarm.core.errors import Refused, TwoarmError
from twoarm.core.files import File
from twoarm.core.settings_file import read_settings
from twoarm.core.work import Progress
from twoarm.protocol.prompt import BuiltInPrompt, fill
from twoarm.protocol.schema import Protocol
from twoarm.repository.git import as_user, open_repository
from twoarm.sandbox.choice import KINDS, default_image, open_sandbox
from twoarm.sandbox.interface import WORKSPACE, BoxSpec, Kind, Sandbox
from twoarm.scoring.claim import read_claim
from twoarm.study.objects import ObjectStore
from twoarm.study.study import SETTINGS_FILE, Project, Study
from twoarm.toolchains.environment import INIT_REPOSITORY, JOB
from twoarm.toolchains.installer import open_installer
from twoarm.toolchains.manager import PreparedBox, set_up
from twoarm.trials.blame import fault_in

# The tiny trial.
_SECONDS = 180
_TOKENS = 300_000
_BUG = File("greeting.txt", b"Helo\n")
_STATEMENT = f"{_BUG.path} says Helo. It should say Hello. Change nothing else, and run no tests."
_LAYER = {
    name: f"Keep every line short, as {name} asks of all {number} kinds of file.\n"
    for number, name in enumerate(("AGENTS.md", "CLAUDE.md", "GEMINI.md"), start=2)
}


@dataclass(frozen=True)
class Diagnosis:
    """What one check found. A failure that is not `required` is only a note."""

    name: str
    ok: bool
    detail: str
    required: bool = True


RunnerTrial = Callable[[Sandbox], Iterator[Diagnosis]]


def diagnose(root: Path, progress: Progress, trial: RunnerTrial | None) -> Iterator[Diagnosis]:
    """Checks git, the repositories and the first sandbox that works, then runs the trial in it."""
    yield _probe("git", lambda: as_user(Path(), "--version").stdout.strip())
    study = Study(root) if (root / SETTINGS_FILE).exists() else None
    for project in study.projects if study else ():
        found = _probe(f"repository{project.in_words}", partial(_describe_repository, project))
        yield replace(found, required=not ObjectStore(project.study).folder.exists())  # what is frozen runs without it
    choice = study.settings.sandbox_choice if study else "auto"
    image = study.image if study else default_image()
    kinds: tuple[Kind, ...] = KINDS if choice == "auto" else (choice,)
    for kind in kinds:
        try:
            sandbox = open_sandbox(kind, image, [], progress)
        except TwoarmError as error:
            yield Diagnosis(kind, ok=False, detail=str(error).partition("\n")[2], required=kind == kinds[-1])
            continue
        yield from _diagnose_sandbox(kind, sandbox)
        if trial:
            yield from trial(sandbox)
        return


def _diagnose_sandbox(kind: Kind, sandbox: Sandbox) -> Iterator[Diagnosis]:
    system = sandbox.system
    yield Diagnosis(kind, True, f"{system.version} on {system.platform.system}, with limits by {system.limits_by}")
    yield Diagnosis("Python", bool(system.pythons), ", ".join(system.pythons) or "none is installed", required=False)
    lacking = f"The sandbox lacks {', '.join(system.missing_tools)}, which layers often ask for. Install them."
    yield Diagnosis("tools", not system.missing_tools, lacking if system.missing_tools else "git, make and bash")
    yield _probe("isolation", partial(_prove_isolation, sandbox))
    yield _probe("package index", partial(_reach_index, sandbox))


def _probe(name: str, describe: Callable[[], str]) -> Diagnosis:
    """Passes with what `describe` returns, or fails with the error that it raises."""
    try:
        return Diagnosis(name, True, describe())
    except TwoarmError as error:
        return Diagnosis(name, False, str(error))


def _describe_repository(project: Project) -> str:
    with open_repository(project.repository) as repository:
        return f"{project.repository} at {repository.commit('HEAD')[:12]}"


def _prove_isolation(sandbox: Sandbox) -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener, sandbox.open(BoxSpec()) as box:
        user = box.run(["id", "-u"], 60).output.strip()
        knock = box.run(["bash", "-c", f": </dev/tcp/127.0.0.1/{listener.getsockname()[1]}"], 60)
    if knock.ok or user == "0":
        raise Refused("A box reached a listener on this machine, or ran as root. Do not use this sandbox.")
    if "refused" not in knock.output:
        raise Refused(f"The network could not be tested: {knock.summary()}")
    return f"commands run as user {user}, and cannot reach a listener on this machine"


def _reach_index(sandbox: Sandbox) -> str:
    with open_installer(sandbox, {}, [], []) as installer:
        script = "echo pytest | uv pip compile - --no-deps --no-cache --no-header --no-annotate --quiet"
        pin = installer.run(["sh", "-ec", script], "look up pytest").stdout.decode().strip()
    return f"offers {pin} to environment builds"


def runner_trial(root: Path, name: str, model: str | None, effort: str | None) -> RunnerTrial:
    """The tiny trial of a runner. Its settings and key are checked now, before any sandbox is opened.

    With no model given, takes the one that the study's protocols use with this runner.
    """
    if not model:
        protocols = [read_settings(path, Protocol) for path in sorted(root.glob("protocols/*.yaml"))]
        uses = {
            (arm.model or protocol.model, effort or arm.effort or protocol.effort)
            for protocol in protocols
            for arm in protocol.arms.values()
            if (arm.runner or protocol.runner) == name
        }
        model, effort = uses.pop() if len(uses) == 1 else (None, effort)
    runner = load_runner(root / "runners", name, model, effort)
    return partial(_try_runner, runner, runner.upstream(), model)


def _try_runner(runner: Runner, upstream: Upstream | None, model: str | None, sandbox: Sandbox) -> Iterator[Diagnosis]:
    prompt = fill(BuiltInPrompt().template(None), _STATEMENT)
    workspace = [_BUG, *(File(name, text.encode()) for name, text in _LAYER.items())]
    spec = BoxSpec({WORKSPACE: workspace, JOB: job_files(runner, prompt)}, runner_mounts(sandbox, runner))
    with sandbox.open(spec) as box:
        session = None
        if upstream:
            config = GatewayConfig(upstream, (model,) if model else (), tokens=_TOKENS, retries=Retries(calls=2))
            session = Session(config, RunState(None, 0), lambda _: None)
        set_up(box, INIT_REPOSITORY, {})
        agent = AgentBox(PreparedBox(box, {}), runner)
        agent.check()
        run = agent.run(_SECONDS, session)
        is_edited = _BUG not in box.read(WORKSPACE, lambda path, _: path == _BUG.path)
    if session:
        if fault := fault_in(runner, run, session):
            yield Diagnosis("model", False, str(fault))
            return
        yield from _diagnose_model(session, prompt)
    yield Diagnosis("runner", run.exit.ok, f"ended in {run.exit.seconds:.1f} s" if run.exit.ok else run.exit.summary())
    # These two depend on what the model chose to do, so they cannot show that the set-up is wrong.
    yield Diagnosis(
        "edit", is_edited, f"the agent {'changed' if is_edited else 'did not change'} the file", required=False
    )
    claim = "unknown" if run.final_message is None else read_claim(run.final_message)
    yield Diagnosis("claim", claim not in ("none", "unknown"), f"its STATUS line was read as: {claim}", required=False)


def _diagnose_model(session: Session, prompt: str) -> Iterator[Diagnosis]:
    use = ModelUse.of(session.calls)
    returned = ", ".join(sorted({model for _, model in use.returned_models})) or "a model that gave no id"
    if not use.calls:
        yield Diagnosis("model", False, session.calls[-1].summary if session.calls else "the agent called no model")
        return
    yield Diagnosis("model", True, f"{use.calls} calls were answered, by {returned}")
    if usage := use.usage:
        yield Diagnosis("tokens", True, f"{usage.input} new input, {usage.cached} cached, {usage.output} output")
    else:
        yield Diagnosis(
            "tokens", False, "the provider gives no counts, so tokens and cost will be unknown", required=False
        )
    for reason in dict.fromkeys(call.detail for call in session.calls if call.outcome == "refused"):
        yield Diagnosis("gateway", False, f"refused a call: {reason}", required=False)
    seen = [
        file.path
        for file in Exposure(_LAYER, [], prompt).measure(session.transcript, lambda _: set()).files
        if file.bytes_at_start
    ]
    loaded = f"of {', '.join(_LAYER)}, the runner loaded {' and '.join(seen) or 'none'}"
    yield Diagnosis("layer", bool(seen), loaded, required=False)
