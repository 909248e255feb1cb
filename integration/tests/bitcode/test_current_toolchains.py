"""What today's compilers write and pass: triples that name the GPU, libraries for a family, and their options."""

import sys
from pathlib import Path

import pytest

from hip import OPTIONS, SHORT, compile_all, first_word
from toolchain.compiler import generate_with_23
from toolchain.project import Linked
from toolchain.tools import (
    AMD_LIBLLVMS,
    AMD_WHEELS,
    CLANG,
    CLANGS,
    LIBLLVMS,
    LINKER,
    LLVM,
    attempt,
    run,
)

APP = """int staged(int);
    __attribute__((amdgpu_kernel, visibility("protected"))) void k(int *p) { *p = staged(p[1] + 20) + 1; }"""
LIBRARY = """static __attribute__((address_space(3), loader_uninitialized)) volatile int tile[50];
    __attribute__((noinline)) int staged(int n) { tile[49] = n; return tile[49] * 2; }"""
ROUTES = ["--split=auto", "--split=none", "--cut-everywhere"]
LLVM_23 = f"--llvm={LIBLLVMS[23]}"


def c_module(project, name, source, architecture="amdgcn", *flags, version=23):
    output = project.folder / f"{name}.bc"
    options = [f"--target={architecture}-amd-amdhsa", "-nogpulib", "-O2", "-fvisibility=hidden", "-flto", *flags]
    run(CLANGS[version], *options, "-c", project.write(f"{name}.c", source), "-o", output)
    return output


@pytest.mark.parametrize("architecture", ["amdgpu9.42", "amdgpu9.4", "amdgpu", "amdgcn"])
def test_the_triple_names_the_gpu(project, architecture):
    inputs = c_module(project, "library", LIBRARY, architecture), c_module(project, "app", APP, "amdgpu9.42")
    for route in ROUTES:
        linked = project.link(LLVM_23, route, *inputs)
        assert first_word(linked.path, "k") == 41
        assert b"amdgpu9.42-amd-amdhsa" in linked.data and b"gfx942" in linked.data


def test_we_take_a_triple_for_the_gpus_that_clang_does(project):
    gpus = ["gfx803", "gfx810", "gfx906", "gfx908", "gfx950", "gfx1013", "gfx1036", "gfx1151", "gfx1170", "gfx1201"]
    for architecture in ["amdgpu8", "amdgpu9", "amdgpu9.4", "amdgpu10.3", "amdgpu11", "amdgpu11.7", "amdgpu12"]:
        module = c_module(project, "empty", "", architecture)
        clang = [CLANGS[23], "-cc1", "-triple", f"{architecture}-amd-amdhsa", "-target-cpu", "none"]
        listed = attempt(*clang, module.with_suffix(".c")).stderr.partition("values are: ")[2].strip().split(", ")
        merge = [LLVM_23, "--lto-emit-llvm", module]
        taken = {gpu for gpu in gpus if project.attempt(*merge, f"-plugin-opt=mcpu={gpu}").returncode == 0}
        assert taken == set(gpus) & set(listed) != set(), architecture


def test_module_assembly_is_for_the_triples_gpu(project):
    source = r'asm(".globl only_gfx11\n only_gfx11: s_delay_alu 0");'
    assert "only_gfx11" in project.link(LLVM_23, c_module(project, "assembly", source, "amdgpu11.00")).symbols


def test_a_file_for_another_gpu_is_named(project):
    inputs = [c_module(project, "app", APP, "amdgpu9.42"), c_module(project, "library", LIBRARY, "amdgpu11.00")]
    assert "app.bc has gfx942 but library.bc has gfx1100" in project.error(LLVM_23, *inputs)
    message = project.error(LLVM_23, "-plugin-opt=mcpu=gfx9-4-generic", inputs[0])
    assert "the link has gfx9-4-generic but app.bc has gfx942" in message


@pytest.mark.parametrize(("gpu", "family"), [("gfx942", "gfx9-4-generic"), ("gfx1100", "gfx11-generic")])
def test_a_library_for_the_family(project, gpu, family):
    library = c_module(project, "library", LIBRARY, "amdgcn", f"-mcpu={family}", version=22)
    app = c_module(project, "app", APP, "amdgcn", f"-mcpu={gpu}", version=22)
    for route in ROUTES:
        linked = project.link(route, library, app)
        assert first_word(linked.path, "k") == 41 and linked.lds_sizes == {"k": 200}
    assert f"library.bc has {family}" in project.error("-plugin-opt=mcpu=gfx90a", library)


def test_libraries_for_no_gpu_are_merged_into_one(project):
    parts = [c_module(project, name, source, version=22) for name, source in [("app", APP), ("library", LIBRARY)]]
    merged = project.prelink("merged.bc", "--lto-emit-llvm", *parts)
    assert "target-cpu" not in run(LLVM / "llvm-dis", merged, "-o", "-")
    assert first_word(project.link(*OPTIONS, merged).path, "k") == 41


