"""`--run` puts the linker into real builds, and `--doctor` says whether it can."""

import os
import re
import shutil
import signal
import subprocess

import pytest

from toolchain import rocm
from toolchain.project import Linked
from toolchain.tools import CLANG, CLANGS, EXAMPLES, HIPCC, LIBLLVMS, LINKER, LLVM, ROOT, RUST_SOURCE, attempt, run

REDUCE = [EXAMPLES / "reduce/kernels.hip", EXAMPLES / "reduce/block_sum.hip"]


def build(*command, **options):
    """The counts of links, of units compiled and of units from the cache."""
    finished = attempt(LINKER, "--run", *command, **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    counts = re.search(r"(\d+) device links? done, (\d+) units? compiled, (\d+) from the cache\n$", finished.stderr)
    assert counts, finished.stderr
    return tuple(map(int, counts.groups()))


@pytest.mark.parametrize(
    ("version", "flags"),
    [(22, ["--no-offload-new-driver"]), (22, ["--offload-new-driver"]), (23, ["--no-offload-new-driver"])],
)
def test_clang(project, monkeypatch, version, flags):
    # conda-forge's clang 23 comes without the tools that bundle code, or the new driver's linker wrapper.
    monkeypatch.setenv("PATH", f"{LLVM}:{os.environ['PATH']}")
    clang = [CLANGS[version], "-nogpuinc", "-nogpulib", "-O2", "-fgpu-rdc", "--offload-arch=gfx942", *flags]
    run(*clang, "-c", *REDUCE, project.write("main.cpp", "int main() {}"), cwd=project.folder)
    link = [*clang, "--hip-link", "kernels.o", "block_sum.o", "main.o", "-lamdhip64", "-L/usr/lib/x86_64-linux-gnu"]
    link += ["-Wl,--allow-shlib-undefined", "-o", "app"]
    assert [build(*link, cwd=project.folder) for _ in range(2)] == [(1, 2, 0), (1, 0, 2)]
    linked = Linked.inside(project.folder / "app")
    assert linked.is_ours and sorted(linked.lds_sizes.values()) == [1024, 3072]


def test_hipcc(project, monkeypatch):
    flags = rocm.assemble(project.folder / "rocm")
    # Debian's hipcc looks for clang 15 by name, and links a host library of which nothing is needed.
    project.archive("libclang_rt.builtins-x86_64.a")
    (project.folder / "clang++-15").symlink_to(CLANG)
    for name, value in {
        "HIP_CLANG_PATH": project.folder,
        "HIP_PLATFORM": "amd",
        "ROCM_PATH": project.folder / "rocm",
    }.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("DEVICE_LIB_PATH", str(project.folder / "rocm/amdgcn/bitcode"))
    sources = [EXAMPLES / "cmake/main.hip", EXAMPLES / "cmake/block_sum.hip"]
    command = [HIPCC, *flags, "-L.", "-fgpu-rdc", "--offload-arch=gfx90a", *sources, "-o", "app"]
    assert build(*command, cwd=project.folder)[0] == 1
    linked = Linked.inside(project.folder / "app", "gfx90a")
    assert linked.is_ours and linked.lds_sizes == {"_Z14sum_of_indexesPf": 1024}


def test_cmake_with_two_gpus_and_an_edit(project, monkeypatch):
    source, output = project.folder / "source", project.folder / "build"
    shutil.copytree(EXAMPLES / "cmake", source)
    other = "#include <hip/hip_runtime.h>\n__global__ void fill(int *p) {{ p[threadIdx.x] = {}; }}"
    project.write("source/fill.hip", other.format(1))
    plain = (source / "CMakeLists.txt").read_text().replace("-fgpu-rdc", "-fgpu-rdc --offload-new-driver")
    project.write("source/CMakeLists.txt", plain + "target_sources(block_sums PRIVATE fill.hip)")
    flags = " ".join(rocm.assemble(project.folder / "rocm"))
    settings = {"COMPILER": LLVM / "clang++", "ARCHITECTURES": "gfx90a;gfx1100", "FLAGS": flags}
    settings["COMPILER_ROCM_ROOT"] = project.folder / "rocm"
    definitions = [f"-DCMAKE_HIP_{name}={value}" for name, value in settings.items()]
    run("cmake", "-S", source, "-B", output, "-DCMAKE_BUILD_TYPE=Release", *definitions)

    monkeypatch.setenv("WILD_AMDGPU_OPTIONS", f"--kernel-report={project.folder}/{{gpu}}.txt")
    links, units, cached = build("cmake", "--build", output)
    assert (links, cached) == (2, 0)
    project.write("source/fill.hip", other.format(2))
    assert build("cmake", "--build", output) == (2, 2, units - 2)
    for gpu in ("gfx90a", "gfx1100"):
        assert Linked.inside(output / "block_sums", gpu).lds_sizes == {"_Z14sum_of_indexesPf": 1024, "_Z4fillPi": 0}
        assert (project.folder / f"{gpu}.txt").read_text().startswith(f"2 kernels for {gpu}")


def test_openmp_with_a_function_in_another_file(project):
    declaration = "#pragma omp declare target\nint triple(int n){}\n#pragma omp end declare target\n"
    main = "int main(int n, char **v) {\n#pragma omp target parallel for map(n)\n"
    main += "for (int i = 0; i < 1; i++) n = triple(n);\nreturn n; }"
    sources = [project.write("main.c", declaration.format(";") + main)]
    sources.append(project.write("triple.c", declaration.format("{ return 3 * n; }")))
    command = [
        CLANGS[19],
        "-O2",
        "-fopenmp",
        "--offload-arch=gfx90a",
        *rocm.assemble(project.folder / "rocm"),
        *sources,
    ]

    def code_object(program):
        run(LLVM / "llvm-objcopy", "-Obinary", "--only-section=.llvm.offloading", program, project.output)
        packed = project.output.read_bytes()
        project.output.write_bytes(packed[packed.index(b"\x7fELF") :])
        return Linked(project.output)

    run(*command, "-o", project.folder / "theirs")
    assert build(*command, "-o", project.folder / "ours")[0] == 1
    theirs, ours = code_object(project.folder / "theirs"), code_object(project.folder / "ours")
    assert ours.is_ours and not theirs.is_ours and len(ours.kernels) == 1
    assert ours.lds_sizes == theirs.lds_sizes and ours.loaded.variables.keys() == theirs.loaded.variables.keys()


def test_opencl_with_printf_in_two_files(project):
    sources = [project.write("k.cl", 'void say(int); kernel void k(int n) { printf("first %d", n); say(n); }')]
    sources.append(project.write("say.cl", 'void say(int n) { printf("second %d", n); }'))
    flags = rocm.assemble(project.folder / "rocm")[:1]
    # LLVM calls this only once it generates code, by when clang has dropped the device library's.
    allocator = "global char *__printf_alloc(uint n) { return ((global char *constant *)__builtin_amdgcn_implicitarg_ptr())[9]; }"
    sources.append(project.write("allocator.cl", allocator))
    command = [CLANG, "--target=amdgcn-amd-amdhsa", "-mcpu=gfx942", "-O2", "-flto", *flags, *sources]
    assert build(*command, "-o", project.output)[0] == 1
    linked = Linked(project.output)
    formats = linked.metadata_notes[0]["amdhsa.printf"]
    assert {it.split(":")[-1] for it in formats} == {"first %d", "second %d"}
    assert len({it.split(":")[0] for it in formats}) == len(formats)
    assert "hidden_printf_buffer" in {it[".value_kind"] for it in linked.kernels["k"].metadata[".args"]}


@pytest.mark.parametrize("profile", ["debug", "release"])
def test_rust_gets_the_lds_of_a_hip_function(project, monkeypatch, profile):
    monkeypatch.setenv("RUSTC_BOOTSTRAP", "1")
    # Without rustup's rust-src component, this is the only way to say where `core` is.
    monkeypatch.setenv("__CARGO_TESTS_ONLY_SRC_ROOT", str(RUST_SOURCE))
    target = ROOT / f"target/rust-example-{profile}"
    options = ["--target-dir", target, *["--release"] * (profile == "release")]
    run("cargo", "clean", "--package=sum-of-squares", *options, cwd=EXAMPLES / "rust")
    assert build("cargo", "build", *options, cwd=EXAMPLES / "rust")[0] == 1
    linked = Linked(target / f"amdgcn-amd-amdhsa/{profile}/sum_of_squares.elf")
    assert linked.is_ours and linked.loaded.kernels["sum_of_squares"].lds == 1024
    if profile == "release":
        run("cargo", "clippy", *options, "--", "-Dwarnings", cwd=EXAMPLES / "rust")


def test_a_host_link_is_unchanged(project):
    command = [CLANG, "-fuse-ld=lld", project.write("main.c", "int main() { return 7; }"), "-o"]
    run(*command, project.folder / "plain")
    finished = attempt(LINKER, "--run", *command, project.folder / "wrapped")
    assert finished.returncode == 0 and "no device link reached wild-amdgpu" in finished.stderr
    assert (project.folder / "wrapped").read_bytes() == (project.folder / "plain").read_bytes()


def test_the_status_and_signals_are_passed_on(project):
    assert attempt(LINKER, "--run", "sh", "-c", "exit 42").returncode == 42
    assert attempt(LINKER, "--run", "sh", "-c", "kill -TERM $$").returncode == -signal.SIGTERM
    script = "trap 'exit 9' TERM; echo ready; while :; do sleep 0.05; done"
    with subprocess.Popen([LINKER, "--run", "sh", "-c", script], stdout=subprocess.PIPE) as wrapper:
        wrapper.stdout.readline()
        wrapper.terminate()
        assert wrapper.wait() == 9


def test_the_doctor(project):
    printed = run(LINKER, "--doctor", env=os.environ | {"PATH": f"{LLVM}:/usr/bin"})
    assert re.search(r"llvm-22/bin/clang: .*\n    uses .*libLLVM.so.22.1\n    links a trial kernel through", printed)
    assert re.search(r"libLLVM.so.22.1\n    links a trial kernel\n", printed)
    assert f"{project.folder}/user-cache/wild-amdgpu: 0 entries" in printed
    assert "links a trial kernel" in run(LINKER, f"--llvm={LIBLLVMS[23]}", "--doctor", env={"PATH": str(LLVM)})
    finished = attempt(LINKER, f"--llvm={project.write('libLLVM.so', 'no')}", "--doctor", env={"PATH": ""})
    assert finished.returncode == 1 and "UNUSABLE" in finished.stdout and "Install your compiler's" in finished.stderr


def test_a_build_that_hands_over_only_finished_objects_is_told_how_to_gain(project):
    finished = project.hip("whole", "__global__ void k() {}", whole_program=True)
    for inputs, is_told in [([finished], True), ([EXAMPLES / "reduce/block_sum.o"], False)]:
        said = attempt(LINKER, "--run", LINKER, "-shared", *inputs, "-o", project.output).stderr
        assert ("--cache-kernels" in said) == is_told and "1 device link done" in said


def test_a_slow_bundler_is_named(project):
    """The times of the driver's temporary objects stand in for a slow bundler."""
    inputs = [shutil.copy(EXAMPLES / f"reduce/{it}.o", project.folder) for it in ("kernels", "block_sum")]
    os.utime(inputs[0], (0, os.stat(inputs[1]).st_mtime - 60))
    link = [LINKER, "-shared", "-plugin-opt=-amdgpu-internalize-symbols", *inputs, "-o", project.output]
    said = attempt(LINKER, "--run", *link, env=os.environ | {"TMPDIR": str(project.folder)}).stderr
    assert "bundler took at least 60.0 s" in said and "--offload-new-driver" in said
