"""Real servers in real boxes."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from helpers import Repo
from twoarm.repository.git import open_repository
from twoarm.sandbox.bubblewrap import Bubblewrap
from twoarm.sandbox.interface import Resources
from twoarm.toolchains.environment import BuildRequest
from twoarm.toolchains.manager import Environments
from twoarm.toolchains.registry import EnvironmentSettings

ODD = 'it\'s \\ `a` "$(word)"'
SERVICES = [
    {"kind": "postgresql", "user": ODD, "databases": ["shop", "-x"], "hosts": ["db"]},
    {"kind": "mariadb", "version": "11", "user": "app", "password": ODD, "root_password": "top", "databases": ["a`b"]},
    "redis",
    {"kind": "redis", "port": 6380, "password": "secret"},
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
            *("NOAUTH Authentication required.", "PONG"),
        ]
