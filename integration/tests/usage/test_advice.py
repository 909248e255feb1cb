"""An error says what was seen, and its advice can be followed."""

import os

from hip import OPTIONS, SHORT
from toolchain.tools import AMD_LIBLLVMS, AMD_WHEELS, CLANGS, LIBLLVMS, LINKER, LLVM, attempt, run


def program(project, name, script):
    """Gives a PATH with only this program."""
    (project.folder / "bin").mkdir(exist_ok=True)
    project.write(f"bin/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)
    return str(project.folder / "bin")


def test_two_files_with_one_cuid(project):
    def modules(*ids):
        return [
            project.bitcode(name, SHORT + f"K {name}() {{}}", flags=[f"-cuid={id}"])
            for name, id in zip("ab", ids, strict=True)
        ]

    message = project.error(*OPTIONS, *modules("same", "same"))
    assert "a.bc and b.bc" in message and "own -cuid=ID" in message and "static" not in message
    project.link(*OPTIONS, *modules("one", "other"))


def test_what_python_did_is_in_the_error(project):
    source = """
        target triple = "amdgcn-amd-amdhsa"
        define protected amdgpu_kernel void @k() { ret void }
        !llvm.ident = !{!0}
        !0 = !{!"AMD clang version 19.0.0git (source roc-6.4.0 1)"}
    """
    to_bitcode = ["--target=amdgcn-amd-amdhsa", "-nogpulib", "-emit-llvm", "-c"]
    run(CLANGS[17], *to_bitcode, project.write("k.ll", source), cwd=project.folder)
    run(LINKER, f"--llvm={AMD_LIBLLVMS['6.4']}", "--lto-emit-llvm", "k.bc", "-o", "amd.bc", cwd=project.folder)
    assert "cannot run python3" in project.error(*OPTIONS, "amd.bc", env={"PATH": str(project.folder)})
    for script, expected in [
        ("echo no such version >&2; exit 3", "python3 failed (exit status: 3): no such version"),
        ("echo /some/python", "which is /some/python, has none of AMD's packages"),
        (f"echo; echo {AMD_WHEELS['7.0']}", "rocm-llvm-python 7.0.2"),
    ]:
        assert expected in project.error(*OPTIONS, "amd.bc", env={"PATH": program(project, "python3", script)})


def test_the_doctor_fails_unless_a_compiler_works(project):
    def doctor(*folders):
        return attempt(LINKER, f"--llvm={LIBLLVMS[22]}", "--doctor", env={"PATH": os.pathsep.join(folders)})

    finished = doctor()
    assert finished.returncode == 1 and "no compiler was found" in finished.stderr
    broken = program(project, "clang", '[ "$1" = --version ] || { echo no such target >&2; exit 1; }')
    program(project, "rustc", f"echo {LIBLLVMS[23].parents[1]}")
    finished = doctor(broken)
    assert finished.returncode == 1 and "no such target" in finished.stdout and "no compiler works" in finished.stderr
    assert doctor(broken, str(LLVM)).returncode == 0


def test_the_doctor_says_why_a_library_is_unusable(project):
    for library, cause in [
        ("missing.so", "No such file"),
        (LIBLLVMS[22].with_name("libz.so.1"), "not a libLLVM"),
    ]:
        printed = attempt(LINKER, f"--llvm={library}", "--doctor", env={"PATH": ""}).stdout
        (line,) = [line for line in printed.splitlines() if "UNUSABLE" in line]
        assert cause in line and "trial.bc" not in printed
