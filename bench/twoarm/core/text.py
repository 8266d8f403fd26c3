"""Makes other people's text safe to show or store."""

import re

# Control characters, direction overrides, and the stand-ins for bytes that were not text.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKDOWN = re.compile(r"([\\`*_\[\]<>|#~$&@]|:(?=//)|(?<=www)\.)")
_ADDRESS = re.compile(r"://(?:(?P<login>[^\s/]*)@)?(?P<place>[^\s?#'\"`<>]*)(?:\?[^\s#'\"`<>]*)?")


def printable(text: str) -> str:
    """The text, with nothing that a terminal would act on."""
    return _UNSAFE.sub("\N{REPLACEMENT CHARACTER}", text)


def markdown_text(text: str) -> str:
    """The text on one line, with nothing that Markdown would act on."""
    return _MARKDOWN.sub(r"\\\1", " ".join(printable(text).split()))


def without_credentials(text: str) -> str:
    """The text, with no query, user or password in any address, since a token may be in any of them."""

    def cleaned(address: re.Match[str]) -> str:
        is_ssh = address["login"] and text.endswith("ssh", 0, address.start())  # whose user is needed, and no secret
        user = address["login"].partition(":")[0] + "@" if is_ssh else ""
        return f"://{user}{address['place']}"

    return _ADDRESS.sub(cleaned, text)


def counted(count: int, noun: str) -> str:
    """As in `1 task` and `2 tasks`."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def money(value: float | None) -> str:
    if value is None:
        return "unknown"
    return f"{value:,.2f}" if value >= 1 else f"{value:.3g}"


def rough_duration(seconds: float) -> str:
    if seconds < 120:
        return counted(max(1, round(seconds)), "second")
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.1f} hours"
