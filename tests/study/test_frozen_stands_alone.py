"""A frozen study needs nothing outside its folder, and survives being committed, cloned and copied."""

import copy
import random
import secrets
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import Link, Repo, StudyFolder, edit, write
from twoarm.core.errors import Refused
from twoarm.core.text import without_credentials
from twoarm.repository import git
from twoarm.repository.git import open_repository
from twoarm.sandbox.interface import Exit
from twoarm.study.objects import ObjectStore
from twoarm.study.study import Study

FIXING = "#!/bin/sh\n[ -f AGENTS.md ] && sed -i s/1/2/ src/calc/*er.py\necho 'STATUS: fixed'\n"


@pytest.fixture
def repo(origin, study, tmp_path):
    """The study's own copy of its repository."""
    repo = copy.copy(origin.repo)
    repo.path = shutil.copytree(origin.repo.path, tmp_path / "repo")
    study.configure(repository=str(repo.path))
    return repo


def rebase(repo):
    repo.git("rebase", "-q", "--root", "--force-rebase", "--signoff")
    repo.git("reflog", "expire", "--expire=now", "--all")
    repo.git("gc", "-q", "--prune=now")


def test_every_command_on_a_frozen_protocol_works_without_the_repository(study, repo, origin):
    repo.git("checkout", "-q", "-b", "guide")
    repo.commit("Guide", {"AGENTS.md": "From the branch"})
    study.runner("agent", f"cat AGENTS.md\n{FIXING}")
    arms = {"with": {"layer": {"from": "guide"}}, "without": {"layer": "remove"}}
    study.protocol(arms=arms, tasks=[origin.new["id"]])
    sha256 = study.json("freeze", "p")["sha256"]
    shutil.rmtree(repo.path)

    assert study.json("freeze", "p")["sha256"] == sha256
    study.run("run", "p")
    assert study.artifact("with", "stdout.txt").startswith("From the branch")
    assert study.json("run", "p", "--rescore")["rescore_differs"] == 0
    study.run("controls", "p", "--only", "reference")
    study.run("export", "p", "--predictions")
    bundled = study.json("export", "p", "--public")["files"]
    assert not [name for name in bundled if "objects" in name]
    study.protocol(arms=arms, tasks=[origin.new["id"]], limits={"test_seconds": 99})
    assert study.json("amend", "p", "--reason", "Less time")["amendment"]["carried"] == 2
    assert {row["arm"]: row["resolved"] for row in study.finish("p-v2")} == {"with": "1", "without": "0"}
    study.run("verify", "p-v2")


def test_an_amendment_checks_the_tasks_that_were_left_out_without_the_repository(study, repo, origin):
    assert study.json("freeze", "p")["tasks"] == [origin.new["id"]]
    shutil.rmtree(repo.path)
    study.configure(toolchain="auto")
    study.protocol(arms={"with": {"layer": {"from": "HEAD"}}, "without": {"layer": "remove"}})
    assert "`HEAD` can only be looked up in the repository" in study.run("amend", "p", "--reason", "x", status=2).stderr
    study.protocol(aa=True)
    assert len(study.json("amend", "p", "--reason", "Equal arms are meant")["tasks"]) == 2


def test_a_protocol_frozen_without_objects_gains_them_and_damage_is_refused(study, repo):
    sha256, objects = study.json("freeze", "p")["sha256"], study.path / "protocols/objects"
    shutil.rmtree(objects)
    study.run("mine")
    shutil.rmtree(repo.path)
    assert study.json("freeze", "p")["sha256"] == sha256

    (pack,) = objects.glob("pack/*.pack")
    content = pack.read_bytes()
    pack.write_bytes(content[:99] + bytes([content[99] ^ 1]) + content[100:])
    for command in ("run", "verify"):
        assert f"{pack} is damaged" in study.run(command, "p", status=1).stderr
    pack.unlink()
    assert f"{pack} is missing" in study.run("run", "p", status=1).stderr
    assert not study.events()


def test_after_a_rebase_each_fix_is_still_one_task(study, repo, origin):
    study.protocol(tasks=[origin.new["id"]])
    study.run("freeze", "p")
    rebase(repo)
    tasks = study.mined()
    new, old = (repo.git("log", "--format=%H", f"--grep=Fix the value of {name}") for name in ("newer", "older"))
    assert {commit for commit, task in tasks.items() if task["status"] == "accepted"} == {origin.new["commit"], old}
    assert (tasks[new]["reason"], tasks[origin.old["commit"]]["reason"]) == ("rewritten", "commit_gone")
    study.protocol("q", arms={"with": {"layer": {"from": "HEAD"}}, "without": {"layer": "remove"}})
    assert len(study.json("freeze", "q")["tasks"]) == 2


