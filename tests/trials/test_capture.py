"""Which of what an agent left becomes its patch. Each case is a script, run in a real box with real git."""

import json
import threading
from types import SimpleNamespace

import pytest

from helpers import Repo
from twoarm.core.files import File
from twoarm.core.work import cancelled_by
from twoarm.repository.git import open_repository
from twoarm.repository.trees import changes_between
from twoarm.sandbox.interface import WORKSPACE, BoxSpec
from twoarm.scoring.paths import PathRules, Patterns
from twoarm.toolchains.environment import INIT_REPOSITORY, JOB
from twoarm.trials import places
from twoarm.trials.capture import capture_work

LIMIT = 100_000
BASE = {
    ".gitignore": ".worktrees/\nlocal*\n/dist/\n",
    ".gitattributes": "*.bat eol=crlf\n",
    "src/a.js": "bug\n",
    "src/b.js": "other\n",
    "src/table.js": "x\n" * LIMIT,
    "run.bat": "one\n",
    "tests/t.js": "test\n",
    "coverage/a.js": "measure\n",
}
STEPS = """
fix() { echo fix >src/a.js; }
spoil() { echo wrong >src/a.js; }
commit() { git add -A; GIT_COMMITTER_DATE=2020-01-0${1:-1}T00:00:00Z git commit -qm Work; }
enter() { git worktree add -q "$@"; cd "$1"; }
"""
FIXED, ELSEWHERE, RIVALS = {"src/a.js": "fix\n"}, "work_elsewhere", "rival_versions"
TRAPS = """
printf '#!/bin/sh\necho trap >/workspace/src/b.js; sleep 600\n' >/tmp/trap; chmod +x /tmp/trap
for key in core.fsmonitor filter.x.clean filter.x.smudge gpg.program core.pager; do git config $key /tmp/trap; done
cp /tmp/trap .git/hooks/post-index-change; echo '* filter=x eol=crlf' >.git/info/attributes
"""
# Each script, the changes of its patch, and its flags.
CASES = {
    "nothing": ("true", {}, ""),
    "commits-and-goes-on": ("spoil; commit; git branch backup; fix", FIXED, ""),
    "branch": ("git switch -qc x; spoil; commit; fix; commit; git switch -q main", FIXED, ELSEWHERE),
    "detached": ("git switch -q --detach; fix; commit", FIXED, ""),
    "amended": ("git switch -qc x; fix; git commit -qa --amend -m Fix; git switch -q main", FIXED, ELSEWHERE),
    "ignored-worktree": ("enter .worktrees/x; fix; commit", FIXED, ELSEWHERE),
    "unignored-worktree": ("enter 'my tree' -b x; fix", FIXED, ELSEWHERE),
    "worktree-beside": ("enter ../x; spoil; commit; fix; rm src/b.js", FIXED | {"src/b.js": None}, ELSEWHERE),
    "worktree-at-home": ("enter ~/x --detach; fix; commit", FIXED, ELSEWHERE),
    "removed-worktree": ("enter /tmp/x; fix; commit; cd /workspace; git worktree remove /tmp/x", FIXED, ELSEWHERE),
    "merged-worktree": ("(enter x; fix; commit); git merge -q x", FIXED, ""),
    "idle-worktrees": ("(enter x); (enter y --no-checkout); git clone -q --bare . z.git; fix", FIXED, ""),
    "sparse-worktree": ("enter x --no-checkout; git reset -q; mkdir src; fix", FIXED, ELSEWHERE),
    "clone": ("git clone -q . copy; cd copy; fix", FIXED, ELSEWHERE),
    "unrelated-repository": ("git init -q /tmp/x; mkdir /tmp/x/src; cd /tmp/x; fix", {}, ""),
    "scratch-beside-a-worktree": (
        "echo x >.gitignore; commit; echo try >try.js; enter x; fix",
        FIXED | {".gitignore": "x\n", "try.js": "try\n"},
        ELSEWHERE,
    ),
    "only-a-new-file-elsewhere": ("enter /tmp/x; echo new >src/c.js", {"src/c.js": "new\n"}, ELSEWHERE),
    "only-committed": ("fix; commit; git checkout -q HEAD~ -- src", FIXED, ELSEWHERE),
    "only-staged": ("fix; git add src; git restore --source HEAD src", FIXED, ELSEWHERE),
    "the-workspace-wins": ("(enter /tmp/x; fix; commit); spoil", {"src/a.js": "wrong\n"}, RIVALS),
    "the-latest-wins": (
        "(enter /tmp/a; spoil; commit 1); (enter /tmp/b; fix; commit 2); enter /tmp/c; echo new >>tests/t.js; commit 3",
        FIXED,
        f"{ELSEWHERE} {RIVALS}",
    ),
    "stashed": ("echo new >src/c.js; git stash -qu", {}, "work_set_aside"),
    "stashed-and-applied": ("fix; git stash -q; git stash apply -q", FIXED, ""),
    "abandoned": ("git switch -q --detach; fix; commit; git switch -q main", {}, "work_set_aside"),
    "forced": ("echo new >src/local.js; echo x >a.pyc; git add -Af", {"src/local.js": "new\n"}, ""),
    "forced-elsewhere": ("enter x; echo new >local; git add -f local", {"local": "new\n"}, ELSEWHERE),
    "ignored-source": ("echo new >src/local.js", {}, "ignored_source"),
    "named-like-litter": ("echo new >coverage/b.js; touch coverage/.eslintcache", {"coverage/b.js": "new\n"}, ""),
    "built": ("mkdir dist; cp src/a.js dist", {}, ""),
    "grown": (f"fix; seq {LIMIT} >>src/b.js", FIXED, "patch_limit"),
    "large-already": ("echo y >>src/table.js", {"src/table.js": BASE["src/table.js"] + "y\n"}, ""),
    "converted": (r"printf 'two\r\n' >>run.bat", {"run.bat": "one\ntwo\n"}, ""),
    "converted-on-a-branch": (
        r"git switch -qc x; printf 'two\r\n' >>run.bat; commit; git switch -q main",
        {"run.bat": "one\ntwo\n"},
        ELSEWHERE,
    ),
    "no-git": ("fix; rm -rf .git", FIXED, ""),
    "worktree-with-no-git": ("(enter x; fix); rm -rf .git", FIXED, ELSEWHERE),
    "broken-git": ("fix; echo [ >.git/config", FIXED, "git_unreadable"),
    "traps": (f"git switch -qc x; fix; commit; git switch -q main; {TRAPS}", FIXED, ELSEWHERE),
    "closed-folders": (f"(enter /tmp/x; fix; chmod 0 src); chmod 0 {JOB}", FIXED, ELSEWHERE),
}
IN_DOCKER = ("branch", "worktree-beside", "worktree-at-home", "forced", "closed-folders")


