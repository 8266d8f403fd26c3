"""Variables, packages, real servers and `before_tests`, in real boxes."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import docker
import pytest

from helpers import Repo, StudyFolder
from twoarm.core.errors import BadInput
from twoarm.core.settings_file import read_settings
from twoarm.repository.git import open_repository
from twoarm.sandbox.bubblewrap import Bubblewrap
from twoarm.sandbox.interface import Exit, Resources, SandboxError
from twoarm.toolchains.environment import BuildRequest, Dependencies, Environment, Setup
from twoarm.toolchains.installer import BuildError, conda_package
from twoarm.toolchains.manager import Environments
from twoarm.toolchains.registry import EnvironmentSettings
from twoarm.toolchains.setup import debian
from twoarm.toolchains.setup.pinning import pinned
from twoarm.toolchains.setup.variables import safe_for_agents, with_setup
from twoarm.toolchains.test_run import _after

ODD = 'it\'s \\ `a` "$(word)"'
SERVICES = [
    {"kind": "postgresql", "user": ODD, "databases": ["shop", "-x"], "hosts": ["db"], "options": ["wal_level=logical"]},
    {
        "kind": "mariadb",
        "version": "11",
        "user": "app",
        "password": ODD,
        "root_password": "top",
        "databases": ["a`b"],
        "options": ["local_infile=on"],
    },
    "redis",
    {"kind": "redis", "port": 6380, "password": "secret", "options": ["databases=3"]},
]
WRITE = """
psql -qc 'create table t as select 1'; mysql -e 'create database d'; redis-cli set key value >/dev/null
"""
READ = """
psql -Atc 'table t'; mysql -Ne "show databases like 'd'"; redis-cli get key
"""
AS_THE_PROJECT_WOULD = """
psql -h db -U "$ODD" -Atc 'select current_user' shop
psql -h /var/run/postgresql -U postgres -d -x -Atc 'select current_database()'
MYSQL_PWD=$ODD mysql -h 127.0.0.1 -u app -Ne 'select database()' 'a`b'
zone=$([ -d /usr/share/zoneinfo ] && echo Asia/Tokyo || echo +09:00)
MYSQL_PWD=top mysql -S /var/run/mysqld/mysqld.sock -u root -Ne "select convert_tz('2000-01-01', '+00:00', '$zone')"
redis-cli -p 6380 ping | head -n 1; REDISCLI_AUTH=secret redis-cli -p 6380 ping
psql -Atc 'show wal_level'; mysql -Ne 'select @@local_infile'
REDISCLI_AUTH=secret redis-cli -p 6380 config get databases
"""


@contextmanager
def boxes(sandbox, folder, **settings):
    """Gives a function that opens a box under these settings."""
    repo = Repo(folder / "repo")
    commit = repo.commit("Start", {"a": ""})
    with open_repository(repo.path) as repository:
        environments, tree = Environments(sandbox, repository), repository.tree(commit, ())
        settings = EnvironmentSettings(custom={"test": "true"}, **settings)
        environment = environments.build("custom", BuildRequest(commit, (), tree, tree, repo.date, ""), settings, [])
        yield lambda: environments.open(environment, [], [], Resources())


def lines(held, script):
    result = held.run(["sh", "-ec", script], 60)
    assert result.ok, result.output
    return result.stdout.decode().splitlines()


@pytest.mark.parametrize("way", ["bubblewrap", "docker", "user namespace"])
def test_each_box_has_servers_of_its_own(usable, way, tmp_path):
    if way == "user namespace":  # as for a user who is not root
        usable("bubblewrap")
    sandbox = Bubblewrap() if way == "user namespace" else usable(way)
    with (
        boxes(sandbox, tmp_path, services=SERVICES, variables={"ODD": ODD}) as open_box,
        open_box() as first,
        open_box() as second,
        ThreadPoolExecutor() as pool,
    ):
        # Either would fail if they met, on a port or on a table.
        list(pool.map(lines, [first, second], [WRITE, WRITE + "redis-cli flushall"]))
        assert lines(first, READ + AS_THE_PROJECT_WOULD) == [
            *("1", "d", "value", ODD, "-x", "a`b", "2000-01-01 09:00:00"),
            *("NOAUTH Authentication required.", "PONG", "logical", "1", "databases", "3"),
        ]


def test_only_a_start_that_no_agent_can_have_spoilt_is_a_fault_and_none_is_on_the_clock(kind, usable, tmp_path):
    with boxes(usable(kind), tmp_path, services=["redis"]) as open_box, open_box() as held:
        slow = replace(held, start_services=f"sleep 3\n{held.start_services}").run(["redis-cli", "ping"], 2)
        assert (slow.stdout, slow.limit) == (b"PONG\n", None)
        # A change cannot stop them by way of a folder that the project's variables name.
        lines(held, "for name in sh env timeout setpriv libc.so.6; do echo >$name; chmod +x $name; done")
        variables = {"PATH": "/workspace", "LD_LIBRARY_PATH": "/workspace"}
        assert "libc.so.6" in replace(held, is_trusted=True).run(["/bin/true"], 60, variables).output
        lines(held, "rm -r /var/lib/services/6379")
        assert lines(held, "redis-cli ping 2>/dev/null || echo alone") == ["alone"]
        assert held.run(["true"], 60).was_disturbed  # so a loss is scored again, in a new box
        with pytest.raises(SandboxError, match=r"(?s)services did not start.*redis has ended"):
            replace(held, is_trusted=True).run(["true"], 60)


def test_the_nearest_release_is_taken_with_what_the_variables_say_of_it(usable):
    service = {"kind": "redis", "version": "6.0", "options": ["enable-debug-command=yes"]}  # which came with 7.0
    stated = Setup(variables={"CACHE": "redis://:word@cache:6390/1"}, services=[service])
    setup = pinned(usable("auto"), stated, EnvironmentSettings(), [])
    assert [(each.port, each.password, each.hosts) for each in setup.services] == [(6390, "word", ("cache",))]
    assert setup.services[0].options == ()
    assert any(pin.startswith("redis-server ==6.2.") for pin in setup.pins["redis"])
    assert pinned(usable("auto"), setup, EnvironmentSettings(), []) == setup
    assert pinned(usable("auto"), setup, EnvironmentSettings(services=[]), []).pins == {}


BUILD = """
echo '#include <sodium.h>\nint main(void) { return sodium_init(); }' | cc -x c - $(pkg-config --libs libsodium)
./a.out; ldd a.out | grep -o /opt/packages/lib/libsodium
"""


def test_a_library_is_there_to_build_and_to_load(usable, tmp_path):
    with boxes(usable("auto"), tmp_path, packages=["libsodium", "pkg-config"]) as open_box, open_box() as held:
        assert lines(held, BUILD) == ["/opt/packages/lib/libsodium"]


LOG_IN = """
python3 -c '
from ctypes import CDLL, c_void_p
client = CDLL("libmysqlclient.so")
client.mysql_init.restype = c_void_p
connection = c_void_p(client.mysql_init(None))
client.mysql_real_connect(connection, b"127.0.0.1", b"agent", None, None, 3306, None, 0)
print(client.mysql_errno(connection))'
"""


def test_the_library_that_stands_in_for_mysqls_can_log_in_to_the_server(usable, tmp_path):
    packages = debian.on_conda_forge(["default-libmysqlclient-dev"], [])
    with boxes(usable("bubblewrap"), tmp_path, packages=packages, services=["mysql"]) as open_box, open_box() as held:
        assert lines(held, LOG_IN) == ["0"]


def test_only_a_package_that_the_user_names_has_to_resolve(usable, monkeypatch):
    monkeypatch.setitem(debian._LIBRARIES, "libfuture1", "yaml>999")
    stated, log = Setup(system_packages=["libsodium23", "libfuture1", "unknown"]), []
    pins = pinned(usable("auto"), stated, EnvironmentSettings(), log).pins["packages"]
    assert any(pin.startswith("libsodium ==") for pin in pins)
    assert log == ["== The tests run without yaml>999, which conda-forge could not supply."]
    with pytest.raises(BuildError, match="Could not find yaml>999 on conda-forge"):
        pinned(usable("auto"), Setup(), EnvironmentSettings(packages=["yaml>999"]), log)


def test_a_compiler_is_added_only_where_the_box_has_none():
    assert debian.on_conda_forge(["libpq-dev=15", "gettext", "sudo"], ["cc", "jq"]) == ["c-compiler", "libpq"]
    assert debian.on_conda_forge(["build-essential", "gettext"], ["msgfmt"]) == ["gettext"]


def test_the_users_variables_win_over_the_toolchains_and_those_over_the_projects():
    stated = {"A": "stated", "B": "stated", "PATH": "/stated:$PATH", "HOME": "/stated", "NODE_OPTIONS": "-r x"}
    stated |= {"GOOGLE_GENAI_USE_VERTEXAI": "true", "LITELLM_MODE": "x"}
    setup = Setup(
        variables=stated, own_variables={"B": "$HOME/$$", "PATH": "/own:${PATH}"}, services=[{"kind": "redis"}]
    )
    assert with_setup({"A": "tool", "B": "tool", "PATH": "/tool:/bin"}, safe_for_agents(setup), "/bin") == {
        "A": "tool",
        "B": "/home/agent/$$",
        "PATH": "/own:/stated:/tool:/opt/services/bin:/bin",
    }


def test_the_scorer_keeps_a_server_or_a_library_that_the_fix_drops(usable):
    base = Setup(services=[{"kind": "redis"}], system_packages=["libsodium23"], variables={"WORKAROUND": "1"})
    environment = Environment(Dependencies(toolchain="custom", setup=base, fixed_setup=Setup()), "", ())
    needs = Environments(usable("auto"), None).with_settings(environment, EnvironmentSettings(), []).dependencies
    assert needs.setup.pins.keys() == {"packages", "redis"}
    assert needs.scoring_setup == needs.setup.model_copy(update={"variables": {}})


def test_a_build_that_was_short_of_memory_disturbs_the_tests_even_if_it_ends_well():
    failed = Exit(1, None, b"", b"", 1)
    assert _after(Exit(0, None, b"built", b"", 1), failed) == failed
    assert _after(Exit(0, None, b"", b"", 1, was_short_of_memory=True), failed).was_disturbed


def test_an_error_never_shows_the_channels_token(usable, monkeypatch):
    monkeypatch.setenv("TWOARM_CONDA_CHANNEL", "file:///absent/t/sesame4711/forge")
    log = []
    with pytest.raises(BuildError, match=r"/t/\*\*\*/forge") as raised:
        conda_package(usable("auto"), "absent", "/opt/packages", log)
    assert "sesame" not in f"{raised.value}{log}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("services: [postgres:16-alpine]", "expected a version such as 16"),
        ("services: [mysql, mariadb]", "would share a port"),
        ("services: [{kind: redis, port: 5000}, {kind: mysql, port: 5000}]", "would share a port"),
        ("services: [postgresql: 15, {kind: postgresql, version: 16, port: 5433}]", "one version of postgresql"),
        ("variables: {A=1}", "expected NAME: value"),
        ("variables: {A: }", 'write "" for an empty one'),
        ("packages: [conda-forge::libpq]", "with no channel"),
        ("before_tests: [make, make data]", "Join several with &&"),
    ],
)
def test_a_mistake_in_the_settings_is_put_in_words(tmp_path, text, message):
    (tmp_path / "study.yaml").write_text(text)
    with pytest.raises(BadInput, match=message):
        read_settings(tmp_path / "study.yaml", EnvironmentSettings)


WORKFLOW = """
on: push
jobs:
  test:
    runs-on: ubuntu-latest
    container: debian
    services:
      db:
        image: postgres:16
        env: {POSTGRES_USER: shop, POSTGRES_PASSWORD: word, POSTGRES_DB: orders}
      cache:
        image: redis:7
    env:
      DATABASE: postgresql://shop:word@db/orders
      TOKEN: ${{ secrets.TOKEN }}
    steps:
      - run: python3 tests/check.py
