"""What a generated program should compute: its own source, compiled for the host."""

import subprocess
from pathlib import Path

from .generate import GROUP_SIZE, Program

HERE = Path(__file__).parent


def parse_answers(printed: str) -> list[list[int]]:
    """For each kernel, the value of each work-item."""
    return [[int(word) for word in line.split()] for line in printed.splitlines()]


def answers(program: Program, folder: Path, compiler: str | Path) -> list[list[int]]:
    sources = [folder / f"host{number}.cpp" for number in range(len(program.files))]
    for source, text in zip(sources, program.files, strict=True):
        source.write_text(text)
    options = ["-w", "-std=c++17", "-fno-rtti", "-fno-exceptions", "-pthread", f"-DGROUP_SIZE={GROUP_SIZE}"]
    host = folder / "host"
    build = [compiler, *options, "-include", HERE / "host.h", HERE / "host.cpp", *sources, "-lstdc++", "-o", host]
    subprocess.run([str(word) for word in build], capture_output=True, text=True, check=True)
    finished = subprocess.run([host, str(program.argument)], capture_output=True, text=True, check=True)
    return parse_answers(finished.stdout)
