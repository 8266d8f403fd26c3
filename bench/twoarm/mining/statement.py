"""A task's statement: the change's own words, without anything that could be used to look it up."""

import re
from dataclasses import dataclass

from twoarm.mining.history import Change
from twoarm.study.tasks import MAX_STATEMENT_BYTES, StatementSource

_GENERATED_SUBJECT = re.compile(
    r"Merge pull request #\d+ (?:from [^/\s]+/|in \S+ from |from )(\S+).*|Merge (?:remote-tracking )?branch '([^']+)'.*"
    r"|Merged in (\S+).*|Merge (?:commit|tag) '.*"
)
_TRAILER = re.compile(
    r"\s*(?:[a-z]+(?:-[a-z]+)*-(?:by|id|on|revid)|cc|refs?|pr-url|differential revision|git-svn-id|see-also)\s*:.*"
    r"|\s*(?:see merge request |\(cherry picked from |-{3,}\s*$|# conflicts:|#\t|\W*generated with ).*",
    re.I,
)
_NUMBER = (
    r"(?:<?https?://\S+/(?:issues|pulls?|pull-requests|merge_requests|commits?|discussions|compare|browse)/[^\s)>]*[^\s)>.,;:]>?"
    r"|(?<![\w&/'\"`#])(?:[\w.-]+/[\w.-]+)?[#!]\d+\b|\bGH-\d+\b|\b(?:issue|ticket|PR|pull request) \d+\b)"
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
    re.compile(rf"(?:(?<=[.!?])|[,;])[ \t]+{_LEAD_IN}+{_CITATIONS}\.?(?=\s|$)", re.I),
    re.compile(
        rf"[ \t]*(?:\b(?:in|by|from|since|of|to|for|at)[ \t]+)?(?:\b(?:issue|PR|commit)[ \t]+)?{_CITATIONS}",
        re.I,
    ),
]
_CODE_BLOCK = re.compile(r"(^```.*?^```)", re.M | re.S)
# Commits that say how a branch was polished, not what was wrong.
_HOUSEKEEPING = re.compile(
    r"\b(change ?log|changes|tests?|testing|docs?|docstrings?|documentation|typos?|lint|ruff|mypy|review|"
    r"feedback|suggestions?|comments?|pre-commit|fixup|wip|format(ting)?|clean ?up|revert)\b|^update \S+$",
    re.I,
)
_FILLER = re.compile(r"\b(fix(e[sd])?|bug(fix)?|hotfix|issue|wip|minor|small|a|an|the|it|this)\b|\W", re.I)


@dataclass(frozen=True)
class Statement:
    title: str
    body: str
    source: StatementSource
    branch_name: str

    @property
    def text(self) -> str:
        return f"{self.title}\n\n{self.body}".strip()[: MAX_STATEMENT_BYTES // 5] + "\n"

    @property
    def is_empty(self) -> bool:
        return not _FILLER.sub("", self.text)


def statement_of(change: Change) -> Statement:
    commit = change.commit
    message = re.sub(r"^Merged PR \d+:\s*", "", commit.message)
    generated = _GENERATED_SUBJECT.fullmatch(commit.subject)
    title, body = _split(clean(message.partition("\n")[2] if generated else message))
    if not body:
        # Most merges have only a title. The branch's own commits may say more.
        messages = [clean(other.message) for other in change.branch]
        telling = [m for m in messages if m and (_split(m)[0] == title or not _HOUSEKEEPING.search(_split(m)[0]))]
        title, body = _split("\n\n".join([title, *(telling if title else telling or messages)]))
    paragraphs = dict.fromkeys(p for p in body.split("\n\n") if _words(p) != _words(title))
    return Statement(
        title=title,
        body="\n\n".join(paragraphs).strip(),
        source="pull_request" if commit.pull_request else "commit",
        branch_name=next(filter(None, generated.groups()), "") if generated else "",
    )


def clean(message: str) -> str:
    message = re.sub(r"<!--.*?-->", "", message[:MAX_STATEMENT_BYTES], flags=re.S)
    parts = _CODE_BLOCK.split(message)
    for index in range(0, len(parts), 2):
        first, *rest = parts[index].split("\n")
        parts[index] = "\n".join([first, *(line for line in rest if not _TRAILER.fullmatch(line))])
        for pattern in _CITATION_PATTERNS:
            parts[index] = pattern.sub("", parts[index])
    text = "\n".join(line.rstrip() for line in "".join(parts).split("\n"))
    return re.sub(r"\n{3,}", "\n\n", text).strip()


def _split(text: str) -> tuple[str, str]:
    title, _, body = text.strip().partition("\n")
    return title.strip(" :-"), body.strip()


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())
