"""Installed outside the checkout, the linker links the README's example."""

import os
import re
import shutil
import sys

import pytest

from hip import OPTIONS, amd_bitcode
from toolchain.project import Linked
from toolchain.tools import EXAMPLES, LINKER, LLVM, ROOT, attempt, run

# These tests make unoptimised builds, which take the same route in a third of the time, and share what they can.
SHARED_TARGET = ["--target-dir", ROOT / "target"]
# For the builds that can share nothing.
BUILT_ONCE = {"CARGO_PROFILE_DEV_DEBUG": "false", "CARGO_INCREMENTAL": "0"}


def assert_links_the_example(project, linker):
    for pattern in ("reduce/*.o", "reduce/*.bc"):
        run(linker, "-shared", "-plugin-opt=mcpu=gfx942", *EXAMPLES.glob(pattern), "-o", project.output)
        assert sorted(Linked(project.output).lds_sizes.values()) == [1024, 3072]


@pytest.fixture
def checkout(project):
    """A repository that holds the work tree as it is now."""
    folder = project.folder / "checkout"
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m."],
    ):
        run("git", *command, cwd=folder)
    return folder


def test_cargo_install_from_git(project, checkout):
    run(
        "cargo",
        "install",
        "--debug",
        *SHARED_TARGET,
        "--locked",
        "--git",
        checkout.as_uri(),
        "wild-amdgpu",
        "--root",
        project.folder,
        cwd=project.folder,
    )
    assert_links_the_example(project, project.folder / "bin/wild-amdgpu")


VENDORED = """
    [source.crates-io]
    replace-with = "vendored"
    [source.vendored]
    directory = "vendor"
"""
TOOLCHAIN_MANIFEST = """
    package = { name = "toolchain", edition = "2024" }
    dependencies = { wild-amdgpu = { version = "*", default-features = false } }
    workspace = {}
"""
TOOLCHAIN = """
    fn main() {
        let link = std::env::args().skip(1).fold(wild_amdgpu::Link::new(), |link, path| link.path(path));
        match link.run() {
            Ok(linked) => std::fs::write("out.hsaco", linked.code_object).unwrap(),
            Err(error) => println!("{error}"),
        }
    }
"""


def test_the_packages_verify_and_build_offline_without_default_features(project, checkout):
    run("cargo", "package", "--workspace", "--locked", *SHARED_TARGET, cwd=checkout)
    toolchain = project.folder / "toolchain"
    run("cargo", "vendor", "--locked", toolchain / "vendor", cwd=checkout)
    shutil.rmtree(checkout)
    for name in ("wild-amdgpu", "wild-amdgpu-libwild"):
        package = f"{name}-{run(LINKER, '--version').split()[1]}"
        shutil.unpack_archive(SHARED_TARGET[1] / f"package/{package}.crate", toolchain / "vendor", "gztar")
        assert all((toolchain / "vendor" / package / file).is_file() for file in ("NOTICE", "LICENSE-MIT"))
        project.write(f"toolchain/vendor/{package}/.cargo-checksum.json", '{"files": {}}')

    for name, text in {
        ".cargo/config.toml": VENDORED,
        "Cargo.toml": TOOLCHAIN_MANIFEST,
        "src/main.rs": TOOLCHAIN,
    }.items():
        (toolchain / name).parent.mkdir(exist_ok=True)
        project.write(f"toolchain/{name}", text)
    started = project.folder / "started"
    trace = ["strace", "--follow-forks", "--seccomp-bpf", "--trace=execve", "-o", started]
    environment = os.environ | BUILT_ONCE | {"CARGO_HOME": str(toolchain / "empty")}
    run(*trace, "cargo", "build", "--offline", cwd=toolchain, env=environment)
    assert "build-script-build" in started.read_text() and '"metadata"' not in started.read_text()
    assert "mimalloc" not in (toolchain / "Cargo.lock").read_text()

    program = toolchain / "target/debug/toolchain"
    assert b"--wild-amdgpu-worker" not in program.read_bytes() and b"Usage: wild-amdgpu" not in program.read_bytes()
    assert run(program, *EXAMPLES.glob("reduce/*.o"), cwd=project.folder) == ""
    assert sorted(Linked(project.output).lds_sizes.values()) == [1024, 3072]
    assert 'feature "bitcode"' in run(program, *EXAMPLES.glob("reduce/*.bc"))


def test_the_wheel_and_the_tarball(project):
    wheel, tarball = run(ROOT / "integration/make-release", project.folder, "dev", env=os.environ | BUILT_ONCE).split()
    environment = project.folder / "environment"
    run(sys.executable, "-m", "venv", environment)
    run(environment / "bin/pip", "install", f"{wheel}[rocm64]")
    linker = environment / "bin/wild-amdgpu"
    versions = re.findall(r"GLIBC_2\.(\d+)", run(LLVM / "llvm-readelf", "--version-info", linker))
    assert "manylinux_2_28" in wheel and max(map(int, versions)) <= 28

    # With nothing on the path there is no Rust, and no Python to ask where AMD's LLVM is.
    bare = {"PATH": "", "XDG_CACHE_HOME": os.environ["XDG_CACHE_HOME"]}
    module = amd_bitcode(project)
    run(linker, *OPTIONS, module, "-o", project.output, env=bare)
    assert list(Linked(project.output).kernels) == ["k"]
    assert "rocm-llvm-python" in project.error(*OPTIONS, module, env=bare)
    doctor = attempt(linker, "--doctor", env=bare)
    assert re.search(f"{re.escape(str(environment))}.*\n +links a trial kernel", doctor.stdout), doctor.stdout
    assert "no compiler was found" in doctor.stderr
    check = [environment / "bin/python", "-m", "wild_amdgpu_check"]
    assert "cannot find the program 'hipcc'" in attempt(*check, env=bare, cwd=project.folder).stderr

    shutil.unpack_archive(tarball, project.folder / "unpacked")
    (programs,) = project.folder.glob("unpacked/*/bin")
    assert (programs / "wild-amdgpu").read_bytes() == linker.read_bytes()
    for name in ("wild-amdgpu", "lld", "ld.lld", "ld.wild-amdgpu"):
        assert_links_the_example(project, programs / name)
    for name in ("README.md", "CHANGELOG.md", "docs/usage.md", "integration/examples/cmake/CMakeLists.txt"):
        assert (programs.parent / name).read_text() == (ROOT / name).read_text()
    sources = {path.name for path in (ROOT / "integration/wild_amdgpu_check").glob("*.*")}
    assert sources == {path.name for path in programs.parent.glob("wild_amdgpu_check/*.*")}


def test_the_readmes_first_command(project):
    command = re.search(r"(?s)```sh\n(.*?)```", (ROOT / "README.md").read_text())[1]
    printed = run("bash", "-ec", command.replace("app.hsaco", str(project.output)), cwd=ROOT)
    assert Linked(project.output).lds_sizes["_Z9roughnessPKfPf"] == 3072 and "LDS: 3072 bytes" in printed
