"""Real compiler drivers run the linker, with one setting changed."""

import re
import shutil

import pytest

from toolchain import rocm
from toolchain.project import Linked
from toolchain.tools import CLANG, CLANGS, EXAMPLES, LINKER, LLVM, ROOT, attempt, run

SOURCES = [EXAMPLES / "reduce/kernels.hip", EXAMPLES / "reduce/block_sum.hip"]
LDS_SIZES = {"_Z3sumPKfPf": 1024, "_Z9roughnessPKfPf": 3072}
HIP = [LLVM / "clang++", "-nogpuinc", "-nogpulib", "-O2"]


@pytest.mark.parametrize("flags", [[], ["-flto"]])
@pytest.mark.parametrize("route", ["--ld-path", "-fuse-ld=wild-amdgpu", "-fuse-ld=lld"])
def test_opencl(project, aliases, route, flags):
    source = project.write("k.cl", "kernel void k(global int *p) { local int t[64]; t[p[0]] = 1; p[1] = t[p[2]]; }")
    choice = [f"{route}={LINKER}"] if route == "--ld-path" else [route, "-B", aliases]
    run(CLANG, "--target=amdgcn-amd-amdhsa", "-mcpu=gfx942", "-nogpulib", *choice, *flags, source, "-o", project.output)
    linked = Linked(project.output)
    assert linked.is_ours and linked.kernels["k"].lds == 256


@pytest.mark.parametrize("gpu", ["gfx942", "gfx90a:xnack+", "gfx1100"])
@pytest.mark.parametrize("driver", ["--no-offload-new-driver", "--offload-new-driver"])
def test_a_whole_rdc_build(project, aliases, driver, gpu):
    clang = [*HIP, "-fgpu-rdc", f"--offload-arch={gpu}", driver]
    new_way = [f"-Wl,--device-compiler=amdgcn-amd-amdhsa=--ld-path={LINKER}"]
    choice = ["-B", aliases] if "no-" in driver else new_way
    run(*clang, "-g", "-c", *SOURCES, project.write("main.cpp", "int main() {}"), cwd=project.folder)
    choice += ["-Xoffload-linker", "--kernel-report=report.txt"]
    run(*clang, *choice, "--hip-link", "kernels.o", "block_sum.o", "main.o", "-o", "app", cwd=project.folder)
    linked = Linked.inside(project.folder / "app", gpu)
    assert linked.is_ours and linked.lds_sizes == LDS_SIZES
    assert linked.loaded.target.endswith(gpu)
    assert (project.folder / "report.txt").read_text().startswith(f"2 kernels for {gpu}")


@pytest.mark.parametrize("has_device_code", [True, False])
def test_the_old_driver_with_libraries_and_objects_that_have_no_device_code(project, aliases, has_device_code):
    clang = [*HIP, "-fgpu-rdc", "--offload-arch=gfx942", "--no-offload-new-driver"]
    host_only = [
        project.write("main.cpp", "int f(); int main() { return f(); }"),
        project.write("f.cpp", "int f() { return 7; }"),
    ]
    run(*clang, "-c", *SOURCES, *host_only, cwd=project.folder)
    inputs = ["main.o", project.archive("libhost.a", project.folder / "f.o")]
    inputs += ["kernels.o", project.archive("libsum.a", project.folder / "block_sum.o")] * has_device_code
    run(*clang, "-B", aliases, "--hip-link", *inputs, "-o", "app", cwd=project.folder)
    if has_device_code:
        assert Linked.inside(project.folder / "app").lds_sizes == LDS_SIZES
    else:
        assert attempt(project.folder / "app").returncode == 7


def test_device_only_without_rdc(project, aliases):
    source = project.write("both.hip", "".join(f'#include "{it}"\n' for it in SOURCES))
    device_only = ["--offload-arch=gfx942", "--offload-device-only", "--no-gpu-bundle-output", "-save-temps"]
    run(*HIP, *device_only, "-B", aliases, source, "-o", project.output, cwd=project.folder)
    linked = Linked(project.output)
    assert linked.is_ours and linked.lds_sizes == LDS_SIZES


def test_a_host_link_goes_to_the_real_lld(project, aliases, monkeypatch):
    program = project.folder / "program"
    command = [CLANG, "-fuse-ld=lld", "-B", aliases, project.write("main.c", "int main() { return 7; }"), "-o", program]
    monkeypatch.setenv("PATH", f"{aliases}:{LLVM}")
    run(*command)
    assert attempt(program).returncode == 7 and b"Linker: Debian LLD" in program.read_bytes()

    monkeypatch.setenv("PATH", str(aliases))
    message = attempt(aliases / "ld.lld", "-m", "elf_x86_64", "main.o").stderr
    assert "this is a host link (-m elf_x86_64) and there is no real ld.lld" in message


def test_aliases_never_replace_another_linker(project):
    project.write("ld.lld", "precious")
    assert "ld.lld exists and is not wild-amdgpu" in attempt(LINKER, f"--install-aliases={project.folder}").stderr
    assert (project.folder / "ld.lld").read_text() == "precious"


def test_the_readmes_first_rebuild(project, aliases, monkeypatch):
    commands = re.search(r"(?s)```\n(cmake .*?)```", (ROOT / "README.md").read_text())[1]
    shutil.copytree(EXAMPLES / "cmake", project.folder / "integration/examples/cmake")
    root = project.folder / "rocm"
    # This is the LLVM of ROCm 6.4, whose new driver would hand over no bitcode.
    monkeypatch.setenv("HIPCXX", f"{CLANGS[19]}++")
    monkeypatch.setenv("HIPFLAGS", " ".join(rocm.assemble(root)))
    commands = commands.replace("cmake -S", f"cmake -DCMAKE_HIP_COMPILER_ROCM_ROOT={root} -S")

    finished = attempt("bash", "-ec", commands, cwd=project.folder)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert re.findall("device link done, (.*)", finished.stderr) == re.findall("# (.*)", commands)
    assert "LDS: 1024 bytes" in finished.stdout
    linked = Linked.inside(project.folder / "build/block_sums")
    assert linked.is_ours and linked.lds_sizes == {"_Z14sum_of_indexesPf": 1024}


@pytest.mark.parametrize("flags", [[], ["-Clinker-plugin-lto"], ["-Cstrip=debuginfo", "-Clinker=lld"]])
def test_rustc(project, aliases, monkeypatch, flags):
    monkeypatch.setenv("RUSTC_BOOTSTRAP", "1")
    source = project.write(
        "k.rs",
        """
        #![feature(no_core, lang_items, abi_gpu_kernel)]
        #![no_core]
        #[lang = "pointee_sized"] trait PointeeSized {}
        #[lang = "meta_sized"] trait MetaSized: PointeeSized {}
        #[lang = "sized"] trait Sized: MetaSized {}
        #[no_mangle] pub extern "gpu-kernel" fn k() {}
        """,
    )
    flags = [it.replace("=lld", f"={aliases}/lld") for it in flags]
    target = ["--target=amdgcn-amd-amdhsa", "-Ctarget-cpu=gfx942", "--crate-type=cdylib", "-Clto", "-O"]
    run("rustc", *target, f"-Clinker={LINKER}", *flags, source, "-o", project.output)
    linked = Linked(project.output)
    assert linked.is_ours and list(linked.loaded.kernels) == ["k"]
