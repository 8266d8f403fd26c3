"""`tasks draft`: a model writes a task's statement as a bug report, and judges whether the hidden tests are fair to it.

The reply is saved before it is read, so whatever fails later, it is never paid for again.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

from twoarm.agents.gateway.session import GatewayConfig, RunState, Session
from twoarm.agents.gateway.usage import CACHE_WRITE_FACTORS, Price
from twoarm.agents.runner import load_runner
from twoarm.core.errors import BadInput, Refused, Unfinished
from twoarm.core.settings_file import read_settings
from twoarm.core.storage import digest, write_durably
from twoarm.core.text import money
from twoarm.core.work import exclusively, in_parallel
from twoarm.mining.miner import ACTIVITY, refresh
from twoarm.mining.reasons import DOUBTS, Dropped
from twoarm.mining.records import TaskRecords
from twoarm.mining.screens import screen_stored
from twoarm.mining.validation.validator import Validator
from twoarm.protocol.schema import Limits, Protocol
from twoarm.review.choices import last_entries, read_reviews
from twoarm.review.draft_files import CODE, OUTCOME, PROMPT, Draft, folder_for, next_log, spent_on_drafts
from twoarm.review.draft_prompt import Reply, prompt_for, read_reply
from twoarm.study.context import ProjectContext, StudyContext
from twoarm.study.study import Study
from twoarm.study.tasks import Task, TaskStore
from twoarm.trials.artifacts import Artifacts
from twoarm.trials.blame import AttemptFault
from twoarm.trials.checks.ask import REPLY, reply_to

# For a model that no protocol prices. They are above most models' own, so that the limit errs on the safe side.
ASSUMED_PRICE = Price(input=15, cached=1.5, output=75)
_TOKENS = 400_000  # for one draft, in case the agent wanders
_FAULTS_IN_A_ROW = 3


class Author:
    """A runner with its model, and what the gateway allows it. Its settings and key are checked at once."""

    def __init__(self, study: Study, runner_name: str, model: str | None) -> None:
        self.runner, self.model = load_runner(study.runners, runner_name, model), model
        self.id, self._study = digest(self.runner.digest, model)[:12], study
        self.config: GatewayConfig | None = None
        self.is_price_assumed = False
        if upstream := self.runner.upstream():
            if not model:
                raise BadInput(f"The runner `{runner_name}` calls a model. Give its full id with --model.")
            protocols = (read_settings(path, Protocol) for path in sorted(study.protocols.glob("*.yaml")))
            listed = next((each.prices[model] for each in protocols if model in each.prices), None)
            price = (listed or ASSUMED_PRICE).with_cache_writes(CACHE_WRITE_FACTORS)
            self.config = GatewayConfig(upstream, (model,), {model: price}, _TOKENS)
            self.is_price_assumed = not listed

    def has_replied(self, task: Task) -> bool:
        return (folder_for(self._study, task.id, self.id) / REPLY).exists()

    def has_finished(self, task: Task) -> bool:
        return (folder_for(self._study, task.id, self.id) / OUTCOME).exists()


@dataclass
class Drafting:
    """What one use of `tasks draft` came to."""

    drafts: dict[str, Draft] = field(default_factory=dict)  # by task
    passed_over: dict[str, str] = field(default_factory=dict)  # each with the reason
    pending: list[str] = field(default_factory=list)
    fault: str = ""  # why some are pending
    spent: float = 0  # on all of the study's drafts


def draft(context: StudyContext, author: Author, names: Sequence[str], spend: float, jobs: int) -> Drafting:
    """Drafts the named tasks, or else those that may gain by it, until the study's drafts have cost `spend`."""
    study = context.study
    refresh(context, _chosen(study, author, names)[0], jobs)  # the prompt quotes the validation
    with exclusively(study.tasks, ACTIVITY):
        tasks, passed_over = _chosen(study, author, names)
        run_state = RunState(spend, spent_on_drafts(study), context.progress.note)
        projects = study.projects_with(task.project for task in tasks)
        drafters = {project.id: _Drafter(context.of(project), author, run_state) for project in projects}
        result, faults_in_a_row = Drafting(passed_over=passed_over), 0

        def attempt(task: Task) -> tuple[Task, Draft | Exception]:
            try:
                return task, drafters[task.project].draft(task)
            except (AttemptFault, Unfinished) as fault:  # one task must not hold up the others
                return task, fault

        def done(outcome: tuple[Task, Draft | Exception]) -> None:
            nonlocal faults_in_a_row
            task, made = outcome
            if isinstance(made, Draft):
                result.drafts[task.id], faults_in_a_row = made, 0
                context.progress.advance(f"{task.id} {made.problem or made.statement.splitlines()[0]}")
            else:
                result.fault, faults_in_a_row = str(made), faults_in_a_row + 1
                context.progress.advance(f"{task.id} stays pending. {made}", steps=0)

        def width() -> int:
            return 0 if run_state.halt or faults_in_a_row >= _FAULTS_IN_A_ROW else jobs

        if tasks:
            context.progress.start("Drafting statements", len(tasks))
        # Replies that are paid for come first, since no limit should keep them from being read.
        paid = list(filter(author.has_replied, tasks))
        in_parallel(attempt, paid, lambda: jobs, done)
        in_parallel(attempt, [task for task in tasks if task not in paid], width, done)
    result.pending = [task.id for task in tasks if task.id not in result.drafts]
    result.spent = run_state.spent
    if run_state.halt == "spend":
        result.fault = f"The study's drafts have reached the limit of {money(spend)}. Raise it with --spend."
    return result


