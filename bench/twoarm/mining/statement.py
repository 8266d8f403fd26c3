"""What was written about a change: an issue's words, or its own without anything that could be used to look it up."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from twoarm.mining.history import Change
from twoarm.study.tasks import MAX_STATEMENT_BYTES, Origin

REPORTED = ("issue", "tracker")  # the origins that are older than the fix
LONGEST_TEXT = MAX_STATEMENT_BYTES // 5  # in characters

_GENERATED_SUBJECT = re.compile(
    r"Merge pull request #\d+ (?:from [^/\s]+/|in \S+ from |from )(\S+).*|Merge (?:remote-tracking )?branch '([^']+)'.*"
    r"|Merged in (\S+).*|Merge (?:commit|tag) '.*"
)
_NO_TITLE = re.compile(
    r"(?:\w+(?:\(\w+\))?: )?(?:(?:changes|prepare|bump|for|to|version|release) )*v?\d+(?:\.\d+)+\S*(?: release)?"
    r"|merge (?:commit from fork|pull request|branch\b.*)|update \S+\.\w+|\S*/\S*|[a-z\d]+(?:-[a-z\d]+)+",
    re.I,
)
_TRAILER = re.compile(
    r"\s*(?:[a-z]+(?:-[a-z]+)*-(?:by|id|on|revid|session)|cc|refs?|pr-url|differential revision|see-also)\s*:.*"
    r"|\s*(?:see merge request |\(cherry picked from |-{3,}\s*$|# conflicts:|#\t|\W*generated with ).*",
    re.I,
)
_NUMBER = (
    r"(?:<?https?://\S+/(?:issues|pulls?|pull-requests|merge_requests|commits?|discussions|compare|browse)/[^\s)>]*[^\s)>.,;:]>?"
    r"|(?<![\w&/'\"`#])(?:[\w.-]+/[\w.-]+|[a-z]+(?=#))?[#!]\d+\b|\bGH-\d+\b|\b(?:issue|ticket|PR|pull request) ?\d+\b)"
)
# Seven or more hex digits, with a letter and a digit. Not a colour, a 0x literal or part of a UUID.
_HASH = r"(?:`?(?<![\w#-])(?=[0-9a-f]*\d)(?=[0-9a-f]*[a-f])[0-9a-f]{7,64}(?![\w-])`?|(?<=commit )\d{7,12}\b)"
_CITATIONS = rf"(?:{_NUMBER}|{_HASH})(?:(?:\s*,\s*|\s+and\s+|[ \t]+)(?:{_NUMBER}|{_HASH}))*"
_LEAD_IN = (
    r"(?:\b(?:fix(?:e[sd]|ing)?|(?:clos|resolv)(?:e[sd]?|ing)|addresses"
    r"|refs?|see|re|related to|part of|issues?|PR|commit)\b[: ]*)"
)
_CITATION_PATTERNS = [
    re.compile(rf"^[-* \t]*(?:{_LEAD_IN}*{_CITATIONS}[,.; \t]*)+$", re.I | re.M),
    re.compile(rf"[ \t]*[(\[]{_LEAD_IN}*{_CITATIONS}[)\]]", re.I),
    re.compile(rf"(?<=\S),?[ \t]+(?:and )?(?:fixes|closes|resolves):? {_CITATIONS}\.?(?=[ \t]*$)", re.I | re.M),
    re.compile(rf"(?:(?<=[.!?])|[,;])[ \t]+{_LEAD_IN}+{_CITATIONS}\.?(?=\s|$)", re.I),
    re.compile(
        rf"[ \t]*(?:\b(?:in|by|from|since|of|to|for|at)[ \t]+)?(?:\b(?:issue|PR|commit)[ \t]+)?{_CITATIONS}",
        re.I,
    ),
]
_CODE_BLOCK = re.compile(r"(^```.*?^```)", re.M | re.S)
# Commits that say how a branch was polished, not what was wrong.
_HOUSEKEEPING = re.compile(
    r"\b(change ?log|changes|tests?|testing|docs?|docstrings?|documentation|typos?|typing|lint|ruff|mypy|review|"
    r"feedback|suggestions?|comments?|pre-commit|fixup|wip|format(ting)?|clean ?up|revert)\b|^update \S+$",
    re.I,
)
_FILLER = re.compile(
    r"\b(?:(?:fix|updat|chang|merg|address|improv|tweak|correct|resolv)(?:e|e?s|e?d|ing)?|bug(?:fix)?e?s?|hotfix"
    r"|issues?|wip|minor|small|misc|some|more|another|various|again|oops|stuff|things?|clean ?up|pr|review|feedback"
    r"|errors?|messages?|warnings?|exceptions?|crash(?:es)?|problems?|regressions?|failures?|behaviou?r|logic"
    r"|handling|(?:edge|corner)[- ]cases?"
    r"|comments?|tests?|patch|backport\w*|main|master|stable|branch|from|to"
    r"|an?|the|it|this|and|for|up|\d+|(?-i:[A-Z][A-Z0-9]+-\d+))\b|[\W_]",
    re.I,
)
# Who or what wrote a change, and orders to CI.
_TAG = re.compile(r"[ \t]*[\[(](?:claude|codex|copilot|cursor|gemini|devin|ai|llm|wip|skip ci|ci skip)[\])]", re.I)
_MAY_CITE = re.compile(r"[#!-]\d|://|[0-9a-f]{7}|(?:issue|ticket|PR|request) ?\d", re.I)
_SQUASH_NUMBER = re.compile(r"\A(.*) \(#\d+\)$", re.M)
_SQUASHED_COMMIT = re.compile(r"(?:^|\n\n)\* ")
_HIDDEN_COMMENT = re.compile(r"(^```.*?^```|`[^`\n]+`)|<!--.*?-->", re.M | re.S)


@dataclass(frozen=True)
class Statement:
    """What was written about a bug. `wording` makes of it what an agent is told."""

    title: str
    body: str
    source: Origin
    branch_name: str = ""
    steps: tuple[str, ...] = ()  # the messages of its branch's commits, oldest first

    @property
    def has_title(self) -> bool:
        return not _is_no_title(self.title, "")

    @property
    def says_nothing(self) -> bool:
        return not self.has_title and is_empty("\n".join([self.body, *self.steps]))

    @property
    def text(self) -> str:
        parts = dict.fromkeys([self.title, self.body, *self.steps])
        return ("\n\n".join(filter(None, parts)) or "(no message)") + "\n"


def statement_of_issues(texts: Iterable[tuple[str, str]], source: Origin) -> Statement:
    """The statement from issues' titles and bodies. They are older than the fix, so their citations stay."""
    whole = "\n\n---\n\n".join(dict.fromkeys(f"{title}\n\n{body}".strip() for title, body in texts))
    visible = _HIDDEN_COMMENT.sub(r"\1", re.sub(r"\r\n?", "\n", whole[:MAX_STATEMENT_BYTES]))
    title, _, body = visible[:LONGEST_TEXT].replace("\0", "").partition("\n")
    return Statement(title, body.strip("\n"), source)


