"""What is read of how a project says that its tests run."""

import json
import shlex
import time
from textwrap import dedent

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import Repo
from twoarm.core.files import File, Mode
from twoarm.repository.git import open_repository
from twoarm.toolchains.stated.model import UNKNOWN, Source
from twoarm.toolchains.stated.reader import read_stated
from twoarm.toolchains.stated.servers import addresses
from twoarm.toolchains.stated.tox import SCRATCH

CI = ".github/workflows/ci.yml"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    with open_repository(Repo(tmp_path_factory.mktemp("files") / "repo").path) as repository:

        def read(files, root="", links=()):
            texts = {"tests/test_a.py": "", **files}
            stored = [File(path, dedent(text).lstrip("\n").encode()) for path, text in texts.items()]
            stored += [File(path, target.encode(), Mode.SYMLINK) for path, target in dict(links).items()]
            return read_stated(repository, repository.store(stored), root, "3.12")

        yield read


def runs(stated):
    return stated.test_runs(lambda command: "pytest" in command.words[:4] and "install" not in command.words)


def line(command):
    return shlex.join(command.words).replace(UNKNOWN, "?")


def servers(services):
    return [(each.kind, each.version, each.port, each.user, each.password, each.databases) for each in services]


def workflow(*steps, **job):
    steps = [{"run": dedent(step)} if isinstance(step, str) else step for step in steps]
    return {CI: json.dumps({"on": "push", "jobs": {"test": {**job, "steps": steps}}})}


TOX_INI = """
    [tox]
    envlist = lint, py{39,312}-{sqlite,postgres}
    [base]
    setenv = SHARED = 100%
    [testenv]
    setenv =
        {[base]setenv}
        file|{toxinidir}/.env
        sqlite: DB = sqlite:///{envtmpdir}/db
        postgres,py39: DB = other
        !postgres: PYTHONPATH = {toxinidir}{/}lib{:}{env:PYTHONPATH:}
        SECRET = {env:TEST_MODEL_KEY:none}
        UNSURE = {distshare}
    commands =
        pip install pytest
        {env:RUN:coverage run -m} pytest -m "not slow" \\
            {posargs:{env:DEFAULT:tests}}
    [testenv:lint]
    setenv = LINT = 1
"""
TOX_TOML = """
    [env_run_base]
    set_env = {A = "{tox_root}/a", B = {replace = "env", name = "B", default = "b"}}
    change_dir = "tests"
    commands = [["pytest", "--basetemp={env_tmp_dir}", {replace = "posargs", default = ["-q"], extend = true}]]
"""
HATCH = """
    [tool.hatch.envs.default]
    env-vars = {A = "{root}/a"}
    scripts = {test = "B=b pytest -W error {args:tests} && echo done"}
"""
NOX = """
    import nox
    @nox.session
    def tests(session):
        session.env["A"] = "a"
        session.install("pytest")
        session.run("pytest", "-q", *session.posargs, env={"B": "b", "C": compute()})
"""
MAKEFILE = """
RUN ?= uv run
export A := $(CURDIR)/a
lint:
\tpytest --flake8
test: lint
\t@cd tests && B=b $(RUN) pytest -q
"""
JUSTFILE = """
    export A := "a"
    runner := 'uv run'
    test-all:
        pytest --all
    test *args="-q": lint
        @B=b {{ runner }} pytest {{args}}
"""
PDM = """
    [tool.pdm.scripts]
    _.env_file = ".env"
    test = {cmd = ["pytest", "-k", "a b", "{args:tests}"], env = {B = "b"}, working_dir = "tests"}
"""
POE = """
    [tool.poe]
    env = {A = "a", B.default = "b"}
    tasks = {test = "pytest --mode ${A}"}
"""
SCRIPT = """
    #!/bin/sh -e
    export PREFIX=""  # it's empty in CI
    if [ -d venv ]; then
        export PREFIX=venv/bin/ MAYBE=1
    fi
    export PYTHONPATH="$(pwd)/lib:$PYTHONPATH" NOW=$(date)
    ${PREFIX}coverage run -m pytest --level ${LEVEL:-1} "$@"
"""
TASKFILE = """
    vars: {LEVEL: 2}
    tasks:
      test: {deps: [unit]}
      unit: {dir: tests, env: {A: a}, cmds: ["pytest --level {{.LEVEL}}"]}
"""
CONDITIONALS = """
include more.mk
ifeq ($(MODE),quick)
FLAGS = --quick
else
FLAGS = --slow
endif
ifeq ($(shell id -u),0)
export UNSURE = 1
endif
test: export B = $(or $(UNSET),b)
test: prepare
\t$(MAKE) -C . run-unit LEVEL=3
run-%:
\t@pytest $(FLAGS) $(if $(VERBOSE),-v,-q) --level $$LEVEL \\\n\t  $@
"""
PACKAGE = {"test": "run-s lint unit", "lint": "pytest --lint", "unit": "cross-env A=a npm run inner -- -q"}
PACKAGE = json.dumps({"scripts": {**PACKAGE, "inner": "cd tests && npx c8 -r text pytest"}})
TOX_VARIABLES = {"SHARED": "100%", "FILE": "f", "DB": f"sqlite:///{SCRATCH}/db", "PYTHONPATH": "/workspace/lib:"}
AB, AT_ROOT = {"A": "a", "B": "b"}, {"A": "/workspace/a", "B": "b"}


