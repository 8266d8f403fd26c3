"""PostgreSQL, MySQL and Redis in a box. Each one's data folder is made once, and copied for every box.

They listen on the box's own loopback and keep nothing worth keeping, so they trust every user and never sync.
"""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from twoarm.core.storage import digest
from twoarm.core.work import doing
from twoarm.sandbox.interface import BoxSpec, Mount, Sandbox
from twoarm.toolchains.environment import Setup
from twoarm.toolchains.installer import STEP_SECONDS, BuildError, conda_package
from twoarm.toolchains.settings import Service
from twoarm.toolchains.setup.variables import SERVER_PROGRAMS

DATA = "/var/lib/services"
# Those in /run are where clients look for a socket, if they were not built by conda-forge.
FOLDERS = (DATA, SERVER_PROGRAMS, "/run/postgresql", "/run/mysqld")


@dataclass(frozen=True)
class Server(ABC):
    """One service, and the lines for the shell that run it. In them, `$data` is its data folder."""

    name: ClassVar[str]  # under which it is pinned
    package: ClassVar[str]
    also: ClassVar[Sequence[str]]  # specs that hold whatever the version
    usual_version: ClassVar[str]
    usual_port: ClassVar[int]
    programs: ClassVar[str]  # patterns for those that go on PATH. The rest would hide the system's

    service: Service

    @property
    def port(self) -> int:
        return self.service.port or self.usual_port

    @property
    def prefix(self) -> str:
        return f"/opt/services/{self.name}"

    @property
    def template(self) -> str:
        return f"/opt/services/{self.port}"

    @property
    def options(self) -> str:
        """The service's own, for the command line."""
        return shlex.join(f"--{option}" for option in self.service.options)

    def initialise(self) -> str:
        return 'mkdir "$data"'

    @abstractmethod
    def serve(self) -> str:
        """Becomes the server, whatever one that was killed has left behind."""

    @abstractmethod
    def ping(self) -> str:
        """Succeeds once it answers."""

    def fill(self, login: str) -> str:
        """Creates its users and databases. A client that is told nothing goes by `login`."""
        return ""


class _Postgresql(Server):
    name = package = "postgresql"
    also = ("postgresql>=11",)
    usual_version = "16"
    usual_port = 5432
    programs = "psql pg_* postgres initdb createdb createuser dropdb dropuser vacuumdb reindexdb"

    def initialise(self) -> str:
        return 'initdb -D "$data" -U postgres --auth=trust --encoding=UTF8 --locale=C.UTF-8 --wal-segsize=1 --no-sync'

    def serve(self) -> str:
        return f"""
            rm -f "$data/postmaster.pid" /tmp/.s.PGSQL.{self.port}.lock /run/postgresql/.s.PGSQL.{self.port}.lock
            exec postgres -D "$data" -p {self.port} -k /tmp,/run/postgresql -F -N 200 -c full_page_writes=off \
                {self.options}
        """

    def ping(self) -> str:
        return f"pg_isready -h 127.0.0.1 -p {self.port} -U postgres"

    def fill(self, login: str) -> str:
        owner, connection = self.service.user or "postgres", ["-p", str(self.port), "-U", "postgres"]
        users = sorted({login, owner} - {"postgres"})
        databases = sorted({*users, *self.service.databases} - {"postgres", "template0", "template1"})
        commands = [["createuser", *connection, "--superuser", "--replication", "--", user] for user in users]
        commands += [["createdb", *connection, f"--owner={owner}", "--", database] for database in databases]
        return "\n".join(map(shlex.join, commands))


class _Mysql(Server):
    name = "mysql"
    package = "mysql-server"
    also = ("mysql-server>=8", "mysql-client")
    usual_version = "8.0"  # the last that every client can log in to
    usual_port = 3306
    programs = "mysql mysqladmin mysqld mysqldump mysqlimport mysqlshow"
    # The kernel's asynchronous I/O has one limit for all the boxes of a machine.
    _SERVER = """mysqld --no-defaults --datadir="$data" --skip-log-bin --performance-schema=0 --mysqlx=0 \
        --innodb-use-native-aio=0 --innodb-flush-method=nosync --innodb-doublewrite=0 \
        --loose-innodb-redo-log-capacity=16M --loose-default-authentication-plugin=mysql_native_password"""

    @property
    def _socket(self) -> str:
        return f"/run/mysqld/{self.port}.sock"

    def initialise(self) -> str:
        return f"{self._SERVER} {self.options} --initialize-insecure"

    def serve(self) -> str:
        return f"""
            rm -f {self._socket}.lock
            for usual in /tmp/mysql.sock /run/mysqld/mysqld.sock; do [ -L $usual ] || ln -s {self._socket} $usual; done
            addresses=127.0.0.1$(! grep -qs '^0*1 ' /proc/net/if_inet6 || echo ,::1)
            exec {self._SERVER} {self.options} --port={self.port} --socket={self._socket} --bind-address=$addresses
        """

    def ping(self) -> str:
        return f"mysqladmin --no-defaults --socket={self._socket} ping"

    def fill(self, login: str) -> str:
        service, client = self.service, f"mysql --no-defaults --socket={self._socket} --user=root"
        passwords = {login: "", "root": service.root_password}
        passwords[service.user or "root"] = service.password or passwords.get(service.user or "root", "")
        statements = ["SET sql_mode = 'NO_BACKSLASH_ESCAPES'"]
        statements += [f"CREATE DATABASE IF NOT EXISTS {_quoted(name, '`')}" for name in service.databases]
        for user, password in passwords.items():
            account = f"{_quoted(user)}@'%'"
            statements += [f"CREATE USER {account} IDENTIFIED BY {_quoted(password)}"]
            statements += [f"GRANT ALL ON *.* TO {account} WITH GRANT OPTION"]
        statements += [f"ALTER USER root@localhost IDENTIFIED BY {_quoted(passwords['root'])}"]
        return f"""
            mysql_tzinfo_to_sql /usr/share/zoneinfo 2>/dev/null | {client} mysql
            {client} --execute={shlex.quote("; ".join(statements))}
        """


