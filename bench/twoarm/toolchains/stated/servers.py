"""Recognises database servers: in images, in commands that start or fill them, and in the addresses that tests use."""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from urllib.parse import unquote, urlsplit

from twoarm.toolchains.stated.launchers import operands, values_of
from twoarm.toolchains.stated.model import UNKNOWN, Source, StatedService

LOOPBACK = "127.0.0.1"
USUAL_PORTS = {"postgresql": 5432, "mysql": 3306, "mariadb": 3306, "redis": 6379}
_KINDS = {
    "postgresql": r"postgres|postgis|pgvector|timescale|pgautoupgrade|pgsql",
    "mariadb": r"mariadb",
    "mysql": r"mysql|percona",
    "redis": r"redis|valkey|keydb",
}
_COMPANION = re.compile(r"exporter|commander|insight|admin|postgrest|proxy|backup|sentinel|cluster|client|router")
_URL = re.compile(r"(?<![^\s,])(\w+)(?:\+\w+)?://\S*?(?=,[\w+]+://|\s|$)")
# Those that change how a server answers. One about files, the network, logins or memory could spoil the box's set-up.
_OPTIONS = {
    "postgresql": """max_connections max_prepared_transactions max_locks_per_transaction wal_level max_wal_senders
        max_replication_slots track_commit_timestamp timezone datestyle shared_preload_libraries""",
    "mysql": """local_infile sql_mode character_set_server collation_server max_allowed_packet max_connections
        transaction_isolation default_time_zone lower_case_table_names log_bin_trust_function_creators""",
    "redis": "databases notify_keyspace_events enable_debug_command maxmemory_policy",
}
_OPTION = re.compile(
    r"(?i)(?:--|-c (?=\w+=)|SET GLOBAL |SET PERSIST |SET @@GLOBAL\.|ALTER SYSTEM SET |CONFIG SET )([\w-]+)"
    r"""(?:=(?= -)|[ =]++(?:TO )?+)['"]?+(?!-)([\w.,:+/$-]*)(?![^\s'";])"""
)
_LIBPQ_KEYS = ("host", "port", "user", "database")
_NAME = r"""\s+(?:IF NOT EXISTS\s+)?[`'"]?([\w-]+)"""


def kind_in(name: str) -> str | None:
    """The kind of server that the name of an image, action or package speaks of."""
    kinds = (kind for kind, pattern in _KINDS.items() if re.search(pattern, name, re.I))
    return None if _COMPANION.search(name) else next(kinds, None)


def configured(kind: str, source: Source, settings: Mapping[str, str]) -> StatedService:
    """A server with the settings of an action, or the variables of an image. They all use much the same words."""

    def setting(pattern: str) -> str:
        prefix = r"((postgres(ql)?|pg|mysql|mariadb|redis|valkey|host)[ _-]?)?"
        values = (value for key, value in settings.items() if re.fullmatch(f"{prefix}({pattern})", key, re.I))
        return next((str(value) for value in values if value and UNKNOWN not in value), "")

    version, port = re.match(r"\d+(\.\d+)?", setting("version")), setting("port|tcp_port|port_number")
    return StatedService(
        kind,
        source,
        version=version[0] if version else "",
        port=port_number(port),
        user=setting("user(name)?"),
        password=setting("pass(word)?"),
        databases=tuple(re.findall(r"[\w-]+", setting("db|(multiple_)?databases?"))),
        root_password=setting("root[ _-]password"),
    )


def port_number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,5}", text) and 0 < int(text) < 2**16 else None


def from_image(
    image: str, source: Source, variables: Mapping[str, str], ports: Iterable[str] = (), command: str = ""
) -> StatedService:
    """The server that a container runs. `ports` are as Docker publishes them, if it is reached from outside."""
    repository, _, tag = posixpath.basename(image.partition("@")[0]).partition(":")
    if not (kind := kind_in(repository)):
        return StatedService(repository.replace(UNKNOWN, ""), source)
    own = {name: value for name, value in variables.items() if kind_in(name) in _family(kind) or name == "PGPORT"}
    # The tag of a derived image is its own version, unless it says otherwise.
    is_original = re.fullmatch(r"postgres(ql)?|postgis|mysql(-server)?|mariadb|redis", repository)
    version = stated[1] if (stated := re.search(r"pg(\d+)", tag)) else tag if is_original else ""
    # POSTGRES_PORT and its like tell clients where to go. The server does not read them.
    own = {name: value for name, value in own.items() if not re.fullmatch(r"(?!PG)[A-Z]+_PORT", name)}
    options = dict(re.findall(r"(?:--|-c )(port|requirepass)[ =]['\"]?([^\s'\"]+)", command))
    service = configured(
        kind, source, {"version": version, **options, **own, "password": options.get("requirepass", "")}
    )
    extensions = tuple(name for name in ("pgvector", "postgis") if name in repository)
    service = _with_options(replace(service, extensions=extensions), command)
    inside = service.port or USUAL_PORTS[kind]
    published = (re.search(rf"(\d+):{inside}(/tcp)?$", port) for port in ports)
    return replace(service, port=next((port_number(match[1]) for match in published if match), service.port))


def _with_options(service: StatedService, text: str) -> StatedService:
    """With the options that a command line or a client's statement sets, where they are safe to follow."""
    safe = _OPTIONS.get(_family(service.kind)[0] or "", "").split()
    stated = (
        f"{name.lower()}={value}" for name, value in _OPTION.findall(text) if name.lower().replace("-", "_") in safe
    )
    return replace(service, options=(*service.options, *stated))


