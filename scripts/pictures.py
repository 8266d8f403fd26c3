"""Takes the manual's pictures from a run of the demo: `python scripts/pictures.py [STUDY]`. It needs Chromium."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

IMAGES = Path(__file__).parents[1] / "docs/images"
TASK = "Fix crash when a subscription renews"  # on which the arms differ


def take_pictures(study: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 960, "height": 800}, device_scale_factor=1.5)
        page.goto((study.resolve() / "analysis/ablation/report.html").as_uri())
        card = page.locator(".first").bounding_box()
        assert card
        page.set_viewport_size({"width": 960, "height": round(card["y"] + card["height"]) + 14})
        page.screenshot(path=IMAGES / "report.png")
        page.set_viewport_size({"width": 1200, "height": 1000})
        page.get_by_role("link", name=TASK).click()
        page.wait_for_url("**/tasks/*")
        page.screenshot(path=IMAGES / "task.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        study = Path(sys.argv[1] if sys.argv[1:] else scratch)
        subprocess.run([sys.executable, "-m", "twoarm", "demo", study], check=True)
        take_pictures(study)
