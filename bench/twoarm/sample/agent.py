"""The demo's agent: the smallest loop that gives a model the project's AGENTS.md, a shell and an editor."""

import json
import os
import subprocess
import urllib.request
from pathlib import Path


def shell(command: str) -> str:
    return subprocess.getoutput(command)


def edit(path: str, new: str, old: str = "") -> str:
    """Replaces `old` with `new` in a file, or with no `old`, appends `new`."""
    text = Path(path).read_text(encoding="utf-8")
    if old and text.count(old) != 1:
        return f"{path} does not hold that text exactly once."
    Path(path).write_text(text.replace(old, new) if old else text + new, encoding="utf-8")
    return f"Edited {path}."


def main() -> str:
    guide = Path("AGENTS.md").read_text(encoding="utf-8") if Path("AGENTS.md").exists() else ""
    messages = [
        {"role": "system", "content": f"You are a coding agent, with the tools `shell` and `edit`.\n\n{guide}".strip()},
        {"role": "user", "content": Path(os.environ["TWOARM_PROMPT_FILE"]).read_text(encoding="utf-8")},
    ]
    while True:
        body = json.dumps({"model": os.environ.get("TWOARM_MODEL", "scripted"), "messages": messages})
        with urllib.request.urlopen(os.environ["TWOARM_MODEL_URL"] + "/v1/chat/completions", body.encode()) as response:
            reply = json.load(response)["choices"][0]["message"]
        if "tool_calls" not in reply:
            return str(reply["content"])
        messages.append(reply)
        for call in reply["tool_calls"]:
            name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            result = shell(**arguments) if name == "shell" else edit(**arguments)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


if __name__ == "__main__":
    print(main())
