"""`twoarm report` on a stored study: what it prints and what it writes."""

import json
import os
import subprocess
import sys

import pytest

from studies import stored_study


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    study = stored_study("tied", tmp_path_factory.mktemp("reported") / "study")
    study.shown = study.run("report", "p").stdout
    study.pages = {name: (study.path / "analysis/p" / name).read_text() for name in ("report.md", "report.html")}
    return study


def test_a_tie_is_inconclusive_and_a_script_is_labelled_everywhere(reported):
    for text in (reported.shown, *reported.pages.values()):
        assert "inconclusive" in text
        assert "no effect" not in text.lower()
        assert "SCRIPTED AGENT" in text
        assert "resolved 0 of 1 tasks" in text
    assert "SCRIPTED AGENT" in (reported.path / "analysis/p/figure.svg").read_text()


def test_a_terminal_that_lacks_a_character_still_gets_the_report(reported):
    command = [sys.executable, "-m", "twoarm", "-C", reported.path, "report", "p"]
    assert b"inconclusive" in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})


def test_the_users_text_stays_text(reported):
    assert "[red]a[/red]" in reported.shown
    assert "\x1b" not in reported.shown
    assert "&lt;script&gt;" in reported.pages["report.html"]
    assert r"\<script\>x\</script\> \[red\]a\[/red\] \[b\](c)" in reported.pages["report.md"]


def test_a_report_is_a_pure_function_of_the_records(reported):
    def outputs():
        return {path.name: path.read_bytes() for path in (reported.path / "analysis/p").rglob("*") if path.is_file()}

    before = outputs()
    assert set(before) > {"report.html", "report.md", "summary.json", "trials.csv", "figure.png", "figure.svg"}
    assert reported.json("report", "p") == json.loads(before["summary.json"])
    assert outputs() == before
