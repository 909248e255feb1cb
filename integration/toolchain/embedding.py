"""Builds integration/embedding, the crate that uses the library from outside the workspace."""

import shutil
from pathlib import Path

from .tools import ROOT, run

FOLDER, TARGET = ROOT / "integration/embedding", ROOT / "target/embedding"


def cargo(command: str) -> str:
    # Starting from the workspace's lock file gives the versions that the linker is tested with.
    shutil.copy(ROOT / "Cargo.lock", FOLDER)
    return run("cargo", command, "--release", "--target-dir", TARGET, cwd=FOLDER)


def program(name: str) -> Path:
    cargo("build")
    return TARGET / "release" / name
