"""A pytest plugin with the fixture `browser`: a real Chromium, which opens pages from disk and audits them.

With TWOARM_SCREENSHOTS=FOLDER, each audit also leaves its pictures there.
"""

import os
import re
import shutil
import subprocess
from itertools import product
from pathlib import Path

import pytest

from twoarm.core.cache import cache_folder

AXE = "axe-core@4.14.1"
WIDTHS = {"desktop": 1280, "phone": 375}
_AUDIT = """async (rules) => (await axe.run(rules ? {runOnly: rules} : {})).violations.map(
    (each) => `${each.id}: ${each.nodes[0].html.slice(0, 200)} ${each.nodes[0].failureSummary}`)"""


class Browser:
    """Opens pages, and notes all that a page must never do."""

    def __init__(self, context, axe):
        self.context, self._axe, self.faults = context, axe, []
        context.set_default_timeout(30_000)
        context.on("weberror", lambda event: self.faults.append(f"script error: {event.error}"))
        context.on("console", lambda event: event.type == "error" and self.faults.append(f"console: {event.text}"))
        context.on("dialog", lambda event: (self.faults.append(f"dialog: {event.message}"), event.dismiss()))
        context.on("request", self._note_request)

    def _note_request(self, request):
        if not (request.url.startswith("file:") and request.is_navigation_request()):
            self.faults.append(f"request: {request.url}")

    def open(self, path, fragment=""):
        """The file as a Playwright page."""
        page = self.context.new_page()
        page.goto(Path(path).as_uri() + fragment)
        return page

    def audit(self, page):
        """Asserts that the page, as it stands, passes axe-core and fits, at both widths and in both themes."""
        page.evaluate(self._axe)
        for (device, width), theme in product(WIDTHS.items(), ("light", "dark")):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=theme)
            if folder := os.environ.get("TWOARM_SCREENSHOTS"):
                name = re.sub(r"\W+", "-", page.title())[:60]
                page.screenshot(path=Path(folder, f"{name}-{device}-{theme}.png"), full_page=True)
            violations = page.evaluate(_AUDIT, ["color-contrast"] if theme == "dark" else None)
            assert not violations, f"{device}, {theme}: " + "\n".join(violations)
            assert page.evaluate("document.documentElement.scrollWidth") <= width, f"It scrolls sideways on a {device}"
        page.set_viewport_size({"width": WIDTHS["desktop"], "height": 800})
        page.emulate_media(color_scheme="light")


@pytest.fixture(scope="session")
def axe(package_index, tmp_path_factory):
    """The source of axe-core, which npm installs once into the tests' cache."""
    kept = cache_folder("browser") / f"{AXE}.js"
    if not kept.exists():
        folder = tmp_path_factory.mktemp("axe")
        subprocess.run(["npm", "install", "--ignore-scripts", "--no-audit", "--prefix", folder, AXE], check=True)
        Path(shutil.copy(folder / "node_modules/axe-core/axe.min.js", f"{kept}.{os.getpid()}")).replace(kept)
    return kept.read_text()


@pytest.fixture
def browser(request, package_index):
    """A `Browser`. The test fails if a page raises an error, breaks its policy, opens a dialog or loads anything."""
    if not (shutil.which("chromium") and shutil.which("npm")):
        pytest.skip("Chromium or npm is not on PATH")
    from playwright.sync_api import sync_playwright

    # For each test anew, since Playwright holds the thread's event loop for as long as it runs.
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        context = chromium.new_context(offline=True, viewport={"width": WIDTHS["desktop"], "height": 800})
        browser = Browser(context, request.getfixturevalue("axe"))
        yield browser
        chromium.close()
    assert browser.faults == []
