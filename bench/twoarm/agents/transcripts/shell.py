"""Reads a shell script into its simple commands, and tells what each runs from what it only mentions."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile

SHELLS = frozenset({"sh", "bash", "dash", "zsh"})
_QUOTED = r"""'[^']*'|"(?:[^"\\]|\\.)*"|`[^`]*`|\\."""
_WORD = rf"""(?:{_QUOTED}|[^\s;&|()<>'"`\\])+"""
_TOKEN = re.compile(
    rf"""\\\n | \#[^\n]*
    | (?<!<)<<-?[ \t]*(?P<delimiter>{_WORD})
    | \d*(?:<<<|[<>]&|&?>[>|]?|<)[ \t]*{_WORD}
    | (?P<operator>&&|\|\||[;&|()\n])
    | (?P<word>{_WORD})""",
    re.S | re.X,
)
_SUBSTITUTION = re.compile(r"\\.|\$\(((?:[^()]|\([^()]*\))*)\)|`([^`]*)`", re.S)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_PHRASE = re.compile(r"[\s(]")  # in a word that is prose or code, and so names no program
_KEYWORDS = {"if", "then", "elif", "else", "while", "until", "do", "!", "{"}
# What follows one of these is text, a file or a package, and is not run. The first kind counts only as the first word.
_BUILT_INTO_THE_SHELL = re.compile(r":|\[\[?|true|false|test|for|case|type|hash|alias|export|read")
_TAKES_TEXT = re.compile(
    r"echo|printf|cat|tee|head|tail|less|more|nl|wc|[ef]?grep|rg|ag|sed|awk|jq|sort|cut|tr|diff|ls|tree|find|fd|stat"
    r"|file|touch|mkdir|rm|cp|mv|ln|chmod|cd|which|whereis|man|git|pgrep|pkill|apply_patch|pip3?|(un)?install|add"
)
_DOES_NO_WORK = {"--version", "--help", "--collect-only", "--dry-run"}
_NEVER_GOES_ON = {("false", "&&"), ("true", "||"), (":", "||")}
_LONGEST_COMMAND, _DEEPEST = 2000, 5


@dataclass(frozen=True)
class SimpleCommand:
    """One command's words, without quotes and redirections."""

    words: Sequence[str]
    runs: Sequence[str]  # those that may name what is run: the program, a wrapper such as `uv run`, and their options
    mentions: Sequence[str]  # the others

    @classmethod
    def of(cls, words: Sequence[str]) -> "SimpleCommand":
        rest = list(dropwhile(_ASSIGNMENT.match, words))
        end = _end_of_programs(rest)
        runs = [word for word in rest[:end] if not _PHRASE.search(word)]
        assignments, phrases = words[: len(words) - len(rest)], [word for word in rest[:end] if _PHRASE.search(word)]
        return cls(words, runs, [*assignments, *phrases, *rest[end:]])

    def matches(self, pattern: re.Pattern[str]) -> bool:
        """Whether the pattern matches more than a mention, such as `pytest` is in `echo pytest`."""

        def found(words: Sequence[str]) -> bool:
            return bool(pattern.search(" ".join(words)[:_LONGEST_COMMAND]))

        if any(option not in pattern.pattern for option in _DOES_NO_WORK.intersection(self.runs)):
            return False
        return found(self.runs) or (found(self.words) and not found(self.mentions))


def _end_of_programs(words: Sequence[str]) -> int:
    if words and (_BUILT_INTO_THE_SHELL.fullmatch(words[0]) or " ".join(words[:2]).lower() == "command -v"):
        return 1
    for at, word in enumerate(words):
        # As a later word, a path such as tests/diff is an argument, and no program.
        if _TAKES_TEXT.fullmatch(name := word if at else posixpath.basename(word)):
            return at + (2 if name == "git" else 1)
    return len(words)


def simple_commands(script: str, depth: int = 0) -> Iterator[SimpleCommand]:
    """The commands that the script may run, with those in `$(...)` and `sh -c`. Comments and documents hold none."""
    if depth > _DEEPEST:
        return
    words: list[str] = []
    outer: list[list[str]] = []  # the commands that an open bracket interrupts
    documents: list[tuple[str, bool]] = []  # that begin at the next line: each one's end, and whether a shell reads it
    script, at, is_reached = f"{script}\n", 0, True
    while token := _TOKEN.search(script, at):
        at, operator = token.end(), token["operator"]
        if token["word"]:
            words.append(_unquoted(token["word"]))
            for inner in _substitutions(token["word"]):
                yield from simple_commands(inner, depth + 1)
        elif token["delimiter"]:
            documents.append((_unquoted(token["delimiter"]), not SHELLS.isdisjoint(words[-2:])))
        elif operator == "(":
            outer.append(words)
            words = []
        elif operator:
            if words := list(dropwhile(_KEYWORDS.__contains__, words)):
                yield from _with_inner(words, depth) if is_reached else ()
                is_reached = (" ".join(words), operator) not in _NEVER_GOES_ON
            words = outer.pop() if operator == ")" and outer else []
        while operator == "\n" and documents:
            delimiter, is_script = documents.pop(0)
            end = re.compile(rf"^\t*{re.escape(delimiter)}$|\Z", re.M).search(script, at)
            assert end
            yield from simple_commands(script[at : end.start()], depth + 1) if is_script else ()
            at = end.end()


def _with_inner(words: Sequence[str], depth: int) -> Iterator[SimpleCommand]:
    """The command, and the commands of any script that it hands to a shell."""
    runs = SimpleCommand.of(words).runs
    if runs[:1] == ["eval"]:
        yield from simple_commands(" ".join(words[words.index("eval") + 1 :]), depth + 1)
        return
    if not SHELLS.isdisjoint(map(posixpath.basename, runs)):
        for at, word in enumerate(words[:-1], start=1):
            if re.fullmatch(r"-[a-z]*c[a-z]*", word):
                yield SimpleCommand.of(words[:at])
                yield from simple_commands(words[at], depth + 1)
                return
    yield SimpleCommand.of(words)


def _unquoted(word: str) -> str:
    def inside(quoted: re.Match[str]) -> str:
        text = quoted[0]
        if text[0] == "\\":
            return text[1].strip("\n")
        return re.sub(r'\\(["\\$`])', r"\1", text[1:-1]) if text[0] == '"' else text[1:-1]

    return re.sub(_QUOTED, inside, word, flags=re.S)


def _substitutions(word: str) -> Iterator[str]:
    for quoted in re.findall(_QUOTED, word, re.S):
        if quoted[0] in '"`':
            yield from filter(None, map("".join, _SUBSTITUTION.findall(quoted)))
