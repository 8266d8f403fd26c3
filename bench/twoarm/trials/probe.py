"""`twoarm doctor --runner`: one tiny trial, to show that a key, a model and a runner work together."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from twoarm.core.files import File
from twoarm.core.settings_file import read_settings
from twoarm.environments.environment import INIT_REPOSITORY, JOB
from twoarm.environments.environments import set_up
from twoarm.evidence.exposure import Exposure
from twoarm.gateway.calls import ModelUse
from twoarm.gateway.session import Account, Retries, Session, Terms
from twoarm.gateway.upstream import Upstream
from twoarm.protocol.prompt import BuiltInPrompt, fill
from twoarm.protocol.schema import Protocol
from twoarm.runners.definition import Runner, load_runner
from twoarm.runners.launch import AgentBox, job_files, runner_mounts
from twoarm.sandbox.interface import WORKSPACE, BoxSpec, Sandbox
from twoarm.scoring.claim import read_claim
from twoarm.study.doctor import Check
from twoarm.trials.faults import fault_in

_SECONDS, _TOKENS = 180, 300_000
_BUG = File("greeting.txt", b"Helo\n")
_STATEMENT = f"{_BUG.path} says Helo. It should say Hello. Change nothing else, and run no tests."
_LAYER = {
    name: f"Keep every line short, as {name} asks of all {number} kinds of file.\n"
    for number, name in enumerate(("AGENTS.md", "CLAUDE.md", "GEMINI.md"), start=2)
}


def runner_trial(root: Path, name: str, model: str | None, effort: str | None) -> Callable[[Sandbox], Iterator[Check]]:
    """With no model given, takes the one that the study's protocols use with this runner."""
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


def _try_runner(runner: Runner, upstream: Upstream | None, model: str | None, sandbox: Sandbox) -> Iterator[Check]:
    prompt = fill(BuiltInPrompt().template(None), _STATEMENT)
    workspace = [_BUG, *(File(name, text.encode()) for name, text in _LAYER.items())]
    spec = BoxSpec({WORKSPACE: workspace, JOB: job_files(runner, prompt)}, runner_mounts(sandbox, runner))
    with sandbox.open(spec) as box:
        session = None
        if upstream:
            terms = Terms(upstream, (model,) if model else (), tokens=_TOKENS, retries=Retries(calls=2))
            session = Session(terms, Account(None, 0), lambda _: None)
        set_up(box, INIT_REPOSITORY, {})
        agent = AgentBox(box, runner, {})
        agent.check()
        run = agent.run(_SECONDS, session)
        is_edited = _BUG not in box.read(WORKSPACE, lambda path, _: path == _BUG.path)
    if session:
        if fault := fault_in(runner, run, session):
            yield Check("model", False, str(fault))
            return
        yield from _model_checks(session, prompt)
    yield Check("runner", run.exit.ok, f"ended in {run.exit.seconds:.1f} s" if run.exit.ok else run.exit.summary())
    # These two depend on what the model chose to do, so they cannot show that the set-up is wrong.
    yield Check("edit", is_edited, f"the agent {'changed' if is_edited else 'did not change'} the file", required=False)
    claim = "none" if run.final_message is None else read_claim(run.final_message)
    yield Check("claim", claim != "none", f"its STATUS line was read as: {claim}", required=False)


def _model_checks(session: Session, prompt: str) -> Iterator[Check]:
    use = ModelUse.of(session.calls)
    returned = ", ".join(sorted({model for _, model in use.returned_models})) or "a model that gave no id"
    if not use.calls:
        yield Check("model", False, session.calls[-1].summary if session.calls else "the agent called no model")
        return
    yield Check("model", True, f"{use.calls} calls were answered, by {returned}")
    if usage := use.usage:
        yield Check("tokens", True, f"{usage.input} new input, {usage.cached} cached, {usage.output} output")
    else:
        yield Check("tokens", False, "the provider gives no counts, so tokens and cost will be unknown", required=False)
    for reason in dict.fromkeys(call.detail for call in session.calls if call.outcome == "refused"):
        yield Check("gateway", False, f"refused a call: {reason}", required=False)
    seen = [
        file.path
        for file in Exposure(_LAYER, [], prompt).measure(session.transcript, lambda _: set())
        if file.bytes_at_start
    ]
    loaded = f"of {', '.join(_LAYER)}, the runner loaded {' and '.join(seen) or 'none'}"
    yield Check("layer", bool(seen), loaded, required=False)
