"""Stands in for a GPU under `wild_amdgpu_check --launcher`: `python -m programs.launcher GPU PROGRAM ARGUMENT LDS`.

It takes the code object out of the program and interprets its kernels. None of the program's host code runs.
"""

import sys
from pathlib import Path

from toolchain.project import Linked

from .routes import launch

if __name__ == "__main__":
    gpu, executable, argument, dynamic_lds = sys.argv[1:]
    for answer, _ in launch(Linked.inside(Path(executable), gpu).path, int(argument), int(dynamic_lds)):
        print(*answer)
