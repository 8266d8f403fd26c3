"""A pytest plugin that tells quick tests from the rest, holds them to it, and sums up what was skipped.

A test is quick unless it asks for `usable` or `package_index`, itself or through another fixture. `make check` runs
the quick ones. One that opens a sandbox or reaches an index fails, even if it swallows the error.
"""

import os
from collections import Counter
from contextlib import nullcontext

import pytest

from tripwire import Tripwire

_NOT_QUICK = {"usable", "package_index"}
_TRIPWIRE = pytest.StashKey[Tripwire]()


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: needs no sandbox and no package index. Follows from a test's fixtures")
    config.stash[_TRIPWIRE] = tripwire = Tripwire()
    config.add_cleanup(tripwire.close)


def pytest_itemcollected(item):
    if _NOT_QUICK.isdisjoint(item.fixturenames):
        item.add_marker("quick")


@pytest.fixture(scope="session")
def package_index():
    """Ask for it in a test that reaches a package index with no sandbox."""


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A hook, since a fixture would begin only after those of wider scope."""
    with item.config.stash[_TRIPWIRE].armed() if item.get_closest_marker("quick") else nullcontext():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if used := item.config.stash[_TRIPWIRE].tripped():
        report.outcome = "failed"
        report.longrepr = f"It used {' and '.join(used)}, so it must ask for the fixture `usable` or `package_index`."
    elif report.skipped and os.environ.get("TWOARM_TEST_EVERYTHING"):
        report.outcome = "failed"
        report.longrepr = f"TWOARM_TEST_EVERYTHING is set, so a skip is a failure: {report.longrepr}"
    return report


def pytest_terminal_summary(terminalreporter):
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", ()))
    for reason, count in reasons.items():
        terminalreporter.write_line(f"{count} skipped: {reason.removeprefix('Skipped: ')}", yellow=True)
