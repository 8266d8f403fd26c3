"""Guesses about a statement's prose. A guess never rejects a task."""

import re

_FEWEST_WORDS = 10
_CODE = re.compile(r"^```.*?^```", re.M | re.S)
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


def solution_in(text: str) -> str | None:
    """The words that seem to say how to fix it."""
    if re.search(r"^```(?:diff|patch)\s*$|^@@ -\d+.* @@", text, re.M):
        return "a diff"
    found = _SOLUTION.search(_CODE.sub("", text))
    return f"“{' '.join(found[0].strip('.:;-* ').split())}”" if found else None


def problem_in(message: str) -> str:
    """The sentences of a commit message that say what was wrong or what should happen, and not how it was done."""
    paragraphs: list[str] = []
    for index, part in enumerate(re.split(r"(^```.*?^```)", message, flags=re.M | re.S)):
        for paragraph in [part] if index % 2 else re.split(r"\n\n+(?=\S)", part.strip("\n")):
            if index % 2:
                # An example belongs to the sentence before it.
                paragraphs.append(part if paragraphs and paragraphs[-1] and not solution_in(part) else "")
            else:
                sentences = [each.strip() for each in _SENTENCE_END.split(paragraph)]
                paragraphs.append(" ".join(s for s in sentences if _SYMPTOM.search(s) and not solution_in(s)))
    return "\n\n".join(filter(None, paragraphs))


def is_thin(text: str) -> bool:
    return len(re.findall(r"\w+", re.sub(r"https?://\S+", "", text))) < _FEWEST_WORDS
