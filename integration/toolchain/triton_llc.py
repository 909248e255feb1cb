"""Stands in for llc from LLVM 24, using the code generator inside Triton's wheel.

usage: triton_llc.py -mcpu=GPU -filetype=obj|asm [-amdgpu-enable-object-linking]
                     [-O<n>] [-mattr=LIST] [-SWITCH...] INPUT -o OUTPUT

INPUT is LLVM bitcode or IR, or assembly if its name ends in .s. Every level but -O0 optimises fully,
and every function that is neither noinline nor weak is inlined into its callers in the same module.
TRITON_LIB in the environment is the path of libtriton_amd_codegen.so.

Triton 3.9.0's code generator limits what a test can give it. It takes no LLVM option that has a value. It aborts
on an LDS definition that its module never uses, and on a module that has LDS but only weak definitions. It cannot
assemble gfx13 calls or some gfx1250 dual-issue instructions, and it strides barrier arrays by 16.
"""

import ctypes
import itertools
import os
import re
import signal
import sys


class CompileOptions(ctypes.Structure):
    _fields_ = (
        ("abi_version", ctypes.c_uint32),
        ("triple", ctypes.c_char_p),
        ("gpu", ctypes.c_char_p),
        ("features", ctypes.c_char_p),
        ("abi", ctypes.c_char_p),
        ("switches", ctypes.c_char_p),
        ("disabled_passes", ctypes.c_char_p),
        ("fuse_floating_point", ctypes.c_uint8),
        ("skip_optimisation", ctypes.c_uint8),
        ("canonicalize_gep", ctypes.c_uint8),
        ("dump_ir", ctypes.c_uint8),
        ("time_passes", ctypes.c_uint8),
    )


class Request:
    def __init__(self, arguments: list[str]) -> None:
        self.settings = {"mcpu": "", "mattr": "", "filetype": "asm", "o": "", "O": "2"}
        self.switches: list[str] = []
        self.inputs: list[str] = []
        remaining = iter(arguments)
        for argument in remaining:
            name, _, value = argument.lstrip("-").partition("=")
            if not argument.startswith("-"):
                self.inputs.append(argument)
            elif re.fullmatch("O[0-3]", name):
                self.settings["O"] = name[1]
            elif name in self.settings:
                self.settings[name] = value or next(remaining, "")
            elif value in ("", "true", "1"):
                self.switches.append(name)
            else:
                sys.exit(f"{argument}: Triton's code generator can only turn switches on; remove it, or use llc")
        if len(self.inputs) != 1 or not self.settings["mcpu"] or not self.settings["o"]:
            sys.exit(__doc__)


def triple_for(gpu: str) -> bytes:
    parts = re.fullmatch(r"gfx(\d+)(\w\w)(-strict)?", gpu)
    architecture = f"amdgpu{parts[1]}.{parts[2]}{'s' if parts[3] else ''}" if parts else "amdgcn"
    return f"{architecture}-amd-amdhsa".encode()


def translate(library: ctypes.CDLL, step: str, source: bytes, *options: object) -> bytes:
    result, size, problem = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_char_p()
    outputs = map(ctypes.byref, (result, size, problem))
    if library[f"triton_amdgpu_{step}"](source, ctypes.c_size_t(len(source)), *options, *outputs):
        sys.exit((problem.value or b"the code generator failed").decode(errors="replace"))
    return ctypes.string_at(result, size.value)


def spell_out_dual_issue_relocations(assembly: bytes) -> bytes:
    """LLVM writes LDS addresses into dual-issue instructions, but its assembler takes only numbers there.

    Such an instruction ends with its one literal, so a placeholder and a .reloc give the same object.
    """

    def respell(line: re.Match[bytes]) -> bytes:
        address = rb'("[^"]+"|[\w.$]+)@abs32@lo([+-]\d+)?'
        targets = {b"".join(parts) for parts in re.findall(address, line[0])}
        if len(targets) != 1:
            return line[0]
        return re.sub(address, b"0x12345678", line[0]) + b"\n.reloc .-4, R_AMDGPU_ABS32_LO, " + targets.pop()

    return re.sub(rb"(?m)^\s*v_dual_.*@abs32@lo.*$", respell, assembly)


def with_weak_functions_kept_apart(library: ctypes.CDLL, module: bytes, target: tuple[bytes, ...]) -> bytes:
    """Triton marks every function alwaysinline, even one that another file can override.

    The library has no way to give a module back, but it prints one before its first pass if asked.
    """
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        os.dup2(writer, sys.stderr.fileno())
        try:
            translate(
                library, "compile", module, ctypes.byref(CompileOptions(1, *target, b"", b"print-before-all", b""))
            )
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as dumps:
        lines = itertools.dropwhile(lambda line: not line.startswith(b"; ModuleID"), dumps)
        first_dump = itertools.takewhile(lambda line: not line.startswith(b"*** IR Dump"), lines)
        text = b"".join(first_dump)
        os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)

    groups = dict(re.findall(rb"(?m)^attributes #(\d+) = \{(.*)\}$", text))
    added: list[bytes] = []

    def without_inlining(header: re.Match[bytes]) -> bytes:
        number = b"%d" % (len(groups) + len(added))
        attributes = re.sub(rb"\balwaysinline\b", b"noinline", groups[header[2]], count=1)
        added.append(b"attributes #%s = {%s}\n" % (number, attributes))
        return header[1] + number

    text = re.sub(rb"(?m)^(define (?:weak|linkonce) .* #)(\d+)", without_inlining, text)
    return text + b"".join(added) if added else module


def continue_under_watch(output: str) -> None:
    """Returns in a child process. The library prints some errors and succeeds, so the parent looks for them."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        os.dup2(writer, sys.stderr.fileno())
        return
    os.close(writer)
    with open(reader, "rb") as pipe:
        said = pipe.read()
    sys.stderr.buffer.write(said)
    failed = os.waitpid(child, 0)[1] != 0 or re.search(rb"(?m)^error:", said) is not None
    if failed and os.path.isfile(output):
        os.remove(output)
    sys.exit(int(failed))


def main(arguments: list[str]) -> None:
    request = Request(arguments)
    settings = request.settings
    continue_under_watch(settings["o"])
    library = ctypes.CDLL(os.environ["TRITON_LIB"])
    target = (triple_for(settings["mcpu"]), settings["mcpu"].encode(), settings["mattr"].encode())
    with open(request.inputs[0], "rb") as source:
        code = source.read()
    if not request.inputs[0].endswith(".s"):
        code = with_weak_functions_kept_apart(library, code, target)
        switches = ",".join(request.switches).encode()
        options = CompileOptions(1, *target, b"", switches, b"", skip_optimisation=settings["O"] == "0")
        code = translate(library, "compile", code, ctypes.byref(options))
    if settings["filetype"] == "obj":
        code = translate(library, "assemble", spell_out_dual_issue_relocations(code), *target)
    with open(settings["o"], "wb") as output:
        output.write(code)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except OSError as error:
        sys.exit(str(error))
