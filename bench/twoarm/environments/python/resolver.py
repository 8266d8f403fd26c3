"""From what a project needs to exact versions."""

from collections.abc import Sequence

from twoarm.core.text import without_credentials
from twoarm.environments.installer import BuildError, IndexUnreachable, Installer
from twoarm.environments.python.requirements import Needs
from twoarm.environments.python.venvs import PYTHON

Pins = dict[str, tuple[str, ...]]  # each with the hashes that its files may have
# Answers that came wholly from the project's lock file. Only those are the same on every commit's date.
LockedPins = dict[tuple[str, ...], Pins]
_COMPILE = f"""
cd /tmp
printf '%s\\n' "$1" >project.txt
printf '%s\\n' "$2" >wanted.txt
# uv keeps to the versions that are already in its output file, where they fit.
printf '%s\\n' "$3" >pins.txt
uv pip compile wanted.txt --python {PYTHON} --excludes project.txt --output-file pins.txt \
  --no-header --no-annotate --generate-hashes --quiet
cat pins.txt
"""


class Resolver:
    def __init__(self, installer: Installer, needs: Needs, known: LockedPins) -> None:
        self._installer, self._needs, self._known = installer, needs, known

    def with_tools(self, log: list[str]) -> Pins:
        def resolved(tools: Sequence[str]) -> Pins | None:
            try:
                return self.resolve(tools)
            except IndexUnreachable:
                raise
            except BuildError:
                return None

        if self._needs.tools and (pins := resolved(self._needs.tools)):
            return pins
        pins = self.resolve(())
        kept: list[str] = []
        for tool in self._needs.tools:
            if wider := resolved([*kept, tool]):
                pins = wider
                kept.append(tool)
            else:
                log.append(f"The development tool {tool} does not resolve, so it is left out.")
        return pins

    def resolve(self, tools: Sequence[str]) -> Pins:
        needs = self._needs
        lists = ("\n".join(needs.own), "\n".join([*needs.required, *tools]), "\n".join(needs.locked))
        if lists in self._known:
            return self._known[lists]
        result = self._installer.run(["sh", "-ec", _COMPILE, "sh", *lists], "resolve the dependencies")
        lines = without_credentials(result.stdout.decode()).replace("\\\n", " ").splitlines()
        entries = (map(str.strip, line.split("--hash=")) for line in lines if line and not line.startswith("#"))
        pins = {pin: tuple(sorted(hashes)) for pin, *hashes in entries}
        if set(pins) <= set(needs.locked):
            self._known[lists] = pins
        return pins
