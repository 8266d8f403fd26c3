"""Starting a study, with what that prints."""

from pathlib import Path

from twoarm.cli.terminal import Document, Terminal
from twoarm.protocol.json_schemas import FOLDER, write_schemas
from twoarm.study.init import Choices, create_study
from twoarm.toolchains.detection import CUSTOM_ADVICE

_LAYER_FILES_SHOWN = 5


def init_step(terminal: Terminal, root: Path, repository: str, choices: Choices) -> Document:
    created = create_study(root, repository, choices)
    write_schemas(root / FOLDER)
    for path in created.written:
        terminal.say(f"Wrote {path}")
    if created.written:
        toolchain = created.study.settings.toolchain
        is_unset = toolchain == "custom" and not created.study.settings.custom
        terminal.say(f"Toolchain: {toolchain}" + f". {CUSTOM_ADVICE}" * is_unset)
    if not created.written:
        terminal.say(f"{root.resolve()} is already a study. Its settings are left as they are.")
    elif created.layer:
        more = len(created.layer) - _LAYER_FILES_SHOWN
        terminal.say(f"Layer: {', '.join(created.layer[:_LAYER_FILES_SHOWN])}{f' and {more} more' * (more > 0)}")
    else:
        terminal.say(f"The repository has no instruction layer. Put the files to test in {root / 'layer'}/.")
    if created.written:
        terminal.say("A study holds code, fixes and transcripts. Commit it only where the repository itself may go.")
    return {"study": str(root.resolve()), "written": list(map(str, created.written)), "layer": created.layer}
