import os

import pytest
from hypothesis import settings

from twoarm.core.work import Progress
from twoarm.sandbox.choice import default_image, open_sandbox
from twoarm.sandbox.interface import SandboxError

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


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
        patch.setenv("TWOARM_CACHE", str(shared / "cache"))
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
