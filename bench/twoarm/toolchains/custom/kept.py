"""Keeps what a set-up command made, without the user's settings, and gives it to each box."""

import re
from collections.abc import Sequence

from twoarm.core.files import File
from twoarm.sandbox.interface import HOME, WORKSPACE
from twoarm.toolchains.custom.indexes import Indexes
from twoarm.toolchains.environment import JOB
from twoarm.toolchains.installer import ENVIRONMENT

_KEPT = f"{ENVIRONMENT}/.kept"
_SPECIAL = re.compile(rb"[][\\/.*^$]")  # to sed
GENERATED = f"{_KEPT}/generated"
# Of a file that the command has added to, only the addition stays.
_FORGET_SETTINGS = f"""
mkdir -p {JOB}/home; cd {JOB}/home
find . -type f | while IFS= read -r name; do
  size=$(wc -c <"$name")
  [ -f "{HOME}/$name" ] && head -c $size "{HOME}/$name" | cmp -s - "$name" || continue
  tail -c +$((size + 1)) "{HOME}/$name" >/tmp/added
  if [ -s /tmp/added ]; then cat /tmp/added >"{HOME}/$name"; else rm -f "{HOME}/$name"; fi
done
"""
# What git ignores is dated before any source file, so that a build that goes by dates never takes the base's products
# for those of an agent's change.
_COPY = f"""
cd {WORKSPACE}
mkdir -p {_KEPT}/workspace {GENERATED}
git ls-files -z --others --ignored --exclude-standard | xargs -0r cp -RP --parents -t {_KEPT}/workspace
git ls-files -z --others --exclude-standard | xargs -0r cp -RP --parents -t {GENERATED}
cp -RP {HOME} {_KEPT}/home
chmod -R u+rwX {ENVIRONMENT}
"""
# Package managers write an index's address into lock files, caches and logs.
_HIDE_SECRETS = f"""
export LC_ALL=C
grep -rlZF -f {JOB}/secrets {ENVIRONMENT} | xargs -0r sed -i -f {JOB}/hide.sed
"""
# Installed packages are too many files to copy for each run. They stay in the volume, and their folder holds links.
_SHARE_PACKAGES = f"""
cd {_KEPT}
link_each() {{
  mkdir "$1"
  for entry in "shared/$1"/* "shared/$1"/.[!.]*; do
    if [ -L "$entry" ] || [ -f "$entry" ]; then cp -P "$entry" "$1"; continue; fi
    [ -d "$entry" ] || continue
    case ${{entry##*/}} in
      @*) (link_each "${{entry#shared/}}") ;;
      .bin | .cache | .vite* | __pycache__ | tmp) cp -RP "$entry" "$1" ;;
      *) ln -s "{_KEPT}/$entry" "$1" ;;
    esac
  done
}}
find workspace home -type d \\( -name node_modules -o -name site-packages -o -name _cacache \\) -prune -print |
  while IFS= read -r folder; do
    mkdir -p "shared/${{folder%/*}}"; mv "$folder" "shared/$folder"; link_each "$folder"
  done
# A package may lead to one of the project's own, which has to be the box's.
[ ! -d shared/workspace ] || find shared/workspace -type l -lname '../*' ! -lname '*node_modules/*' ! -path '*/.bin/*' |
  while IFS= read -r link; do
    target=$(realpath -sm "${{link%/*}}/$(readlink "$link")")
    case $target in */node_modules/*) ;; *) ln -sfn "{WORKSPACE}${{target#{_KEPT}/shared/workspace}}" "$link" ;; esac
  done
find workspace -exec touch -h -t 199001010000 {{}} +
"""
KEEP = _FORGET_SETTINGS + _COPY + _HIDE_SECRETS + _SHARE_PACKAGES
RESTORE = f"cp -RPn --preserve=timestamps,mode {_KEPT}/workspace/. {WORKSPACE} || true; cp -RP {_KEPT}/home/. {HOME}\n"


def job_files(indexes: Indexes) -> Sequence[File]:
    """What KEEP needs in JOB. A secret gives way to as many letters, so that a binary file keeps its layout."""
    secrets = [secret.encode(errors="replace") for secret in indexes.secrets]
    edits = (b"s/%b/%b/g\n" % (_SPECIAL.sub(rb"\\\g<0>", each), re.sub(rb"[^:@]", b"x", each)) for each in secrets)
    return [
        File("secrets", b"".join(secret + b"\n" for secret in secrets)),
        File("hide.sed", b"".join(edits)),
        *(File(f"home/{file.path}", file.content) for file in indexes.files),
    ]
