"""The library, from a crate outside the workspace."""

import json
import re
import shutil

from toolchain import embedding
from toolchain.tools import EXAMPLES, attempt


def test_the_crates_own_tests_and_what_it_does_to_the_system(project):
    assert sum(map(int, re.findall(r"(\d+) passed", embedding.cargo("test")))) == 5

    log = project.folder / "log"
    traced = attempt("strace", "-f", "-o", log, "-e", "trace=%file,write", embedding.program("in_memory"))
    assert (traced.returncode, traced.stderr) == (0, "")
    calls = re.findall(r"(?m)^\d+ +(\w+)\((.*)", log.read_text().split('write(1, "start')[1])
    # The C library's malloc reads this setting for itself.
    calls = [(name, rest[:8]) for name, rest in calls if "/proc/sys/vm/overcommit_memory" not in rest]
    assert calls[0] == ("write", '1, "{\\"s') and {name for name, _ in calls} == {"write"}

    shutil.copytree(EXAMPLES / "reduce", project.folder, dirs_exist_ok=True)
    from_library = json.loads(traced.stdout.removeprefix("start\n"))
    assert from_library["kernels"] == list(project.report("kernels.o", "block_sum.o").values())
