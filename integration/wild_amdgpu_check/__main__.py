"""Checks wild-amdgpu on a real GPU.

Builds generated programs with your hipcc. Links each with the compiler's own linker, with wild-amdgpu, and with
wild-amdgpu and every cut forced. Runs them, and compares their answers with those of a build for the host.

The exit status is 0 if all of wild-amdgpu's answers are right, 1 if one shows a fault of wild-amdgpu,
and 2 if a program could not be checked.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from . import host
from .generate import DYNAMIC_STACK_BYTES, GROUP_SIZE, Program, generate

HERE = Path(__file__).parent
RIGHT = "right"
CONTROL = "the compiler's linker"
# Each way to link with wild-amdgpu, and its options.
WAYS = {"wild-amdgpu": [], "wild-amdgpu, every cut": ["--cut-everywhere"]}
# Part of the .comment section of every code object that wild-amdgpu has linked.
SIGNATURE = b", in wild-amdgpu "
# Part of the last line of `--run`, if a link had bitcode to compile.
UNITS = re.compile(r"[1-9]\d* (units? compiled|from the cache)")


class CannotCheck(Exception):
    """The answers would say nothing about wild-amdgpu."""


def run(command: list[str], folder: Path, timeout: float | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True, timeout=timeout)


def describe(error: Exception) -> str:
    if isinstance(error, subprocess.CalledProcessError):
        return f"{shlex.join(map(str, error.cmd))} ended with {error.returncode}:\n{error.stderr.strip()}"
    return str(error)


class Check:
    """One program, compiled in a folder of its own."""

    def __init__(self, program: Program, folder: Path, options: argparse.Namespace) -> None:
        self.program, self.folder, self.options = program, folder, options
        self.hipcc = [*options.hipcc, "-fgpu-rdc", f"--offload-arch={options.gpu}"]
        self.expected = host.answers(program, folder, options.host_compiler)
        sizes = [f"-DGROUP_SIZE={GROUP_SIZE}", f"-DDYNAMIC_STACK_BYTES={DYNAMIC_STACK_BYTES}"]
        self.objects = [self.compile(HERE / "launch.hip", sizes)]
        for number, (text, level) in enumerate(zip(program.files, program.levels, strict=True)):
            source = folder / f"file{number}.hip"
            source.write_text(text)
            self.objects.append(self.compile(source, [level, "-include", str(HERE / "device.h")]))

    def compile(self, source: Path, flags: list[str]) -> str:
        output = f"{source.stem}.o"
        run([*self.hipcc, "-w", "-std=c++17", *flags, "-c", str(source), "-o", output], self.folder)
        return output

    def outcome(self, output: str, linker_options: list[str] | None) -> str:
        """`RIGHT`, or what went wrong. Without options, the compiler chooses the linker."""
        is_ours, executable = linker_options is not None, self.folder / output
        through = [] if linker_options is None else [self.options.linker, *linker_options, "--run"]
        launch = [*self.options.launcher, str(executable), str(self.program.argument), str(self.program.dynamic_lds)]
        try:
            link = run([*through, *self.hipcc, "--hip-link", *self.objects, "-o", output], self.folder)
            is_signed = SIGNATURE in executable.read_bytes()
            if is_ours and not (is_signed and UNITS.search(link.stderr)):
                raise CannotCheck(f"{executable} has no sign that wild-amdgpu compiled it:\n{link.stderr.strip()}")
            if is_signed and not is_ours:
                raise CannotCheck(f"{CONTROL} is wild-amdgpu; take its aliases off COMPILER_PATH, PATH and -B")
            answers = host.parse_answers(run(launch, self.folder, self.options.timeout).stdout)
        except subprocess.SubprocessError as error:
            return describe(error)
        except ValueError:
            return "the program printed something other than its answers"
        return RIGHT if answers == self.expected else "wrong answer"


def check_seed(seed: int, options: argparse.Namespace) -> bool | None:
    """Whether wild-amdgpu's answers are right, or None if the program says nothing about it."""
    folder = Path(tempfile.mkdtemp(prefix=f"wild-amdgpu-check-{seed}-"))
    check = Check(generate(seed), folder, options)
    control = check.outcome("control", None)
    print(f"seed {seed}, {CONTROL}: {control}", flush=True)
    outcomes = []
    for number, (way, linker_options) in enumerate(WAYS.items()):
        outcomes.append(check.outcome(f"ours{number}", [*linker_options, f"--codegen-cache={folder}/cache"]))
        print(f"seed {seed}, {way}: {outcomes[-1]}", flush=True)
    if all(outcome == RIGHT for outcome in outcomes):
        shutil.rmtree(folder)
        return True
    print(f"seed {seed}: the sources and programs are in {folder}", flush=True)
    # A program that fails however it is linked can point to the compiler, the driver or the GPU.
    return False if RIGHT in [control, *outcomes] else None


def command(text: str) -> list[str]:
    """Commands run in other folders, so a program's path is made absolute."""
    words = shlex.split(text)
    if words and "/" in words[0]:
        words[0] = os.path.abspath(words[0])
    return words


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python3 -m wild_amdgpu_check", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--gpu", default="native", help="such as gfx90a (default: this machine's)")
    parser.add_argument("--first", type=int, default=0, help="the first program's seed (default: 0)")
    parser.add_argument("--count", type=int, default=10, help="how many programs (default: 10)")
    parser.add_argument("--hipcc", type=command, default="hipcc", help="the HIP compiler, with any flags")
    parser.add_argument("--host-compiler", default="c++", help="compiles the programs for the host (default: c++)")
    parser.add_argument("--linker", help="the wild-amdgpu to check (default: this Python's, or the one on PATH)")
    parser.add_argument("--launcher", type=command, default="", help="starts each program, such as 'srun --gpus=1'")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for each run (default: 300)")
    options = parser.parse_args()
    linker = options.linker or shutil.which("wild-amdgpu", path=Path(sys.executable).parent) or "wild-amdgpu"
    programs = {"--linker": linker, "--hipcc": "".join(options.hipcc[:1]), "--host-compiler": options.host_compiler}
    for option, name in programs.items():
        if shutil.which(name) is None:
            parser.error(f"cannot find the program '{name}'; put it on PATH, or name another with {option}")
    options.linker = os.path.abspath(shutil.which(linker) or linker)
    return options


def main() -> int:
    options = parse_options()
    # These would override each link's own options, and could take the cuts away.
    os.environ.pop("WILD_AMDGPU_OPTIONS", None)
    verdicts = []
    try:
        for seed in range(options.first, options.first + options.count):
            verdicts.append(check_seed(seed, options))
    except (CannotCheck, OSError, subprocess.SubprocessError) as error:
        print(f"cannot check the programs: {describe(error)}", file=sys.stderr)
        return 1 if False in verdicts else 2
    right, wrong, unclear = verdicts.count(True), verdicts.count(False), verdicts.count(None)
    print(f"programs: {right} right, {wrong} wrong with wild-amdgpu, {unclear} that fail with {CONTROL} too")
    if wrong:
        return 1
    return 0 if right and not unclear else 2


if __name__ == "__main__":
    sys.exit(main())