@pytest.mark.parametrize(
    ("files", "folder", "words", "variables"),
    [
        (
            {"tox.ini": TOX_INI, ".env": "# Local\nFILE=f\n"},
            "",
            "python -m pytest -m 'not slow' tests",
            {**TOX_VARIABLES, "SECRET": "none"},
        ),
        ({"tox.ini": "[tox]\nenvlist = docs, a\n[testenv]\ncommands =\n a: pytest -q"}, "", "pytest -q", {}),
        ({"tox.toml": TOX_TOML}, "/tests", f"pytest --basetemp={SCRATCH} -q", AT_ROOT),
        ({"pyproject.toml": HATCH}, "", "pytest -W error tests", AT_ROOT),
        ({"noxfile.py": NOX}, "", "pytest -q", AB),
        ({"Makefile": MAKEFILE}, "/tests", "pytest -q", AT_ROOT),
        ({"Makefile": "test:\n\tA=a uv run --with pytest pytest -q\n"}, "", "pytest -q", {"A": "a"}),
        ({"Makefile": "test:\n\tpytest -n $(shell nproc)\n", "noxfile.py": "def ("}, "", "pytest -n '?'", {}),
        (
            {"Makefile": CONDITIONALS, "more.mk": "MODE ?= quick\n"},
            "",
            "pytest --quick -q --level 3 run-unit",
            {"B": "b", "LEVEL": "3"},
        ),
        ({"justfile": JUSTFILE}, "", "pytest -q", AB),
        ({"Taskfile.yml": TASKFILE}, "/tests", "pytest --level 2", {"A": "a"}),
        ({"pyproject.toml": PDM, ".env": "A='a'\n"}, "/tests", "pytest -k 'a b' tests", AB),
        ({"pyproject.toml": POE}, "", "pytest --mode a", AB),
        ({"package.json": PACKAGE}, "/tests", "pytest -q", {"A": "a"}),
        ({"scripts/test": SCRIPT}, "", "python -m pytest --level 1", {"PREFIX": "", "PYTHONPATH": "/workspace/lib:"}),
    ],
)
def test_task_runners_are_followed(read, files, folder, words, variables):
    command = runs(read(files))[0]
    assert (command.folder, line(command), command.variables) == (f"/workspace{folder}", words, variables)
    assert command.sources[0].path in files


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ('if [ -z "$DB" ]; then export DB=a; else export DB=b; fi; pytest $DB', ["pytest a"]),
        ('case "$RUNNER_OS" in\n Win*) pytest -w;;\n Linux|macOS) pytest -l;;\nesac', ["pytest -l"]),
        ('check() {\n  pytest "$@" 2>&1 | tee log\n}\ncheck -k "a b"', ["pytest -k 'a b'"]),
        ("for each in a b; do pytest $each; done", ["pytest a", "pytest b"]),
        ("cat >notes <<EOF\npytest --quoted\nEOF\npytest # it's last", ["pytest"]),
        ("pytest -x || pytest --last-failed", ["pytest -x"]),
        ("echo pytest; [[ $RUNNER_OS == Windows ]] && pytest -w; timeout -k 5 60s xvfb-run -a pytest", ["pytest"]),
        ("OPTIONS=(-q -x); sudo -E env bash -ec 'pytest -s'; pytest ${OPTIONS[@]}", ["pytest -s", "pytest -q -x"]),
        ("$PYTHON -m pytest $PYTEST_ARGS -n $(nproc)", ["python -m pytest -n '?'"]),
        ("python -W error -m coverage run --source x -m pytest", ["python -W error -m pytest"]),
    ],
)
def test_shell_scripts_are_followed(read, script, expected):
    found = read(workflow(script)).test_runs(lambda command: "pytest" in command.words)
    assert list(map(line, found)) == expected


