"""Installs conda-forge's Node.js for this box's processor: install_node.py VERSION FOLDER."""

import asyncio
import sys

import rattler


async def main(version: str, folder: str) -> None:
    here = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], [f"nodejs=={version}"], virtual_packages=here)
    await rattler.install(packages, folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
