"""Reads the entries that a change adds to a changelog, in one file or in a folder of fragments."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import NamedTuple

from twoarm.mining.fix import Versions

CHANGELOG = re.compile(
    r"(?:.*/)?(?:(?:change-?(?:log|s)|history|news|release[-_]?notes|releases|versions|whats-?new)(?:\.(?:mdx?|rst|txt))?"
    r"|(?:\.changeset|change(?:log|s)(?:\.d)?|news(?:fragments)?|release[-_]?notes|releases)/.*\.(?:mdx?|rst|txt)"
    r"|(?:changelog\.d|newsfragments|news)/[^/]*\.(?:bugfix|fix|feature))",
    re.I,
)
_HEADING = re.compile(r"#+ (.*)|\*\*([^*]+)\*\*:?|[-*] ([\w ]{3,30}):|(\w[^\n]*)\n[-=~^*+]{3,}")
_BLOCK_START = re.compile(r"\n(?=[ \t]*[-*+] |#+ )|\n\n+(?=\S)|(?<=[-=~^*+]{3})\n")
_NEW_FRAGMENT = re.compile(r"\.(?:feature|improvement|enhancement)\b")
_NEW = re.compile(r"\W*(?:add(?:ed|s)?|new|feat(?:ures?)?)\b(?! missing)", re.I)
_NO_ENTRY = re.compile(r"\W*(?:unreleased|released|v?\d+\.\d+).{0,30}|\[[^]]+\]: .*|\.\. .*|---.*|\W*", re.I | re.S)
_MARKUP = [
    (re.compile(pattern, re.I | re.S), replacement)
    for pattern, replacement in [
        (r"\s*(?:(?:by|in|from) )?[:{](?:issue|pr|gh|ghissue|ghpull|pull|user|ticket|commit)[:}]`[^`]*`+,?", ""),
        (r"[:{][\w:]+[:}]`[~!]?([^`<]*?)(?: <[^`]*>)?`", r"`\1`"),
        (r"``", "`"),
        (r"\[([^]]*)\](?:\(http[^)]*\)|\[[\w.]+\])", r"\1"),
        (r"\[([@#][\w-]+)\]", r"\1"),
        (r" \(\)| \((?:[#@]|CVE-|CWE-|GHSA-)[^()]*\)", ""),
        (r"\s*\(?(?:thanks|contributed by|reported by|patch by)\b.*", ""),
        (r"\s*(?:- )?(?:by )?(?<![\w`])@[\w-]+(?: in #\d+|$)", ""),
    ]
]


class ChangelogEntry(NamedTuple):
    """One item of a changelog, as plain text on one line."""

    text: str
    is_feature: bool


def added_entries(changelogs: Versions) -> list[ChangelogEntry]:
    """The new entries. One that is only corrected or moved is not new."""
    added = []
    for path, text in changelogs.after.items():
        old, new = (dict(_blocks(each)) for each in (changelogs.before.get(path, ""), text))
        gone = [block for block in old if block not in new]
        for block, heading in new.items():
            if block not in old and not _NO_ENTRY.fullmatch(block) and not get_close_matches(block, gone, 1, 0.9):
                is_feature = bool(_NEW.match(heading) or _NEW.match(block) or _NEW_FRAGMENT.search(path))
                added.append(ChangelogEntry(_plain(block), is_feature))
    return added


def _blocks(text: str) -> Iterator[tuple[str, str]]:
    """Each item or paragraph, with the heading that it is under."""
    heading = ""
    for block in _BLOCK_START.split(re.sub(r"\A---\n.*?\n---\n", "", text.replace("\r", ""), flags=re.S)):
        if found := _HEADING.fullmatch(block.strip()):
            heading = "".join(found.groups(""))
        else:
            yield " ".join(block.split()).lstrip("-*+ "), heading


def _plain(entry: str) -> str:
    for pattern, replacement in _MARKUP:
        entry = pattern.sub(replacement, entry)
    return entry.strip()
