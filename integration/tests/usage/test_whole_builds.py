"""Links that run at once share their work and the machine, a team shares a cache, and advice comes when it helps."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

import slow
from hip import OPTIONS, compile_all
from toolchain import rocm
from toolchain.compiler import WITHOUT_ROCM
from toolchain.tools import CLANG, CLANGS, LIBLLVMS, LINKER, attempt, run

ONE_CORE = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]


@pytest.fixture(autouse=True)
def in_project(project, monkeypatch):
    monkeypatch.chdir(project.folder)


@pytest.fixture
def link(project):
    """A command for the shell that compiles several units, each of which takes a while."""
    modules = [slow.module(project, f"m{n}", 15) for n in range(4)]
    return shlex.join(map(str, [LINKER, *OPTIONS, "--split=kernels", *modules]))


def build(*command, before=(), prefix=()):
    finished = attempt(*prefix, LINKER, *before, "--run", *command, timeout=120)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stderr


def compiled(printed):
    return int(re.search(r"(\d+) units? compiled", printed)[1])


def busy_workers(pid):
    """Among the descendants of a process."""
    try:
        tasks = Path(f"/proc/{pid}/task").iterdir()
        children = [child for task in tasks for child in (task / "children").read_text().split()]
        is_worker = "--wild-amdgpu-worker" in Path(f"/proc/{pid}/cmdline").read_text()
        return ({pid} if is_worker and ") R " in Path(f"/proc/{pid}/stat").read_text() else set()).union(
            *map(busy_workers, children)
        )
    except OSError:
        return set()


def test_links_that_run_at_once_compile_each_unit_once(project, link):
    project.write("Makefile", f"all: 1.so 2.so 3.so 4.so\n%.so:\n\t{link} -o $@\n")
    alone = compiled(build("make", "1.so", before=["--codegen-cache=first"]))
    expected = Path("1.so").read_bytes()
    assert alone > 1 and compiled(build("make", "-B", "-j4", before=["--codegen-cache=second"])) <= 1.2 * alone
    assert {path.read_bytes() for path in project.folder.glob("?.so")} == {expected}
    assert not list(Path("second").glob(".*"))


@pytest.mark.parametrize("signal", ["STOP", "KILL"])
def test_a_link_that_is_stopped_or_killed_holds_up_no_other(link, signal):
    """On one core, it has both the build's only seat and a claim on the cache."""
    script = f"""
        {link} -o first.so &
        until ls cache/.wild-amdgpu-claim-*; do kill -0 $! || exit 9; sleep 0.01; done
        kill -{signal} $!
        {link} -o second.so; status=$?
        kill -KILL $!; exit $status
    """
    assert compiled(build("sh", "-c", script, before=["--codegen-cache=cache"], prefix=ONE_CORE)) > 0
    assert Path("second.so").exists()


