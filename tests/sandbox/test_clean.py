import json
import os
import shutil
import subprocess
import sys
import threading
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from helpers import StudyFolder, calc_repo, write
from twoarm.cluster.worker import WorkerSpec, _ProcessCache
from twoarm.core.cache import cache_folder, own_folder
from twoarm.core.errors import BadInput, Unfinished
from twoarm.core.files import File
from twoarm.core.release import code_digest
from twoarm.core.work import Progress
from twoarm.mining.miner import mine
from twoarm.sandbox import choice
from twoarm.sandbox.bubblewrap import Bubblewrap
from twoarm.sandbox.clean import is_trim_due, sweep, trim, within_size
from twoarm.sandbox.docker_store import DockerStore
from twoarm.sandbox.interface import SandboxError
from twoarm.sandbox.store import Store
from twoarm.sandbox.supervision import DiskWatch
from twoarm.study.context import open_context
from twoarm.study.study import Study

# Leaves a box and two volumes of 2 MB, and waits.
USER = """
import sys
from twoarm.core.files import File
from twoarm.sandbox.choice import *
from twoarm.sandbox.interface import BoxSpec
sandbox = open_sandbox("bubblewrap", "", [], Progress())
for name in ("older", "newer"):
    sandbox.share(name, "/data", lambda: [File("bulk", bytes(2 * 1024**2))])
with sandbox.open(BoxSpec()):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def cache(tmp_path, monkeypatch, usable):
    usable("bubblewrap")
    monkeypatch.setenv("TWOARM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")  # other tests are using the engine's volumes
    return tmp_path / "cache"


def test_clean_takes_the_oldest_first_and_nothing_in_use_or_not_its_own(cache, tmp_path):
    others = {"notes.txt": "x", "running/mine/file": "x", "volumes/mine/file": "x"}
    write(cache, others)
    anywhere = StudyFolder(tmp_path)

    def volumes():
        return {path.parent.name for path in cache.glob("twoarm-volumes*/*/bulk")}

    with subprocess.Popen([sys.executable, "-c", USER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
        user.stdout.readline()
        (box,) = cache.glob("running/*/tmp*")
        assert "Another twoarm is using" in anywhere.run("clean", "--max-size", 0, status=1).stderr
        assert (volumes(), box.exists()) == ({"older", "newer"}, True)
        user.kill()
    assert 2 * 1024**2 <= anywhere.json("clean", "--max-size", "3MB")["kept_bytes"] <= 3 * 1024**2
    assert (volumes(), box.exists()) == ({"newer"}, False)
    assert all((cache / name).exists() for name in others)


def test_clean_covers_the_folders_that_are_not_volumes(cache, tmp_path):
    name = "0a" * 16
    own = [f"answers/{name}.json", f"bytecode/{name}/entry", "mirrors/sha1/HEAD", "programs/go-1.24.1/bin/go"]
    others = ["answers/mine.json", "mirrors/mine/HEAD", "programs/go-notes/file"]
    write(cache, dict.fromkeys(own + others, "x"))
    assert StudyFolder(tmp_path).json("clean", "--max-size", 0)["removed"] == len(own)
    assert [path for path in own + others if (cache / path).exists()] == others


def test_only_a_dead_runs_containers_are_removed(usable, tmp_path, monkeypatch):
    sandbox = usable("docker")
    monkeypatch.setenv("TWOARM_CACHE", str(tmp_path))
    dead = "twoarm-0123456789ab"
    (cache_folder("running") / dead).mkdir()
    containers = sandbox.store.client.containers
    made = [
        containers.create(sandbox._image.id, ["true"], labels=labels)
        for labels in ({"twoarm": dead}, {"twoarm": "twoarm-other"}, {})
    ]
    sweep([sandbox.store])
    left = [containers.list(all=True, filters={"id": container.id}) != [] for container in made]
    for container in made[1:]:
        container.remove()
    assert left == [False, True, True]


@pytest.fixture(params=["1.41", "1.53"])
def engine(request, tmp_path, monkeypatch):
    """A Docker API on loopback with one volume of ours. Like Podman, it has a new id each time."""
    deleted = []
    volumes = [
        {"Name": name, "Labels": labels, "UsageData": {"Size": 5, "RefCount": 0}}
        for name, labels in [("twoarm-a", {"twoarm": "volume"}), ("other", None)]
    ]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            usage = {"VolumeUsage": {"TotalSize": 10} | ({"Items": volumes} if "verbose=1" in self.path else {})}
            answers = {
                "version": {"ApiVersion": request.param},
                "info": {"ID": str(uuid.uuid4()), "Name": "host", "DockerRootDir": "/data"},
                "df": usage if request.param == "1.53" else {"Volumes": volumes},
            }
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                json.dumps(answers.get(self.path.partition("?")[0].rpartition("/")[2], volumes[0])).encode()
            )

        def do_DELETE(self):
            deleted.append(self.path.rpartition("/")[2])
            self.do_GET()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("TWOARM_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{server.server_port}")
        yield deleted
        server.shutdown()


def test_clean_finds_its_volumes_under_old_and_new_docker_apis(engine, tmp_path):
    assert StudyFolder(tmp_path).json("clean", "--max-size", 0)["freed_bytes"] == 5
    assert engine == ["twoarm-a.complete", "twoarm-a"]


def test_an_engine_whose_id_changes_is_still_one_engine(engine):
    DockerStore().ensure("a", lambda: None)
    assert DockerStore().last_used("a") > 0


def test_an_ssh_address_is_refused_with_the_commands_for_a_tunnel(monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "ssh://me@host.invalid")
    monkeypatch.setattr("docker.from_env", None)
    with pytest.raises(SandboxError, match="ssh -fN -L"):
        DockerStore()


@pytest.mark.parametrize(("switch", "remedy"), [("1", "apparmor_parser -r"), ("0", "Allow them")])
def test_a_bubblewrap_that_apparmor_may_have_stopped_gives_the_commands(usable, tmp_path, monkeypatch, switch, remedy):
    def check(_):
        raise SandboxError("bwrap: setting up uid map: Permission denied")

    usable("bubblewrap")
    write(tmp_path, {"switch": f"{switch}\n"})
    monkeypatch.setattr(choice, "_APPARMOR_SWITCH", tmp_path / "switch")
    monkeypatch.setattr(Bubblewrap, "check", check)
    with pytest.raises(SandboxError, match=remedy):
        choice.open_sandbox("bubblewrap", "", [], Progress())


def test_a_command_that_adds_to_the_cache_leaves_it_within_its_size(cache, monkeypatch):
    monkeypatch.setenv("TWOARM_CACHE_SIZE", "5MB")
    sandbox = choice.open_sandbox("bubblewrap", "", [], Progress())

    def use(*names):
        for name in names:
            sandbox.share(name, "/data", lambda: [File("bulk", bytes(2 * 1024**2))])
        return {path.parent.name for path in cache.glob("twoarm-volumes*/*/bulk")}

    write(sandbox.store.path("another-caches"), {"data": "x" * 1024**2})
    with within_size(sandbox.store):
        with sandbox.store.temporary.borrow("brief", lambda volume: sandbox.store.path(volume).mkdir()):
            pass
        with within_size(sandbox.store):
            use("a", "b", "c")
        assert use() == {"a", "b", "c"}
    assert sandbox.store.sizes().keys() == {"b", "c", "another-caches"}
    with suppress(Unfinished), within_size(sandbox.store):
        use("d")
        raise Unfinished("The run has reached `limits.spend`.")
    assert use() == {"c", "d"}
    monkeypatch.setenv("TWOARM_CACHE_SIZE", "lots")
    with pytest.raises(BadInput, match="TWOARM_CACHE_SIZE"), within_size(sandbox.store):
        pass


def test_mining_trims_the_cache_between_candidates_and_loses_only_time(cache, tmp_path, monkeypatch):
    repo = calc_repo(tmp_path / "repo")
    for name in ("one", "two"):
        repo.bug_and_fix(name)
    study = StudyFolder.of(repo, tmp_path / "study", sandbox="bubblewrap")
    monkeypatch.setenv("TWOARM_CACHE_SIZE", "1MB")
    monkeypatch.setattr("twoarm.sandbox.clean._TRIM_SECONDS", 0)
    filled, fill_anew = [], Store.fill_anew
    monkeypatch.setattr(Store, "fill_anew", lambda *given: filled.append(given[1]) or fill_anew(*given))
    with open_context(Study(study.path), Progress()) as context:
        mine(context, context.study.projects, jobs=1)
    assert [task["status"] for task in study.json("tasks") if task["fail_to_pass"]] == ["accepted"] * 2
    environments = [volume for volume in filled if volume.startswith("env-")]
    assert environments.count(environments[0]) == 2


def test_mining_keeps_no_environment_that_only_a_rejected_candidate_needed(cache, tmp_path):
    repo = calc_repo(tmp_path / "repo")
    sound = repo.bug_and_fix("one")
    repo.commit("Need six", {"requirements-test.txt": "six\n"})
    unsound = repo.bug_and_fix("two", tests="import six\n\ndef test_nothing():\n    assert six.PY3\n")
    tasks = StudyFolder.of(repo, tmp_path / "study", sandbox="bubblewrap").mined()
    assert (tasks[sound]["status"], tasks[unsound]["reason"]) == ("accepted", "no_test_flips")
    installed = {path.name for path in cache.glob("twoarm-volumes*/env-*/lib/*/site-packages/*")}
    assert "pytest" in installed
    assert "six.py" not in installed


def test_a_worker_trims_its_cache_once_no_other_work_is_under_way(cache, monkeypatch):
    monkeypatch.setenv("TWOARM_CACHE_SIZE", "1MB")
    monkeypatch.setattr("twoarm.sandbox.clean._TRIM_SECONDS", 0)
    worker, platform = _ProcessCache(), choice.open_sandbox("bubblewrap", "", [], Progress()).system.platform
    with worker._for_good:
        sandbox = worker.environments_for(WorkerSpec(code_digest(), platform, "", "sha1")).sandbox
        with worker.working(sandbox.store):
            sandbox.share("a", "/data", lambda: [File("bulk", bytes(2 * 1024**2))])
            with worker.working(sandbox.store):
                assert sandbox.store.holds("a")
        with worker.working(sandbox.store):
            assert not sandbox.store.holds("a")
            assert (cache / "mirrors/sha1/HEAD").exists()


def test_temporary_volumes_count_towards_the_limit_and_are_filled_again(cache, monkeypatch):
    monkeypatch.setenv("TWOARM_CACHE_SIZE", "3GB")
    monkeypatch.setattr("twoarm.sandbox.clean._TRIM_SECONDS", 0)
    store = choice.open_sandbox("bubblewrap", "", [], Progress()).store

    def fill(volume):
        write(store.path(volume), {"bulk": ""})
        os.truncate(store.path(volume) / "bulk", 2 * 1024**3)  # sparse

    def use(name):
        with store.temporary.borrow(name, fill) as volume:
            return volume

    with within_size(store):
        use("older")
        assert not is_trim_due(store)
        newer = use("newer")
        assert is_trim_due(store)
        trim(store)
        assert store.sizes().keys() == {newer}
        assert (store.path(use("older")) / "bulk").exists()


def test_a_temporary_volume_is_filled_once_and_goes_when_idle_or_orphaned(cache, monkeypatch):
    store, fills = choice.open_sandbox("bubblewrap", "", [], Progress()).store, []

    def fill(volume):
        fills.append(volume)
        store.path(volume).mkdir()

    with store.temporary.borrow("held", fill) as held:
        for name in ["again", "again", *map(str, range(9))]:
            with store.temporary.borrow(name, fill):
                pass
        assert len(fills) == 11
        assert set(store.sizes()) == {held, *fills[-8:]}
        other = choice.open_sandbox("bubblewrap", "", [], Progress()).store
        with other.temporary.borrow("held", fill):
            pass
        other.temporary.remove_idle()
        assert store.path(held).exists()
    store.remove(held)
    with suppress(SandboxError), store.temporary.borrow("held", fill):
        raise SandboxError("The volume was removed.")
    with store.temporary.borrow("held", fill):
        assert store.path(held).exists()
    before = store.sizes()
    with suppress(FileExistsError), store.temporary.borrow("fails", lambda volume: [fill(volume), fill(volume)]):
        pass
    assert store.sizes() == before
    store.remove_leftovers(own_folder().name)
    assert not store.sizes()


def test_a_full_disk_is_blamed_only_on_a_box_that_wrote_more_than_all_the_others():
    megabytes, is_full = [0, 0, 0], []
    watches = [DiskWatch(1024**3, lambda n=n: megabytes[n] * 1024**2, lambda: bool(is_full)) for n in range(3)]
    megabytes[:] = [200, 150, 150]
    assert not any(watch.is_exceeded(has_ended=True) for watch in watches)
    is_full.append(True)
    with pytest.raises(SandboxError, match="is full"):
        watches[0].is_exceeded(has_ended=False)
    megabytes[0] = 900
    assert watches[0].is_exceeded(has_ended=False)
    megabytes[:] = [0, 0, 0]
    is_full.clear()
    assert not any(watch.is_exceeded(has_ended=True) for watch in watches)


def test_a_disk_that_will_not_do_is_named_before_any_work(study, monkeypatch):
    notes = []
    with open_context(Study(study.path), SimpleNamespace(note=notes.append)) as context:
        tree = context.repository.store([File("large", bytes(1024**2))])
        assert abs(context.sandbox.free_disk() - shutil.disk_usage(own_folder()).free) < 1024**3
        monkeypatch.setattr(context.sandbox, "free_disk", lambda: 10 * 1024**2)
        context.check_disk(tree, 4)
        assert "only 10 MB free" in notes[-1]
        with pytest.raises(Unfinished, match="10 MB free, and the checkouts need 16"):
            context.check_disk(tree, 8)
        monkeypatch.setattr(context.sandbox, "free_disk", lambda: 10 * 1024**3)
        assert context.check_disk(tree, 1) == 19
