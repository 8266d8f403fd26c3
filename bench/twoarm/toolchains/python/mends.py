"""Reads from a failed build or run what the environment lacks. It is only a guess until the next try bears it out.

No package is ever asked of an index by a name from an error: only the project's own lists are searched.
"""

import json
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from twoarm.core.files import parent_folders
from twoarm.repository.git import Repository
from twoarm.toolchains.environment import BuildRequest
from twoarm.toolchains.python.choices import Choices, Try
from twoarm.toolchains.python.commands import SETTINGS_MODULE, Way
from twoarm.toolchains.python.requirements import Needs, bare_name, is_in, name_of
from twoarm.toolchains.reports import function_of
from twoarm.toolchains.settings import Service
from twoarm.toolchains.stated.model import Source, Stated, StatedService
from twoarm.toolchains.stated.servers import USUAL_PORTS

if TYPE_CHECKING:
    from twoarm.toolchains.test_run import TestRun

_MISSING_MODULE = re.compile(
    r"(?:No module named|could not import) '([\w.]+)'|Error loading (\w+)|No package metadata was found for (\S+)"
)
_MISSING_PLUGIN = re.compile(
    r"fixture '\w+' not found|Unknown config option|not natively supported|unrecognized arguments"
    r"|Missing required plugins|not found in `markers`|Unknown pytest\.mark"
)
# What every environment once had, so that projects do not declare it.
_IN_SETUPTOOLS = {"setuptools", "pkg_resources", "distutils"}
# apt's names, by what a build or an import says without them.
_SYSTEM_PACKAGES = {
    r"(cc|\+\+|clang)\W* (failed: No such file|not found)|directory: '\S*(cc|\+\+)'": "build-essential",
    r"Unknown compiler|No CMAKE_C\w*_COMPILER": "build-essential",
    r"pg_config|libpq": "libpq-dev",
    r"MYSQLCLIENT_CFLAGS|mysql_config|mysql\.h|libm(ysqlclient|ariadb)\.so": "libmysqlclient-dev",
    r"curl-config|libcurl\.so": "libcurl4-openssl-dev",
    r"lber\.h|libldap": "libldap-dev libsasl2-dev",
    r"find libmagic": "libmagic1",
    r"find the (GDAL|GEOS) library": "gdal-bin libgeos-c1v5",
    r"no library called .cairo|libcairo\.so": "libcairo2",
    r"load library '(lib)?(gobject|pango)": "libpango-1.0-0",
    r"Can't find msg\w+": "gettext",
}
_NO_SERVER = re.compile(
    r"(?i)connection refused|connect call failed|(can't|cannot|could not|unable to) connect|connection to server"
    r"|(translate|resolve|server) host|connecting to|name resolution|name or service"
)
_SERVERS = {
    "postgresql": r"(?i)postg(res|is)|psycopg|asyncpg|PGSQL|5432|connection to server|(translate|resolve) host",
    "mysql": r"(?i)mysql|mariadb|3306|\(200[235],",
    "redis": r"(?i)redis|valkey|6379|Error -?\d+ connecting to",
}
_HOST = re.compile(r"""(?:host(?: name)?|server (?:at|on)) \\?["']([\w.-]+)|connecting to ([\w.-]+):""")
_PORT = re.compile(r"(?:port |[a-z\d]:|', |PGSQL\.)(\d{4,5})\b")
_USER = re.compile(r'role "(.+?)" does not exist|Access denied for user \\?\'([\w.-]+)')
_DATABASE = re.compile(r'database "(.+?)" does not exist|Unknown database \\?\'([\w.-]+)')
_DJANGO_DATABASE = re.compile(r"^Django's database: (\{.*\})$", re.M)
_UNSET = re.compile(
    r"(?:KeyError: '|Set the |The (?=\w+ setting must not)|[Vv]ariable \W?|UndefinedValueError: )([A-Z][A-Z\d_]{2,})\b"
)
_SECRET = re.compile(r"KEY|SECRET|TOKEN|PASSWORD|SALT")
_TRIED = Source("")


def with_build_needs(choices: Choices, output: str) -> Choices:
    """With the compilers, headers and libraries that a build or an import has missed."""
    found = {name for sign, names in _SYSTEM_PACKAGES.items() if re.search(sign, output) for name in names.split()}
    # An installed Python asks for its system's compiler by name, so conda-forge's compiler needs conda-forge's Python.
    needs_headers = choices.needs_headers or "build-essential" in found or "Python.h" in output
    better = replace(choices, system_packages=choices.system_packages | found, needs_headers=needs_headers)
    return choices if better == choices else replace(better, left_out={})


