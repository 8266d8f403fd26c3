"""`twoarm doctor`: tries what a study needs, and says what is wrong."""

import socket
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from twoarm.core.errors import Refused, TwoarmError
from twoarm.core.work import Progress
from twoarm.environments.installer import open_installer
from twoarm.repository.git import as_user, open_repository
from twoarm.sandbox.choice import KINDS, default_image, open_sandbox
from twoarm.sandbox.interface import BoxSpec, Kind, Sandbox
from twoarm.study.objects import ObjectStore
from twoarm.study.study import SETTINGS_FILE, Study


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str
    required: bool = True


def examine(root: Path, progress: Progress, further: Callable[[Sandbox], Iterable[Check]] | None) -> Iterator[Check]:
    yield _check("git", lambda: as_user(Path(), "--version").stdout.strip())
    study = Study(root) if (root / SETTINGS_FILE).exists() else None
    if study:
        found = _check("repository", partial(_describe_repository, study))
        yield replace(found, required=not ObjectStore(study).folder.exists())  # what is frozen runs without it
    choice = study.settings.sandbox_choice if study else "auto"
    image = study.image if study else default_image()
    kinds: tuple[Kind, ...] = KINDS if choice == "auto" else (choice,)
    for kind in kinds:
        try:
            sandbox = open_sandbox(kind, image, [], progress)
        except TwoarmError as error:
            yield Check(kind, ok=False, detail=str(error).partition("\n")[2], required=kind == kinds[-1])
            continue
        system = sandbox.system
        yield Check(kind, True, f"{system.version} on {system.platform.system}, with limits by {system.limits_by}")
        yield Check("Python", bool(system.pythons), ", ".join(system.pythons) or "none is installed", required=False)
        lacking = f"The sandbox lacks {', '.join(system.missing_tools)}, which layers often ask for. Install them."
        yield Check("tools", not system.missing_tools, lacking if system.missing_tools else "git, make and bash")
        yield _check("isolation", partial(_prove_isolation, sandbox))
        yield _check("package index", partial(_reach_index, sandbox))
        yield from further(sandbox) if further else ()
        return


def _check(name: str, probe: Callable[[], str]) -> Check:
    try:
        return Check(name, True, probe())
    except TwoarmError as error:
        return Check(name, False, str(error))


def _describe_repository(study: Study) -> str:
    with open_repository(study.repository) as repository:
        return f"{study.repository} at {repository.commit('HEAD')[:12]}"


def _prove_isolation(sandbox: Sandbox) -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener, sandbox.open(BoxSpec()) as box:
        user = box.run(["id", "-u"], 60).output.strip()
        knock = box.run(["bash", "-c", f": </dev/tcp/127.0.0.1/{listener.getsockname()[1]}"], 60)
    if knock.ok or user == "0":
        raise Refused("A box reached a listener on this machine, or ran as root. Do not use this sandbox.")
    if "refused" not in knock.output:
        raise Refused(f"The network could not be tested: {knock.summary()}")
    return f"commands run as user {user}, and cannot reach a listener on this machine"


def _reach_index(sandbox: Sandbox) -> str:
    with open_installer(sandbox, {}, [], []) as installer:
        script = "echo pytest | uv pip compile - --no-deps --no-cache --no-header --no-annotate --quiet"
        pin = installer.run(["sh", "-ec", script], "look up pytest").stdout.decode().strip()
    return f"offers {pin} to environment builds"
