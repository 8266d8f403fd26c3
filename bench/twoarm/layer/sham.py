"""Neutral text for a sham arm. Frozen protocols hold digests of it, so what it makes must never change."""

import hashlib
import posixpath
import re
from collections.abc import Container, Iterator
from itertools import count

from twoarm.layer.markdown import FRONT_MATTER, Section, imports

_THINGS = "river meadow orchard harbour valley forest island garden hillside lake prairie lagoon".split()  # noqa: SIM905
_LOOKS = "quiet wide misty bright still green distant pale calm golden grey mild".split()  # noqa: SIM905
_TIMES = "spring summer autumn winter morning evening".split()  # noqa: SIM905
# A layer is refined once for all the bases that share it, so a file outside it is known by its name alone.
_FILE_NAME = re.compile(r".+\.(?:mdc?|markdown|txt|rst|json|toml|ya?ml)|.+/.+\.\w+", re.I)
_DESCRIPTION = re.compile(rb"(?m)^(description:|when_to_use:)(.*(?:\n\s*[ \t].*)*)")


def neutral(path: str, section: Section, layer: Container[str]) -> bytes:
    """Neutral text with as many bytes as the section has.

    What decides when text is loaded stays: imports, and front matter's keys.
    """
    seed, content = f"{path} {section.name}", section.content
    if section.name == FRONT_MATTER:
        return _DESCRIPTION.sub(
            lambda found: found[1] + (b" " + _prose(seed, len(found[2]), b" "))[: len(found[2])], content
        )
    kept = "".join(f"@{name}\n" for name in _real_imports(path, content, layer)).encode()[: len(content)]
    room = len(content) - len(kept)
    return kept + (_prose(seed, room - 1, b"\n") + b"\n" if room else b"")


def _real_imports(path: str, content: bytes, layer: Container[str]) -> Iterator[str]:
    for name, _ in imports(content.decode("utf-8-sig", errors="replace")):
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), name))
        is_named_as_file = _FILE_NAME.fullmatch(name) and not target.startswith(("/", "../")) and name[0] != "~"
        if target in layer or is_named_as_file:
            yield name.replace(" ", "\\ ")


def _prose(seed: str, size: int, between: bytes) -> bytes:
    text = b""
    for number in count():
        if len(text) >= size:
            break
        a, b, c, d, e = hashlib.sha256(f"{seed} {number}".encode()).digest()[:5]
        subject = f"The {_LOOKS[a % 12]} {_THINGS[b % 12]} beyond the {_THINGS[c % 12]}"
        text += f"{subject} looks {_LOOKS[d % 12]} in the {_TIMES[e % 6]}.".encode() + between
    return text[:size]
