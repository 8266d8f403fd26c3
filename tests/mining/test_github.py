"""Pull requests and issues, from a stand-in for GitHub on loopback."""

import os
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from github_server import TOKEN, GitHubServer
from helpers import Repo, calc_repo, write
from screening import bare_study, edit, screened
from twoarm.core.errors import Refused, Unfinished
from twoarm.core.work import Progress
from twoarm.mining.trackers.github import Queries
from twoarm.mining.trackers.github_client import Client
from twoarm.mining.trackers.issues import Issue, Revision, TextUnknown, closed_issues
from twoarm.repository.github import checked_setting, locate

BEFORE, AFTER = "2025-02-01T00:00:00Z", "2025-06-01T00:00:00Z"
CREATED = "2025-01-01T00:00:00Z"
CLOUD, SERVER = ("GH_TOKEN", "GITHUB_TOKEN"), ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")


@pytest.fixture(scope="module", autouse=True)
def no_real_token(tmp_path_factory):
    """`gh` is a script that, like the real one, hands out a variable's token for any host."""
    tools = tmp_path_factory.mktemp("tools")
    script = '#!/bin/sh\n[ "$4" = logged-in.invalid ] && echo stored && exit\necho "${GH_ENTERPRISE_TOKEN:?}"\n'
    write(tools, {"gh": script})
    (tools / "gh").chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        for name in (*CLOUD, *SERVER, "GH_HOST", "GITHUB_SERVER_URL"):
            patch.delenv(name, raising=False)
        patch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
        patch.setenv("no_proxy", "127.0.0.1")
        yield


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("GH_ENTERPRISE_TOKEN", TOKEN)
    with GitHubServer() as server:
        yield server


@pytest.fixture(scope="module")
def world(tmp_path_factory, no_real_token):
    root = tmp_path_factory.mktemp("github")
    repo, server, fixes = calc_repo(root / "repo"), GitHubServer(), {}

    def propose(name, number, how, steps=3, **details):
        repo.git("checkout", "-q", "-B", "topic", "main")
        proposed = [edit(repo, f"{name}{step}", f"Repair part {step} of {name}") for step in range(steps)]
        repo.git("checkout", "-q", "main")
        base = repo.commit("Meanwhile")
        if how == "merge":
            landed = [repo.merge("topic", f"Merge pull request #{number} from a/topic\n\nMend {name}")]
        elif how == "squash":
            repo.git("merge", "-q", "--squash", "topic")
            landed = [repo.commit(f"Mend {name} (#{number})")]
        else:
            repo.git("cherry-pick", *proposed[how == "partly" :])
            landed = repo.git("rev-list", "--reverse", f"{base}..").split()
        server.pull_request(repo, number, f"Mend {name}", proposed, landed, **details)
        fixes[name] = SimpleNamespace(commit=landed[-1], base=base, parts=landed[:-1])

    edits = [
        (CREATED, "It breaks."),
        (BEFORE, "It breaks on zero."),
        (AFTER, "Hm."),
        ("2025-07-01T00:00:00Z", "Why: x"),
    ]
    renames = [(BEFORE, "First title"), (AFTER, "Sums break"), ("2025-07-01T00:00:00Z", "Third title")]
    server.issue(1, "Off by one in add", "Why: x", edits=edits, renames=renames)
    server.issue(2, "Erased", "Why: x", edits=[(CREATED, None), (AFTER, "Why: x")])
    server.issue(3, "Written afterwards", "Why: x", created=AFTER)
    server.issue(4, "Products break", "On item #2.\r\n<!-- Describe it -->Always.", labels=["a", "b", "bug"])
    server.issue(5, "Written during the work", "Why: x", created="2025-03-10T00:00:10Z")
    propose("during", 10, "squash", closes=[5])
    propose("merged", 11, "merge", closes=[97, 98, 1])
    propose("squashed", 12, "squash", closes=[2])
    propose("rebased", 13, "rebase", closes=[3])
    propose("partly", 14, "partly")
    propose("labelled", 15, "rebase", steps=1, labels=["a", "b", "enhancement"])
    direct = edit(repo, "direct", "Allow zero\n\nFixes #11, #99 and #4.")
    with server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("GH_ENTERPRISE_TOKEN", TOKEN)
        study = bare_study(repo, root / "study", github=server.address)
        found = screened(study)
        patch.undo()
        yield SimpleNamespace(repo=repo, server=server, study=study, found=found, fixes=fixes, direct=direct)


