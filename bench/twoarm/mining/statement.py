"""A task's statement: an issue's words, or the change's own without anything that could be used to look it up."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from twoarm.mining.history import Change
from twoarm.study.tasks import MAX_STATEMENT_BYTES, Origin

_FEWEST_WORDS = 10
_NAME = r"(?:`[^`]+`|\w+\(\)|\w+[_.]\w+|(?-i:[a-z]+[A-Z]\w+))"
_HOW = (
    r"(?:add|call|chang|check|clos|convert|copy|introduc|mak|mov|overrid|pass|remov|replac|sett|stor|swapp|switch|us"
    r"|wrapp|catch|track|updat|defer|skipp|return|cast)ing"
)
_SOLUTION = re.compile(
    r"\b(?:the|a|one|my|this|easy|simple|possible|proposed|suggested|potential) (?:fix|solution|patch) "
    r"(?:is|was|would|could|should|might|will|here)\b(?! (?:be )?(?:appreciated|welcome|nice|great|needed))"
    r"|^(?:h\d\.)?\W*(?:(?:possible|proposed|suggested|potential) (?:fix|solution)|root cause"
    r"|(?:re)?solution)\W*(?:$|:)"
    rf"|\b(?:fix|solv|resolv|address|avoid|prevent)\w*\b[^.\n]{{0,80}}\bby (?:\w+ly |not |only |also )?{_HOW}\b"
    r"|\bto (?:fix|solve|resolve|address) (?:this|it|that)\b"
    r"|\bthis (?:commit|change|patch|pr|pull request|fix) (?:\w+ly |also )?"
    r"(?:adds|changes|introduces|moves|removes|replaces|switches|updates|uses|wraps|refactors|checks)\b"
    r"|\b(?:now (?:it|we)|(?:it|we) now) (?:also |only )?(?:call|check|use|stop|skip|pass|store|track|wrap|compare)\w*"
    r"|\bthe (?:root )?cause is\b"
    # An order that names code, in a title. Further down it is more often a step to reproduce the bug.
    r"|(?:\A(?:[^\n]*?[.:;] )?|\bshould (?:just |simply )?)[-* ]*"
    r"(?:use|call|replace|swap|switch|move|wrap|cast|copy|override|inline|store"
    rf"|defer|reorder|initiali[sz]e|check|guard|changed?)[sd]? (?:[^.\n]{{0,40}}\s)?{_NAME}",
    re.I | re.M,
)
_SYMPTOM = re.compile(
    r"\b(?:fail|crash|hang|panic|broke|break|regress|incorrect|wrong|invalid|unexpected|previously|currently|instead of"
    r"|used to|no longer|should|expected|was\b|were\b|would|cannot|can't|(?:did|does|is)(?:n't| not)"
    r"|\w*error|\w*exception)"
    r"|^(?:fix|warn|raise|reject|accept|preserve|respect|honou?r|show|report|allow|disallow|don't|do not)",
    re.I,
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z`])|\n(?=\s*[-*] ?\w|[A-Z][a-z]+ )")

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
    r"\b(change ?log|changes|tests?|testing|docs?|docstrings?|documentation|typos?|lint|ruff|mypy|review|"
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
_MAY_CITE = re.compile(r"[#!-]\d|://|[0-9a-f]{7}|(?:issue|ticket|PR|request) \d", re.I)
_SQUASH_NUMBER = re.compile(r"\A(.*) \(#\d+\)$", re.M)
_SQUASHED_COMMIT = re.compile(r"(?:^|\n\n)\* ")
_HIDDEN_COMMENT = re.compile(r"(^```.*?^```|`[^`\n]+`)|<!--.*?-->", re.M | re.S)


@dataclass(frozen=True)
class Statement:
    """What an agent is told of a bug."""

    title: str
    body: str
    source: Origin
    branch_name: str = ""

    @property
    def text(self) -> str:
        text = f"{self.title}\n\n{self.body}".strip()[: MAX_STATEMENT_BYTES // 5]
        return (text.replace("\0", "") or "(no message)") + "\n"


def statement_of_issues(texts: Iterable[tuple[str, str]], source: Origin) -> Statement:
    """The statement from issues' titles and bodies. They are older than the fix, so their citations stay."""
    whole = "\n\n---\n\n".join(dict.fromkeys(f"{title}\n\n{body}".strip() for title, body in texts))
    visible = _HIDDEN_COMMENT.sub(r"\1", re.sub(r"\r\n?", "\n", whole[:MAX_STATEMENT_BYTES]))
    title, _, body = visible.partition("\n")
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
    if not body and (steps or not title):
        title, body = _with_steps(title or clean(pull.title if pull else ""), steps)
    paragraphs = dict.fromkeys(p for p in body.split("\n\n") if not _repeats(p, title))
    return Statement(
        title=title,
        body="\n\n".join(paragraphs).strip(),
        source="pull_request" if change.number else "commit",
        branch_name=pull.branch_name if pull else next(filter(None, generated.groups()), "") if generated else "",
    )