class _Redis(Server):
    name = "redis"
    package = "redis-server"
    also = ("redis-server>=6.2",)
    usual_version = "7"
    usual_port = 6379
    programs = "redis-*"

    def serve(self) -> str:
        user, password = self.service.user, self.service.password
        # With its log of writes, what one command stored is there for the next.
        options = ["--port", str(self.port), "--save", "", "--appendonly", "yes", "--appendfsync", "no"]
        options += [word for option in self.service.options for word in f"--{option}".split("=", 1)]
        if user not in ("", "default"):
            options += ["--user", user, "on", f">{password}" if password else "nopass", "~*", "&*", "+@all"]
        elif password:
            options += ["--requirepass", password]
        return f'exec redis-server --dir "$data" --bind 127.0.0.1 -::1 {shlex.join(options)}'

    def ping(self) -> str:
        return f"redis-cli -p {self.port} ping | grep -e PONG -e NOAUTH"


# conda-forge has no MariaDB server.
_KINDS: dict[str, type[Server]] = {"postgresql": _Postgresql, "mysql": _Mysql, "mariadb": _Mysql, "redis": _Redis}


def server_of(service: Service) -> Server:
    return _KINDS[service.kind](service)


def server_mounts(sandbox: Sandbox, setup: Setup, log: list[str]) -> list[Mount]:
    """The volumes with a set-up's servers and their first data."""
    mounts = []
    for server in map(server_of, setup.services):
        programs = conda_package(sandbox, "\n".join(setup.pins[server.name]), server.prefix, log, server.package)
        mounts += [programs, _template(sandbox, server, programs)]
    return list(dict.fromkeys(mounts))


def _template(sandbox: Sandbox, server: Server, programs: Mount) -> Mount:
    script = template_script(server, "agent")
    volume = f"service-{digest(script, programs.volume)[:20]}"

    @doing(f"Creating the data of {server.name}")
    def fill() -> None:
        mounts = [programs, Mount(volume, server.template, writable=True)]
        with sandbox.open(BoxSpec(dict.fromkeys(FOLDERS, ()), mounts)) as box:
            if not (result := box.run(["sh", "-ec", script], STEP_SECONDS)).ok:
                raise BuildError(f"Could not start {server.name}, which is among the `services`:\n{result.summary()}")

    sandbox.store.ensure(volume, fill)
    return Mount(volume, server.template)


def template_script(server: Server, login: str) -> str:
    """Makes a server's first data."""
    data = f"{server.template}/data"
    steps = [_enter(server, data), server.initialise(), _launch(server), _wait_for(server), server.fill(login)]
    return "\n".join([*steps, f"kill $server{server.port}; wait"])


def copy_script(services: Sequence[Service]) -> str:
    """Gives a box fresh data, and the servers' programs."""
    lines = []
    for server in map(server_of, services):
        lines.append(f"cp -Rp {server.template}/data {DATA}/{server.port}")
        programs = " ".join(f"{server.prefix}/bin/{pattern}" for pattern in server.programs.split())
        lines.append(f"ln -sf {programs} {SERVER_PROGRAMS}")
    return "\n".join(lines)


def start_script(services: Sequence[Service]) -> str:
    """Starts the servers side by side, and ends once they all answer."""
    servers = [(_enter(server, f"{DATA}/{server.port}"), server) for server in map(server_of, services)]
    launches = [f"{enter}\n{_launch(server)}" for enter, server in servers]
    return "\n".join([*launches, *(f"{enter}\n{_wait_for(server)}" for enter, server in servers)])


def _enter(server: Server, data: str) -> str:
    return f"cd /; data={data}; export PATH={server.prefix}/bin:/usr/bin:/bin LANG=C.UTF-8 TZ=UTC"


def _launch(server: Server) -> str:
    return f"({server.serve()}\n) >{DATA}/{server.port}.log 2>&1 </dev/null & server{server.port}=$!"


def _wait_for(server: Server) -> str:
    return f"""
        until ({server.ping()}) >/dev/null 2>&1; do
          kill -0 $server{server.port} 2>/dev/null ||
            {{ tail {DATA}/{server.port}.log; echo {server.name} has ended.; exit 1; }}
          sleep 0.05
        done
    """


def _quoted(text: str, mark: str = "'") -> str:
    """A string or a name in SQL."""
    return mark + text.replace(mark, mark * 2) + mark
