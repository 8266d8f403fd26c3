"""Parses shell scripts. Words keep their quotes, and what is not understood is passed over."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_INNER = r"""(?:[^()'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*+")"""
SUBSTITUTION = rf"\$\((?:{_INNER}|\((?:{_INNER}|\({_INNER}*+\))*+\))*+\)|`[^`]*`"
BRACES = r"\$\{(?:[^{}]|\{[^{}]*\})*+\}"
DOUBLE_QUOTED = rf'"(?:\\.|{SUBSTITUTION}|{BRACES}|[^"\\])*+"'
_TOKEN = re.compile(
    r"(?P<blank>[ \t]+|\\\n|#[^\n]*)|(?P<operator>&&|\|\||;;|\d?[<>]&[\d-]?|[\d&]?>>?|<<[<-]?|\|&|[<|&;()\n])"
    rf"|\[\[\s[^\n]*?\s\]\]|(?:\\.|'[^']*'|{DOUBLE_QUOTED}|{SUBSTITUTION}|{BRACES}|=\([^()]*\)|[^\s;&|()<>])++",
    re.S,
)
_ENDS = ("then", "elif", "else", "fi", "do", "done", "esac", "}", ")", ";;")
_SEPARATORS = ("\n", ";", "&")


@dataclass
class Simple:
    words: list[str]
    line: int  # counted from 0


@dataclass
class Redirected:
    body: "Node"
    target: str = ""
    appends: bool = False
    document: list[str] = field(default_factory=list)  # the lines of a here-document


@dataclass
class Chain:
    left: "Node"
    operator: str  # &&, || or |
    right: "Node"


@dataclass
class Group:
    body: list["Node"]
    is_subshell: bool = False


@dataclass
class If:
    condition: Group
    then: Group
    otherwise: "Node"


@dataclass
class For:
    name: str
    words: list[str]
    body: Group


@dataclass
class Case:
    word: str
    arms: list[tuple[list[str], Group]]


@dataclass
class Function:
    name: str
    body: "Node"


Node = Simple | Redirected | Chain | Group | If | For | Case | Function


class _Token(NamedTuple):
    text: str
    line: int
    is_word: bool
    document: list[str]  # of a `<<`, filled when its line ends


def parse(script: str) -> Group:
    parser, body = _Parser(script), list[Node]()
    while parser.tokens:
        body += parser.block().body
        parser.take()  # an end that closes nothing
    return Group(body)


def _tokens(script: str) -> Iterator[_Token]:
    place, line, previous = 0, 0, _Token("", 0, False, [])
    awaited: list[tuple[str, list[str]]] = []
    while match := _TOKEN.search(script, place):
        end = match.end()
        if not match["blank"]:
            if previous.text in ("<<", "<<-"):
                awaited.append((match[0].strip("'\"\\"), previous.document))
            yield (previous := _Token(match[0], line, not match["operator"], []))
        while match[0] == "\n" and awaited:
            mark, document = awaited.pop(0)
            last = re.compile(rf"^[ \t]*{re.escape(mark)}$|\Z", re.M).search(script, end)
            assert last
            document += script[end : last.start()].splitlines()
            end = last.end()
        place, line = end, line + script.count("\n", place, end)


class _Parser:
    def __init__(self, script: str) -> None:
        self.tokens = deque(_tokens(script.replace("\r", "")))

    @property
    def next(self) -> str:
        return self.tokens[0].text if self.tokens else ""

    def take(self) -> str:
        return self.tokens.popleft().text if self.tokens else ""

    def skip(self, *texts: str) -> None:
        while self.next in texts:
            self.take()

    def words(self) -> list[str]:
        words = []
        while self.tokens and self.tokens[0].is_word:
            words.append(self.take())
        return words

    def block(self) -> Group:
        body = []
        self.skip(*_SEPARATORS)
        while self.tokens and self.next not in _ENDS:
            node = self.command()
            while self.next in ("&&", "||", "|", "|&"):
                operator = self.take().replace("|&", "|")
                self.skip("\n")
                node = Chain(node, operator, self.command())
            body.append(node)
            self.skip(*_SEPARATORS)
        return Group(body)

    def closed_block(self) -> Group:
        block = self.block()
        self.take()
        return block

    def command(self) -> Node:
        node = self.compound() or Simple([], self.tokens[0].line if self.tokens else 0)
        redirected = Redirected(node)
        while True:
            if isinstance(node, Simple):
                node.words += self.words()
            if not re.fullmatch(r"[\d&]?[<>][<>&\d-]*", self.next):
                break
            redirection = self.tokens.popleft()
            target = "" if "&" in redirection.text[1:] else self.take()
            if redirection.text in (">", ">>"):
                redirected.target, redirected.appends = target, redirection.text == ">>"
            redirected.document += redirection.document
        if isinstance(node, Simple) and len(node.words) == 1 and self.next == "(":
            return self.function(node.words[0])
        return redirected if redirected.target or redirected.document else node

    def compound(self) -> Node | None:
        if self.next not in ("(", "{", "if", "while", "until", "for", "case", "function"):
            return None
        match self.take():
            case "if":
                return self.branches()
            case "while" | "until":
                return If(self.closed_block(), self.closed_block(), Group([]))
            case "for":
                words = self.words()
                while self.take() not in ("do", ""):
                    pass
                return For("".join(words[:1]), words[2:], self.closed_block())
            case "case":
                return self.case()
            case "function":
                return self.function(self.take())
            case opening:
                return Group(self.closed_block().body, is_subshell=opening == "(")

    def branches(self) -> If:
        condition, then, end = self.closed_block(), self.block(), self.take()
        if end == "elif":
            return If(condition, then, self.branches())
        return If(condition, then, self.closed_block() if end == "else" else Group([]))

    def case(self) -> Case:
        case = Case(self.take(), [])
        self.skip("in", "\n")
        while self.next not in ("esac", ""):
            patterns = []
            while (word := self.take()) not in (")", ""):
                patterns += [word] if word not in ("(", "|") else []
            case.arms.append((patterns, self.block()))
            self.skip(";;", "\n")
        self.take()
        return case

    def function(self, name: str) -> Function:
        self.skip("(", ")", "\n")
        return Function(name, self.command())
