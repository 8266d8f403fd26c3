"""The manual's commands, files and code, and the schemas, completion and workflow that it describes."""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir
from typing import get_args

import pytest
import typer
import yaml
from jsonschema import Draft202012Validator

from doc_examples import DOCS, run_examples
from helpers import StudyFolder, calc_repo
from twoarm import api
from twoarm.cli.main import app
from twoarm.mining.reasons import REASONS, SCREEN_FLAGS, VALIDATION_FLAGS
from twoarm.protocol.json_schemas import write_schemas
from twoarm.scoring.claim import read_claim
from twoarm.trials.events import Cause

ROOT = DOCS.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def rows(page):
    """The cells of each table row that starts with code, by that code."""
    found = re.findall(r"(?m)^\| `([^`]+)` \|(.*)\|$", (DOCS / page).read_text())
    return {code: [cell.strip(" `") for cell in cells.split("|")] for code, cells in found}


@pytest.fixture(scope="module")
def first(mined, tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    variables = {"REPO": str(mined("auto").repo.path)}
    *_, verified = run_examples("first-study.md", "A first study", folder, variables)
    return StudyFolder(folder / "study"), verified


def test_the_first_study_runs_to_a_verified_bundle(first):
    study, verified = first
    assert study.json("report", "ablation")["protocol_sha256"] in verified.stdout
    assert [row["claim"] for row in study.trials("ablation")] == ["not_fixed"] * 4


def test_the_guide_to_tasks_rejects_and_accepts_one(first, mined, tmp_path):
    variables = {"REPO": str(mined("auto").repo.path), "ID": first[0].trials("ablation")[0]["task"]}
    _, doctor = run_examples("tasks.md", "Start a study", tmp_path, variables)
    assert "cannot reach a listener" in doctor.stdout
    study = first[0].copy(tmp_path / "mined")
    for section in ("Mine", "Review the tasks"):
        run_examples("tasks.md", section, study.path, variables)
    assert "asks for that very message" in (study.path / "tasks/decisions.json").read_text()
    assert study.json("tasks", variables["ID"])["status"] == "accepted"


def test_the_guide_to_protocols_pilots_runs_and_amends(first, tmp_path):
    study = first[0].copy(tmp_path / "study")
    shutil.rmtree(study.path / "results/ablation")
    for frozen in study.path.glob("protocols/ablation.*.*"):
        frozen.unlink()
    run_examples("protocols.md", "Designing, registering and running", study.path)
    summary = api.summary(study.path, "ablation-v2")
    assert (len(summary["pilots"]), summary["amendment"]["carried"], summary["amendment"]["rescored"]) == (1, 4, 4)


def test_the_guide_to_projects_pools_two(first, tmp_path):
    other = calc_repo(tmp_path / "other", {"AGENTS.md": "Be careful.\n"})
    other.bug_and_fix("other")
    study = first[0].copy(tmp_path / "study")
    *_, report = run_examples("projects.md", "Several projects", study.path, {"OTHER": str(other.path)})
    assert "these 2 projects only" in " ".join(report.stdout.split())
    assert {row["project"] for row in study.trials("pooled")} == {"private-repo", "web"}


def test_the_guide_to_results_verifies_a_study_and_its_bundle(first):
    *_, study, bundle = run_examples("report.md", "Reading and publishing the result", first[0].path)
    assert "inputs" in study.stdout
    assert "inputs" not in bundle.stdout


def test_the_example_of_your_own_agent_passes_doctor(usable, tmp_path):
    usable("auto")
    (doctor,) = run_examples("runners.md", "Your own agent", tmp_path)
    assert "read as: not_fixed" in doctor.stdout


def test_the_example_of_a_table_is_analysed(tmp_path):
    run_examples("analyze.md", "A CSV file", tmp_path)
    (comparison,) = json.loads((tmp_path / "pages/summary.json").read_text())["comparisons"]
    assert (comparison["wins"], comparison["losses"], comparison["tasks"]) == (1, 0, 2)


def test_the_names_offered_to_toolchains_exist():
    names = {}
    exec(blocks(DOCS / "writing-a-toolchain.md", "python")[0], names)
    assert names["Toolchain"].__abstractmethods__ == rows("writing-a-toolchain.md").keys() & {
        name for name, member in vars(names["Toolchain"]).items() if callable(member)
    }


def test_the_settings_page_is_what_the_schemas_give():
    page = runpy.run_path(str(ROOT / "scripts/settings_reference.py"))["page"]()
    assert (DOCS / "settings.md").read_text("utf-8") == page, "Run `make docs`."


def test_the_endpoints_shown_are_the_tested_examples():
    examples = {path.read_text() for path in ROOT.glob("examples/runners/*.yaml")}
    assert {text for text in blocks(DOCS / "runners.md", "yaml") if "upstream:" in text} == examples


def test_the_claims_shown_are_read_so():
    examples = rows("scoring.md")
    assert len(examples) == 6
    assert {message: [read_claim(message)] for message in examples} == examples


def test_the_reference_has_every_reason_flag_and_column(first):
    codes = rows("codes.md")
    assert {*REASONS, *SCREEN_FLAGS, *VALIDATION_FLAGS} <= codes.keys()
    assert {code for code in codes if codes[code][-1] == "Yes"} == {
        code for code in REASONS if REASONS[code].can_overrule
    }
    assert set(first[0].trials("ablation")[0]) <= set(re.findall(r"`(\w+)`", (DOCS / "files.md").read_text()))


def test_the_reference_has_exactly_the_faults_of_a_missing_trial():
    missing = "".join(re.findall(r"(?m)^(.*)\| Missing \|", (DOCS / "codes.md").read_text()))
    assert sorted(re.findall(r"`(\w+)_fault`", missing)) == sorted(get_args(Cause))


def test_the_index_has_every_page_and_command():
    index = (DOCS / "README.md").read_text()
    assert {page.name for page in DOCS.glob("*.md")} - set(re.findall(r"\]\(([\w.-]+)\)", index)) == {"README.md"}
    assert set(re.findall(r"(?m)^\| \[`([\w-]+)`\]", index)) == set(typer.main.get_command(app).commands)


def test_the_python_example_gives_what_the_report_does(first):
    study, names = first[0], {}
    with chdir(study.path):
        exec(blocks(DOCS / "api.md", "python")[0], names)
    assert names["trials"].to_csv(index=False) == (study.path / "analysis/ablation/trials.csv").read_text()
    assert set(names["with_titles"]["title"]) == {"Fix the value of older", "Fix the value of newer"}
    assert api.summary(study.path, "ablation") == json.loads(
        (study.path / "analysis/ablation/summary.json").read_text()
    )
    with pytest.raises(api.TwoarmError, match="does not exist"):
        api.trials(study.path, "absent")


def test_the_workflows_commands_run(first, tmp_path):
    workflow = yaml.safe_load((ROOT / "examples/github-actions.yml").read_text())
    scripts = [
        step["run"] for step in workflow["jobs"]["ablation"]["steps"] if step.get("run", "").startswith("twoarm")
    ]
    first[0].copy(tmp_path / "study")
    variables = os.environ | {"PROTOCOL": "ablation", "GITHUB_STEP_SUMMARY": "summary"}
    start = f'twoarm() {{ {shlex.quote(sys.executable)} -m twoarm "$@"; }}'
    subprocess.run(["sh", "-ec", "\n".join([start, *scripts])], cwd=tmp_path, env=variables, check=True)
    assert "inconclusive" in (tmp_path / "summary").read_text().lower()


@pytest.mark.parametrize("page", [*PAGES, ROOT / "examples/github-actions.yml"], ids=lambda page: page.name)
def test_every_command_option_and_link_that_a_page_names_exists(page):
    text, top = page.read_text(), typer.main.get_command(app)
    lines = "\n".join([*blocks(page, "sh"), *re.findall(r"`(twoarm [^`]+)`|$", text), *re.findall(r"run: (.*)", text)])
    for name, rest in re.findall(r"(?m)(?:^|&& )twoarm (?:-C \S+ )?([a-z][\w-]*)(.*?)(?= -- | #| && |$)", lines):
        command = top.commands[name]
        commands = [command, *getattr(command, "commands", {}).values()]
        known = {option for each in commands for parameter in each.params for option in parameter.opts}
        assert set(re.findall(r"(?<!\S)--[\w-]+", rest)) <= known, f"twoarm {name}{rest}"
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?ms)^```.*?^```", "", target.read_text()))
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_schemas_take_the_manuals_files_and_refuse_mistakes(first, tmp_path):
    study, protocol, runner = (Draft202012Validator(json.loads(path.read_text())) for path in write_schemas(tmp_path))
    written = [yaml.safe_load(text) for page in PAGES for text in blocks(page, "yaml")]
    written += [yaml.safe_load(path.read_text()) for path in ROOT.glob("protocols/*.yaml")]
    protocols = [each for each in written if isinstance(each, dict) and "hypothesis" in each]
    assert len(protocols) >= 5
    for each in protocols:
        protocol.validate(each | {"limits": {"agent_seconds": "30m", "memory": None, "tokens": 1000}})
    study.validate(yaml.safe_load((first[0].path / "study.yaml").read_text()) | {"python": {"version": 3.11}})
    runner.validate(yaml.safe_load((first[0].path / "runners/idle.yaml").read_text()))
    assert all("description" in key for each in (study, protocol, runner) for key in each.schema["properties"].values())
    for mistake in ({"repeat": 3}, {"alpha": 5}, {"arms": {"a": {"layer": "kept"}, "b": {"layer": "remove"}}}):
        assert not protocol.is_valid(protocols[0] | mistake)


def test_the_shell_completes_commands_and_protocols(first):
    def completed(line):
        words = {"_TWOARM_COMPLETE": "complete_bash", "COMP_WORDS": line, "COMP_CWORD": str(len(line.split()) - 1)}
        return subprocess.check_output([sys.executable, "-m", "twoarm"], env=os.environ | words, text=True).split()

    assert completed("twoarm fr") == ["freeze"]
    assert completed(f"twoarm -C {first[0].path} run ab") == ["ablation"]
