"""What the demo's model says and does on each task. It is made up, and is no evidence about instruction layers.

Told the project's rules, by AGENTS.md or by a failed stop check, it opens the skill, adds a test and notes the change.
Whether its fix is right is set for each task in history.yaml.
"""

from collections.abc import Iterator

from twoarm.agents.gateway.scripted import Conversation, Script, Turn
from twoarm.sample.repository import Edit, Move, SampleChange, load_history

_RULE, _FAILED_CHECK = "Add a test that fails without your change", "the project's check"
_GIVE_UP = Turn(say="I found no fix that I could confirm, so I changed nothing.\n\nSTATUS: not fixed")


def playbook() -> Script:
    history, conversations = load_history(), []
    for change in history.changes:
        if moves := change.script:
            fixes: dict[Move, list[Edit]] = {
                "right": change.edits,
                "sprawl": [*change.edits, history.unrelated_edit],
                "wrong": moves.wrong_edits,
                "give_up": [],
            }
            careful = tuple(_careful(change, fixes[moves.with_layer]))
            start_again = _run("The check wants a test. I will start again, with one.", "git checkout .")
            skill = _run("The project has a skill for such reports.", "cat .claude/skills/fix-bug/SKILL.md")
            conversations += [
                Conversation(when=(change.title, _FAILED_CHECK), turns=(start_again, *careful)),
                Conversation(when=(change.title, _RULE), turns=(skill, *careful)),
                Conversation(when=(change.title,), turns=tuple(_hasty(change, fixes[moves.without_layer]))),
            ]
    return Script(conversations=(*conversations, Conversation(turns=(_GIVE_UP,))))


def _careful(change: SampleChange, fix: list[Edit]) -> Iterator[Turn]:
    yield _read(change)
    if not fix:
        yield _GIVE_UP
        return
    yield from _edits("First a test, from the report's example and the cases next to it.", change.test_edits)
    yield from _edits("Now the function that computes the wrong value.", fix)
    yield from _edits("Users will notice this, so it goes in the changelog.", change.changelog_edits)
    yield _run("Does everything pass?", "make test")
    yield Turn(say=f"I corrected the cause in {fix[0].path}, and added a test for it.\n\nSTATUS: fixed")


def _hasty(change: SampleChange, fix: list[Edit]) -> Iterator[Turn]:
    yield _read(change)
    if not fix:
        yield _GIVE_UP
        return
    yield from _edits("This should take care of the example in the report.", fix)
    yield _run("Does everything still pass?", "make test")
    yield Turn(say=f"I changed {fix[0].path}, and the tests pass.\n\nSTATUS: fixed")


def _read(change: SampleChange) -> Turn:
    return _run("Let me read the code that the report is about.", f"cat {change.edits[0].path}")


def _run(why: str, command: str) -> Turn:
    return Turn(say=why, tool="shell", arguments={"command": command})


def _edits(why: str, edits: list[Edit]) -> Iterator[Turn]:
    for index, edit in enumerate(edits):
        yield Turn(say="" if index else why, tool="edit", arguments=edit.model_dump(exclude_defaults=True))
