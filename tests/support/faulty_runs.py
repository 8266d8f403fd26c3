"""Runs a protocol in this process on the real sandbox, with faults planted in the boxes that a test picks."""

from twoarm.core.work import Progress
from twoarm.protocol.files import ProtocolFiles
from twoarm.protocol.frozen import open_frozen
from twoarm.sandbox.interface import SandboxError
from twoarm.study.context import open_context
from twoarm.study.study import Study
from twoarm.toolchains.environment import JOB
from twoarm.trials.run import run_pending


def purpose(spec):
    if JOB not in spec.folders:
        return "probe"
    return "agent" if any(mount.path == "/runner" for mount in spec.mounts) else "tests"


def run_with_faults(study, is_faulty, altered=lambda spec: spec, jobs=1):
    """The sandbox fails to open the boxes that `is_faulty` picks. Returns the rows of trials.csv."""
    study.run("freeze", "p")
    frozen = open_frozen(ProtocolFiles(Study(study.path), "p"))
    with open_context(frozen.files.study, Progress()) as context:
        really_open = context.sandbox.open

        def faulty_open(spec):
            if is_faulty(purpose(spec)):
                raise SandboxError("planted fault")
            return really_open(altered(spec))

        context.sandbox.open = faulty_open
        run_pending(context, frozen, jobs)
    study.run("report", "p")
    return study.trials()
