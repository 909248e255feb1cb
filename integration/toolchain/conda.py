"""Installs packages of conda-forge into a folder: `conda.py FOLDER [--no-deps] PACKAGE=VERSION...`."""

import argparse
import asyncio
import os
from pathlib import Path

import rattler


async def install(folder: Path, packages: list[str], with_dependencies: bool) -> None:
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    named = {it.partition("=")[0] for it in packages}
    wanted = [it for it in records if with_dependencies or it.name.normalized in named]
    await rattler.install(wanted, folder, show_progress=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--no-deps", action="store_true")
    parser.add_argument("packages", nargs="+")
    options = parser.parse_args()
    asyncio.run(install(options.folder.resolve(), options.packages, not options.no_deps))
    # Rattler's threads can crash Python while it shuts down.
    os._exit(0)
