"""A code generator compiles one module at a time, in parallel, and only if the cache lacks it."""

import os
import pty
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from toolchain.tools import LINKER, LLC, LLVM

GPU = "-plugin-opt=mcpu=gfx942"
KERNEL = """
    extern "C" __device__ int first(int), second(int);
    extern "C" __global__ void k(int *p) { *p = first(second(*p)); }
"""
HELPER = 'extern "C" __device__ int {}(int i) {{ __shared__ volatile int tile[{}]; return tile[i]; }}'


class Generator:
    """Wraps the real one, and logs when each compilation starts and ends."""

    def __init__(self, project, before=""):
        self.log = project.write("log", "")
        script = f"""\
            #!/bin/sh
            [ "$1" = --version ] && exec {LLC} --version
            echo "+ $*" >>{self.log}
            {before}
            {LLC} "$@" || exit
            echo - >>{self.log}
        """
        self.path = project.write("generator", script)
        self.path.chmod(0o755)
        os.environ["WILD_AMDGPU_CODEGEN"] = str(self.path)

    def take_runs(self):
        lines = self.log.read_text().splitlines()
        self.log.write_text("")
        return [it.split()[1:] for it in lines if it != "-"]

    def most_at_once(self):
        marks = "".join(it[0] for it in self.log.read_text().splitlines())
        return max(marks[:end].count("+") - marks[:end].count("-") for end in range(len(marks)))


@pytest.fixture
def modules(project, monkeypatch):
    monkeypatch.setenv("WILD_AMDGPU_CODEGEN", str(LLC))
    helpers = [project.bitcode(name, HELPER.format(name, size)) for name, size in [("first", 16), ("second", 32)]]
    return [project.bitcode("k", KERNEL), *helpers]


def entries(project):
    return sorted((project.folder / "user-cache/wild-amdgpu").glob("*.v1"))


def test_after_an_edit_only_that_file_is_compiled(project, modules):
    generator = Generator(project)
    cold = project.link(GPU, *modules)
    assert (cold.kernels["k"].lds, len(generator.take_runs())) == (192, 3)
    assert (project.link(GPU, *modules).data, generator.take_runs()) == (cold.data, [])
    project.bitcode("second", HELPER.format("second", 64))
    assert (project.link(GPU, *modules).kernels["k"].lds, len(generator.take_runs())) == (320, 1)


def test_the_key_covers_the_options_and_the_generator(project, modules):
    generator, link = Generator(project), lambda *options: project.link(GPU, *options, modules[1])
    link()
    ((*plain, _, dash_o, _),) = generator.take_runs()
    switches = ["-amdgpu-enable-object-linking", "-disable-promote-alloca-to-lds"]
    assert (plain, dash_o) == (["-mcpu=gfx942", "-filetype=obj", *switches], "-o")
    for option, passed in [
        ("-plugin-opt=O1", "-O1"),
        ("--lto-CGO3", "-O3"),
        ("-plugin-opt=-mattr=-packed-fp32-ops", "-mattr=-packed-fp32-ops"),
        ("-mllvm=-amdgpu-scalarize-global-loads", "-amdgpu-scalarize-global-loads"),
    ]:
        link(option)
        assert [passed in it for it in generator.take_runs()] == [True]
    assert "invalid subtarget" in project.error("-plugin-opt=mcpu=gfx950", modules[1])
    generator.take_runs()
    upgraded = Generator(project, before=": a newer one")
    link()
    assert len(upgraded.take_runs()) == 1


def test_bitcode_objects_and_archives_mix(project, modules):
    kernel, first, _ = modules
    second = project.hip("second", HELPER.format("second", 32))
    unused = project.bitcode("unused", 'extern "C" __global__ void unused() {}')
    linked = project.link(GPU, kernel, project.archive("libmixed.a", first, second, unused))
    assert linked.lds_sizes == {"k": 192}
    assert project.link(GPU, "--whole-archive", "libmixed.a").lds_sizes == {"unused": 0}


def test_a_damaged_entry_is_compiled_again(project, modules):
    generator, expected = Generator(project), project.link(GPU, *modules).data
    cut, changed, swapped = entries(project)
    swapped.write_bytes(cut.read_bytes())
    cut.write_bytes(cut.read_bytes()[:10])
    changed.write_bytes(changed.read_bytes().replace(b".text", b".test"))
    generator.take_runs()
    for compiled in (3, 0):
        assert (project.link(GPU, *modules).data, len(generator.take_runs())) == (expected, compiled)


def test_the_cap_drops_the_entry_used_longest_ago(project, modules):
    generator, (_, first, second) = Generator(project), modules
    project.link(GPU, first)
    cap = f"--codegen-cache-size={entries(project)[0].stat().st_size * 5 // 2}"
    stranger = project.write("user-cache/wild-amdgpu/notes.v1", "not ours")
    third = project.bitcode("third", HELPER.format("third", 8))
    for module in (second, first, third):
        time.sleep(0.02)
        project.link(GPU, cap, module)
    generator.take_runs()
    project.link(GPU, first, third)
    assert (generator.take_runs(), len(entries(project)), stranger.exists()) == ([], 3, True)


