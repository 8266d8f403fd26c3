"""Tells bug fixes from other changes by their words.

Many fixes never say "fix", so a change counts as one unless there is evidence of something else.
"""

import re

from twoarm.mining.statement import Statement

_TYPES = {
    "fix": "fix fixes bug bugfix hotfix",
    "feature": "feat feature features enh enhancement",
    "refactor": "refactor ref perf style cleanup",
    "chore": "chore docs doc test tests ci build deps release maint mnt tst dependabot renovate",
}
_KIND_OF_TYPE = {word: kind for kind, words in _TYPES.items() for word in words.split()}
_TYPE_PREFIX = re.compile(r"\[?(\w+)!?(?:\([^)]*\))?!?[:\]]\s*")
_FIX_WORDS = re.compile(r"\b(fix(e[sd]|ing)?|bug(fix)?|crash(es|ing)?|regression|broken|incorrect(ly)?|wrong(ly)?)\b")
_REPAIRING_ADDITION = re.compile(r"add(s|ed)? .*\b(missing|guard|check|validation)\b")
_OPENINGS = {
    "revert": r"revert\b",
    "feature": r"(add|implement|introduce|support|expose|enable|allow|provide|create|extend)(s|e?d|ing)? |new ",
    "refactor": r"(refactor|rename|move|simplif(y|ie)|clean ?up|tidy|rework|rewrite|restructure|reorgani[sz]e|"
    r"streamline|extract|inline|optimi[sz]e|speed up|moderni[sz]e|migrate)(s|e?d|ing)?\b",
    "chore": r"(bump|release|upgrade|deprecate|document|prepare|pin)(s|e?d|ing)?\b|v?\d+\.\d+\S*$|start version"
    r"|(drop|remove)\w* .*\b(support|deprecat\w+|unused|dead|python \d)|update\w* .*\b(dependenc\w+|docs|readme)",
}
_ANYWHERE = {"refactor": r"\b(refactor\w*|typing|type (hints|annotations))\b", "chore": r"\bdeprecated?\b"}


def kind_of(statement: Statement) -> str:
    """`fix`, `feature`, `refactor`, `chore` or `revert`."""
    title = statement.title.lower()
    prefix = _TYPE_PREFIX.match(title)
    if prefix and prefix[1] in _KIND_OF_TYPE:
        return _KIND_OF_TYPE[prefix[1]]
    title = title[prefix.end() :] if prefix else title
    opening = next((kind for kind, pattern in _OPENINGS.items() if re.match(pattern, title)), None)
    if opening == "revert":
        return opening
    if _FIX_WORDS.search(title) or _REPAIRING_ADDITION.match(title):
        return "fix"
    if by_branch := _KIND_OF_TYPE.get(re.split(r"[-_/]", statement.branch_name.lower())[0]):
        return by_branch
    return opening or next((kind for kind, pattern in _ANYWHERE.items() if re.search(pattern, title)), "fix")
