"""Keeps what a build made of a tree while a candidate is validated, so that each later pass does without it."""

from collections.abc import Iterator, Sequence

from twoarm.core.storage import digest
from twoarm.sandbox.interface import HOME, WORKSPACE
from twoarm.toolchains.environment import JOB
from twoarm.toolchains.interface import TestRequest

KEPT_BUILDS = "/opt/builds"
BUILD_FAILURES = f"{JOB}/build-failures.log"
_COUNT_CONNECTIONS = "grep ^Tcp: /proc/net/snmp | cut -d' ' -f7"
# Compiled tests hold the name of the canaries, which is new in every run. A build that reached a server may have left
# more than files, and is not kept. A failure may be chance, so a build is kept only the second time that it fails.
_ONCE = f"""
products={KEPT_BUILDS}/{{key}}
if [ -d $products ]; then
  (cd {WORKSPACE}; xargs -0r rm -f -- <$products/deleted)
  tar -xmPf $products/written.tar --no-same-owner
  old=$(cat $products/canary)
  xargs -0r grep -lsZF -e $old -- <$products/written | xargs -0r sed -i s/$old/{{canary}}/g
else
  new=$(mktemp -d -p {KEPT_BUILDS}); echo {{canary}} >$new/canary; sleep 0.05
  connections=$({_COUNT_CONNECTIONS})
{{script}}
  git -C {WORKSPACE} ls-files -z --deleted >$new/deleted
  find {WORKSPACE} {HOME} /tmp {BUILD_FAILURES} -path {WORKSPACE}/.git -prune -o -cnewer $new/canary \\
    '(' -type f -o -type l -o -type d -empty ')' -print0 >$new/written 2>/dev/null
  if [ "$connections" = "$({_COUNT_CONNECTIONS})" ] &&
    ! (grep -qzxF {BUILD_FAILURES} $new/written && mkdir $products.failed 2>/dev/null); then
    tar -cPf $new/written.tar --null -T $new/written && mv -T $new $products
  fi
fi
"""


def built_once(scripts: Sequence[str], request: TestRequest) -> Iterator[str]:
    """Scripts that leave the same files as these builds, each of which may need those before it."""
    if request.builds != "of_any_commit":
        yield from scripts
        return
    needs = request.environment.dependencies
    tests = (request.test_files, sorted(request.skip))  # compiled tests hold the list of those to skip
    key = digest(needs.model_dump(exclude={"command"}), sorted(request.tree.items()), tests)
    for script in scripts:
        key = digest(key, script)
        yield _ONCE.format(key=key, canary=request.canary, script=script) + "true"
