"""Finds the places besides the workspace where an agent may have left work, and copies them out.

Git runs only inside the box. The agent can spoil any command there, so a failure is an answer and never a fault.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from twoarm.core.files import File, FileFilter
from twoarm.sandbox.interface import HOME, USER_ID, WORKSPACE, Box, SandboxError
from twoarm.toolchains.environment import JOB

SECONDS = 90  # for each command
_COPY = "version"
# None of git's commands here runs a filter, and these settings switch off every other way to start a program.
_GIT = """
export HOME=/nowhere GIT_CONFIG_NOSYSTEM=1 GIT_ALLOW_PROTOCOL=none
git() { command git --git-dir=.git --work-tree=. -c core.fsmonitor=false -c core.hooksPath=/nowhere "$@"; }
"""
# Wherever an agent can write, but for our own folders.
_NOT_SEARCHED = f"-path /proc -o -path /opt -o -path /usr -o ! -user {USER_ID} ! -perm -002"
_FIND = rf"find / {HOME} /var/tmp \( {_NOT_SEARCHED} \) -prune -o"
# For each checkout that has the workspace's first commit: its folder and commits, then each tracked, ignored file.
_SURVEY = rf"""{_GIT}
first=$(git rev-list --max-parents=0 --all --reflog | tail -n 1)
list() {{
  kind=$1; shift
  git log --no-show-signature --ignore-missing -n 200 --format="$kind %ct %H %P:%D" "$@" "^$first" --
}}
{_FIND} -name node_modules -prune -o -name .git -prune -print | sort -u | while IFS= read -r found; do
  cd "${{found%.git}}" || continue
  git cat-file -e "$first" || {{ [ -f .git ] && grep -q '^gitdir: {WORKSPACE}/' .git; }} || continue
  pwd
  git diff-index --cached --quiet HEAD --; [ $? = 1 ] && echo staged
  list head -n 1 HEAD; list kept HEAD --branches --tags --remotes; list logged --reflog
  git reflog show --no-show-signature --format='stash %ct %H %P:%gd' refs/stash --
  printf '\0'
  git ls-files -z --cached --ignored --exclude-standard
done
[ -n "$first" ] || [ ! -e .git ]
"""
_COMMIT = re.compile(r"^(head|kept|logged|stash) (\d{1,12}) ([0-9a-f]+) ([0-9a-f ]*):(.*)$", re.MULTILINE)
_EMPTY_COPY = f'chmod -R u+rwX {JOB}; copy={JOB}/{_COPY}; rm -rf $copy $copy.git; mkdir $copy; cd "$0"'
_COPY_FILES = f"{_EMPTY_COPY}; chmod -R u+rX .; cp -RP . $copy"
# Through a new repository, so that the agent's settings do not convert the files.
_CHECK_OUT = f"""{_GIT}{_EMPTY_COPY}
objects=$(realpath "$(git rev-parse --git-path objects)") index=$(realpath "$(git rev-parse --git-path index)")
command git init --quiet --bare $copy.git
cd $copy; export GIT_DIR=$copy.git GIT_WORK_TREE=. GIT_OBJECT_DIRECTORY="$objects"
if [ $# = 0 ]; then export GIT_INDEX_FILE="$index"; else command git read-tree "$@"; fi
command git checkout-index --all
"""
# No pack of the project's own is as large as the disk limit.
_SHED = rf'{_FIND} -type f -size "+$0c" \( ! -path "*/.git/*" -o -size "+$1c" \) -print0 -exec rm -f {{}} +; :'

Kind = Literal["checkout", "branch", "index", "head", "stash", "lost"]


@dataclass(frozen=True)
class Place:
    kind: Kind
    folder: str  # of the checkout that it is, or in which it was found
    name: str = ""
    time: int = 0  # of its latest commit
    commits: tuple[str, ...] = ()  # that hold its files: a stash has a second for the untracked ones
    forced: frozenset[str] = frozenset()  # a checkout's files that are ignored, yet tracked

    def __str__(self) -> str:
        return " ".join(filter(None, [self.kind, self.name, "in", self.folder]))

    def tracks(self, path: str) -> bool:
        return self.kind != "checkout" or path in self.forced


def find_places(box: Box) -> tuple[list[Place], bool]:
    """Latest first, and whether the search was whole. A commit that another builds on is no place of its own."""
    output, is_whole = _run(box, _SURVEY)
    places: list[Place] = []
    commits: dict[str, Place] = {}
    passed: dict[str, set[str]] = {"branch": set(), "lost": set()}
    records = re.split(r"\0(?=/)", output) if "\0" in output else []
    # The workspace comes last, so that a commit goes by its name there.
    for record in sorted(records, key=lambda record: record.startswith(f"{WORKSPACE}\n")):
        description, *forced = record.split("\0")
        folder, *lines = description.split("\n")
        checkout = Place("checkout", folder, forced=frozenset(forced))
        for kind, time, commit, parents, name in _COMMIT.findall(description):
            place = Place("lost", folder, name or commit, int(time), (commit,))
            if kind == "head":
                checkout = replace(checkout, time=place.time)
                places.append(replace(place, kind="head"))
                passed["branch"].add(commit)
            elif kind == "stash":
                commits[commit] = replace(place, kind="stash", commits=(commit, *parents.split()[2:]))
            elif kind == "kept":
                commits[commit] = replace(place, kind="branch")
                passed["branch"].update(parents.split())
            else:
                commits.setdefault(commit, place)
                passed["lost"].update(parents.split())
        places += [checkout, Place("index", folder, time=checkout.time + 1)] if "staged" in lines else [checkout]
    places += [place for commit, place in commits.items() if commit not in passed.get(place.kind, ())]
    return sorted(places, key=lambda place: (-place.time, not place.folder.startswith(WORKSPACE), str(place))), is_whole


def copy_out(box: Box, place: Place) -> bool:
    """Makes the place's files those that `read_copy` gives."""
    return _run(
        box, f"set -e; {_COPY_FILES if place.kind == 'checkout' else _CHECK_OUT}", place.folder, *place.commits
    )[1]


def read_copy(box: Box, wanted: FileFilter) -> Iterator[File]:
    prefix = f"{_COPY}/"
    for file in box.read(JOB, lambda path, size: path.startswith(prefix) and wanted(path.removeprefix(prefix), size)):
        yield replace(file, path=file.path.removeprefix(prefix))


def shed_bulk(box: Box, patch_limit: int, disk_limit: int) -> list[str]:
    """Removes files too large for any patch, which would take long to copy out, and returns their paths."""
    return _run(box, _SHED, str(patch_limit), str(disk_limit))[0].split("\0")


def _run(box: Box, script: str, *arguments: str) -> tuple[str, bool]:
    with suppress(SandboxError):
        result = box.run(["sh", "-c", script, *arguments], SECONDS)
        return os.fsdecode(result.stdout), result.ok
    return "", False