@pytest.mark.parametrize("name", ["merged", "squashed", "rebased"])
def test_the_base_is_the_tree_before_any_of_the_pull_request(world, name):
    fix = world.fixes[name]
    assert (world.found[fix.commit].reason, world.found[fix.commit].base) == (None, fix.base)
    assert [world.found[part].reason for part in fix.parts] == ["part_of_pull_request"] * 2 * (name == "rebased")


def test_a_rebase_that_does_not_add_up_gives_no_task(world):
    fix = world.fixes["partly"]
    assert [world.found[commit].reason for commit in (*fix.parts, fix.commit)] == ["unclear_base"] * 2


def test_a_pull_request_that_began_to_land_before_the_period_gives_no_task(server, tmp_path):
    repo = calc_repo(tmp_path / "repo")
    repo.git("checkout", "-q", "-b", "topic")
    proposed = [edit(repo, name, f"Repair {name}") for name in "ab"]
    repo.git("checkout", "-q", "main")
    first = edit(repo, "a", "Mend a")
    repo.date += timedelta(days=1)
    last = edit(repo, "b", "Mend b")
    server.pull_request(repo, 1, "Mend both", proposed, [first, last])
    found = screened(bare_study(repo, tmp_path / "study", github=server.address), since=repo.date.date())
    assert {commit: each.reason for commit, each in found.items()} == {last: "unclear_base"}


def test_the_statement_is_the_issue_before_work_began(world):
    task = world.found[world.fixes["merged"].commit]
    assert (task.source, task.text) == ("issue", "Sums break\n\nIt breaks on zero.\n")


@pytest.mark.parametrize("name", ["squashed", "rebased", "during"])
def test_text_that_may_know_the_fix_is_never_used(world, name):
    task = world.found[world.fixes[name].commit]
    assert (task.source, task.text, "issue_not_used" in task.flags) == ("pull_request", f"Mend {name}\n", True)


def test_closing_keywords_and_labels_count(world):
    task = world.found[world.direct]
    assert (task.reason, task.text) == (None, "Products break\n\nOn item #2.\nAlways.\n")
    assert world.found[world.fixes["labelled"].commit].reason == "not_a_fix"


@pytest.mark.parametrize("token", [TOKEN, ""])
def test_nothing_is_asked_twice_or_lost_with_the_token(world, monkeypatch, token):
    monkeypatch.setenv("GH_ENTERPRISE_TOKEN", token)
    asked = len(world.server.exchanges)
    assert (screened(world.study), len(world.server.exchanges)) == (world.found, asked)
    assert not [path for path in world.study.root.rglob("*.json") if TOKEN in path.read_text()]


def test_fetching_continues_after_a_refusal_and_shrinks_heavy_batches(world, monkeypatch, tmp_path):
    monkeypatch.setenv("GH_ENTERPRISE_TOKEN", TOKEN)
    server, study = world.server, bare_study(world.repo, tmp_path, github=world.server.address)
    first_issues = next(i for i, (request, *_) in enumerate(server.exchanges) if "query Issues" in request["query"])
    server.faults = [*[None] * first_issues, (401, {}, {"message": "Expired"})]
    with pytest.raises(Refused, match=r"Expired.*github: off"):
        screened(study)
    asked = len(server.exchanges)
    assert screened(study) == world.found
    assert not [request for request, *_ in server.exchanges[asked:] if "query Commits" in request["query"]]
    monkeypatch.setattr(server, "largest_batch", 5)
    assert screened(bare_study(world.repo, tmp_path / "other", github=server.address)) == world.found


def test_what_github_kept_back_is_asked_for_again(server, tmp_path):
    repo = calc_repo(tmp_path / "repo")
    fix = edit(repo, "a", "Mend sums\n\nFixes #1")
    server.issue(1, "Sums break", "")
    study = bare_study(repo, tmp_path / "study", github=server.address)
    denial = {"data": {"i0": {"issueOrPullRequest": None}}, "errors": [{"type": "FORBIDDEN", "message": "No"}]}
    server.faults = [None, (200, {}, denial)]
    assert [screened(study)[fix].source for _ in range(2)] == ["commit", "issue"]


def ask(server, token=TOKEN, address=None):
    waits = []
    client = Client(locate(address or server.address, None), token, Progress(), waits.append)
    return Queries(client).pull_request_ids(["a" * 40]), [round(wait, -1) for wait in waits]