WORKFLOW = """
    on: {pull_request: , schedule: [{cron: "0 0 * * *"}]}
    env: {A: a, "B=;": b, TOKEN: "${{ secrets.TOKEN }}", KEY: "${{ secrets.KEY || 'dummy' }}", UV_FROZEN: 1}
    jobs:
      lint: {steps: [{run: pytest --lint}]}
      e2e: {steps: [{run: pytest --e2e}]}
      test-windows: {runs-on: windows-latest, steps: [{run: pytest --windows}]}
      nightly-only: {if: github.event_name == 'schedule', steps: [{run: pytest --nightly}]}
      test:
        runs-on: ${{ matrix.os }}
        defaults: {run: {working-directory: tests}}
        env: {DB: "${{ matrix.db }}", MODE: "${{ matrix.db == 'sqlite' && 'light' || 'full' }}"}
        strategy:
          matrix:
            os: [macos-latest, ubuntu-latest]
            db: [postgres, sqlite]
            python: ["3.11", "3.12"]
            exclude: [{db: postgres, python: "3.12"}]
            include: [{db: postgres, image: "postgres:16-alpine"}, {os: ubuntu-latest, db: oracle, experimental: true}]
        continue-on-error: ${{ matrix.experimental || false }}
        services:
          database:
            image: ${{ matrix.image }}
            env: {POSTGRES_USER: app, POSTGRES_PASSWORD: pass, POSTGRES_DB: shop}
            ports: ["5433:5432"]
        steps:
          - uses: actions/setup-python@v5
            with: {python-version: "${{ matrix.python }}"}
          - uses: ./.github/actions/prepare
            with: {level: "2"}
          - id: options
            run: echo "flags=-q" >>$GITHUB_OUTPUT
          - if: failure()
            run: pytest --debug
          - run: |
              make -C .. test ARGS=${{ steps.options.outputs.flags }}
            env: {PORT: "${{ job.services.database.ports[5432] }}"}
"""
ACTION = """
    inputs: {level: {default: "1"}, colour: {default: blue}}
    runs:
      using: composite
      steps:
        - run: |
            sudo apt-get update && sudo apt-get install -y --no-install-recommends libpq-dev gettext=0.21
            echo "LEVEL=${{ inputs.level }}" >> "$GITHUB_ENV"
            { echo COLOUR=${{ inputs.colour }}; echo "LEAK=$TOKEN"; } | tee -a $GITHUB_ENV
"""


def test_a_workflow_gives_its_plainest_linux_job_first(read):
    others = {
        ".github/workflows/release.yml": "on: {push: {tags: [v*]}}\njobs: {test: {steps: [{run: pytest --release}]}}",
        ".github/actions/prepare/action.yml": ACTION,
        "Makefile": "all:\n\ttrue\ntest:\n\tpytest $(ARGS)\n",
    }
    stated = read({CI: WORKFLOW, **others})
    plain, postgres, by_make, *special = runs(stated)
    shared = {"A": "a", "KEY": "dummy", "LEVEL": "2", "COLOUR": "blue", "ARGS": "-q"}
    assert (line(plain), plain.folder, plain.services) == ("pytest -q", "/workspace", ())
    assert plain.variables == {**shared, "DB": "sqlite", "MODE": "light", "PORT": ""}
    assert list(map(str, plain.sources)) == [f"{CI}:35", "Makefile:4"]
    assert (plain.system_packages, plain.runtimes) == (("libpq-dev", "gettext"), {"python": "3.12 3.11"})
    assert [each.program for each in plain.before] == ["apt-get", "apt-get", "tee"]
    assert postgres.variables == {**shared, "DB": "postgres", "MODE": "full", "PORT": "5433"}
    assert servers(postgres.services) == [("postgresql", "16", 5433, "app", "pass", ("shop",))]
    assert (line(by_make), by_make.variables) == ("pytest", plain.variables)
    assert {(line(each), each.variables.get("DB")) for each in special} == {
        ("pytest --e2e", None),
        ("pytest -q", "oracle"),
    }
    assert (stated.services, stated.all_services) == ((), postgres.services)


