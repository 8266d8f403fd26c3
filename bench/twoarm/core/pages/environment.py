"""The Jinja environment of a room's pages."""

import base64
import hashlib

import jinja2
from markupsafe import Markup

from twoarm.core.pages.diff import coloured_diff
from twoarm.core.pages.folding import folded
from twoarm.core.text import counted, printable


def templates(package: str) -> jinja2.Environment:
    """The package's templates/ and the shared ones. A page extends `page.html.jinja`, which says how."""
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader("twoarm.core.pages")])
    environment = jinja2.Environment(
        loader=loader,
        autoescape=jinja2.select_autoescape(["html.jinja"]),
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.globals["source"] = lambda name: Markup(loader.get_source(environment, name)[0])
    environment.filters |= {"diff": coloured_diff, "folded": folded, "counted": counted, "policy_hash": _policy_hash}
    return environment


def _policy_hash(script: str) -> str:
    """How a content security policy names the one script that may run."""
    return f"sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}"
