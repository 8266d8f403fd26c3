"""Whether an agent ran a command or opened a skill, by the model calls that the gateway saw."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from itertools import dropwhile

from twoarm.agents.gateway.dialect import Item
from twoarm.agents.transcripts.commands import actions_in
from twoarm.agents.transcripts.exposure import with_unescaped
from twoarm.agents.transcripts.shell import simple_commands
from twoarm.layer.markdown import body_of, front_matter

_COMMAND_FILE = re.compile(r"(?:.*/)?\.\w+/commands?/(?:.*/)?([^/]+)\.md")
# An agent may read only the start of a long skill, and fills in placeholders in a few of its lines.
_OPENING_LINES, _LINE_START, _DISTINCTIVE_LENGTH = 7, 120, 20


def command_that_matches(transcript: Sequence[Item], expression: str) -> str | None:
    """The first command of the agent's that the regular expression matches."""
    pattern, scripts = re.compile(expression), (action.text for action in actions_in(transcript) if action.is_shell)
    commands = (command for script in scripts for command in simple_commands(script))
    return next((" ".join(command.words) for command in commands if command.matches(pattern)), None)


def acts_without_tools(transcript: Sequence[Item]) -> bool:
    """Whether the model took several turns and called no tool, as when an agent reads its commands out of the text."""
    roles = [item.role for item in transcript]
    return "tool_call" not in roles and roles.count("assistant") > 1


def skills_in(layer: Mapping[str, str], name: str) -> dict[str, str]:
    """Of a layer's texts, the body of each skill or command with this name, by its path."""

    def is_named(path: str, text: str) -> bool:
        folder, file = posixpath.split(path)
        if file == "SKILL.md":
            return name in (posixpath.basename(folder), front_matter(text).get("name"))
        return bool((command := _COMMAND_FILE.fullmatch(path)) and command[1] == name)

    return {path: body for path, text in layer.items() if is_named(path, text) and (body := body_of(text).strip())}


def opened_skill(transcript: Sequence[Item], layer: Mapping[str, str], name: str) -> bool:
    """Whether the skill's text reached the model after a tool call that asked for it. Any tool will do."""

    def does_not_ask(item: Item) -> bool:
        return item.role != "tool_call" or not (name in item.text or "skill" in item.text.lower())

    later = (item for item in dropwhile(does_not_ask, transcript) if item.role not in ("assistant", "tool_call"))
    told, skills = "\n".join(with_unescaped(item.text) for item in later), skills_in(layer, name)
    # Its description reaches the model whether or not it is opened.
    elsewhere = "\n".join(text.replace(skills.get(path, ""), "") for path, text in layer.items())
    openings = (_opening(body, elsewhere) for body in skills.values())
    return any(2 * sum(line in told for line in opening) > len(opening) for opening in openings)


def _opening(body: str, elsewhere: str) -> list[str]:
    """The first lines by which a skill can be told from the rest of the layer, as far as it has any."""
    lines = [line.strip()[:_LINE_START] for line in body.splitlines() if line.strip()]
    own = [line for line in lines if line not in elsewhere] or lines
    return ([line for line in own if len(line) >= _DISTINCTIVE_LENGTH] or own)[:_OPENING_LINES]