def test_freezing_leaves_out_a_task_whose_commits_are_gone(study, repo, origin):
    study.protocol(tasks=[origin.new["id"]])
    study.run("freeze", "p")
    rebase(repo)
    study.protocol("q", aa=True)
    assert study.json("freeze", "q")["tasks"] == [origin.new["id"]]


def test_a_colleagues_clone_runs_whatever_git_and_the_copy_did_to_it(study, origin, tmp_path):
    layer = {"AGENTS.md": "One\r\nTwo\n", "CLAUDE.md": Link("AGENTS.md"), ".claude/rules/a.md": "Rule\n"}
    layer |= {".claude/.gitignore": "local.md\n", ".claude/local.md": "Ignored\n", ".gitattributes": "* text\n"}
    write(study.path / "arms/my [layer]", layer)
    write(tmp_path / "outside", {"AGENTS.md": "Outside\n"})
    script = FIXING + "ls .claude; cat CLAUDE.md AGENTS.md\n"
    write(study.path / "runners", {"agent.yaml": "command: [/runner/go]\nfiles: agent\n", "agent/go": script})
    (study.path / "runners/agent/go").chmod(0o755)
    arms = {"with": {"dir": "arms/my [layer]"}, "far": {"dir": "../outside"}, "without": "remove"}
    study.protocol(arms={name: {"layer": layer} for name, layer in arms.items()}, tasks=[origin.new["id"]])
    sha256 = study.json("freeze", "p")["sha256"]

    project = Repo(tmp_path / "project")
    ignored = "results/\nobjects/\narms/\n.claude/\n*.pack\n*.tar\n*.salt\n*.yaml\n"
    write(project.path, {".gitignore": ignored, ".gitattributes": "* text eol=crlf\n"})
    study.copy(project.path / "study")
    project.git("add", "--all")
    project.git("commit", "--quiet", "--message", "Add the study")
    project.git("clone", "--quiet", "--config=core.symlinks=false", ".", str(tmp_path / "clone"))
    clone = StudyFolder(tmp_path / "clone/study")
    clone.configure(repository="absent")
    (clone.path / "runners/agent/go").chmod(0o644)

    assert {row["arm"]: row["resolved"] for row in clone.finish()} == {"with": "1", "far": "1", "without": "0"}
    assert "local.md\nrules\nOne" in clone.artifact("with", "stdout.txt")
    clone.run("verify", "p", "--sha256", sha256)
    edit(clone.path / "protocols/p.yaml", "It helps", "It may help")
    assert clone.json("amend", "p", "--reason", "Wording")["amendment"]["carried"] == 3
    (clone.path / "arms/my [layer]/.claude/rules/a.md").unlink()
    assert "the layer's revision or folder" in clone.run("run", "p-v2", status=1).stderr


@pytest.mark.parametrize(("hash_name", "megabytes"), [("sha1", 40), ("sha256", 1)])
def test_objects_are_stored_once_in_small_packs_with_their_submodules(tmp_path, monkeypatch, hash_name, megabytes):
    monkeypatch.setattr(git, "_LARGEST_PACK", f"{megabytes}m")
    inner, repo = Repo(tmp_path / "inner"), Repo(tmp_path / "repo")
    for each in (inner, repo):
        shutil.rmtree(each.path / ".git")
        each.git("init", "-q", f"--object-format={hash_name}")
    inner.commit("Start", {"data.txt": "inner"})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", inner.path, "sub")
    noise = {
        name: random.Random(name).randbytes(size) for name, size in zip("abc", (100_000, 600_000, 600_000), strict=True)
    }
    commits = [repo.commit("Change", noise | {"a": noise["a"] + b"x" * size, "new\nline": ""}) for size in range(8)]
    write(tmp_path / "study", {"study.yaml": "repository: ../repo\n"})
    store = ObjectStore(Study(tmp_path / "study"))
    with open_repository(repo.path) as repository:
        trees = [repository.tree(commit, ["sub"]) for commit in commits]
        files = list(repository.files(trees[0]))
        for lock in ("first", "second"):
            store.add(lock, repository, [*commits, *repository.submodule_commits(commits[0], ["sub"]).values()], [], {})
    shutil.rmtree(repo.path)

    sizes = [pack.stat().st_size for pack in store.folder.glob("pack/*.pack")]
    assert max(sizes) <= min(megabytes * 2**20, 1_400_000)  # without deltas, one pack would take 2 MB
    assert (len(sizes) > 1) == (megabytes == 1)
    with store.open(store.stored_for("first").hash_name) as stored:
        assert [stored.tree(commit, ["sub"]) for commit in commits] == trees
        assert list(stored.files(trees[0])) == files
        assert [stored.is_ancestor(*commits[1:3][::way]) for way in (1, -1)] == [True, False]
    next(store.folder.glob("pack/*.idx")).write_bytes(b"")
    with pytest.raises(Refused, match="is damaged"):
        store.check()


