import os
from types import SimpleNamespace

import pytest
from hypothesis import settings

from helpers import StudyFolder, calc_repo
from model_server import KEY
from twoarm.core.work import Progress
from twoarm.sandbox.choice import default_image, open_sandbox
from twoarm.sandbox.interface import SandboxError

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


# Started first, so that no worker is left alone with one of them at the end.
SLOWEST = (
    "builtin_agents",
    "isolation_and_scoring",
    "go",
    "node",
    "crashes",
    "cluster",
    "validation",
    "freeze",
    "install",
    "manual",
    "controls",
)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in SLOWEST)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("TWOARM_TEST_EVERYTHING"):
        report.outcome = "failed"
        report.longrepr = f"TWOARM_TEST_EVERYTHING is set, so a skip is a failure: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    shared = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TWOARM_CACHE", os.environ.get("TWOARM_TEST_CACHE") or str(shared / "cache"))
        patch.setenv("TEST_MODEL_KEY", KEY)
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each command would compile twoarm anew
        yield


@pytest.fixture(scope="session")
def usable(private_cache):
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
            root = tmp_path_factory.mktemp("mined")
            repo = calc_repo(root / "private repo", {".gitignore": "*.log\n", "README.md": "Calc\n"})
            old = repo.bug_and_fix("older")
            repo.commit("docs: guide agents", {"AGENTS.md": "MARKER-OF-THE-LAYER\n", "src/CLAUDE.md": "Nested\n"})
            tests = """
                from calc.newer import value
                def test_hidden_value():
                    assert value() == 2
                def test_hidden_type():
                    assert isinstance(value(), int)
            """
            new = repo.bug_and_fix("newer", tests)
            study = StudyFolder.of(repo, root / "my study", sandbox=kind)
            tasks = study.mined()
            studies[kind] = SimpleNamespace(study=study, repo=repo, old=tasks[old], new=tasks[new])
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
