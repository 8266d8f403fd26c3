import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

from kept_cache import use_kept_cache
from model_server import KEY
from studies import mine_two_tasks
from twoarm.core.work import Progress
from twoarm.sandbox.choice import default_image, open_sandbox
from twoarm.sandbox.interface import SandboxError

pytest_plugins = ["browser", "demo", "tiers"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# Started first and in this order, so that no worker is left alone with one of them at the end.
SLOWEST = [
    Path(__file__).parent / name
    for name in (
        "agents/test_builtin_agents.py",
        "trials/test_isolation_and_scoring.py",
        "toolchains/test_node.py",
        "toolchains/test_go.py",
        "toolchains/test_services.py",
        "trials/test_crashes.py",
        "agents/test_endpoints.py",
        "agents/test_model_runs.py",
        "trials/test_fault_injection.py",
        "cluster/test_cluster.py",
        "mining/test_validation.py",
        "toolchains/test_python_environments.py",
        "study/test_frozen_stands_alone.py",
        "trials/test_checks.py",
        "trials/test_run.py",
        "trials/test_finer_arms.py",
        "cli/test_install.py",
        "cli/test_manual.py",
        "controls/test_controls.py",
    )
]


def pytest_sessionstart():
    if gone := [str(path) for path in SLOWEST if not path.exists()]:
        raise pytest.UsageError(f"SLOWEST in {__file__} names files that are gone: {', '.join(gone)}")
    use_kept_cache()
    os.environ["TEST_MODEL_KEY"] = KEY
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each command would compile twoarm anew
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # more threads would only spin, beside the other workers


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What collection imports stays for good, so the garbage collector need never look at it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    """The slowest files start first. Files of quick tests come last, and even out the workers."""
    with_sandbox = {item.path for item in items if not item.get_closest_marker("quick")}
    places = {path: place for place, path in enumerate(SLOWEST)}
    items.sort(key=lambda item: (places.get(item.path, len(places)), item.path not in with_sandbox))


@pytest.fixture(scope="session")
def usable():
    """Gives the sandbox of a kind, or skips the test."""
    opened = {}

    def sandbox_of(kind):
        if kind not in opened:
            try:
                opened[kind] = open_sandbox(kind, default_image(), [], Progress())
            except SandboxError as error:
                opened[kind] = error
        if isinstance(opened[kind], SandboxError):
            (pytest.fail if kind == "auto" else pytest.skip)(str(opened[kind]))
        return opened[kind]

    return sandbox_of


@pytest.fixture(params=["bubblewrap", "docker"])
def kind(request, usable):
    usable(request.param)
    return request.param


@pytest.fixture(scope="session")
def mined(usable, tmp_path_factory):
    """Gives, for a sandbox, a study with two tasks. Only the newer one's base has a layer. Copy it before use."""
    studies = {}

    def study_under(kind):
        usable(kind)
        if kind not in studies:
            studies[kind] = mine_two_tasks(tmp_path_factory.mktemp("mined"), kind)
        return studies[kind]

    return study_under


@pytest.fixture
def origin(mined):
    return mined("auto")


@pytest.fixture
def study(origin, tmp_path):
    """A copy of the mined study, with a protocol `p` whose agent fixes the bug only where it finds the layer."""
    study = origin.study.copy(tmp_path / "study")
    study.runner("agent", "[ -f AGENTS.md ] && sed -i s/1/2/ src/calc/*er.py\necho 'STATUS: fixed'\n")
    study.protocol()
    return study
