"""Spots tests that fail on the base only for want of a name that the fix made up. No agent could guess it."""

import re
from collections.abc import Mapping

_MISSING = re.compile(
    r"(?:cannot import name|No module named|has no attribute|does not have the attribute"
    r"|unexpected keyword argument) '([\w.]+)'"
)


class NewNames:
    def __init__(
        self, before: Mapping[str, str], after: Mapping[str, str], tests: Mapping[str, str], statement: str
    ) -> None:
        """Each mapping is from path to text. `before` and `after` hold the source files that the fix changes."""
        self._names = (_words(after) - _words(before) - _words({"": statement})) & _words(tests)

    def missing_in(self, failure: str) -> str | None:
        names = (dotted.rpartition(".")[2] for dotted in _MISSING.findall(failure))
        return next((name for name in names if name in self._names), None)


def _words(texts: Mapping[str, str]) -> set[str]:
    return {word for path, text in texts.items() for word in re.findall(r"\w+", f"{path} {text}")}