def test_a_reusable_workflow_gets_its_inputs_and_a_containers_hosts_become_loopback(read):
    called = """
        on: {workflow_call: {inputs: {marker: {default: none}}}}
        jobs:
          test:
            container: {image: python, env: {HOST: postgres, USER: postgres}}
            services: {postgres: {image: pgvector/pgvector:pg17, ports: ["6000:5432"]}, cache: {image: "redis:7"}}
            env: {URL: "postgres://postgres:postgres@postgres:5432/app", CACHE: "redis://cache/0"}
            steps: [{run: "pytest -m ${{ inputs.marker }}"}]
    """
    caller = "on: push\njobs: {test: {uses: ./.github/workflows/a.yml, with: {marker: quick}}}"
    (command,) = runs(read({CI: caller, ".github/workflows/a.yml": called}))
    assert line(command) == "pytest -m quick"
    assert command.variables == {
        "HOST": "127.0.0.1",
        "USER": "postgres",
        "URL": "postgres://postgres:postgres@127.0.0.1:5432/app",
        "CACHE": "redis://127.0.0.1/0",
    }
    assert servers(command.services) == [("postgresql", "17", None, "", "", ("app",)), ("redis", "7", None, "", "", ())]
    assert [(each.host, each.extensions) for each in command.services] == [("postgres", ("pgvector",)), ("cache", ())]


COMPOSE = """
    x-login: &login {POSTGRES_USER: app, POSTGRES_PASSWORD: "${PASSWORD:-pass}"}
    services:
      db: {image: "postgres:${VERSION}", environment: {<<: *login, POSTGRES_DB: shop}, ports: ["127.0.0.1:5544:5432"]}
      wait: {image: postgres, entrypoint: pg_isready}
      web: {build: ., depends_on: [db], environment: ["DB_HOST=db", FROM_THE_HOST]}
"""
COMPOSED = {"compose.yaml": COMPOSE, ".env.example": "VERSION=15\nURL=redis://localhost:6380/1\n"}
SHOP = ("postgresql", "15", 5544, "app", "pass", ("shop",))


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("docker compose up -d --wait web", SHOP),
        ({"uses": "someone/compose-action@v2"}, SHOP),
        (
            "docker run -d --name db -p 3307:3306 -e MARIADB_DATABASE=a -e MARIADB_USER=u mariadb:11.4",
            ("mariadb", "11.4", 3307, "u", "", ("a",)),
        ),
        (
            """
            sudo systemctl start postgresql.service
            sudo -u postgres psql -c "CREATE USER app WITH PASSWORD 'pass'" -c 'create database one'
            createdb -O app two
            """,
            ("postgresql", "", None, "app", "pass", ("one", "two")),
        ),
        ("sudo apt-get install redis-server", ("redis", "", None, "", "", ())),
        ("redis-server --port 7000 --requirepass word &", ("redis", "", 7000, "", "word", ())),
        (
            {
                "uses": "someone/setup-mysql@v1",
                "with": {"mysql-version": "8.0", "user": "u", "password": "${{ secrets.A }}"},
            },
            ("mysql", "8.0", None, "u", "", ()),
        ),
    ],
)
def test_a_job_starts_servers_in_many_ways(read, step, expected):
    (command,) = runs(read(workflow(step, "pytest") | COMPOSED))
    assert servers(command.services) == [expected]


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (
            """
            docker run mysql:8 --sql-mode="" --bind-address=0.0.0.0 --character-set-server utf8mb4
            mysql -h127.0.0.1 -e "SET GLOBAL local_infile=on; SET GLOBAL max_connections = '$(nproc)'"
            """,
            ("sql-mode=", "character-set-server=utf8mb4", "local_infile=on"),
        ),
        (
            """
            docker run postgres -c wal_level=logical -c ssl=on -c 'shared_buffers=8GB'
            psql -c "ALTER SYSTEM SET TimeZone TO 'Asia/Tokyo'"
            """,
            ("wal_level=logical", "timezone=Asia/Tokyo"),
        ),
        (
            "redis-server --dir / --enable-debug-command yes; redis-cli config set notify-keyspace-events KEA",
            ("enable-debug-command=yes", "notify-keyspace-events=KEA"),
        ),
    ],
)
def test_a_servers_options_are_followed_where_they_are_safe(read, step, expected):
    (command,) = runs(read(workflow(step, "pytest")))
    assert [service.options for service in command.services] == [expected]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"A": "postgis://a%40b:c,d@db:5433/e.f?g=h"}, [("postgresql", "db", 5433, "a@b", "c,d", ("e.f",))]),
        ({"A": "redis://a/1,redis://b:1x http://c"}, [("redis", "a", None, "", "", ())]),
        ({"A": "dbname=shop host=db user=app"}, [("postgresql", "db", None, "app", "", ("shop",))]),
        ({"PGPORT": "5544", "PGDATABASE": "shop"}, [("postgresql", "", 5544, "", "", ("shop",))]),
    ],
)
def test_the_servers_that_variables_name(variables, expected):
    found = addresses(variables, Source(""))
    assert [(each.kind, each.host, each.port, each.user, each.password, each.databases) for each in found] == expected


