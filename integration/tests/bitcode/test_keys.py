"""A unit's key holds all that decides its code, and nothing that runs through the rest of its file."""

import re

import pytest

from hip import OPTIONS, SHORT, compile_all, first_word
from toolchain.compiler import WITHOUT_ROCM
from toolchain.elf import Elf
from toolchain.project import Project
from toolchain.tools import CLANGS, LIBLLVMS, run

COUNT = 4


def compiled_kernels(project, *arguments):
    """Each kernel has a unit of its own."""
    printed = project.link(*OPTIONS, "--cut-everywhere", "--why-recompiled", *arguments).printed
    return sorted(re.findall(r"^compiled \S+ \((k\d|added)\b", printed, re.MULTILINE))


def kernels(body):
    return "".join(f"K k{n}(const char **s, float *p) {{ {body(n)} }}\n" for n in range(COUNT))


def test_clang_23s_guids_hold_neither_the_folder_nor_the_number_of_a_literal(project):
    def link(folder, before=""):
        checkout = Project(project.folder / folder)
        checkout.folder.mkdir(exist_ok=True)
        source = checkout.write("m.hip", SHORT + before + kernels(lambda n: f'*s = "name {n}";'))
        module = source.with_suffix(".bc")
        command = ["-x", "hip", "--offload-device-only", "--offload-arch=gfx942", "--no-gpu-bundle-output", "-fgpu-rdc"]
        run(CLANGS[23], *command, *WITHOUT_ROCM, "-O2", "-emit-llvm", "-c", source, "-o", module)
        return compiled_kernels(checkout, f"--llvm={LIBLLVMS[23]}", module)

    assert len(link("one")) == COUNT
    assert link("two") == []
    assert link("two", 'K added(const char **s) { *s = "new"; }') == ["added"]


def test_the_reason_for_a_miss_has_real_names(project):
    def link(value):
        source = f"static __global__ __attribute__((used)) void k(int *p) {{ *p = {value}; }}"
        return project.link(*OPTIONS, "--why-recompiled", *compile_all(project, [source], flags=["-cuid=one"]))

    (cuid,) = [name.removeprefix("__hip_cuid_") for name in link(1).symbols if name.startswith("__hip_cuid_")]
    assert f"changed, in 'k(int*).intern.{cuid}'" in link(2).printed


def test_atom_groups_are_numbered_for_each_function(project):
    def link(extra):
        loop = 'float x = 0; _Pragma("unroll") for (int i = 0; i < 4; i++) x = x * p[i] + 1;'
        source = kernels(lambda n: f"{loop} {extra * (n == 0)} *p = x;")
        return compiled_kernels(project, *compile_all(project, [source], flags=["-g", "-gkey-instructions"]))

    link("")
    assert link('_Pragma("unroll") for (int i = 0; i < 3; i++) p[i + 9] += x;') == ["k0"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("struct Pair { int a, b; D int sum(); };", "struct Pair { int a, b; D int sum(); D int more(); };"),
        ("struct Pair { int a, b; }; using namespace geo;", "struct Pair { int a, b; }; D int v; using namespace geo;"),
    ],
)
def test_debug_information_that_a_kernel_does_not_need_is_not_in_its_key(project, before, after):
    def link(start):
        source = "namespace geo {} " + start + "\n" + kernels(lambda n: f"Pair pair{{{n}, 1}}; *p = pair.a;")
        return compiled_kernels(project, *compile_all(project, [source], flags=["-g"]))

    assert len(link(before)) == COUNT
    assert link(after) == []


def test_a_files_printf_formats_are_in_one_unit(project):
    def link(formats):
        kernel = "define protected amdgpu_kernel void @k0() { ret void }"
        nodes = "".join(f'!{n} = !{{!"{text}"}}\n' for n, text in enumerate(formats))
        listed = ", ".join(f"!{n}" for n in range(len(formats)))
        source = f'target triple = "amdgcn-amd-amdhsa" {kernel} !llvm.printf.fmts = !{{{listed}}} {nodes}'
        compiled = compiled_kernels(project, project.module("m", source))
        (note,) = Elf(project.output).metadata_notes
        assert note["amdhsa.printf"] == formats
        return compiled

    assert link(["0:0:aa,one"]) == ["k0"]
    assert link(["0:0:aa,one", "0:0:bb,two"]) == []


@pytest.mark.parametrize("split", ["--split=auto", "--split=none", "--cut-everywhere"])
@pytest.mark.parametrize("is_inline", [True, False], ids=["inline", "module-level"])
def test_assembly_that_reads_a_file_is_assembled_again(project, split, is_inline):
    include = r".include \"tuning.inc\"\n"
    source = f"""
        {"" if is_inline else f'asm("{include}");'}
        __attribute__((noinline)) int tile(void) {{
            int x; asm volatile("{include * is_inline} v_mov_b32 %0, TILE" : "=v"(x)); return x;
        }}
        __attribute__((amdgpu_kernel, visibility("protected"))) void k(int *p) {{ *p = tile(); }}
    """
    project.write("tuning.inc", "")
    target = ["--target=amdgcn-amd-amdhsa", "-mcpu=gfx942", "-nogpulib"]
    run(CLANGS[22], *target, "-O2", "-flto", "-c", project.write("k.c", source), cwd=project.folder)
    for tile in (16, 32):
        project.write("tuning.inc", f".set TILE, {tile}\n")
        assert first_word(project.link(*OPTIONS, split, "k.o").path, "k") == tile