def _chosen(study: Study, author: Author, names: Sequence[str]) -> tuple[list[Task], dict[str, str]]:
    """The tasks to draft, and why each of the others is passed over. One that is named and cannot be is refused."""
    store = TaskStore(study)
    candidates, frozen, reviewed = store.all(), store.frozen(), last_entries(read_reviews(study))
    named = {task.id: task for task in (store.find(name, candidates) for name in names)}
    chosen, passed_over = [], {}
    for task in named.values() or (task for task in candidates if task.status == "accepted"):
        if author.has_finished(task):
            why = "this model has been asked before"
        elif why := _why_impossible(task, frozen):
            if named:
                raise Refused(f"{task.id} cannot be drafted, since {why}.")
        elif not (named or author.has_replied(task)):
            why = _why_needless(task, reviewed)
        if why:
            passed_over[task.id] = why
        else:
            chosen.append(task)
    return chosen, passed_over


def _why_impossible(task: Task, frozen: Collection[str]) -> str:
    if task.status != "accepted":
        return f"its outcome is {task.reason}. Run `twoarm tasks accept` on it first"
    if task.id in frozen:
        return "a frozen protocol rests on the statement"
    return "you have edited the statement" if task.is_edited else ""


def _why_needless(task: Task, reviewed: Collection[str]) -> str:
    if task.is_drafted:
        return "another model has drafted the statement"
    if task.id in reviewed:
        return "you have reviewed the statement"
    return (
        "the statement is from an issue, and raises no doubt"
        if task.is_from_issue and not DOUBTS & {*task.flags}
        else ""
    )


class _Drafter:
    """Drafts a project's tasks, each in any thread."""

    def __init__(self, context: ProjectContext, author: Author, run_state: RunState) -> None:
        self._context, self._author, self._run_state = context, author, run_state
        self._study, self._store = context.study, TaskStore(context.study)
        self._validator = Validator(context)
        self._records = TaskRecords(context.project, self._validator.conditions)

    def draft(self, task: Task) -> Draft:
        author, folder = self._author, folder_for(self._study, task.id, self._author.id)
        if author.has_replied(task) or self._ask(task, Artifacts(self._study, folder)):
            reply = read_reply((folder / REPLY).read_text("utf-8"), (folder / CODE).read_text("utf-8"))
            problem = self._take(task, reply.statement) if reply.statement else f"{folder / REPLY} holds no report."
        else:
            reply, problem = Reply(), "Its fix and tests are too large to show to a model."
        made = Draft(
            runner=author.runner.name,
            model=author.model,
            scripted=author.runner.is_scripted,
            at=datetime.now(UTC),
            problem=problem,
            **reply._asdict(),
        )
        write_durably(folder / OUTCOME, made.to_json())
        return made

    def _ask(self, task: Task, artifacts: Artifacts) -> bool:
        """Saves the model's reply. Returns False if the task is too large to ask about."""
        assert task.validation
        if not (prompt := prompt_for(self._context, task, task.validation)):
            return False
        artifacts.save({PROMPT: prompt.text.encode(), CODE: prompt.code.encode()})
        runner, config = self._author.runner, self._author.config
        log = partial(artifacts.append, next_log(artifacts.folder))
        session = Session(config, self._run_state, log) if config else None
        environment = self._store.environment(task, task.validation)
        reply = ""
        try:
            reply = reply_to(prompt.text, runner, self._context.environments, environment, Limits(), session)
        finally:
            # An agent may have given its report before it was stopped, or before it went on talking.
            said = [item.text for item in session.transcript if item.role == "assistant"] if session else []
            if reports := [text for text in (*said, reply) if read_reply(text, prompt.code).statement]:
                artifacts.save({REPLY: reports[-1].encode(errors="replace")})
        if not reports:
            if not reply and not (session and any(call.budget_tokens for call in session.calls)):
                raise Unfinished(f"The runner gave no reply. Try it with `twoarm doctor --runner {runner.name}`.")
            artifacts.save({REPLY: reply.encode(errors="replace")})
        return True

    def _take(self, task: Task, statement: str) -> str | None:
        """Makes the draft the task's statement if it passes the screens and validation. Else returns why not."""
        candidate, log = screen_stored(self._context, task, statement), list[str]()
        try:
            if candidate.dropped:
                raise candidate.dropped
            request = self._validator.request_for(candidate, log)
            grading = self._validator.validate(request, log)
        except Dropped as dropped:
            return f"The draft fails {dropped.reason}. {dropped} {dropped.detail}".strip()
        file = self._store.statement_file(task.id)
        if file.is_edited or task.id in self._store.frozen():  # drafting takes long enough for either
            return "The statement was edited or frozen meanwhile."
        validated = self._records.accept(candidate, request, grading, self._context.sandbox.system.platform)
        file.offer_draft(f"{statement}\n")
        self._records.save_validated(candidate, validated, request.patch, log)
        return None
