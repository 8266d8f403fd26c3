"""`twoarm add`, and what else about several projects needs no sandbox."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import Repo, StudyFolder, calc_repo, edit, write
from twoarm.core.errors import BadInput, Refused
from twoarm.core.work import Progress
from twoarm.mining.miner import shared_out
from twoarm.study.add import add_project
from twoarm.study.context import open_context
from twoarm.study.repositories import open_repositories
from twoarm.study.study import Study


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    files = {"web app/package.json": '{"devDependencies": {"vitest": "2"}}', "web app/a.test.js": "", "tool/a.txt": ""}
    return calc_repo(tmp_path_factory.mktemp("add") / "calc", files)


def bare(path, text):
    write(path, {"study.yaml": text.encode(), "study.salt": "salt"})
    return Study(path)


@pytest.mark.parametrize(
    "text",
    [
        "# mine\nrepository: {}\n# mining:\n#   max_files: 3\n",
        "repository: {}  # mine",
        "\ufeff# mine\r\nrepository: {}\r\n",
        "---\n  repository: {}  # mine\n...\n",
        "{{repository: {}}}  # mine\n",
        "projects:  # mine\nrepository: {}\n",
        "projects: null  # mine\nrepository: {}\n",
        "name: first\nprojects: {{}}  # mine\nrepository: {}\n",
        "projects: {{old: {{repository: /old}}}}  # mine\nrepository: {}\n",
        "projects:\n    old:\n        repository: /old\n    # mine\n\nrepository: {}\n",
        "repository: {}\ncustom:\n  test: |\n    # mine\n    make\n",
    ],
)
def test_adding_keeps_the_settings_and_comments_however_they_are_written(repo, tmp_path, text):
    before = bare(tmp_path, text.format(repo.path))
    add_project(add_project(before, f"{repo.path}/web app", None).project.study, f"{repo.path}/tool", "007")
    after = Study(tmp_path)
    assert "# mine" in (tmp_path / "study.yaml").read_text()
    assert {each.name for each in after.projects} == {*(each.name for each in before.projects), "web-app", "007"}
    assert after.settings.custom == before.settings.custom
    web = after.project_named("web-app")
    assert (web.repository, web.settings.folder, web.settings.toolchain) == (repo.path, "web app", "node")


def test_what_cannot_be_added_is_refused_and_changes_nothing(repo, tmp_path):
    study = add_project(bare(tmp_path / "study", f"repository: {repo.path}\n"), f"{repo.path}/tool", None).project.study
    other = Repo(tmp_path / "other")
    shutil.rmtree(other.path / ".git")
    other.git("init", "-q", "--object-format=sha256")
    other.commit("Start", {"a.py": ""})
    written = (study.root / "study.yaml").read_bytes()
    for source, name, message in [
        (repo.path, "again", "already, as `calc`"),
        (repo.path / "web app", "TOOL", "already has a project named"),
        (repo.path / "web app", "../up", "cannot name a project"),
        (repo.path / "web app", "", "cannot name a project"),
        (tmp_path / "absent", None, "not a git repository"),
        (f"file://{other.path}", None, "needs a study of its own"),
    ]:
        with pytest.raises((BadInput, Refused), match=message):
            add_project(study, str(source), name)
    assert not list(study.root.glob("*.git"))
    assert not add_project(study, f"{repo.path}/tool/", None).is_new
    assert (study.root / "study.yaml").read_bytes() == written
    (study.root / "study.yaml").write_bytes(in_utf_16 := written.decode().encode("utf-16"))
    with pytest.raises(Refused, match="Put this under `projects`:\nweb-app:\n  repository:"):
        add_project(Study(study.root), f"{repo.path}/web app", None)
    assert (study.root / "study.yaml").read_bytes() == in_utf_16


def test_an_address_is_cloned_and_cloned_again_where_the_study_lacks_it(repo, tmp_path):
    other = Repo(tmp_path / "guide.git")
    other.commit("Start", {"AGENTS.md": "Be careful.\n"})
    study = StudyFolder(tmp_path / "study")
    study.run("init", repo.path)
    assert study.json("add", f"file://{other.path}")["project"] == "guide"
    assert not study.json("add", f"file://{other.path}")["is_new"]
    assert "/repository-*.git/" in (study.path / ".gitignore").read_text()
    shutil.rmtree(study.path / "repository-guide.git")
    assert study.json("layer", "--project", "guide")["commit"] == other.git("rev-parse", "HEAD")
    assert "of the project `calc`" in study.run("layer").stderr
    assert "Its projects are: calc, guide" in study.run("mine", "--project", "gide", status=2).stderr
    edit(study.path / "study.yaml", "name: calc", "name: guide")
    assert "two projects named `guide`" in study.run("tasks", status=2).stderr


def test_a_released_study_keeps_its_tasks_and_hashes_when_it_gains_a_project(repo, tmp_path):
    study = StudyFolder(Path(__file__).parents[1] / "data/study-1").copy(tmp_path / "study")
    tasks, first = study.json("tasks"), Study(study.path).projects[0]
    study.run("add", repo.path / "web app")
    assert study.json("tasks") == tasks
    assert {(task["project"], task["project_id"]) for task in tasks} == {(first.name, "p0")}
    study.run("verify", "p-v2", "--sha256", "92795253b52547f1d06ec7264caef35fcf0a9cd5d58e575ee0739409a4418377")


def test_a_sandbox_for_one_project_is_told_to_hide_every_clone(repo, tmp_path, monkeypatch):
    """It would otherwise show one that lies under a system folder."""

    def open_sandbox(choice, image, private, progress):
        raise LookupError(private)

    monkeypatch.setattr("twoarm.study.context.open_sandbox", open_sandbox)
    study = bare(tmp_path, f"repository: {repo.path}\nprojects: {{other: {{repository: /opt/other}}}}\n")
    opening = open_repositories(study, study.projects[:1])
    with pytest.raises(LookupError) as raised, open_context(study, Progress(), opening=opening):
        pass
    assert {repo.path, Path("/opt/other")} <= set(*raised.value.args)


@given(st.lists(st.integers(0, 30), min_size=1, max_size=5), st.integers(0, 60))
def test_a_limit_is_shared_as_if_each_task_went_to_the_project_with_the_fewest(counts, more):
    expected = sorted(counts)
    for _ in range(more):
        expected = sorted([expected[0] + 1, *expected[1:]])
    shares = shared_out(counts, more)
    assert sorted(shares) == expected
    assert all(share >= count for share, count in zip(shares, counts, strict=True))