class _Private(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.path.startswith("/open") or self.headers["authorization"] == "Basic ZGV2OkRVTU1ZLVRPS0VO":
            super().do_GET()
        else:
            self.send_response(401)
            self.send_header("www-authenticate", "Basic")
            self.end_headers()

    def log_message(self, *_):
        pass


def test_a_token_in_the_address_reaches_no_file_and_a_clone_of_the_study_mines_again(study, origin, tmp_path):
    for name in ("open", "closed"):
        origin.repo.git("clone", "-q", "--bare", ".", str(tmp_path / name))
        origin.repo.git("-C", str(tmp_path / name), "update-server-info")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Private, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        host, project = f"127.0.0.1:{server.server_port}", Repo(tmp_path / "project")
        closed, opened = (StudyFolder(project.path / name) for name in ("closed", "open"))
        said = [
            closed.run("init", f"http://dev:DUMMY-TOKEN@{host}/{end}", status=2) for end in ("no", "no?DUMMY-TOKEN")
        ]
        said += [closed.run("init", f"http://dev:DUMMY-TOKEN@{host}/closed") for _ in range(2)]
        opened.run("init", f"http://{host}/open")
        assert not [result for result in said if "DUMMY-TOKEN" in result.stdout + result.stderr]
        assert not [path for path in project.path.rglob("*") if path.is_file() and b"DUMMY-TOKEN" in path.read_bytes()]
        project.git("add", "--all")
        assert "repository.git" not in project.git("ls-files")

        shutil.copy(opened.path / "study.yaml", study.path)
        study.configure(validation={"passes": 1})
        assert study.json("mine")["accepted"] == 2
        server.shutdown()
    shutil.rmtree(study.path / "repository.git/refs")
    assert study.json("mine")["accepted"] == 2


@given(
    st.sampled_from(["https://{}@h/r.git", "git+https://me:{}@h/r@v1", "ssh://git:{}@h/r", "http://h:80/r?key={}"]),
    st.text("ab%@:=&", max_size=5),
)
def test_an_address_keeps_its_place_and_loses_its_secret(address, secret):
    cleaned = without_credentials(f"fatal: '{address.format(f'SECRET{secret}SECRET')}' was not found")
    places = ("https://h/r.git", "git+https://h/r@v1", "ssh://git@h/r", "http://h:80/r")
    assert cleaned in [f"fatal: '{place}' was not found" for place in places]


def test_a_frozen_protocol_keeps_its_sandbox_and_image_when_the_tag_moves_or_goes(mined, usable, tmp_path):
    sandbox, tag = usable("docker"), f"twoarm-test-moving:{secrets.token_hex(4)}"
    client, study = sandbox.store.client, mined("docker").study.copy(tmp_path / "study")
    sandbox._image.tag(tag)
    study.configure(image=tag)
    study.runner("agent", FIXING)
    study.protocol()
    sha256 = study.json("freeze", "p")["sha256"]
    study.configure(sandbox="auto")
    container = client.containers.create(sandbox._image.id, ["true"])
    container.commit(*tag.split(":"))
    container.remove()
    try:
        assert study.json("freeze", "p")["sha256"] == sha256
        study.protocol(hypothesis="It may help.")
        assert study.json("amend", "p", "--reason", "Wording")["amendment"]["changes"] == [
            "hypothesis was It helps. and is now It may help."
        ]
    finally:
        client.images.remove(tag)
    assert study.json("run", "p-v2")["missing"] == 0


def test_output_that_is_cut_short_inside_an_address_keeps_no_password():
    output = b"https://user:SECRET@index.invalid/simple failed" + b"." * 3963
    assert "SECRET" not in without_credentials(Exit(1, None, output, b"", 0).summary())
