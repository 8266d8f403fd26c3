"""Tells bug fixes from other changes by their words and labels.

Many fixes never say "fix", so a change counts as one unless there is evidence of something else.
"""

import re
from collections.abc import Iterable, Sequence

from twoarm.mining.changelog import ChangelogEntry
from twoarm.mining.remedy import EXPECTATION, states_symptom
from twoarm.mining.statement import Statement


def _kinds(**words: str) -> dict[str, str]:
    return {word: kind for kind, listed in words.items() for word in listed.split()}


_KIND_OF_TYPE = _kinds(
    fix="fix fixes bug bugfix hotfix",
    feature="feat feature features enh enhancement new",
    refactor="refactor ref perf style cleanup typing",
    chore="chore docs doc test tests ci build deps release maint mnt tst dependabot renovate",
    revert="revert",
)
# Labels such as `docs` and `tests` often mark what a change touches, not what it is.
_KIND_OF_LABEL = _kinds(
    fix="bug bugs bugfix fix hotfix defect regression crash",
    feature="feature feat enhancement story epic improvement",
    refactor="refactor refactoring cleanup",
    chore="chore dependencies",
)
_TYPE_PREFIX = re.compile(r"[\[`]?([\w.]+)`?!*(?: ?\([^)]*\))?!*(?:[:\]/]|(?<=\))(?= ))\s*")
# A tracker's key, an emoji, or several words in brackets that do not say "fix".
_TAGS = re.compile(
    r"^(?:\W*[a-z][a-z0-9]+-\d+[\]):]*\s+|:\w+:\s*|wip:\s*|[^\w\[`\"'-]+|\[(?![^\]]*(?:fix|bug))[^\] ]+ [^\]]+\]\s*)+"
)
_FIX_WORDS = re.compile(r"\b(fix(e[sd]|ing)?|bug(fix)?|crash(es|ing)?|regression|broken|incorrect(ly)?|wrong(ly)?)\b")
_TIDYING = re.compile(
    r"fix\w* (the |some |a |up )?(lint\w*|typos?|spelling|mypy|pyright|flake8|docs|docstrings?|ci"
    r"|(flaky |failing )?tests?|type (hints?|annotations?))"
    r"( (issues?|errors?|warnings?|failures?))?($| (in|for|on|after)\b)"
    r"|(skip|xfail|disabl|mark|quarantin|deflak|stabili[sz])\w* (the |some |an? )?"
    r"((flaky|flakey|unstable|slow) (\S+ ){0,3}tests?\b|(\S+ ){1,3}as flaky)"
)
_RESTYLING = re.compile(
    r"\b(?:restyl|polish|tweak|cosmetic|prettier|nicer|redesign|reword|(?:improve|update|change|refresh|new)\b.*"
    r"\b(?:styl|look|layout|colou?r|wording|message|format|appearance))",
    re.I,
)
_REPAIRING_ADDITION = re.compile(r"add(s|ed)? .*\b(missing|guard|check|validation)\b")
_FEW_WORDS = 3
_OPENINGS = {
    "revert": r"(revert|reapply)(s|ed|ing)?\b",
    "feature": r"(add|implement|introduc|support|expos|enabl|allow|provid|creat|extend)(e|e?s|e?d|ing)? |new ",
    "refactor": r"(refactor|renam|mov|simplif[yi]|clean(ed)? ?up|tidy|rework|rewrit|restructur|reorgani[sz]|streamlin|"
    r"extract|inlin|optimi[sz]|speed up|moderni[sz]|migrat)(e|e?s|e?d|ing)?\b",
    "chore": r"(bump|release|upgrade|deprecate|document|prepare|pin)(s|e?d|ing)?\b|v?\d+\.\d+\S*$|start version"
    r"|(more |unit )?test(s|ing)? (for|of|with|python)\b|(more|unit|extra) tests$"
    r"|(drop|remove)\w* .*\b(support|deprecat\w+|unused|dead|python (\d|versions))"
    r"|updat\w* .*\b(dependenc\w+|docs|readme|actions|workflows?|metadata$|python versions)",
}
_ANYWHERE = {
    "refactor": r"\b(refactor\w*|typing|type (hints|annotations)|clean ?up$|terminology)\b",
    "chore": r"\bdeprecated?\b|\b(travis|appveyor|azure pipelines|github actions|tox|pre-commit)\b.* (setup|config)"
    r"|\b(set up|use|using) (ci|travis|appveyor|github actions|tox|pre-commit|pip-compile)\b",
    "feature": r"\bsupport( for\b|$)|(\band|,) (add|implement|introduce)s? (?!(a |some |unit )?tests?)"
    r"|^make it possible\b|^(\w+ )?new (\w+ )?(types?|options?|flags?|commands?)($|\W\W)|\bimplementation and tests",
}


