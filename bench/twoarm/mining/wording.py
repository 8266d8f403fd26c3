"""Makes a statement from all that was written about a fix: what is wrong and what should happen, and no more."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from twoarm.mining.changelog import ChangelogEntry
from twoarm.mining.fix import stems
from twoarm.mining.remedy import EXPECTATION, UNSTATED, VALUE, Remedy, states_symptom, without_prefix
from twoarm.mining.statement import LONGEST_TEXT, REPORTED, Statement, clean, is_empty

_FEWEST_WORDS = 10
_ENOUGH_WORDS = 12
_CONTRAST = re.compile(r"\b(?:instead of|rather than)\b")
_MOST_STEPS, _MOST_ENTRIES = 2, 4  # later commits answer a review, and a release lists other people's changes
_FROM_CHANGELOG = "Once it is fixed, the changelog can say:"


class Wording(NamedTuple):
    """A statement, before validation adds to it."""

    text: str
    source: str
    original: str = ""  # all that it was made from


def worded(written: Statement, entries: Sequence[ChangelogEntry], remedy: Remedy) -> Wording:
    """The issue's words if there is one, or else the change's own and its changelog's, without the remedy."""
    if written.source in REPORTED:
        title, body = (remedy.body_without(part, "reporter") for part in (written.title, written.body))
        return Wording(_joined(title or UNSTATED, body), written.source, written.text)
    title = remedy.title_without(written.title) if written.has_title else UNSTATED
    parts = [title, remedy.body_without(written.body, "author")]
    for step in written.steps[:_MOST_STEPS]:
        subject, _, rest = step.partition("\n")
        headline = remedy.title_without(without_prefix(subject))
        for fair in ("" if headline.startswith(UNSTATED) else headline, remedy.body_without(rest, "step")):
            if _adds_to(parts, fair):
                parts.append(fair)
    notes = [remedy.body_without(clean(entry.text), "changelog") for entry in entries if not entry.is_feature]
    notes = [note for note in notes if _adds_to(parts, note)] if len(notes) <= _MOST_ENTRIES else []
    if notes:
        parts.append("\n".join([_FROM_CHANGELOG, *(f"- {note}" for note in notes)]))
    original = "\n".join([written.text, *(f"Changelog: {entry.text}" for entry in entries)])
    return Wording(_joined(*parts), written.source + "+changelog" * bool(notes), original)


def _joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))[:LONGEST_TEXT].strip() + "\n"


def _adds_to(parts: Sequence[str], text: str) -> bool:
    """Whether a text says more than these do."""
    new = set(stems(text)) - set(stems(" ".join(parts)))
    return not is_empty(text) and sum(len(word) > 3 for word in new) >= 2 - is_empty(" ".join(parts))


def _words_in(text: str) -> int:
    return len(re.findall(r"\w+", re.sub(r"https?://\S+", "", text.replace(_FROM_CHANGELOG, ""))))


def entries_in(statement: str) -> int:
    """How many of a changelog's entries a statement has."""
    return statement.partition(_FROM_CHANGELOG)[2].partition("\n\n")[0].count("\n- ")


def is_thin(text: str) -> bool:
    """Whether a statement has only a few words, which name no symptom."""
    return _words_in(text) < _FEWEST_WORDS and not states_symptom(text)


def needs_example(text: str, source: str) -> bool:
    """Whether a statement leaves too much open to act on. An author's has to tell what should happen in one case."""
    if source in REPORTED:
        return is_thin(text)
    text = without_prefix(text).partition(_FROM_CHANGELOG)[0]  # `fix(v4):` is no call
    passages = (each for each in re.split(r"\n\n|\n(?=\s*[-*] )", text) if VALUE.search(each))
    is_said = any(EXPECTATION.search(each) or _CONTRAST.search(each) for each in passages)
    return _words_in(text) < _ENOUGH_WORDS or text.startswith(UNSTATED) or not is_said
