"""Tries a check on a trial's saved work, and makes the record of that try."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from twoarm.agents.gateway.session import RunState
from twoarm.agents.gateway.usage import Call, ModelUse, parse_calls
from twoarm.agents.transcripts.conduct import acts_without_tools, command_that_matches, opened_skill
from twoarm.layer.paths import layer_texts
from twoarm.protocol.experiment import Check
from twoarm.protocol.lock import Controls
from twoarm.trials.artifacts import CALLS
from twoarm.trials.attempt import Attempt
from twoarm.trials.blame import AttemptFault
from twoarm.trials.checks.ask import REPLY, prompt_for, read_answer
from twoarm.trials.checks.change import Answer, Change, check_changed
from twoarm.trials.checks.command import check_command
from twoarm.trials.checks.failing_test import check_failing_test
from twoarm.trials.events import AgentStopped, Checked
from twoarm.trials.ledger import check_content

# These say nothing of the check, and the run that meets one stops or has stopped. They use up no try.
_STOPS_THE_RUN = ("spend_fault", "dead_key_fault", "run_stopped")


def answer_on(change: Change, check: Check, at_freeze: Controls | None = None) -> Answer:
    """The answer to a check of the kind `changed`, `command` or `builtin`."""
    settings = check.settings
    if settings.command:
        return check_command(change, settings.command, at_freeze)
    return check_changed(change, settings.changed) if settings.changed else check_failing_test(change)


def answer_in_sandbox(attempt: Attempt, stopped: AgentStopped, check: Check, at_freeze: Controls | None) -> Answer:
    with attempt.environments.sandbox.test_turns:
        return answer_on(Change.of(attempt, stopped.artifacts), check, at_freeze)


@dataclass(kw_only=True)
class CheckTry:
    """One try at one check. The two steps that need a sandbox are given, since a cluster may run them."""

    attempt: Attempt
    stopped: AgentStopped
    check: Check
    earlier: Sequence[Checked]  # its tries so far
    run_state: RunState
    seal: Callable[..., str]
    in_sandbox: Callable[[Controls | None], Answer]
    ask: Callable[[str, str], None]  # takes the prompt, and how its files' names begin
    _prefixes: list[str] = field(default_factory=list)

    def record(self) -> Checked:
        attempt, name = self.attempt, self.check.name
        try:
            answer = self._answer()
        except AttemptFault as fault:
            answer = Answer(None, f"{fault.cause}_fault", str(fault))
        log = {f"check-{name}-{len(self.earlier)}.log": answer.log.encode(errors="replace")} if answer.log else {}
        asked = [file for file in attempt.artifacts.names() if file.startswith(tuple(self._prefixes))]
        calls = [call for prefix in self._prefixes for call in self._calls(prefix)]
        is_hopeless = answer.reason == "commands_not_seen" or (self._is_last and answer.reason not in _STOPS_THE_RUN)
        return Checked(
            trial=attempt.trial,
            attempt=attempt.number,
            check=name,
            checked=check_content(attempt.lock, self.stopped, name),
            passed=answer.passed,
            reason=answer.reason,
            is_final=answer.passed is not None or is_hopeless,
            model_use=ModelUse.of(calls) if calls else None,
            artifacts=attempt.artifacts.save(log) | attempt.artifacts.seals_of(asked),
        )

    @property
    def _is_last(self) -> bool:
        used = sum(each.reason not in _STOPS_THE_RUN for each in self.earlier)
        return used + 1 >= self.attempt.lock.retries.attempts

    def _answer(self) -> Answer:
        attempt, settings, seals = self.attempt, self.check.settings, self.stopped.artifacts
        if settings.command or settings.builtin:
            return self.in_sandbox(attempt.lock.checks.tried.get(self.check.name, {}).get(attempt.trial.task))
        change = Change.of(attempt, seals)
        if settings.changed:
            return answer_on(change, self.check)
        if settings.ask:
            return self._models_answer(change)
        transcript = attempt.saved_transcript(seals)
        if change.files and acts_without_tools(transcript):
            return Answer(None, "commands_not_seen")
        if settings.skill:
            return Answer(opened_skill(transcript, layer_texts(attempt.repository, attempt.tree.layer), settings.skill))
        command = command_that_matches(transcript, settings.ran or "")
        return Answer(command is not None, log=command or "")

    def _models_answer(self, change: Change) -> Answer:
        """A model that keeps giving no answer, though it gives one on the reference fix, was derailed by the change."""
        wording = self.attempt.wording
        if not (prompt := prompt_for(change, self.check, wording)):
            return Answer(False, "change_too_large")
        if (reply := self._reply(prompt, "")) is None:
            return Answer(None, "run_stopped")
        if (passed := read_answer(reply)) is not None:
            return Answer(passed)
        control = self._is_last and prompt_for(change.reference, self.check, wording)
        is_derailed = control and read_answer(self._reply(control, "control-") or "") is not None
        return Answer(False if is_derailed else None, "no_answer")

    def _reply(self, prompt: str, label: str) -> str | None:
        """The reply, or None if an earlier run was cut short in asking. One that is saved is never paid for again."""
        asked = self.seal(prompt, self.attempt.lock.registered_checks[self.check.name].content)[:8]
        self._prefixes.append(prefix := f"check-{self.check.name}-{len(self.earlier)}-{label}{asked}-")
        path = self.attempt.artifacts.folder / (prefix + REPLY)
        if unrecorded := self._calls(prefix):
            self.run_state.charge(ModelUse.of(unrecorded).budget_cost)
        elif not path.exists():
            self.ask(prompt, prefix)
        return path.read_text(errors="replace") if path.exists() else None

    def _calls(self, prefix: str) -> list[Call]:
        """The saved calls at this lock's prices, since they may be from before an amendment."""
        log, prices = self.attempt.artifacts.folder / (prefix + CALLS), self.attempt.lock.prices
        calls = parse_calls(log.read_bytes(), log) if log.exists() else []
        return [call.priced(prices.get(call.model or "")) for call in calls]
