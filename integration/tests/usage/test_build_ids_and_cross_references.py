"""--build-id and --cref, beside ld.lld's."""

import re

import pytest

from hip import OPTIONS, compile_all
from toolchain.tools import LLD_22, LLVM, run


@pytest.mark.parametrize("style", ["", "=fast", "=md5", "=sha1", "=tree", "=uuid", "=0x00c0ffee"])
def test_a_build_id_has_ld_llds_length_and_follows_the_contents(project, style):
    def build_id(link, value):
        linked = link(f"--build-id{style}", project.assembly("data", f".data\n.long {value}\n"))
        return re.search(r"Build ID: (\w+)", run(LLVM / "llvm-readelf", "--notes", linked.path))[1]

    first, again, other = (build_id(project.link, value) for value in (1, 1, 2))
    assert len(first) == len(build_id(project.lto, 1))
    assert (first == again, first == other) == (style != "=uuid", "0x" in style)


def test_cref_prints_ld_llds_table_or_adds_it_to_the_map(project):
    project.assembly("user", ".data\n.globl user\n.weak absent, both\nuser: .quad _Z4usedi, absent\nboth: .long 0\n")
    project.assembly("definer", ".data\n.globl _Z4usedi, both\n_Z4usedi: .quad user\nboth: .long 1\n")
    arguments = ["--cref", "-z", "undefs", "user.o", "definer.o"]
    expected = run(*LLD_22, "-shared", *arguments, cwd=project.folder)
    assert "used(int)" in expected and project.link(*arguments).printed == expected
    assert project.link(*arguments, "-Map=map").printed == ""
    assert (project.folder / "map").read_text().endswith(expected)


def test_cref_names_the_modules_of_bitcode(project):
    modules = compile_all(project, ["D int f(); K k(int *p) { *p = f(); }", "D int f() { return 1; }"])
    assert re.search(r"(?m)^f\(\) +m1.bc\n +m0.bc$", project.link(*OPTIONS, "--cref", *modules).printed)


def test_whole_program_visibility_is_not_ignored_in_silence(project):
    linked = project.link(*OPTIONS, "--lto-whole-program-visibility", *compile_all(project, ["K k() {}"]), warns=True)
    assert "virtual calls" in linked.warnings
