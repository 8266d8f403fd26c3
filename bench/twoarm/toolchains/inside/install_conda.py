"""Installs conda packages for this processor: install_conda.py CHANNEL SPECS FOLDER. The specs are one to a line."""

import asyncio
import os
import sys

import rattler


async def main(channel: str, specs: str, folder: str) -> None:
    packages = await rattler.solve([channel], specs.splitlines(), virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(packages, folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
    os._exit(0)  # rattler's threads can crash the interpreter as it shuts down
