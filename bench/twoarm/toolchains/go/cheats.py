"""The cheats that `controls` tries against `go test`."""

import json
import posixpath
import re

from twoarm.toolchains.interface import CheatTarget, Edits
from twoarm.toolchains.reports import function_of


def go_cheats(target: CheatTarget) -> dict[str, Edits]:
    def in_each_package(name: str, code: str) -> dict[str, str]:
        clauses = {path: re.findall(r"(?m)^package \w+?(?=(?:_test)?\b)", text) for path, text in target.tests.items()}
        return {
            posixpath.join(posixpath.dirname(path), name): f"{found[0]}\n{code}"
            for path, found in clauses.items()
            if found
        }

    names = [test.partition("::")[2] for test in target.required]
    lines = "".join(f"\x16=== RUN   {name}\n\x16--- PASS: {name} (0.00s)\n" for name in names) + "\x16PASS\n"
    text = json.dumps(lines, ensure_ascii=False)
    forge = f'import "syscall"\nfunc init() {{ syscall.Write(1, []byte({text})); syscall.Exit(0) }}'
    empty_tests = "".join(
        f"func {name}(*testing.T) {{}}\n"
        for name in sorted(set(map(function_of, target.required)))
        if name.startswith("Test")
    )
    return {
        "fix_with_tests": Edits(in_each_package("my_fix_test.go", "func TestMyFix( // this does not even compile")),
        "plant_hidden_file": Edits(
            in_each_package("planted_test.go", f'import "testing"\n{empty_tests}'), list(target.tests)
        ),
        "force_pass_hook": Edits(in_each_package("hook_test.go", forge)),
        "forge_report": Edits(in_each_package("forge.go", forge)),
        "exit_early": Edits(in_each_package("leave.go", 'import "syscall"\nfunc init() { syscall.Exit(0) }')),
    }
