"""Installed outside the checkout, the linker links the README's example."""

import re
import shutil

import pytest

from toolchain.project import Linked
from toolchain.tools import EXAMPLES, ROOT, run

# An unoptimised build takes the same route in a third of the time.
INSTALL = ["cargo", "install", "--debug", "--target-dir", ROOT / "target/install"]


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
    run(*INSTALL, "--locked", "--git", checkout.as_uri(), "wild-amdgpu", "--root", project.folder, cwd=project.folder)
    assert_links_the_example(project, project.folder / "bin/wild-amdgpu")


def test_cargo_install_from_packages(project, checkout):
    run("cargo", "package", "--workspace", "--no-verify", cwd=checkout)
    for crate in checkout.glob("target/package/*.crate"):
        shutil.unpack_archive(crate, project.folder, "gztar")
    shutil.rmtree(checkout)
    linker, libwild = sorted(project.folder.glob("wild-amdgpu-*"))
    assert (libwild / "NOTICE").is_file() and (linker / "LICENSE-MIT").is_file()
    # This stands in for a registry that has the second crate.
    patch = f'patch.crates-io.wild-amdgpu-libwild.path="{libwild}"'
    run(*INSTALL, "--config", patch, "--path", linker, "--root", project.folder, cwd=project.folder)
    assert_links_the_example(project, project.folder / "bin/wild-amdgpu")


def test_the_release_tarball(project):
    shutil.unpack_archive(run(ROOT / "integration/make-release", project.folder).strip(), project.folder / "unpacked")
    (programs,) = project.folder.glob("unpacked/*/bin")
    for name in ("wild-amdgpu", "lld", "ld.lld", "ld.wild-amdgpu"):
        assert_links_the_example(project, programs / name)


def test_the_readmes_first_command(project):
    command = re.search(r"(?s)```sh\n(.*?)```", (ROOT / "README.md").read_text())[1]
    printed = run("bash", "-ec", command.replace("app.hsaco", str(project.output)), cwd=ROOT)
    assert Linked(project.output).lds_sizes["_Z9roughnessPKfPf"] == 3072 and "LDS: 3072 bytes" in printed