def test_each_kind_of_rate_limit_is_waited_out(server):
    spent = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 600}
    server.faults = [
        (200, {}, {"errors": [{"message": "You have exceeded a secondary rate limit"}]}),
        (403, {}, {"message": "You have exceeded a secondary rate limit"}),
        (429, {"retry-after": 30, **spent}, {}),
        (200, spent, {"data": None, "errors": [{"type": "RATE_LIMITED", "message": "Spent"}]}),
        (503, {}, ""),
    ]
    assert ask(server) == ({"a" * 40: None}, [60, 120, 30, 600, 20])


def test_tries_are_capped(server):
    server.faults = [(504, {}, "")] * 7
    with pytest.raises(Unfinished, match="6 tries"):
        ask(server)


def test_a_refusal_names_its_cause_and_not_the_token(server):
    with pytest.raises(Refused, match=r"Bad credentials: Bearer \[token\]"):
        ask(server, token="another-token")
    with pytest.raises(Refused, match="acme/calcs"):
        ask(server, address=server.address + "s")
    with GitHubServer() as other:
        server.faults = [(307, {"location": other.address}, {})]
        with pytest.raises(Refused, match="307"):
            ask(server)
        assert not other.exchanges


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    return Repo(tmp_path_factory.mktemp("clone") / "repo")


@pytest.mark.parametrize(
    ("remote", "setting", "variables", "endpoint", "token"),
    [
        ("git@github.com:a/b.git", "auto", {}, "https://api.github.com/graphql", "GH_TOKEN"),
        (
            "ssh://git@ssh.github.com:443/a/b",
            "auto",
            {"GH_TOKEN": ""},
            "https://api.github.com/graphql",
            "GITHUB_TOKEN",
        ),
        ("https://me:secret@x.ghe.com/a/b/", "auto", {}, "https://api.x.ghe.com/graphql", "GH_TOKEN"),
        ("https://github.com/a/b", "auto", {"GH_HOST": "x.ghe.com"}, None, None),
        ("https://github.com/a/b", "auto", {"GH_TOKEN": "", "GITHUB_SERVER_URL": "https://own.invalid"}, None, None),
        ("https://gitlab.invalid/a/b", "auto", {}, None, None),
        ("https://github.com.invalid/a/b", "auto", {}, None, None),
        ("git@own.invalid:a/b", "auto", {"GH_HOST": "own.invalid"}, "https://own.invalid/api/graphql", SERVER[0]),
        ("git@logged-in.invalid:a/b", "auto", {}, "https://logged-in.invalid/api/graphql", "stored"),
        ("/a/b", "http://own.invalid/a/b", {}, "https://own.invalid/api/graphql", SERVER[0]),
        ("/a/b", "own.invalid/a/b", {"GH_HOST": "other.invalid"}, None, None),
        ("/a/b", "A/b", {}, "https://api.github.com/graphql", "GH_TOKEN"),
    ],
)
def test_a_token_is_picked_only_for_its_own_host(clone, monkeypatch, remote, setting, variables, endpoint, token):
    for name, value in ({name: name for name in (*CLOUD, *SERVER)} | variables).items():
        monkeypatch.setenv(name, value)
    clone.git("config", "remote.origin.url", remote)
    location = locate(checked_setting(setting), clone.path)
    assert (location.repository, location.token(), token and location.endpoint) == ("a/b", token, endpoint)
    assert locate(checked_setting("false"), clone.path) is None


def test_only_closing_keywords_close():
    message = "Fixes: #1, GH-2 and other/repo#3. See #4.\nresolves https://host.invalid/a/b/issues/5, prefix #6"
    assert closed_issues(message, "a/b") == ["a/b#1", "a/b#2", "other/repo#3", "a/b#5"]


@given(st.integers(1, 130), st.integers(-1, 130), st.sets(st.integers(0, 130)), st.booleans())
def test_an_issue_gives_its_text_of_that_day_or_none(count, cutoff, erased, are_summaries):
    def day(number):
        return datetime(2025, 1, 1, tzinfo=UTC) + timedelta(days=number)

    kept = sorted({0, *range(count)[-99:]}, reverse=True)
    revisions = [Revision(at=day(n), body=None if n in erased else f"{'+' * are_summaries}v{n}") for n in kept]
    issue = Issue(
        key="#1", title="", body=f"v{count - 1}", created_at=day(0), last_edited_at=day(count - 1), revisions=revisions
    )
    try:
        assert issue.as_of(day(cutoff))[1] == f"v{min(cutoff, count - 1)}"
    except TextUnknown:
        assert cutoff < 0 or erased or are_summaries or count >= 100