def test_a_cache_that_cannot_be_written_is_only_a_warning(project, modules):
    linked = project.link(GPU, f"--codegen-cache={modules[0]}/cache", *modules, warns=True)
    assert linked.kernels["k"].lds == 192 and "--codegen-cache names a usable folder" in linked.warnings


def test_concurrent_and_killed_links_share_a_cache(project, modules):
    generator = Generator(project, before="sleep 0.2")
    outputs = [project.folder / f"{n}.hsaco" for n in range(4)]
    links = [subprocess.Popen([LINKER, "-shared", GPU, *modules, "-o", it]) for it in outputs]
    while not generator.log.read_text():
        time.sleep(0.01)
    links[0].kill()
    assert [it.wait() for it in links] == [-signal.SIGKILL, 0, 0, 0] and not outputs[0].exists()
    expected = project.link(GPU, "--no-codegen-cache", *modules).data
    assert all(it.read_bytes() == expected for it in outputs[1:]) and len(entries(project)) == 3


@pytest.mark.parametrize("threads", [1, 3])
def test_threads_limits_the_generators(project, modules, threads):
    generator = Generator(project, before="sleep 0.5")
    project.link(GPU, f"--threads={threads}", *modules)
    assert generator.most_at_once() == threads


@pytest.mark.parametrize("jobs", [2, 3])
def test_makes_jobserver_limits_the_generators(project, modules, jobs):
    generator = Generator(project, before="sleep 0.5")
    project.write("Makefile", f"all:\n\t+{LINKER} -shared {GPU} --threads=8 k.bc first.bc second.bc\n")
    make = subprocess.run(["make", f"-j{jobs}"], cwd=project.folder, capture_output=True, check=True)
    # Make complains if a token is not returned.
    assert (generator.most_at_once(), make.stderr) == (jobs, b"")


def test_progress_shows_on_a_terminal(project, modules):
    screen, terminal = pty.openpty()
    subprocess.run([LINKER, "-shared", GPU, *modules, "-o", project.output], stderr=terminal, check=True)
    shown = os.read(screen, 4096)
    assert b"compiling 3/3: " in shown and shown.endswith(b"\r\x1b[K")


def test_a_failure_shows_the_module_and_the_compilers_message(project, modules):
    bad = project.bitcode("bad", 'extern "C" __global__ void bad() { asm volatile("no_such_instruction"); }')
    message = project.error(GPU, *modules, project.archive("libbad.a", bad))
    assert "cannot compile libbad.a" in message and "bad.bc" in message and "no_such_instruction" in message
    assert "add -plugin-opt=mcpu=GPU" in project.error(*modules)


def test_finding_a_generator(project, modules, monkeypatch):
    rocm = project.folder / "rocm/llvm/bin"
    rocm.mkdir(parents=True)
    shutil.move(Generator(project).path, rocm / "llc")
    monkeypatch.delenv("WILD_AMDGPU_CODEGEN")
    # No libLLVM that the search finds can link bitcode with an object that it calls.
    modules[1] = project.hip("first", HELPER.format("first", 16))
    message = project.error(GPU, *modules, env={"PATH": str(LLVM)})
    assert "k.bc is LLVM bitcode" in message and "LLVM 22 predates object linking" in message
    assert "pip install --no-deps triton" in message and "libLLVM 23 or later" in message

    python = str(Path(shutil.which("python3")).parent)
    for found_by in [{"PATH": f"{LLVM}:{rocm}:{python}"}, {"PATH": python, "ROCM_PATH": str(project.folder / "rocm")}]:
        assert project.link(GPU, *modules, env=os.environ | found_by).kernels["k"].lds == 192


def test_save_temps_keeps_objects_that_link_the_same(project, modules):
    expected = project.link(GPU, "--save-temps", *modules).data
    assert project.link(*(f"out.hsaco.lto.{n}.o" for n in range(3))).data == expected


def test_the_stand_in_assembles_an_lds_address_in_a_dual_issue_instruction(project):
    text = ".text\n.globl f\n.type f,@function\nf:\nv_dual_mov_b32 v0, {} :: v_dual_mov_b32 v1, v2\n.size f, .-f\n"
    lds = ".globl a, b\n.amdgpu_lds a, 4096, 16\n.amdgpu_lds b, 4, 4\n"
    linked = project.link(project.assembly("symbolic", text.format("b@abs32@lo+4") + lds, "gfx1100"))
    expected = project.link(project.assembly("literal", text.format(4100), "gfx1100"))
    assert linked.contents(linked.symbols["f"]) == expected.contents(expected.symbols["f"])


def test_a_weak_function_that_another_file_overrides_is_not_inlined(project, modules):
    weak = """
        extern "C" __attribute__((weak)) __device__ int first(int) { return 0; }
        extern "C" __global__ void k(int *p) { *p = first(*p); }
    """
    assert project.link(GPU, project.bitcode("weak", weak), modules[1]).lds_sizes == {"k": 64}