def test_all_links_together_keep_to_the_cores(project, link):
    project.write("Makefile", f"all: 1.so 2.so 3.so\n%.so:\n\t{link} --no-codegen-cache -o $@\n")
    samples = []
    with subprocess.Popen([*ONE_CORE, LINKER, "--run", "make", "-s", "-j3"]) as make:
        while make.poll() is None:
            samples.append(len(busy_workers(make.pid)))
            time.sleep(0.01)
    busy = sorted(count for count in samples if count != 0)
    # A worker that is ending runs beside the next, so there can be more for a moment.
    assert make.returncode == 0 and busy[len(busy) // 2] == 1


@pytest.mark.parametrize(
    "limit",
    ["ulimit -v 4000000", 'for n in {10..55}; do eval "exec $n</dev/null"; done; ulimit -n 64'],
    ids=["address space", "descriptors"],
)
def test_a_limit_means_fewer_workers(project, limit):
    sources = ["".join(f"K k{n}(int *p) {{ *p += {n}; }} D int g{n} = 1;" for n in range(8))]
    link = [LINKER, *OPTIONS, "--threads=64", "--cut-everywhere", *compile_all(project, sources)]
    finished = attempt("bash", "-c", f'{limit}; exec "$@"', "bash", *link)
    assert (finished.returncode, finished.stderr) == (0, "")


def test_links_that_run_at_once_share_a_limit_on_processes(project):
    [module] = compile_all(project, ["".join(f"K k{n}(int *p) {{ *p += {n}; }}" for n in range(8))])
    # The limit must count only these processes, and doesn't hold for root.
    as_root = ["setpriv", "--reuid=61235", "--regid=61235", "--clear-groups"]
    alone = as_root if os.geteuid() == 0 else ["unshare", "--user"]
    link = shlex.join(
        ["./wild-amdgpu", *OPTIONS, "--threads=32", "--cut-everywhere", "--no-codegen-cache", module.name]
    )
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o777)
        shutil.copy(LINKER, f"{folder}/wild-amdgpu")
        shutil.copy(module, folder)
        Path(folder, "Makefile").write_text(f"all: 1.so 2.so 3.so 4.so\n%.so:\n\t{link} -o $@\n")
        finished = attempt(*alone, "prlimit", "--nproc=20", "make", "-j4", cwd=folder)
    assert (finished.returncode, finished.stderr) == (0, "")


def test_paths_before_run_mean_the_folder_where_it_started(project):
    [module] = compile_all(project, ["K k(int *p) { *p += 1; }"])
    project.link(*OPTIONS, module, "--codegen-cache=from-ci")
    Path("build").mkdir()
    project.write("build/Makefile", f"all:\n\t{LINKER} {' '.join(OPTIONS)} {module}\n")
    project.write("options", "--codegen-cache from-ci -Map=map.txt")
    before = ["--codegen-cache=mine", "@options", "--kernel-report=kernels.json", "--codegen-cache-size=1.5G"]
    assert compiled(build("make", "-C", "build", before=before)) == 0
    assert Path("kernels.json").exists() and Path("map.txt").exists()
    assert sorted(os.listdir("build")) == ["Makefile", "a.out"]


@pytest.mark.parametrize("name", ["not-mounted", "a-file"])
def test_a_shared_cache_that_cannot_be_read_is_named(project, name):
    project.write("a-file", "")
    caches = ["--codegen-cache=mine", f"--codegen-cache={name}"]
    linked = project.link(*OPTIONS, *compile_all(project, ["K k() {}"]), *caches, warns=True)
    assert f"cannot read the cache {name}" in linked.warnings
    assert (
        f"{name} CANNOT BE READ"
        in attempt(LINKER, "--doctor", f"--llvm={LIBLLVMS[22]}", *caches, env={"PATH": ""}).stdout
    )


def test_a_full_disk_loses_the_entries_that_were_used_longest_ago(project):
    link = shlex.join(map(str, [LINKER, *OPTIONS, *compile_all(project, ["K k() {}"]), "--codegen-cache=small"]))
    # The first entry is as old as the others, but someone who cannot write the folder has just read it.
    script = f"""
        mkdir small && mount -t tmpfs -o size=256k none small
        for n in $(seq 64); do head -c 4096 /dev/zero > small/$(printf %064x $n).v1; done
        touch -d '1 year ago' small/*; touch -a small/$(printf %064x 1).v1
        {link}; {link} --why-recompiled; ls small
    """
    finished = attempt("unshare", "-rm", "sh", "-ec", script)
    assert (finished.returncode, finished.stderr) == (0, "")
    assert "units: 0 compiled" in finished.stdout and f"{1:064x}.v1" in finished.stdout


def test_a_full_disk_keeps_its_cache_if_removing_entries_frees_nothing(project):
    link = shlex.join(map(str, [LINKER, *OPTIONS, *compile_all(project, ["K k() {}"]), "--codegen-cache=small/cache"]))
    script = f"""
        mkdir small && mount -t tmpfs -o size=256k none small && mkdir small/cache small/snapshot
        for n in $(seq 64); do head -c 4096 /dev/zero > small/cache/$(printf %064x $n).v1; done
        ln small/cache/* small/snapshot
        {link}; ls small/cache
    """
    finished = attempt("unshare", "-rm", "sh", "-ec", script)
    assert finished.returncode == 0 and "No space left" in finished.stderr
    assert len(finished.stdout.split()) >= 60


