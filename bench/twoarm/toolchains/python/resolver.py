"""Turns what a project needs into exact versions with their hashes."""

from collections.abc import Sequence
from datetime import UTC, datetime

from twoarm.core.text import without_credentials
from twoarm.toolchains.installer import BuildError, IndexUnreachable, Installer, PackageFails
from twoarm.toolchains.python.requirements import Needs, name_of

Pins = dict[str, tuple[str, ...]]  # each with the hashes that its files may have
# Answers that came wholly from the project's lock file. Only those are the same on every commit's date.
LockedPins = dict[tuple[str, ...], Pins]
# uv keeps to the versions that are already in its output file, where they fit.
_COMPILE = """
cd /tmp
for name in excluded wanted pins overrides; do printf '%s\\n' "$1" >$name.txt; shift; done
uv pip compile wanted.txt --python "$0" --excludes excluded.txt --overrides overrides.txt --output-file pins.txt \
  --no-header --no-annotate --generate-hashes --quiet
cat pins.txt
"""


class Resolver:
    """Resolves for one interpreter, among the packages that there were on a date."""

    def __init__(self, installer: Installer, python: str, date: datetime | None, known: LockedPins) -> None:
        self._installer, self._python, self._date, self._known = installer, python, date, known
        self._answers = dict(known)  # for this date

    def with_tools(self, needs: Needs, log: list[str]) -> Pins:
        """What is required, with as many of the tools as resolve. Of two that conflict, the earlier stays."""
        kept: list[str] = []
        pins: Pins = {}
        only_tools = set(needs.names) - set(map(name_of, needs.required))

        def add(tools: Sequence[str]) -> None:
            nonlocal pins
            try:
                pins = self.resolve(needs, [*kept, *tools])
                kept.extend(tools)
            except IndexUnreachable:
                raise
            except BuildError as error:
                if isinstance(error, PackageFails) and error.package in only_tools:
                    raise  # the culprit is known, so there is nothing to search for
                pins = pins or self.resolve(needs)
                if len(tools) == 1:
                    log.append(f"{tools[0]} does not resolve, so it is left out.")
                else:
                    add(tools[: len(tools) // 2])
                    add(tools[len(tools) // 2 :])

        if not needs.tools:
            return self.resolve(needs)
        add(needs.tools)
        return pins

    def resolve(self, needs: Needs, tools: Sequence[str] = ()) -> Pins:
        # uv would fetch a package that has an address, even though it is excluded.
        wanted = [text for text in (*needs.required, *tools) if name_of(text) not in needs.own]
        lists = tuple(map("\n".join, (needs.own, wanted, needs.locked, needs.overrides)))
        if lists in self._answers:
            return self._answers[lists]
        if self._date:
            self._installer.variables["UV_EXCLUDE_NEWER"] = self._date.astimezone(UTC).isoformat()
        result = self._installer.run(["sh", "-ec", _COMPILE, self._python, *lists], "resolve the dependencies")
        lines = without_credentials(result.stdout.decode()).replace("\\\n", " ").splitlines()
        entries = (map(str.strip, line.split("--hash=")) for line in lines if line and not line.startswith("#"))
        pins = self._answers[lists] = {pin: tuple(sorted(hashes)) for pin, *hashes in entries}
        if set(pins) <= set(needs.locked):
            self._known[lists] = pins
        return pins