class Mender:
    """Mends the choices for one change, by what its tests say with the fix."""

    def __init__(self, repository: Repository, request: BuildRequest, stated: Stated, settings: str | None) -> None:
        """`settings` is the likeliest module of Django's settings."""
        self._repository, self._request, self._stated, self._settings = repository, request, stated, settings
        self._old_names = set(re.findall(r"\w+", "".join(repository.texts(request.base, request.test_files).values())))

    def first(self, way: Way) -> Choices:
        """With each server that is stated only elsewhere, if the tests name its port. Some wait long for it in vain."""
        base, tests = self._request.base, self._request.test_files
        fixtures = (posixpath.join(folder, "conftest.py") for path in tests for folder in ("", *parent_folders(path)))
        text = "".join(self._repository.texts(base, {*tests, *fixtures}).values())
        ports = set(re.findall(r"(?:localhost|127\.0\.0\.1):(\d+)", text))
        running = set(map(_kind_of, (way.stated and way.stated.services) or self._stated.services))
        named = (each for each in self._stated.all_services if str(each.port or USUAL_PORTS[each.kind]) in ports)
        return Choices(way, services={_kind_of(each): each for each in named if _kind_of(each) not in running})

    def is_good(self, run: "TestRun") -> bool:
        """Whether another way could hardly do better."""
        is_whole = run.satisfies(()) and not run.unloaded and len(run.passed) > len(_failed(run))
        return is_whole and not run.passed.isdisjoint(self._new_tests(run))

    def _new_tests(self, run: "TestRun") -> Collection[str]:
        """Those that the fix adds, or else all."""
        return [test for test in run.outcomes if function_of(test) not in self._old_names] or run.outcomes

    def mended(self, tried: Try, needs: Needs) -> Choices:
        """The try's choices, with what its failures and the skips of its new tests ask for."""
        choices, environment, run = tried
        if run.was_rebuilt and "" in run.unloaded and not run.report:
            return replace(choices, is_rebuilt=False)
        skips = {test: run.why_not_passed(test) for test in self._new_tests(run) if run.outcomes[test] == "skipped"}
        skips |= run.skipped_files
        failures = [run.why_not_passed(test) for test in _failed(run)]
        failures += [*run.unloaded.values(), *([] if run.completed and run.outcomes else [run.exit.output])]
        errors, reasons = "\n".join(dict.fromkeys(failures)), "\n".join(dict.fromkeys(skips.values()))
        installed = set(map(name_of, environment.dependencies.packages))
        missing = {"".join(groups) for groups in _MISSING_MODULE.findall(f"{errors}\n{reasons}")}
        said = "\n".join([reasons, *re.findall(r"(?:ImportError|pip install).*", errors), *self._imports(skips)])
        groups = _Groups(needs, installed | choices.left_out.keys())
        wanted = {*groups.with_modules(missing), *groups.named_in(said)}
        if _MISSING_PLUGIN.search(f"{errors}\n{reasons}"):
            wanted |= set(groups.with_plugins())
        if not _IN_SETUPTOOLS.isdisjoint(missing):
            wanted.add("setuptools<81")
        unbuilt = [output for name, output in choices.left_out.items() if any(is_in(each, name) for each in missing)]
        better = replace(
            with_build_needs(choices, "\n".join([errors, *unbuilt])),
            requirements=choices.requirements | wanted,
            services={**choices.services, **self._services(tried, errors, reasons)},
            variables={**self._variables(errors, installed), **choices.variables},
        )
        if better == choices:
            stuck = (test.partition("[")[0] for test, outcome in run.outcomes.items() if outcome == "unfinished")
            older = {test for test in stuck if function_of(test) in self._old_names}
            better = replace(choices, skipped=choices.skipped | older)
        if better == choices and errors:
            better = replace(choices, before_tests=choices.way.preparation)
        if better == choices and missing and not unbuilt and (run.unloaded or (errors and not run.passed)):
            # A package of some list may bring the module along.
            better = replace(choices, requirements=choices.requirements | set(groups.with_anything()))
        return better

    def _imports(self, tests: Iterable[str]) -> Iterator[str]:
        """The modules that these tests' files import."""
        paths = {test.partition("::")[0] for test in tests}
        for text in self._repository.texts(self._request.fixed, paths).values():
            yield from re.findall(r"(?m)^\s*(?:import|from) (\w+)", text)

    def _services(self, tried: Try, errors: str, reasons: str) -> dict[str, StatedService]:
        """The servers that were looked for in vain, as the project states them and the errors correct that."""
        running = set(map(_kind_of, tried.environment.dependencies.scoring_setup.services))
        stated = [*self._stated.all_services, *(tried.choices.way.stated or self._stated).services]
        known = {_kind_of(each): each for each in stated} | dict(tried.choices.services)
        found: dict[str, StatedService] = {}

        def amend(
            kind: str, host: str = "", port: str = "", user: str = "", password: str = "", name: str = ""
        ) -> None:
            service = found.get(kind) or known.get(kind) or StatedService(kind, _TRIED)
            found[kind] = replace(
                service,
                host=host or service.host,
                port=int(port) if port.isdecimal() else service.port,
                user=user or service.user,
                password=password or service.password,
                databases=tuple(dict.fromkeys(filter(None, [*service.databases, name]))),
            )

        for line in [*filter(_NO_SERVER.search, errors.splitlines()), *reasons.splitlines()]:
            kind, host, port = _server_in(line), _first(_HOST, line), _first(_PORT, line)
            # A skip may name a server that the project never runs.
            if kind and (host or port or kind not in running) and (kind in known or _NO_SERVER.search(line)):
                amend(kind, host, port)
        if (user := _first(_USER, errors)) + (name := _first(_DATABASE, errors)):
            amend("postgresql" if '" does not exist' in errors else "mysql", user=user, name=name)
        for listed in _DJANGO_DATABASE.findall(tried.run.exit.output)[::-1] if "OperationalError" in errors else ():
            with suppress(ValueError, TypeError, LookupError):
                keys = json.loads(listed)
                if kind := _server_in(keys.pop("engine")):
                    amend(kind, **keys)
        return found

    def _variables(self, errors: str, installed: Collection[str]) -> dict[str, str]:
        examples, variables = self._stated.example_variables, {}
        unset = set(_UNSET.findall(errors)) - {SETTINGS_MODULE}
        if self._settings and SETTINGS_MODULE in errors and "pytest-django" in installed:
            variables[SETTINGS_MODULE] = self._settings
        variables |= {name: "0123456789" * 6 for name in unset if _SECRET.search(name)}
        if "DATABASE_URL" in unset:
            has_driver = any(name.startswith(("psycopg", "asyncpg")) for name in installed)
            variables["DATABASE_URL"] = (
                "postgresql://postgres@localhost/postgres" if has_driver else "sqlite:////tmp/db"
            )
        if unset & examples.keys() or ("Field required" in errors and examples):
            variables |= {name: value for name, value in examples.items() if value or name not in variables}
        return variables


