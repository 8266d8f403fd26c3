"""Spots tests that fail on the base only for want of a name that the fix made up. No agent could guess it."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from twoarm.mining.fix import Versions, names_in, reshaped_functions, without_comments

# A bug can cause these too, so they count only for a name that the fix introduces.
_MISSING_AT_RUN_TIME = re.compile(
    r"(?:cannot import name|No module named|has no attribute|does not have the attribute"
    r"|unexpected keyword argument|does not provide an export named|has no exported member) '([\w.]+)'"
    r"|([\w$]+)[)']? is not (?:a function|a constructor|defined)"
    r"""|(?:Cannot find module|Failed to (?:resolve import|load url)) ['"]?\.[./\w-]*?(\w+)(?:\.\w+)?['" ]"""
    r"|Property '(\w+)' does not exist on type"
)
# Go, C and C++, Java, Rust.
_MISSING_AT_COMPILE_TIME = re.compile(
    r"undefined: ([\w.]+)|has no field or method (\w+)|unknown field '?(\w+)|no required module provides package (\S+);"
    r"|(?:undefined (?:reference to|symbol)|implicit declaration of function|no member named) \W(\w+)"
    r"|(\w+)\W (?:undeclared|was not declared|is not a member)"
    r"|symbol:\s+(?:method|class|variable) (\w+)"
    r"|(?:cannot find \w+|no (?:method|field|variant|function or associated item)(?: named)?|unresolved import)"
    r" `(?:\w+::)*(\w+)`"
)
_OTHER_SIGNATURE = re.compile(
    r"(?:too many|not enough) arguments in call to ([\w.]+)|assignment mismatch: .* but ([\w.]+) returns"
    r"|cannot use .* in argument to ([\w.]+)|too (?:many|few) arguments to function \W(\w+)"
    r"|method (\w+) in class \S+ cannot be applied|no matching function for call to \W([\w:]+)"
)
# The same, from compilers that do not say whose signature it is.
_OTHER_TYPES = re.compile(
    r"mismatched types|cannot use .* as .* value in|error: incompatible types|TS255[45]"
    r"|error\[E0061\]"
)
# Python says this as well where a wrong call is the bug, so it counts only for a function that the tests call.
_OTHER_ARITY = re.compile(r"(?:(\w+)\.(?=__init__))?(\w+)\(\) (?:takes [\w ]+ positional|missing \d+ required)")
_SPEAKS_OF_ARITY = re.compile(r"\b(?:arguments?|parameters?|signature|TypeError)\b", re.I)
# The build files are the reference's, so they may list a file that it adds.
_MISSING_FILE = re.compile(
    r"(?:Cannot find source file:\s+|No rule to make target \W|ERROR: File |fatal error: \W?)(?:[\w.-]*/)*([\w-]+)\.\w"
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_SHORTEST_SUSPECT = 4


class NewNames:
    def __init__(self, source: Versions, tests: Mapping[str, str], statement: str) -> None:
        """`source` holds the files that the fix changes, and `tests` its tests' text, by path."""
        self._told = names_in(statement)
        self._names = (_words(source.after) - _words(source.before) - self._told) & _words(tests)
        self._in_code = _words_of_code(source.after) & _words_of_code(tests)
        self._files = {PurePosixPath(path).stem: path for path in source.after if path not in source.before}
        self._statement = statement
        self._reshaped = set() if _SPEAKS_OF_ARITY.search(statement) else reshaped_functions(source, self._told)
        self._called = set(re.findall(r"(\w+)\(", "\n".join(tests.values())))

    def missing_in(self, failure: str) -> str | None:
        failure = _COLOUR.sub("", failure)
        missing = [name for name in _found(_MISSING_AT_RUN_TIME, failure) if name in self._names]
        missing += [name for name in _found(_MISSING_AT_COMPILE_TIME, failure) if name not in self._told]
        missing += [f"the new signature of {name}" for name in _found(_OTHER_SIGNATURE, failure)]
        missing += [
            f"the new signature of {owner or name}"
            for owner, name in _OTHER_ARITY.findall(failure)
            if name in self._reshaped and (owner or name) in self._called
        ]
        missing += ["a new signature"] if _OTHER_TYPES.search(failure) else []
        files = (self._files[stem] for stem in _MISSING_FILE.findall(failure) if stem in self._files)
        missing += [path for path in files if PurePosixPath(path).name not in self._statement]
        return missing[0] if missing else None

    def shared(self) -> set[str]:
        """New words that the fix and its tests share, such as an option."""
        return {
            name for name in self._names & self._in_code if len(name) >= _SHORTEST_SUSPECT and not name[0].isdigit()
        }


def _found(pattern: re.Pattern[str], text: str) -> list[str]:
    return [re.split(r"[./]", "".join(groups))[-1] for groups in pattern.findall(text)]


def _words_of_code(texts: Mapping[str, str]) -> set[str]:
    return _words({path: without_comments(path, text) for path, text in texts.items()})


def _words(texts: Mapping[str, str]) -> set[str]:
    return names_in(*texts, *texts.values())
