"""Reads GitHub's workflows: the jobs that run on Linux for every change, with the local actions that they use."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from twoarm.sandbox.interface import WORKSPACE
from twoarm.toolchains.stated import servers
from twoarm.toolchains.stated.documents import MALFORMED, line_of, listed, read_env, read_yaml, table
from twoarm.toolchains.stated.expressions import SECRET, Partial, filled, is_met, value_of
from twoarm.toolchains.stated.job import Job, Project
from twoarm.toolchains.stated.launchers import values_of
from twoarm.toolchains.stated.matrices import Row, combinations, plainest, row_text
from twoarm.toolchains.stated.model import UNKNOWN, Source, StatedService
from twoarm.toolchains.stated.names import Purpose, is_about_others, purpose_of
from twoarm.toolchains.stated.shell import Shell

_WORKFLOW = re.compile(r"\.(github|gitea|forgejo)/workflows/[^/]+\.ya?ml")
_EVENTS = ("pull_request", "push", "merge_group", "pull_request_target", "workflow_call")
_ELSEWHERE = re.compile(r"windows|macos|\bwin\b|\bmac\b", re.I)
# The files through which a step speaks to later ones.
_FILES = {"GITHUB_ENV": "/github/env", "GITHUB_OUTPUT": "/github/output", "GITHUB_PATH": "/github/path"}
_DEEPEST = 3
_SHARED_BY = 3
_ALL_ROWS = "all rows"  # a context of our own
Contexts = dict[str, Any]


def github_jobs(project: Project, new_shell: Callable[[Job], Shell]) -> Iterator[Job]:
    paths = sorted(path for path in filter(_WORKFLOW.fullmatch, project.tree) if not is_about_others(path))
    project.load(paths)
    reader = _Workflows(project, new_shell)
    events = {path: _events(read_yaml(project.text(path))) for path in paths}
    if not any(events.values()):  # those that are started by hand are better than none
        events = {path: ["workflow_dispatch"] for path in paths}
    # One that is only ever called comes last, and on its own only if nothing here calls it.
    for path in sorted(filter(events.get, paths), key=lambda path: events[path] == ["workflow_call"]):
        if events[path] != ["workflow_call"] or path not in reader.called:
            yield from reader.jobs(path, events[path], {}, ())


def _events(workflow: Mapping[str, Any]) -> list[str]:
    stated = workflow.get("on")
    push = table(table(stated).get("push"))
    is_for_tags = "tags" in push and not {"branches", "branches-ignore"} & {*push}
    names = stated if isinstance(stated, dict) else listed(stated)
    return [event for event in _EVENTS if event in names and not (event == "push" and is_for_tags)]


def _inputs(declared: Any, given: Mapping[str, Any], contexts: Contexts) -> dict[str, Any]:
    defaults = {name: value_of(table(each).get("default"), contexts) for name, each in table(declared).items()}
    return {**defaults, **given}


def _table(stated: Any, contexts: Contexts) -> dict[str, str]:
    return {name: filled(value, contexts) for name, value in table(value_of(stated, contexts)).items()}


def _rows(strategy: Any, contexts: Contexts) -> list[Row]:
    stated = value_of(table(strategy).get("matrix", {}), contexts)
    if not isinstance(stated, dict):
        return [Partial()]
    axes = {
        key: [value_of(each, contexts) for each in listed(value_of(axis, contexts))] for key, axis in stated.items()
    }
    included, excluded = axes.pop("include", []), axes.pop("exclude", [])
    rows = [
        row
        for row in (combinations(axes) if axes else [])
        if not any(each and all(row.get(key) == value for key, value in each.items()) for each in map(table, excluded))
    ]
    added: list[Row] = []
    for extra in included:
        values = {key: value_of(value, contexts) for key, value in table(extra).items()}
        fitting = [row for row in rows if all(row[key] == value for key, value in values.items() if key in axes)]
        for row in fitting:
            row |= values
        added += [] if fitting else [values or Partial()]
    return [*rows, *added] or [{}]


class _Workflows:
    def __init__(self, project: Project, new_shell: Callable[[Job], Shell]) -> None:
        self._project, self._new_shell = project, new_shell
        self.called: set[str] = set()
        self._jobs_left = 300

    def jobs(self, path: str, events: list[str], given: Mapping[str, Any], callers: tuple[str, ...]) -> Iterator[Job]:
        workflow = read_yaml(self._project.text(path))
        declared = table(table(workflow.get("on")).get("workflow_call")).get("inputs")
        for name, stated in table(workflow.get("jobs")).items():
            names = (*callers, name)
            if (purpose_of(name) is Purpose.OTHER and "services" not in table(stated)) or len(names) > _DEEPEST:
                continue
            with suppress(*MALFORMED):
                shared = {"secrets": SECRET, "vars": SECRET, "inputs": _inputs(declared, given, {})}
                shared["runner"] = Partial(os="Linux", temp="/tmp", arch="X64")
                choices = (shared | {"github": Partial(event_name=each, workspace=WORKSPACE)} for each in events)
                if contexts := next((c for c in choices if is_met(stated.get("if", "true"), c) is not False), None):
                    rows = [row for row in _rows(stated.get("strategy"), contexts) if _is_linux(stated, contexts, row)]
                    for row in plainest(rows, self._project):
                        yield from self._job(path, names, stated, contexts | {"matrix": row, _ALL_ROWS: rows})

    def _job(self, path: str, names: tuple[str, ...], stated: Mapping[str, Any], contexts: Contexts) -> Iterator[Job]:
        self._jobs_left -= 1
        if self._jobs_left < 0:
            return
        if (called := stated.get("uses", "")).startswith("./"):
            self.called.add(called[2:])
            given = {key: value_of(value, contexts) for key, value in table(stated.get("with")).items()}
            yield from self.jobs(called[2:], [contexts["github"]["event_name"]], given, names)
            return
        workflow, source = read_yaml(self._project.text(path)), Source(path, line_of(names[-1]))
        may_fail = is_met(stated.get("continue-on-error", "false"), contexts)
        file = posixpath.basename(path)
        is_special = may_fail or purpose_of(file) >= Purpose.SPECIAL
        name = " ".join([file, *names, row_text(contexts["matrix"])])
        job = Job(self._project, name, Purpose.SPECIAL if is_special else max(map(purpose_of, names)))
        if kind := servers.kind_in(called):  # another repository's workflow, of which only the name is known
            job.services.append(StatedService(kind, source))
        shell = self._new_shell(job).child(folder=WORKSPACE, source=source, private={**_FILES, "CI": "true"})
        shell.variables |= _table(workflow.get("env"), contexts)
        contexts = contexts | {"env": shell.variables}
        container = value_of(stated.get("container"), contexts)
        shell.variables |= _table(stated.get("env"), contexts) | _table(table(container).get("env"), contexts)
        contexts["job"] = Partial(services=_start_services(shell, stated.get("services"), contexts, bool(container)))
        defaults = {
            key: value for each in (workflow, stated) for key, value in each.get("defaults", {}).get("run", {}).items()
        }
        _steps(shell, [defaults | step for step in listed(stated.get("steps"))], contexts)
        yield job


def _is_linux(stated: Mapping[str, Any], contexts: Contexts, row: Row) -> bool:
    machines = [filled(each, contexts | {"matrix": row}) for each in listed(stated.get("runs-on"))]
    return not _ELSEWHERE.search(" ".join(machines))


def _start_services(shell: Shell, stated: Any, contexts: Contexts, is_inside: bool) -> dict[str, Any]:
    """Returns what `job.services` then holds."""
    found = {}
    for name, each in table(stated).items():
        container = each if isinstance(each, dict) else {"image": each}
        if not (image := filled(container.get("image", ""), contexts)):
            continue
        options = filled(container.get("options", ""), contexts).split()
        variables = read_env("\n".join(values_of(options, "-e|--env"))) | _table(container.get("env"), contexts)
        ports = [filled(port, contexts) for port in listed(container.get("ports"))] + values_of(options, "-p")
        source = Source(shell.source.path, line_of(name))
        image = name if image.startswith(UNKNOWN) else image
        service = servers.from_image(image, source, variables, () if is_inside else ports)
        shell.job.services.append(replace(service, host=str(name)))
        shell.job.hosts.add(name)
        inside = [port.partition("/")[0].rpartition(":")[2] for port in ports]
        found[name] = Partial(ports={port: str(service.port or port) for port in inside})
    return found


def _steps(shell: Shell, steps: list[dict[str, Any]], contexts: Contexts) -> None:
    written, outputs = shell.job.written, Partial()
    conditions = Counter(step.get("if") for step in steps)
    for step in steps:
        shell.job.steps_left -= 1
        shell.variables |= read_env(written.get(_FILES["GITHUB_ENV"], ""))
        here = contexts | {"env": shell.variables, "steps": outputs}
        here["env"] = variables = shell.variables | _table(step.get("env"), here)
        if (is_run := is_met(step.get("if", "true"), here)) is False or shell.job.steps_left < 0:
            continue
        # A condition that many steps share only spares the job when, say, no code has changed.
        is_sure = is_run or conditions[step["if"]] >= _SHARED_BY
        inner = shell.child(variables=variables, is_conditional=shell.is_conditional or not is_sure, printed=[])
        inner.source = Source(shell.source.path, line_of(step.get("run") or step.get("uses")))
        if purpose_of(step.get("name", "")) is Purpose.SPECIAL:
            inner.purpose = Purpose.SPECIAL
        written.pop(_FILES["GITHUB_OUTPUT"], None)
        if "uses" in step:
            _note_runtimes(shell.job, table(step.get("with")), here)
            _action(inner, step["uses"], _table(step.get("with"), here), here)
        elif not re.match(r"python|pwsh|powershell|cmd|node", step.get("shell", "")):
            inner.folder = inner.place(filled(step.get("working-directory", ""), here))
            inner.script(filled(step.get("run", ""), here))
        outputs[step.get("id", "")] = Partial(outputs=Partial(read_env(written.get(_FILES["GITHUB_OUTPUT"], ""))))


def _note_runtimes(job: Job, given: Mapping[str, Any], contexts: Contexts) -> None:
    for runtime in ("python", "node", "go", "java"):
        if stated := given.get(f"{runtime}-version"):
            rows = [contexts["matrix"], *contexts[_ALL_ROWS]]
            versions = " ".join(filled(stated, contexts | {"matrix": row}) for row in rows).split()
            if known := [version for version in dict.fromkeys(versions) if UNKNOWN not in version]:
                job.runtimes[runtime] = " ".join(known)


def _action(shell: Shell, uses: str, given: Mapping[str, str], contexts: Contexts) -> None:
    """A local action is read. Another repository's is known only by its name and inputs."""
    job, name = shell.job, uses.partition("@")[0].lower()
    if uses.startswith("./"):
        path = shell.first_file(f"{uses}/action.yaml", f"{uses}/action.yml")
        action = read_yaml(shell.text(path))
        if inner := shell.enter("", path):
            inner.private = shell.private | {"GITHUB_ACTION_PATH": shell.place(uses)}
            github = Partial(contexts["github"], action_path=shell.place(uses))
            own = contexts | {"github": github, "inputs": _inputs(action.get("inputs"), given, contexts)}
            _steps(inner, listed(table(action.get("runs")).get("steps")), own)
        return
    if name == "actions/checkout" and "path" in given and "repository" not in given:
        job.checkout = shell.place(given["path"])
    elif name == "pnpm/action-setup" and UNKNOWN not in given.get("version", UNKNOWN):
        job.runtimes["pnpm"] = given["version"]
    elif re.search(r"\bapt\b", name):
        shell.run(["apt-get", "install", *given.get("packages", "").split()])
    elif "compose" in name and "setup" not in name:
        files = [word for path in given.get("compose-file", "").split() for word in ("-f", path)]
        shell.run(["docker", "compose", *files, "up", *given.get("services", "").split()])
    elif kind := servers.kind_in(name):
        _start_by_action(shell, servers.configured(given.get("distribution", kind), shell.source, given))
    elif "docker" not in name and (script := given.get("run") or given.get("command")):  # it retries, or gives a screen
        shell.script(script)


def _start_by_action(shell: Shell, service: StatedService) -> None:
    shell.job.services.append(service)
    if service.kind == "postgresql":
        login = f"{service.user or 'postgres'}:{service.password or 'postgres'}"
        place = f"{servers.LOOPBACK}:{service.port or 5432}/{(*service.databases, 'postgres')[0]}"
        shell.job.written[_FILES["GITHUB_OUTPUT"]] = f"connection_uri=postgresql://{login}@{place}"
