"""Installs a conda package for this processor: install_conda.py CHANNEL SPEC FOLDER."""

import asyncio
import os
import sys

import rattler


async def main(channel: str, spec: str, folder: str) -> None:
    packages = await rattler.solve([channel], [spec], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(packages, folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
    os._exit(0)  # rattler's threads can crash the interpreter as it shuts down