def test_compose_files_count_where_ci_uses_them_or_says_nothing(read):
    (inside,) = runs(read(workflow("docker compose run --rm -e A=a web pytest") | COMPOSED))
    assert (inside.variables, inside.services[0].port) == ({"DB_HOST": "127.0.0.1", "A": "a"}, None)
    assert read(workflow("pytest") | COMPOSED).services == ()
    alone = read(COMPOSED)
    assert servers(alone.services) == [SHOP, ("redis", "", 6380, "", "", ())]
    assert (str(alone.services[0].source), alone.example_variables["VERSION"]) == ("compose.yaml:3", "15")


GITLAB = """
    include: [{local: /ci/*.yml}, {remote: "https://example.invalid/a.yml"}]
    variables: {URL: "postgres://$POSTGRES_USER@db/$POSTGRES_DB", POSTGRES_DB: shop, TOKEN: $DEPLOY_TOKEN}
    default: {image: "python:3.11"}
    .steps: &steps [export A=a]
    lint: {script: pytest --lint}
    by-hand: {script: pytest --manual, when: manual}
    test:
      extends: .database
      variables: {POSTGRES_USER: app}
      parallel: {matrix: [{LEVEL: [1, 2]}]}
      before_script: [*steps, !reference [.database, prepare]]
      script:
        - pytest --level $LEVEL
"""
DATABASE = """
    .database:
      services: [{name: "postgres:16", alias: db}]
      variables: {POSTGRES_USER: other, POSTGRES_PASSWORD: pass}
      prepare: [cd tests]
"""
CIRCLECI = """
    executors: {main: {docker: [{image: python, environment: {A: a}}, {image: "cimg/redis:7.2"}]}}
    commands: {check: {parameters: {flag: {default: -x}}, steps: [{run: pytest << parameters.flag >>}]}}
    jobs: {test: {executor: main, steps: [checkout, {run: echo export B=b >>$BASH_ENV}, {check: {flag: -q}}]}}
"""


def test_gitlab_and_circleci_are_read(read):
    command, manual = runs(read({".gitlab-ci.yml": GITLAB, "ci/database.yml": DATABASE}))
    assert (line(command), command.folder, line(manual)) == ("pytest --level 2", "/workspace/tests", "pytest --manual")
    assert (command.variables["URL"], command.variables["A"]) == ("postgres://app@127.0.0.1/shop", "a")
    assert "TOKEN" not in command.variables
    assert servers(command.services) == [("postgresql", "16", None, "app", "pass", ("shop",))]
    assert [str(command.sources[-1]), str(command.services[0].source)] == [".gitlab-ci.yml:13", "ci/database.yml:2"]
    (command,) = runs(read({".circleci/config.yml": CIRCLECI}))
    assert (line(command), command.variables, command.services[0].version) == ("pytest -q", AB, "7.2")