"""
CHECK = """
import os, subprocess
ask = lambda *words: subprocess.run(words, capture_output=True, text=True).stdout.strip()
total = ask("psql", "-At", "-f", "total.sql", os.environ["DATABASE"])
holds = {"total": total == os.environ.get("TOTAL", "1"), "is fresh": ask("redis-cli", "incr", "runs") == "1"}
cases = "".join(f"<testcase name='{name}'>{'' if ok else '<failure/>'}</testcase>" for name, ok in holds.items())
print(f"<testsuite name='shop'>{cases}</testsuite>", file=open(os.environ["TWOARM_REPORTS"] + "/all.xml", "w"))
"""
AGENT = """
echo "${TOTAL-unseen} ${TOKEN-unasked} $(cat made) $(psql -At -f total.sql $DATABASE) $(redis-cli incr runs)"
psql -qc 'delete from prices' $DATABASE; git status --short
if [ -f AGENTS.md ]; then sed -i s/min/sum/ total.sql; fi
"""


@pytest.fixture(scope="module")
def shop(usable, tmp_path_factory):
    """A study of a project whose servers and variables only its workflow names. The fix adds a variable."""
    usable("bubblewrap")
    folder = tmp_path_factory.mktemp("shop")
    repo, workflow = Repo(folder / "repo"), ".github/workflows/ci.yml"
    files = {"AGENTS.md": "x", "total.sql": "select min(price) from prices\n", "tests/check.py": CHECK}
    repo.commit("Start", {**files, workflow: WORKFLOW})
    changes = {"total.sql": "select sum(price) from prices\n", "tests/check.py": f"{CHECK}# Of both prices.\n"}
    repo.commit(
        "Fix the total, which is too low", {**changes, workflow: WORKFLOW.replace("TOKEN:", "TOTAL: 3\n      TOKEN:")}
    )
    study = StudyFolder.of(repo, folder / "study", sandbox="bubblewrap")
    before = (
        "psql -c 'create table prices (price) as values (1), (2)' $DATABASE; echo here >made; echo >>tests/check.py"
    )
    study.configure(toolchain="custom", custom={"test": "python3 tests/check.py"}, before_tests=before)
    study.mined()
    return study


def test_the_agent_a_check_and_the_scorer_each_get_what_the_workflow_states(shop):
    shop.runner("agent", AGENT)
    shop.protocol(checks={"right": {"command": '[ "$(psql -At -f total.sql $DATABASE)" = 3 ]'}})
    rows = {row["arm"]: (row["resolved"], row["check_right"], row["patch_lines"]) for row in shop.finish()}
    assert rows == {"with": ("1", "1", "2"), "without": ("0", "0", "0")}
    assert shop.artifact("with", "stdout.txt") == shop.artifact("without", "stdout.txt") == "unseen unasked here 1 1\n"
    (environment,) = shop.lock()["environments"].values()
    assert any(re.fullmatch(r"postgresql ==16\.\d+ \w+", pin) for pin in environment["conda"]["postgresql"])


def test_an_exported_image_starts_them_for_its_agent_and_afresh_for_grading(shop, usable):
    usable("docker")
    shop.run("export", "--harbor")
    (task,) = (shop.path / "exports/harbor").iterdir()
    # The test image has no pip, and no settings for this machine's channel, so the servers are brought along.
    context, sandbox = task / "environment/context", usable("bubblewrap")
    steps = (context / "setup.sh").read_text().replace("python3 -m pip", ":")
    install = r"PYTHONPATH=[^']*conda-forge '([^']*)' (/opt/services/(\w+))"
    for pins, place, name in re.findall(install, steps):
        volume = sandbox.store.path(conda_package(sandbox, pins, place, []).volume)
        shutil.copytree(volume, context / name, symlinks=True, ignore=shutil.ignore_patterns("*.a", "include", "doc"))
    (context / "setup.sh").write_text(re.sub(install, r"mkdir -p /opt/services; mv /opt/context/\3 \2", steps))
    client = docker.from_env()
    options = {"buildargs": {"BASE": os.environ["TWOARM_IMAGE"]}, "forcerm": True, "extra_hosts": {"db": "127.0.0.1"}}
    image = client.images.build(path=str(task / "environment"), network_mode="none", **options)[0]
    grade = 'bash -c "$1" >/dev/null; cat /logs/verifier/reward.txt'
    scripts = [(task / name).read_text() for name in ("tests/test.sh", "solution/solve.sh")]
    command = ["bash", "-c", f'rm AGENTS.md; {AGENT}{grade}; bash -c "$2"; {grade}', "bash", *scripts]
    said = client.containers.run(image, command, network_mode="none", remove=True)
    client.images.remove(image.id)
    assert said.decode().splitlines() == ["unseen unasked here 1 1", " D AGENTS.md", "?? made", "0", "1"]