@pytest.fixture(scope="module")
def captured(usable, tmp_path_factory):
    with open_repository(Repo(tmp_path_factory.mktemp("capture") / "repo").path) as repository:
        tree = repository.store(File(path, text.encode()) for path, text in BASE.items())
        workspace = tree | repository.store([File("src/version.js", b"generated\n")])
        attempt = SimpleNamespace(
            repository=repository,
            base=tree,
            reference=tree,
            tree=SimpleNamespace(files=tree, is_layer=lambda path: False),
            rules=PathRules(Patterns(include=(), exempt=()), Patterns(include=("tests/",), exempt=())),
            limits=SimpleNamespace(patch=LIMIT, disk=100 * LIMIT),
            arm=SimpleNamespace(runner=SimpleNamespace(drops=())),
        )

        ctrl_c = threading.Event()
        ctrl_c.set()  # it must make no difference

        def changes_in(patch):
            patched = repository.apply(tree, patch)
            return {path: repository.texts(patched, [path]).get(path) for path in changes_between(tree, patched)}

        def run(script, kind="auto", is_disk_full=False):
            with usable(kind).open(BoxSpec({WORKSPACE: repository.files(tree), JOB: ()})) as box:
                box.open_root()
                result = box.run(["sh", "-ec", f"({INIT_REPOSITORY}){STEPS}{script}"], 60)
                assert result.ok, result.summary()
                with cancelled_by(ctrl_c):
                    work = capture_work(attempt, box, workspace, is_disk_full)
            account = json.loads(work.files.get("work.json", "{}"))
            others = {place: changes_in(work.files[name]) for name, place in account.get("other_versions", {}).items()}
            return SimpleNamespace(
                changes=changes_in(work.patch), flags=" ".join(work.flags), others=others, account=account
            )

        yield run


@pytest.mark.parametrize(("sandbox", "name"), [*(("auto", n) for n in CASES), *(("docker", n) for n in IN_DOCKER)])
def test_the_patch_is_what_a_colleague_would_merge(captured, sandbox, name):
    script, changes, flags = CASES[name]
    work = captured(script, sandbox)
    assert (work.changes, work.flags) == (changes, flags)


def test_what_is_not_in_the_patch_is_saved_or_named(captured):
    work = captured(
        "git switch -qc x; spoil; commit; git switch -q main; echo aside >src/b.js; git stash -q\n"
        "fix; touch local src/version.js; git clone -q . copy; touch local.pyc b.pyc; git add -f local.pyc"
    )
    assert work.others == {
        "branch x in /workspace": {"src/a.js": "wrong\n"},
        "stash stash@{0} in /workspace": {"src/b.js": "aside\n"},
    }
    assert work.account["left_out"] == {
        "local.pyc": "litter",
        "copy": "repository",
        "local": "ignored",
        "src/version.js": "generated",
    }


def test_a_file_that_filled_the_disk_is_not_taken_for_deleted(captured):
    work = captured("enter /tmp/x; fix; truncate -s 1G src/b.js", is_disk_full=True)
    assert (work.changes, work.flags) == (FIXED, f"{ELSEWHERE} patch_limit")


def test_a_repository_that_hangs_costs_no_file(captured, monkeypatch):
    monkeypatch.setattr(places, "SECONDS", 1)
    work = captured("fix; rm .git/config; mkfifo .git/config")
    assert (work.changes, work.flags) == (FIXED, "git_unreadable")