def _with_steps(title: str, steps: list[str]) -> tuple[str, str]:
    """Most merges have only a title. Their commits tell mostly how it was done, so only the problem is taken."""
    messages = [_split(clean(step)) for step in steps]
    telling = [
        (subject, rest)
        for subject, rest in messages
        if subject == title or not (_HOUSEKEEPING.search(subject) or is_empty(f"{subject} {rest}"))
    ]
    if is_empty(title):
        title = next((subject for subject, _ in (*telling, *messages) if not is_empty(subject)), title)
    parts = (_problem_in(part) for subject, rest in telling for part in (subject, rest))
    return title, "\n\n".join(filter(None, parts))


def clean(message: str) -> str:
    """A commit message without trailers, tags and citations."""
    message = _TAG.sub("", _HIDDEN_COMMENT.sub(r"\1", message[:MAX_STATEMENT_BYTES]))
    parts = _CODE_BLOCK.split(_SQUASH_NUMBER.sub(r"\1", message))
    for index in range(0, len(parts), 2):
        first, *rest = parts[index].split("\n")
        parts[index] = "\n".join([first, *(line for line in rest if not _TRAILER.fullmatch(line))])
        for pattern in _CITATION_PATTERNS:
            if not _MAY_CITE.search(parts[index]):
                break
            parts[index] = pattern.sub("", parts[index])
    text = "\n".join(line.rstrip() for line in "".join(parts).split("\n"))
    return re.sub(r"\n{3,}", "\n\n", text).strip()


def _split(text: str) -> tuple[str, str]:
    title, _, body = text.strip().partition("\n")
    return title.strip(" :-"), body.strip()


def _repeats(paragraph: str, title: str) -> bool:
    if len(paragraph) > len(title) + len("fixes: "):
        return False
    words, known = (set(re.findall(r"\w+", text.lower())) - {"fix", "fixes", "wip"} for text in (paragraph, title))
    return bool(words) and words == known


def solution_in(text: str) -> str | None:
    """The words that seem to say how to fix it."""
    if re.search(r"^```(?:diff|patch)\s*$|^@@ -\d+.* @@", text, re.M):
        return "a diff"
    found = _SOLUTION.search(_CODE_BLOCK.sub("", text))
    return f"“{' '.join(found[0].strip('.:;-* ').split())}”" if found else None


def _problem_in(message: str) -> str:
    """The sentences of a commit message that say what was wrong or what should happen, and not how it was done."""
    paragraphs: list[str] = []
    for index, part in enumerate(_CODE_BLOCK.split(message)):
        for paragraph in [part] if index % 2 else re.split(r"\n\n+(?=\S)", part.strip("\n")):
            if index % 2:
                # An example belongs to the sentence before it.
                paragraphs.append(part if paragraphs and paragraphs[-1] and not solution_in(part) else "")
            else:
                sentences = [each.strip() for each in _SENTENCE_END.split(paragraph)]
                paragraphs.append(" ".join(s for s in sentences if _SYMPTOM.search(s) and not solution_in(s)))
    return "\n\n".join(filter(None, paragraphs))


def is_thin(text: str) -> bool:
    """Whether a statement has only a few words."""
    return len(re.findall(r"\w+", re.sub(r"https?://\S+", "", text))) < _FEWEST_WORDS


def is_empty(text: str) -> bool:
    """Whether a statement has nothing but words such as "fix" and "bug"."""
    return not _FILLER.sub("", text.replace("(no message)", "")[:1000])