def test_a_link_without_a_cap_keeps_to_the_larger_one_that_the_cache_was_given(project):
    link = [*OPTIONS, *compile_all(project, ["K k() {}"]), "--codegen-cache=team"]

    def cap_shown():
        printed = attempt(LINKER, "--doctor", f"--llvm={LIBLLVMS[22]}", link[-1], env={"PATH": ""}).stdout
        return int(re.search(r"entries, \d+ of (\d+) MiB", printed)[1])

    project.link(*link, "--codegen-cache-size=50G")
    project.link(*link)
    assert cap_shown() == 50 << 10
    project.link(*link, "--codegen-cache-size=2G")
    assert cap_shown() == 2 << 10


def test_entries_that_their_writer_has_made_private_are_named(project):
    link = [*OPTIONS, *compile_all(project, ["K k() {}"]), "--codegen-cache=team"]
    project.link(*link)
    for entry in Path("team").iterdir():
        entry.chmod(0)
    # In a user namespace without a mapping, not even root may read them.
    finished = attempt("unshare", "--user", LINKER, *link)
    assert finished.returncode == 0 and re.search("cannot read entries of the cache team.*umask", finished.stderr)


def test_no_advice_after_a_compile_error_or_when_there_was_nothing_to_do(project):
    command = [CLANG, "-c", project.write("a.c", "int broken = ;")]
    assert attempt(LINKER, "--run", *command).stderr == attempt(*command).stderr
    project.write("Makefile", "all:\n")
    assert build("make") == ""
    # Ninja needs as much memory as a compiler to read a large project's rules.
    assert build(sys.executable, "-BS", "-c", "rules = b'x' * 10**8") == ""


@pytest.mark.parametrize(
    ("linking", "other", "name"),
    [
        ("--offload-new-driver", "--no-offload-new-driver", "old"),
        ("--no-offload-new-driver", "--offload-new-driver", "new"),
    ],
)
def test_an_object_from_the_other_driver_is_named(project, linking, other, name):
    clang = [CLANG, *WITHOUT_ROCM, "--offload-arch=gfx942", "-fgpu-rdc"]
    run(*clang, other, "-c", project.write("library.hip", "__device__ int answer() { return 7; }"))
    run(
        *clang,
        linking,
        "-c",
        project.write("app.hip", "__device__ int answer(); __global__ void ask(int *p) { *p = answer(); }"),
    )
    said = attempt(LINKER, "--run", *clang, linking, "--hip-link", "-no-hip-rt", "app.o", "library.o").stderr
    assert "undefined symbol: answer" in said and "app.o has" not in said
    assert re.search(rf"library.o has device code from clang's {name} driver.*again with {linking}\n", said)


def test_a_compiler_that_does_its_own_lto_is_named(project):
    source = project.write("main.c", "int main(int n, char **v) {\n#pragma omp target map(n)\nn *= 3;\nreturn n; }")
    said = build(
        CLANGS[19], "-O2", "-fopenmp", "--offload-arch=gfx90a", *rocm.assemble(project.folder / "rocm"), source
    )
    assert "the compiler did its own LTO" in said and "--cache-kernels" not in said


def test_the_last_line_counts_the_open_kernels(project):
    sources = ["D int f(int); K a(int *p) { *p = f(*p); } K b(int *p) { *p = f(p[1]); } K alone(int *p) { *p = 1; }"]
    outside = project.hip("outside", "__device__ int f(int x) { return x + 1; }")
    said = build(LINKER, *OPTIONS, *compile_all(project, sources), outside)
    assert said.endswith(" from the cache, 2 open kernels\n")
