"""Each LLVM gets object linking, and AMD's bitcode gets AMD's LLVM."""

import os
import sys
from pathlib import Path

import pytest

from hip import OPTIONS, amd_bitcode, compile_all, first_word
from programs.routes import Case
from toolchain.elf import Elf
from toolchain.tools import AMD_LIBLLVMS, AMD_WHEELS, DRIVER_OPTIONS, LIBLLVMS, LINKER, LLVM, attempt, run

# These stand for the callees of ordinary programs, and for what the witnesses could get wrong.
MIXED = [
    """extern S int spare[]; S int common[8];
    inline NOINLINE D int twice(int n) { S int own[4]; own[n] = n; return own[1] + common[n]; }
    extern "C" NOINLINE D int real(int n) {
        alignas(256) volatile int frame[70]; frame[n] = spare[n]; asm volatile("" ::: "v70", "s60" AGPR);
        return frame[1] + twice(n);
    }
    extern "C" D int other_name(int) __attribute__((alias("real")));""",
    """extern "C" D int other_name(int); extern S int common[8];
    inline NOINLINE D int twice(int n) { S int own[4]; own[n] = n; return own[1] + common[n]; }
    D int (*slot)(int) = twice;
    K __launch_bounds__(256) direct(int *p) { *p = other_name(*p); }
    K __launch_bounds__(256) indirect(int *p) { *p = slot(*p); }""",
]
RETROFIT = "-mllvm=-amdgpu-enable-object-linking=false"


def check_against_llvm_23s_own(project, *arguments):
    """The same code generator compiles the units both ways."""
    arguments = (f"--llvm={LIBLLVMS[23]}", "--cut-everywhere", *arguments)
    own, retrofitted = (project.report(*arguments, *more) for more in ([], [RETROFIT]))
    for name, theirs in own.items():
        ours = retrofitted[name]
        for figure in ("vgprs", "agprs", "sgprs", "scratch_bytes", "lds_used_bytes", "dynamic_stack"):
            assert ours[figure] >= theirs[figure], (name, figure)
        assert ours["waves_per_eu"] == theirs["waves_per_eu"], name


@pytest.mark.parametrize("flags", [[], ["-O0"], ["-g"], ["-mcode-object-version=4"]], ids=str)
@pytest.mark.parametrize("gpu", ["gfx908", "gfx942", "gfx1030", "gfx1200"])
def test_no_record_understates_what_llvm_23_states(project, gpu, flags):
    agpr = '-DAGPR=,"a9"' if gpu.startswith("gfx9") else "-DAGPR="
    modules = compile_all(project, MIXED, gpu, [agpr, *flags], version=23)
    check_against_llvm_23s_own(project, *DRIVER_OPTIONS, f"-plugin-opt=mcpu={gpu}", *modules)


@pytest.mark.parametrize("seed", [3, 6])
def test_nor_does_one_in_a_generated_program(project, seed):
    case = Case(seed, project)
    check_against_llvm_23s_own(project, *case.options, *case.modules(23))


@pytest.mark.parametrize("library", [*AMD_LIBLLVMS.values(), LIBLLVMS[19], LIBLLVMS[22]], ids=lambda it: it.parts[-4])
def test_an_open_unit_is_an_ordinary_object(project, library):
    modules = compile_all(project, MIXED, flags=["-DAGPR="], version=17)
    linked = project.link(*OPTIONS, f"--llvm={library}", "--cut-everywhere", *modules)
    assert set(linked.kernels) == {"direct", "indirect"} and b"scaffold" not in linked.data
    assert linked.lds_sizes["direct"] == 48 and linked.kernels["direct"].vgprs > 70
    part = project.prelink("part.o", OPTIONS[-1], f"--llvm={library}", *modules)
    assert ".amdgpu.info" in Elf(part).section_names and project.link(part).lds_sizes == linked.lds_sizes


@pytest.mark.parametrize("library", [LIBLLVMS[19], *list(AMD_LIBLLVMS.values())[1:]], ids=lambda it: it.parts[-4])
def test_a_callee_finds_dynamic_lds_where_llvm_19_gives_it_a_wrong_table(project, cuts_everywhere, library):
    sources = [
        "extern S int spare[]; NOINLINE D int f(int n) { spare[n] = 5; return spare[n]; }",
        "D int f(int); K k(int *p) { S int own[9]; own[*p] = 2; *p = f(*p) + own[0]; }",
    ]
    linked = project.link(*OPTIONS, f"--llvm={library}", *compile_all(project, sources, version=19))
    assert first_word(linked.path, "k", dynamic_lds=4) == 7


def test_debug_information_survives_our_own_lowering_of_lds(project):
    modules = compile_all(project, MIXED, flags=["-DAGPR=", "-g"])
    linked = project.link(*OPTIONS, f"--llvm={LIBLLVMS[22]}", "--cut-everywhere", *modules)
    run(LLVM / "llvm-dwarfdump", "--verify", linked.path)
    assert all(it in run(LLVM / "llvm-dwarfdump", linked.path) for it in ('"common"', '"own"', '"real"'))


def test_amds_bitcode_gets_amds_library_or_is_refused(project):
    module, python = amd_bitcode(project), {"PATH": str(Path(sys.executable).parent)}
    expected = project.link(*OPTIONS, f"--llvm={AMD_LIBLLVMS['6.4']}", module).data
    for other_release in ({}, {"PYTHONPATH": str(AMD_WHEELS["7.0"])}):
        message = project.error(*OPTIONS, module, env=python | other_release)
        assert "pip install --no-deps 'rocm-llvm-python==6.4.*'" in message
    for place in ("PYTHONPATH", "ROCM_PATH"):
        assert project.link(*OPTIONS, module, env=python | {place: str(AMD_WHEELS["6.4"])}).data == expected
    assert project.link(*OPTIONS, f"--llvm={LIBLLVMS[22]}", module, env=python).kernels.keys() == {"k"}


def test_a_warm_link_starts_no_program(project):
    command = [LINKER, "--no-fork", *OPTIONS, amd_bitcode(project), "-o", project.output]
    environment = os.environ | {"PYTHONPATH": str(AMD_WHEELS["6.4"])}
    started = [attempt("strace", "-f", "--trace=execve", *command, env=environment).stderr for _ in range(2)]
    assert "python3" in started[0] and started[1].count("execve(") == 1


def test_upstream_bitcode_gets_its_own_version_or_a_note(project):
    modules = compile_all(project, ["K k(int *p) { *p = ME; }"], version=19)
    expected = project.link(*OPTIONS, f"--llvm={LIBLLVMS[19]}", *modules).data
    assert project.link(*OPTIONS, *modules).data == expected
    modules = compile_all(project, ["K k(int *p) { *p = ME; }"], version=17)
    assert "compiled with the newer" in project.link(*OPTIONS, *modules, warns=True).warnings
