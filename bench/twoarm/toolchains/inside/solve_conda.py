"""Prints a pin for every package of the first choice that resolves: solve_conda.py CHANNEL CHOICE...

A choice is specs, one to a line.
"""

import asyncio
import os
import sys

import rattler
from rattler.exceptions import SolverError


async def main(channel: str, *choices: str) -> int:
    gateway, machine, errors = rattler.Gateway(), rattler.VirtualPackage.detect(), []
    for choice in choices:
        try:
            packages = await rattler.solve([channel], choice.splitlines(), gateway, virtual_packages=machine)
        except SolverError as error:
            errors.append(error)
        else:
            print(*sorted(f"{each.name.normalized} =={each.version} {each.build}" for each in packages), sep="\n")
            return 0
    print(errors[-1], file=sys.stderr)
    return 1


if __name__ == "__main__":
    status = asyncio.run(main(*sys.argv[1:]))
    sys.stdout.flush()
    os._exit(status)  # rattler's threads can crash the interpreter as it shuts down