def test_only_a_profile_that_the_link_would_apply_is_refused(project):
    (module,) = compile_all(project, ["K k(int *p) { *p = 1; }"])
    for kind in ("ir", "csir"):
        counts = project.write("counts.txt", f":{kind}\nsome_host_function\n1\n1\n100\n")
        run(LLVM / "llvm-profdata", "merge", counts, "-o", project.folder / f"{kind}.profdata")
    assert (
        project.link(*OPTIONS, "-plugin-opt=cs-profile-path=ir.profdata", module).data
        == project.link(*OPTIONS, module).data
    )
    assert "missing.profdata" in project.error(*OPTIONS, "-plugin-opt=cs-profile-path=missing.profdata", module)
    finished = project.hip("finished", SHORT + "K k() {}")
    for option in ["cs-profile-path=csir.profdata", "sample-profile=samples", "cs-profile-generate"]:
        assert "-Xarch_host" in project.error(*OPTIONS, f"-plugin-opt={option}", module)
        project.link(f"-plugin-opt={option}", finished)


def test_the_driver_passes_on_options_that_are_for_the_host(project):
    flags = ["-femulated-tls", "-fveclib=none", "-w"]
    source = project.write("k.cl", "kernel void k(global int *p) { *p = 7; }")
    target = ["--target=amdgcn-amd-amdhsa", "-mcpu=gfx942", "-nogpulib", "-cl-no-stdinc", "-flto", "-O2"]
    run(CLANG, *target, *flags, f"--ld-path={LINKER}", source, "-o", project.output)
    assert Linked(project.output).is_ours and first_word(project.output, "k") == 7


def test_rocm_10s_library_is_found_with_no_option(project):
    """Its library writes the bitcode, with the ident of its compiler, which cannot be installed."""
    library = AMD_LIBLLVMS["10.0"]
    source = """
        target triple = "amdgcn-amd-amdhsa"
        define protected amdgpu_kernel void @k() { ret void }
        !llvm.ident = !{!0}
        !0 = !{!"AMD clang version 23.0.0git (https://github.com/ROCm/llvm-project.git 0123abc)"}
    """
    run(LINKER, f"--llvm={library}", "--lto-emit-llvm", project.module("k", source), "-o", project.folder / "amd.bc")
    expected = project.link(*OPTIONS, f"--llvm={library}", "amd.bc").data
    python = {"PATH": str(Path(sys.executable).parent)}
    assert "set ROCM_PATH" in project.error(*OPTIONS, "amd.bc", env=python)

    for name, folder in [("flat", "lib/llvm/lib"), ("by-release", "core-10.0/lib/llvm/lib")]:
        (project.folder / name / folder).mkdir(parents=True)
        (project.folder / name / folder / "libLLVM.so.23.0git").symlink_to(library)
        assert project.link(*OPTIONS, "amd.bc", env={"ROCM_PATH": str(project.folder / name)}).data == expected
    assert project.link(*OPTIONS, "amd.bc", env=python | {"PYTHONPATH": str(AMD_WHEELS["10.0"])}).data == expected


def test_a_library_that_lacks_some_functions(project):
    """A copy of LLVM 22 stands for a later one: two deprecated functions are gone, and one that we still need."""
    contents = LIBLLVMS[22].read_bytes()
    for name in (b"LLVMParseIRInContext", b"LLVMConstArray", b"LLVMLinkModules2"):
        assert name + b"\0" in contents
        contents = contents.replace(name + b"\0", name.lower() + b"\0", 1)
    library = project.folder / "libLLVM.so"
    library.write_bytes(contents)
    arguments = [*OPTIONS, "--no-codegen-cache", *compile_all(project, ["K k(int *p) { *p = 7; }"])]
    assert project.link(f"--llvm={library}", *arguments).data == project.link(*arguments).data
    assert "no function LLVMLinkModules2" in project.error(f"--llvm={library}", "--split=none", *arguments)
    library.unlink()


def test_gc_keeps_the_coverage_mapping(project):
    coverage = ["-Xclang", "-fprofile-instrument=clang", "-Xclang", "-fcoverage-mapping"]
    source = SHORT + "K k(int *p) { *p = p[1] > 3 ? 1 : p[2]; }"
    options = [OPTIONS[-1], "--gc-sections", "-z", "undefs"]
    module = project.bitcode("k", source, flags=coverage)
    expected = {name for name in project.lto(*options, module).section_names if name.startswith("__llvm_cov")}
    for file in (module, generate_with_23(module, module.with_suffix(".o"))):
        assert len(expected) == 2 and expected <= set(project.link(*options, file).section_names)