def statement_of(change: Change) -> Statement:
    """The statement from a change's own messages."""
    commit, pull = change.commit, change.merged_by
    generated = _GENERATED_SUBJECT.fullmatch(commit.subject)
    message = commit.message.partition("\n")[2] if generated else re.sub(r"^Merged PR \d+:\s*", "", commit.message)
    title, body = _split(clean(pull.title if pull and change.is_rebased else message))
    steps = [other.message for other in change.branch]
    if body.startswith("* ") and change.number:  # a squash lists its commits
        body, steps = "", _SQUASHED_COMMIT.split(body)
    branch_name = pull.branch_name if pull else next(filter(None, generated.groups()), "") if generated else ""
    title = title or clean(pull.title if pull else "")
    steps = _telling(steps, title)
    if steps and _is_no_title(title, branch_name):
        subjects = (step.partition("\n")[0] for step in steps)
        title = next((subject for subject in subjects if not _is_no_title(subject, "")), title)
    paragraphs = dict.fromkeys(p for p in body.split("\n\n") if not _repeats(p, title))
    return Statement(
        title=title,
        body="\n\n".join(paragraphs).strip(),
        source="pull_request" if change.number else "commit",
        branch_name=branch_name,
        steps=() if body else tuple(steps),
    )


def _telling(steps: list[str], title: str) -> list[str]:
    """The messages of a branch's commits, without those that only polish it."""
    messages = ("\n".join(_split(clean(step))).strip() for step in steps)
    return [
        message
        for message in messages
        if (subject := message.partition("\n")[0]) == title or not (_HOUSEKEEPING.search(subject) or is_empty(message))
    ]


def _is_no_title(title: str, branch_name: str) -> bool:
    """Whether it is empty, boilerplate, a version's number or the branch's name, which forges offer as a title."""
    is_branch = re.findall(r"[^\W_]+", title.lower()) == re.findall(r"[^\W_]+", branch_name.lower())
    return is_empty(title) or is_branch or bool(_NO_TITLE.fullmatch(title))


def clean(message: str) -> str:
    """A commit message without trailers, tags and citations."""
    message = _TAG.sub("", _HIDDEN_COMMENT.sub(r"\1", message[:LONGEST_TEXT].replace("\0", "")))
    parts = _CODE_BLOCK.split(_SQUASH_NUMBER.sub(r"\1", message))
    for index in range(0, len(parts), 2):
        first, *rest = parts[index].split("\n")
        parts[index] = "\n".join([first, *(line for line in rest if not _TRAILER.fullmatch(line))])
        for pattern in _CITATION_PATTERNS:
            if not _MAY_CITE.search(parts[index]):
                break
            parts[index] = pattern.sub("", parts[index])
    text = "\n".join(line.rstrip() for line in "".join(parts).split("\n"))
    return re.sub(r"\n{3,}", "\n\n", re.sub(r"(?<=\w)\n(?=[.,] )", "", text)).strip()


def _split(text: str) -> tuple[str, str]:
    title, _, body = text.strip().partition("\n")
    return title.strip(" :-"), body.strip()


def _repeats(paragraph: str, title: str) -> bool:
    if len(paragraph) > len(title) + len("fixes: "):
        return False
    words, known = (set(re.findall(r"\w+", text.lower())) - {"fix", "fixes", "wip"} for text in (paragraph, title))
    return bool(words) and words == known


def is_empty(text: str) -> bool:
    """Whether a statement has nothing but words such as "fix" and "bug"."""
    return not _FILLER.sub("", text.replace("(no message)", "")[:1000])
