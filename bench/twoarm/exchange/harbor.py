"""Harbor's task folders."""

import base64
import json
from collections.abc import Iterator

from twoarm.core.files import File, Mode
from twoarm.exchange.portable import image_files, portable
from twoarm.protocol.experiment import TaskInstance
from twoarm.protocol.prompt import BuiltInPrompt, fill
from twoarm.protocol.schema import Limits
from twoarm.sandbox.interface import WORKSPACE
from twoarm.study.context import StudyContext

_SET_UP_SECONDS = 300


def harbor_files(context: StudyContext, instance: TaskInstance, limits: Limits) -> Iterator[File]:
    """The files of one task's folder."""
    task, ready = instance.task, portable(context, instance)
    tables: dict[str, dict[str, object]] = {
        "task": {"name": f"twoarm/{task.id}"},
        "metadata": {"base": task.base, "statement_source": task.statement_source, "flags": task.flags},
        "agent": {"timeout_sec": limits.agent_seconds},
        "verifier": {"timeout_sec": ready.seconds + _SET_UP_SECONDS},
        # Harbor's default is an open network, on which an agent can fetch the fix.
        "environment": {
            "network_mode": "no-network",
            "workdir": WORKSPACE,
            "memory_mb": limits.memory // 1024**2,
            "build_timeout_sec": 1800,
        },
    }
    lines = ['schema_version = "1.3"']
    for name, table in tables.items():
        lines += ["", f"[{name}]", *(f"{key} = {json.dumps(value)}" for key, value in table.items())]
    reward = "/logs/verifier/reward.txt"
    test = f"#!/bin/bash\nmkdir -p /logs/verifier; echo 0 >{reward}\n{ready.grading} && echo 1 >{reward}\nexit 0\n"
    solve = f"#!/bin/bash\ncd {WORKSPACE}\nbase64 -d <<'END_OF_FIX' | git apply --whitespace=nowarn\n"
    contents = [
        File("task.toml", "\n".join([*lines, ""]).encode()),
        File("instruction.md", f"{fill(BuiltInPrompt().task, instance.statement)}\n".encode()),
        File("tests/test.sh", test.encode(), Mode.EXECUTABLE),
        File("solution/solve.sh", solve.encode() + base64.encodebytes(ready.fix) + b"END_OF_FIX\n", Mode.EXECUTABLE),
        *(File(f"environment/{file.path}", file.content) for file in image_files(context, instance.environment)),
    ]
    return (File(f"{task.id}/{file.path}", file.content, file.mode) for file in contents)