def kind_of(statement: Statement, labels: Iterable[str] = ()) -> str:
    """`fix`, `feature`, `refactor`, `chore` or `revert`."""
    title = _TAGS.sub("", statement.title.lower())
    prefix = _TYPE_PREFIX.match(title)
    declared = _KIND_OF_TYPE.get(prefix[1]) if prefix else None
    title = title[prefix.end() :] if prefix else title
    opening = next((kind for kind, pattern in _OPENINGS.items() if re.match(pattern, title)), None)
    if (declared or opening) == "revert":
        return "revert"
    labelled = [kind for label in labels if (kind := _kind_of_label(label))]
    if "fix" in labelled:
        return "fix"
    if _TIDYING.match(title):
        return "chore"
    if declared == "feature" and re.match(r"fix(e[sd])? ", title):
        return "fix"
    if stated := declared or min(labelled, default=None):
        return stated
    # In "Add x, and also fix y", the fix is an aside.
    main_clause = re.split(r",? (?:and )?also |, and ", title)[0] if opening else title
    if _FIX_WORDS.search(main_clause) or _REPAIRING_ADDITION.match(title):
        return "fix"
    branch = re.findall(r"[a-z]+", statement.branch_name.lower())
    if by_branch := branch and (_KIND_OF_TYPE.get(branch[0]) or ("fix" if branch[-1] in ("fix", "bug") else None)):
        return by_branch
    # A title such as "Many option" leaves it to the branch's first commit.
    first = statement.steps[0].partition("\n")[0].lower() if statement.steps else ""
    if not opening and len(title.split()) <= _FEW_WORDS and re.match(_OPENINGS["feature"], first):
        return "fix" if _REPAIRING_ADDITION.match(first) or _FIX_WORDS.search(first) else "feature"
    return opening or next((kind for kind, pattern in _ANYWHERE.items() if re.search(pattern, title)), "fix")


def only_adds(title: str, entries: Sequence[ChangelogEntry]) -> bool:
    """Whether a change that never says "fix" has only features in its changelog."""
    return bool(entries) and all(entry.is_feature for entry in entries) and not _FIX_WORDS.search(title.lower())


def is_restyle(statement: str) -> bool:
    """Whether nothing in a statement says that something was wrong, and not merely that it could look better."""
    is_wrong = states_symptom(EXPECTATION.sub("", statement))
    if _RESTYLING.search(statement.partition("\n")[0]):
        return not is_wrong
    return not says_wrong(statement)


def says_wrong(statement: str) -> bool:
    """Whether a statement names a symptom, or at least says "fix"."""
    return states_symptom(statement) or bool(_FIX_WORDS.search(statement.lower()))


def _kind_of_label(label: str) -> str | None:
    """As in `bug`, `type: bug`, `kind/feature` and `feature request`, but not `not a bug` or `area/cleanup`."""
    words = re.findall(r"[a-z]+", label.lower())
    telling = [
        word for word in words if word not in ("type", "kind", "t", "c", "new", "request", "report", "confirmed")
    ]
    kinds = {_KIND_OF_LABEL.get(word) for word in telling}
    return kinds.pop() if len(kinds) == 1 else None
