"""Runs the worked examples in docs/.

In a section and its subsections, in order:
- Each line of an `sh` block is a command, and a backslash continues it. It must exit 0, or as its comment
  `# exits N` says. `cd` lasts, and no other state of the shell does.
- A `yaml`, `python` or `text` block whose first line is a comment naming a file is written to that file.
"""

import os
import re
import shlex
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

from markdown_it import MarkdownIt

from command import Command
from helpers import write
from twoarm.layer.markdown import split_sections

DOCS = Path(__file__).parents[2] / "docs"
_FILE_NAME = re.compile(r"# ([\w./-]+\.\w+)\n")
_STATUS = re.compile(r"\s# exits (\d+)\b[^'\"]*$")
_QUOTED = re.compile(r"""'[^']*'|"[^"$`]*"|\s#.*""")
_SHELL = f'twoarm() {{ {shlex.quote(sys.executable)} -m twoarm "$@"; }}\n'
_GIT = {
    **{f"GIT_{role}_NAME": "Test" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "test@example.invalid" for role in ("AUTHOR", "COMMITTER")},
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
}


def run_examples(page, heading, folder, variables=None):
    """Returns the result of each line that calls twoarm."""
    variables, folder, results = os.environ | _GIT | (variables or {}), Path(folder), []
    for language, content in _blocks(page, heading):
        if language in ("yaml", "python", "text") and (named := _FILE_NAME.match(content)):
            write(folder, {named[1]: content.encode()})
        for line in content.replace("\\\n", "").splitlines() if language == "sh" else ():
            words = shlex.split(line, comments=True)
            if len(words) == 2 and words[0] == "cd":
                folder = (folder / words[1]).resolve(strict=True)
            elif words:
                result = _run(line, words, folder, variables)
                expected = int(stated[1]) if (stated := _STATUS.search(line)) else 0
                output = result.stdout + result.stderr
                assert result.returncode == expected, f"{page}: `{line}` exited {result.returncode}:\n{output}"
                assert "error: Traceback" not in output, output
                results += [result] * ("twoarm" in words)
    assert results, f"{page} has no twoarm command under `{heading}`"
    return results


def _blocks(page, heading):
    sections = split_sections((DOCS / page).read_bytes())
    found = [section for section in sections if heading in (section.heading, section.name)]
    assert len(found) == 1, f"{page} has {len(found)} sections named `{heading}`"
    text = b"".join(each.content for each in sections if each.name in (found[0].name, *found[0].subsections)).decode()
    return [(token.info.strip(), token.content) for token in MarkdownIt().parse(text) if token.type == "fence"]


def _run(line, words, folder, variables):
    if words[0] == "twoarm" and not re.search(r"[|&;<>$`*?]|\s~", _QUOTED.sub("", line)):
        with chdir(folder):  # which the fork inherits
            return Command(words[1:], variables).wait()
    command = ["sh", "-ec", _SHELL + line]
    return subprocess.run(command, cwd=folder, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True)
