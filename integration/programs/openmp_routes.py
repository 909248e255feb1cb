"""Runs generated OpenMP programs, whole and split: `python -m programs.openmp_routes FIRST COUNT`.

Each is built through its compiler's driver, and has to print what it prints without OpenMP. Its host code runs
natively, and a stand-in for libomptarget hands its regions to the interpreter, which launches them as LLVM's plugin
does. Run it with `PYTHONPATH=integration .tools/venv/bin/python`.
"""

import argparse
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from interpreter import Fault, Unsupported
from interpreter.offload import run_program
from interpreter.openmp import OpenMPDevice
from toolchain.openmp import Program, device_bitcode, runtime_19
from toolchain.tools import AMD_LIBLLVMS, LIBLLVMS, LINKER, run

from . import openmp

GPUS = ["gfx942", "gfx1100"]
FLAGS = [["-O2"], ["-O3"], ["-O2", "-g"], ["-O1"], ["-O2"]]
# These can read the bitcode of clang 19, whose own driver hands over none.
LIBRARIES_FOR_19 = [LIBLLVMS[19], AMD_LIBLLVMS["6.4"], AMD_LIBLLVMS["7.0"]]


class Outcome(NamedTuple):
    printed: str
    modes: dict[str, str]
    exports: set[str]


def build(folder: Path, files: dict[str, str], gpu: str = GPUS[0], flags: Sequence[str] = ("-O2",)) -> Program:
    for name, text in files.items():
        (folder / name).write_text(text)
    return Program([folder / name for name in files if not name.endswith(".h")], gpu, flags)


def outcome(program: Program, code_object: Path | None = None) -> Outcome:
    """With the program's own code object, unless another is given."""
    device = OpenMPDevice(code_object or program.code_object())
    return Outcome(run_program(program.executable, device), device.modes(), set(device.symbols))


def link_with_19(program: Program, library: Path, *options: str) -> Path:
    """The same sources through clang 19, with its own runtime. The kernels get the same names."""
    modules = [device_bitcode(source, program.gpu, ["-O2"], version=19) for source in program.sources]
    output = program.folder / "19.so"
    options = ("-shared", "--no-undefined", f"-plugin-opt=mcpu={program.gpu}", f"--llvm={library}", *options)
    run(LINKER, *options, *modules, runtime_19(program.gpu), "-o", output)
    return output


def differences(expected: str, whole: Outcome, split: Outcome) -> list[str]:
    found = [
        f"wrong answer when {name}" for name, got in (("whole", whole), ("split", split)) if got.printed != expected
    ]
    found += [f"{name} loses SPMD" for name, mode in split.modes.items() if mode == "generic" != whole.modes[name]]
    return found + [f"{name} is exported by only one" for name in whole.exports ^ split.exports]


def links_with_lld(program: Program) -> bool:
    try:
        program.link(by_us=False)
    except AssertionError:
        return False
    return True


def try_seed(seed: int, folder: Path) -> list[str]:
    is_fortran = seed % 4 == 3
    files = openmp.fortran(seed) if is_fortran else openmp.cxx(seed)
    program = build(folder, files, GPUS[seed // 4 % 2], FLAGS[seed % len(FLAGS)])
    expected = program.answer_without_openmp()
    try:
        program.link("--split=none")
    except AssertionError:
        if links_with_lld(program):
            raise
        # LLVM 22's optimiser can break a Fortran program's debug information.
        print(f"seed {seed}: whole-program LTO fails in ld.lld too, so only the split program is run")
        program.link()
        return [] if outcome(program).printed == expected else ["wrong answer when split"]
    whole = outcome(program)
    program.link()
    found = differences(expected, whole, outcome(program))
    if seed % 4 == 0:
        library = LIBRARIES_FOR_19[seed // 8 % len(LIBRARIES_FOR_19)]
        whole = outcome(program, link_with_19(program, library, "--split=none"))
        split = outcome(program, link_with_19(program, library))
        found += [f"{difference}, with {library}" for difference in differences(expected, whole, split)]
    return found


def main() -> None:
    parser = argparse.ArgumentParser("programs.openmp_routes", description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    options = parser.parse_args()
    # The programs share a cache, so a key that leaves something out gives one of them another's code.
    cache = tempfile.TemporaryDirectory()
    os.environ["XDG_CACHE_HOME"] = cache.name
    right = 0
    for seed in range(options.first, options.first + options.count):
        with tempfile.TemporaryDirectory() as folder:
            try:
                found = try_seed(seed, Path(folder))
            except (AssertionError, Fault, RuntimeError, Unsupported) as error:
                found = [f"{type(error).__name__}: {error}"]
        print(f"seed {seed}: {'; '.join(found) or 'right'}", flush=True)
        right += not found
    print(f"{right} of {options.count} programs are right")
    raise SystemExit(right != options.count)


if __name__ == "__main__":
    main()