def test_a_project_of_a_monorepo_gets_its_own_job(read):
    step = {"run": "pytest --for ${{ matrix.part }}", "working-directory": "code/parts/${{ matrix.part }}"}
    checkout = {"uses": "actions/checkout@v4", "with": {"path": "code"}}
    files = workflow(checkout, step, strategy={"matrix": {"part": [*"abcdefgh"]}}) | {"parts/a/x": "", "parts/h/x": ""}
    (command,) = runs(read(files, "parts/h"))
    assert (line(command), command.folder) == ("pytest --for h", "/workspace/parts/h")


def test_a_workflow_that_is_started_by_hand_counts_if_there_is_no_other(read):
    job = "{deploy: {services: {redis: redis}, env: {GITHUB_ID: a, PIP_CACHE: b}, steps: [{run: pytest}]}}"
    (command,) = runs(read({CI: f"on: workflow_dispatch\njobs: {job}"}))
    assert (command.variables, command.services[0].kind) == ({"GITHUB_ID": "a"}, "redis")


def test_an_env_file_that_the_job_makes_gives_variables(read):
    steps = ("cp .env.example .env; echo B=b >>.env", "set -a; . ./ci.env; set +a; D=d; pytest")
    (command,) = runs(read(workflow(*steps, env={"A": "own"}) | {".env.example": "A=a\n", "ci.env": "C=c"}))
    assert command.variables == {"A": "own", "B": "b", "C": "c"}


def test_nothing_is_read_from_this_machine(read, tmp_path, monkeypatch):
    monkeypatch.setenv("PRIVATE", "from-the-host")
    (outside := tmp_path / "outside").write_text("export LEAK=from-the-host\n")
    script = f"""
        source {outside}; source ../..{outside}; source link; cat {outside} >>$GITHUB_ENV
        export A=$PRIVATE B=$(cat {outside}) C=${{{{ env.PRIVATE }}}}
        touch {tmp_path}/ran; pytest
    """
    files = workflow(script, "pytest -q") | {
        "Makefile": f"include {outside}\nexport D = $(PRIVATE)$(shell cat {outside})\ntest:\n\tpytest -x\n",
        "tox.ini": f"[testenv]\nsetenv =\n file|{outside}\n E={{env:PRIVATE:}}\ncommands = pytest -s",
    }
    stated = read(files, links={"link": str(outside)})
    assert len(runs(stated)) == 4
    assert "from-the-host" not in repr(stated)
    assert list(tmp_path.iterdir()) == [outside]


def test_no_file_keeps_the_reader_busy(read):
    aliases = "".join(f".a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
    doubling = "".join(f"A{n + 1} = $(A{n})$(A{n})\n" for n in range(60))
    files = {
        ".gitlab-ci.yml": f".a0: &a0 [echo]\n{aliases}test: {{script: *a12, extends: test}}\n",
        "Makefile": f"A0 = x\n{doubling}test: test\n\techo $(A60)\n\t$(MAKE) test\n",
        "tox.ini": "[testenv]\nsetenv = A={env:A}{env:A}\ncommands = {[testenv]commands}{[testenv]commands}",
        "package.json": '{"scripts": {"test": "npm test; npm test"}}',
        "test.sh": "A=x\n" + "A=$A$A\n" * 60 + "sh test.sh\n" + "(" * 5000,
        ".github/workflows/deep.yml": "[" * 2000,
        **workflow("pytest"),
    }
    started = time.process_time()
    assert list(map(line, runs(read(files)))) == ["pytest"]
    assert time.process_time() - started < 10


PIECES = (
    "pytest|make|tox|npm|docker|compose|run|uv|just|hatch|if|then|fi|case|esac|for|do|export|cd|test|A=|$A|${|$(|${{"
)
PIECES = [*PIECES.split("|"), *"()[]{}'\"`\\;&|<>#\n:-", "}}", "<<", "--", "\n\t"]


@settings(max_examples=40)
@given(st.lists(st.sampled_from(PIECES)).map(" ".join))
def test_any_text_is_read_without_an_error_or_an_unknown_variable(read, text):
    names = ("Makefile", "justfile", "tox.ini", "package.json", "compose.yml", "test.sh", ".gitlab-ci.yml", ".env.test")
    stated = read(workflow(text, "pytest", env={"A": "${{ secrets.A }}", "B": text}) | dict.fromkeys(names, text))
    assert runs(stated)
    assert UNKNOWN not in "".join(value for command in stated.commands for value in command.variables.values())
