"""Evaluates the `${{ }}` expressions of GitHub's workflows. What cannot be told is UNKNOWN."""

import json
import re
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from twoarm.toolchains.stated.documents import MALFORMED, Scalar
from twoarm.toolchains.stated.expansion import bounded
from twoarm.toolchains.stated.model import UNKNOWN

# Unknown, but known to be absent here, so that `secrets.A || 'b'` gives what a fork's pull request gets.
SECRET = UNKNOWN * 2
_EXPRESSION = re.compile(r"\$\{\{((?:'[^']*'|[^'])*?)\}\}")
_TOKEN = re.compile(r"'(?:[^']|'')*'|-?\d[\d.]*|[\w-]+|&&|\|\||[=!<>]=|\S")
_CONSTANTS = {"true": True, "false": False, "null": None}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "contains": lambda whole, part: (
        _folded(part) in (map(_folded, whole) if isinstance(whole, list) else _folded(whole))
    ),
    "startswith": lambda whole, part: _folded(whole).startswith(_folded(part)),
    "endswith": lambda whole, part: _folded(whole).endswith(_folded(part)),
    "format": lambda text, *values: re.sub(r"\{(\d+)\}", lambda place: _text(values[int(place[1])]), text),
    "join": lambda values, between=",": between.join(map(_text, values)) if isinstance(values, list) else values,
    "fromjson": lambda text: json.loads(_text(text), parse_int=str, parse_float=str),
    "success": lambda: True,
    "always": lambda: True,
    "failure": lambda: False,
    "cancelled": lambda: False,
}


class Partial(dict[str, Any]):
    """A context of which only some keys are known."""


def filled(text: Any, contexts: Mapping[str, Any]) -> str:
    """The text, with the value of each expression in its place."""
    if not isinstance(text, str):
        return UNKNOWN
    return _EXPRESSION.sub(lambda match: bounded(_text(_evaluated(match[1], contexts))), text)


def value_of(stated: Any, contexts: Mapping[str, Any]) -> Any:
    """Like `filled`, except that a lone expression may give a list, a mapping or a truth value."""
    if not (isinstance(stated, str) and "${{" in stated):
        return stated
    match = _EXPRESSION.match(stated.strip())
    return _evaluated(match[1], contexts) if match and match[0] == stated.strip() else filled(stated, contexts)


def is_met(condition: str, contexts: Mapping[str, Any]) -> bool | None:
    """Whether an `if` holds, or None if that cannot be told."""
    return _truth(value_of(condition, contexts) if "${{" in condition else _evaluated(condition, contexts))


def _evaluated(expression: str, contexts: Mapping[str, Any]) -> Any:
    try:
        return _Evaluator(expression, contexts).either()
    except MALFORMED:
        return UNKNOWN


def _is_unknown(value: Any) -> bool:
    return isinstance(value, str) and UNKNOWN in value


def _truth(value: Any) -> bool | None:
    if isinstance(value, Scalar) and not value.is_quoted and value.lower() in ("false", "null", "0"):
        return False
    return None if _is_unknown(value) else bool(value)


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value or "") if isinstance(value, str | None) else UNKNOWN


def _folded(value: Any) -> str:
    return _text(value).lower()


class _Evaluator:
    def __init__(self, expression: str, contexts: Mapping[str, Any]) -> None:
        self._tokens = deque(_TOKEN.findall(expression))
        self._contexts = Partial(contexts)

    def _takes(self, *tokens: str) -> str:
        return self._tokens.popleft() if self._tokens and self._tokens[0] in tokens else ""

    def either(self) -> Any:
        value = self._both()
        while self._takes("||"):
            other = self._both()
            if value == SECRET or _truth(value) is False or (_is_unknown(value) and other is True):
                value = other
        return value

    def _both(self) -> Any:
        value = self._comparison()
        while self._takes("&&"):
            other = self._comparison()
            if _truth(value) or (_is_unknown(value) and _truth(other) is False):
                value = other
        return value

    def _comparison(self) -> Any:
        value = self._operand()
        while operator := self._takes("==", "!=", "<", "<=", ">", ">="):
            sides = value, self._operand()
            if any(map(_is_unknown, sides)):
                value = UNKNOWN
            elif operator in ("==", "!="):
                are_both_false = any(not isinstance(side, str) for side in sides) and not any(map(_truth, sides))
                value = (are_both_false or _folded(sides[0]) == _folded(sides[1])) == (operator == "==")
            else:
                left, right = (float(side or 0) for side in sides)
                value = "=" in operator if left == right else (left < right) == ("<" in operator)
        return value

    def _operand(self) -> Any:
        if self._takes("!"):
            return UNKNOWN if (truth := _truth(self._operand())) is None else not truth
        value = self._primary(self._tokens.popleft())
        while opening := self._takes(".", "["):
            value = _member(value, self._tokens.popleft() if opening == "." else _text(self.either()))
            if opening == "[":
                self._takes("]")
        return value

    def _primary(self, token: str) -> Any:
        if token == "(":
            value = self.either()
            self._takes(")")
            return value
        if token[0] == "'":
            return token[1:-1].replace("''", "'")
        if token[0].isdigit() or token in _CONSTANTS:
            return _CONSTANTS.get(token, token)
        if not self._takes("("):
            return _member(self._contexts, token)
        arguments = []
        while not self._takes(")"):
            arguments.append(self.either())
            self._takes(",")
        function = _FUNCTIONS.get(token.lower())
        return function(*arguments) if function and not any(map(_is_unknown, arguments)) else UNKNOWN


def _member(value: Any, key: str) -> Any:
    if _is_unknown(value):
        return value
    if key == "*" or _is_unknown(key):
        return UNKNOWN
    if isinstance(value, list):
        return value[int(key)]
    found = (each for name, each in value.items() if name.lower() == key.lower()) if isinstance(value, dict) else ()
    return next(iter(found), UNKNOWN if isinstance(value, Partial) else None)