def _server_in(text: str) -> str | None:
    return next((kind for kind, sign in _SERVERS.items() if re.search(sign, text)), None)


def _kind_of(service: Service | StatedService) -> str:
    return service.kind.replace("mariadb", "mysql")


def _failed(run: "TestRun") -> list[str]:
    return [test for test, outcome in run.outcomes.items() if outcome not in ("passed", "skipped")]


def _first(pattern: re.Pattern[str], text: str) -> str:
    return "".join(found.groups("")) if (found := pattern.search(text)) else ""


class _Groups:
    """Those of a project's extras and groups that would add something, each named in brackets."""

    def __init__(self, needs: Needs, installed: Collection[str]) -> None:
        def lacking(texts: Iterable[str]) -> set[str]:
            # An extra of a package that is there may bring more.
            return {name_of(text) for text in texts if name_of(text) not in installed} | {
                extra for text in texts for extra in re.findall(r"^[\w.-]+\[(.+?)\]", text)
            }

        groups = {f"[{name}]": lacking(texts) for name, texts in needs.groups.items() if not set(texts) <= needs.wanted}
        self._lacking: Mapping[str, set[str]] = dict(sorted(groups.items(), key=lambda each: (len(each[1]), each[0])))

    def _smallest_with(self, packages: Iterable[str]) -> Iterator[str]:
        for package in packages:
            yield next(group for group, names in self._lacking.items() if package in names)

    @property
    def _packages(self) -> set[str]:
        return set[str]().union(*self._lacking.values())

    def with_modules(self, modules: Iterable[str]) -> Iterator[str]:
        for module in modules:
            likely = sorted(
                (name for name in self._packages if is_in(module, name)), key=lambda name: (len(name), name)
            )
            yield from self._smallest_with(likely[:1])

    def named_in(self, text: str) -> Iterator[str]:
        words = set(map(bare_name, re.findall(r"[\w-]+", text)))
        words |= {prefix + word for word in words for prefix in ("py", "python")}
        yield from self._smallest_with(name for name in self._packages if bare_name(name) in words)
        yield from (group for group in self._lacking if group in text)

    def with_plugins(self) -> Iterator[str]:
        return self._smallest_with(name for name in self._packages if re.search("pytest|mock|syrupy|anyio", name))

    def with_anything(self) -> Iterator[str]:
        return (group for group in self._lacking if not re.search(r"\bdocs?\b|example|bench", group))