def _family(kind: str | None) -> tuple[str | None, ...]:
    return ("mysql", "mariadb") if kind in ("mysql", "mariadb") else (kind,)


def after_command(services: Sequence[StatedService], words: Sequence[str], source: Source) -> list[StatedService]:
    """The servers once a command has run, which may start one, or give one a database, a user or an option."""
    program, text = posixpath.basename(words[0]), " ".join(words)
    found = list(services)
    for started in _started(program, words, source):
        same = [each for each in found if each.kind in _family(started.kind)]
        if not any(started.port in (None, each.port or USUAL_PORTS[each.kind]) for each in same):
            found.append(started)
    if not (client := re.search(r"\b(psql|createdb|createuser)\b|\b(mysql|mysqladmin|mariadb|redis-cli) ", text)):
        return found
    named = operands(words[1:], r"-[hpUOETl]|--(host|port|username|owner|encoding|template)")[:1]
    databases = re.findall(rf"(?i)(?:CREATE DATABASE|^mysqladmin .*create){_NAME}", text)
    databases += named * (program == "createdb")
    users = re.findall(rf"(?i)CREATE (?:USER|ROLE){_NAME}", text) + named * (program == "createuser")
    passwords = re.findall(r"(?i)(?:PASSWORD|IDENTIFIED BY) '([^'\0]*)'", text)
    for place, service in enumerate(found):
        if service.kind in _family(kind_in((client[2] or "postgres").removesuffix("admin"))):
            names = (name for name in (*service.databases, *databases) if UNKNOWN not in name)
            found[place] = service = _with_options(replace(service, databases=tuple(dict.fromkeys(names))), text)
            if users and UNKNOWN not in users[0] and not service.user:
                found[place] = replace(service, user=users[0], password="".join(passwords[:1]) or service.password)
    return found


def _started(program: str, words: Sequence[str], source: Source) -> list[StatedService]:
    if program in ("redis-server", "valkey-server") and "--version" not in words:
        return [from_image("redis", source, {}, command=" ".join(words))]
    if program in ("pg_ctl", "pg_ctlcluster") and {"start", "restart"} & {*words}:
        return [StatedService("postgresql", source, port=port_number("".join(values_of(words, "-p"))))]
    if (program in ("systemctl", "service") or "init.d/" in words[0]) and {"start", "restart"} & {*words}:
        # The password is that of the MySQL on GitHub's machines.
        kinds = filter(None, map(kind_in, words))
        return [StatedService(kind, source, root_password="root" * (kind == "mysql")) for kind in kinds]
    if program in ("apt", "apt-get") and "install" in words:  # which also starts it
        names = (word for word in words if re.fullmatch(r"postgresql(-\d+)?|redis|(redis|mysql|mariadb)-server", word))
        return [StatedService(kind, source) for kind in map(kind_in, names) if kind]
    return []


def on_loopback(name: str, value: str, hosts: Collection[str]) -> str:
    """The value, with the loopback address in place of these hosts. A user or database may share their names."""
    for host in map(re.escape, filter(None, hosts)):
        value = re.sub(rf"(@|//|\bhost=|@tcp\(){host}(?=(:\d+)?([/?,;) ]|$))", rf"\g<1>{LOOPBACK}", value)
        is_for_host = re.search(r"HOST|SERVER|ADDR", name, re.I)
        value = re.sub(rf"^{host}(?=(:\d+){'?' if is_for_host else ''}$)", LOOPBACK, value) if name else value
    return value


def addresses(variables: Mapping[str, str], source: Source) -> Iterator[StatedService]:
    """The servers that variables name, as in DATABASE_URL=postgres://app@db/shop, `dbname=shop` or PGDATABASE=shop."""

    def at(kind: str, settings: Mapping[str, str]) -> StatedService:
        return replace(configured(kind, source, settings), host=settings.get("host", ""))

    for value in variables.values():
        for found in _URL.finditer(value):
            with suppress(ValueError):
                if kind := kind_in(found[1].replace("psql", "pgsql")):
                    url = urlsplit(found[0])
                    parts = {"host": url.hostname, "port": url.port, "user": url.username, "password": url.password}
                    service = at(kind, {key: unquote(str(part)) for key, part in parts.items() if part})
                    has_database = kind != "redis" and url.path[1:] and UNKNOWN not in url.path
                    yield replace(service, databases=(unquote(url.path[1:]),) if has_database else ())
        if "dbname=" in value:  # as libpq takes it
            yield at("postgresql", dict(re.findall(r"(\w+)=(\S+)", value.replace("dbname=", "database="))))
    if own := {key: variables[name] for key in _LIBPQ_KEYS if (name := f"PG{key.upper()}") in variables}:
        yield at("postgresql", own)


def addressed(variables: Mapping[str, str], source: Source) -> list[StatedService]:
    """The servers on loopback whose addresses these variables hold."""
    return [replace(each, host="") for each in addresses(variables, source) if each.host in ("localhost", LOOPBACK)]


def as_addressed(services: Sequence[StatedService], variables: Mapping[str, str]) -> tuple[StatedService, ...]:
    """The servers, with the users and databases that the variables expect of them."""
    found = []
    for service in services:
        for wanted in addressed(variables, service.source):
            usual = USUAL_PORTS[wanted.kind]
            if wanted.kind in _family(service.kind) and (wanted.port or usual) == (service.port or usual):
                service = replace(service, databases=tuple(dict.fromkeys([*service.databases, *wanted.databases])))
                if not service.user and wanted.user not in ("", "root", "postgres"):
                    service = replace(service, user=wanted.user, password=wanted.password)
        found.append(service)
    return tuple(found)
