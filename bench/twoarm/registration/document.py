"""The registration: a lock in words, to be posted. It is made from the lock alone, so it holds nothing private."""

import jinja2

from twoarm.core.text import counted, markdown_text
from twoarm.protocol.lock import Lock
from twoarm.protocol.power import power_sentences
from twoarm.scoring.outcomes import Rate

_LAYERS = {"keep": "the task's own", "remove": "none", "from": "from a pinned revision", "dir": "from a folder"}

_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("twoarm.registration"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_PAGES.filters |= {"text": markdown_text, "counted": counted}


def registration(name: str, lock: Lock, lock_sha256: str) -> bytes:
    """The Markdown to post. `verify` writes it again and compares, so new wording needs a new `Lock.format`."""
    are_rates = [isinstance(lock.outcomes[name], Rate) for name in (lock.primary, *lock.no_worse)]
    page = _PAGES.get_template("registration.md.jinja").render(
        name=name,
        lock=lock,
        sha256=lock_sha256,
        outcome=_definition(lock, lock.primary),
        no_worse=[(_definition(lock, name), margin) for name, margin in sorted(lock.no_worse.items())],
        has_rate=any(are_rates),
        has_amount=not all(are_rates),
        layers={arm: " or ".join(_LAYERS[kind] for kind in lock.layer_kinds(arm)) for arm in lock.arms},
        left_out=sorted(lock.checks.left_out.values()),
        power=power_sentences(lock.power, len(lock.tasks), lock.repeats, lock.margin),
    )
    return page.encode()


def _definition(lock: Lock, outcome: str) -> str:
    if check := lock.registered_checks.get(outcome):
        return f'the check "{markdown_text(outcome)}": {check.definition}'
    return lock.outcomes[outcome].definition
