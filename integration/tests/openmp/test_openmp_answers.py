"""Programs that are built under --run, and whose regions run in the interpreter, print what they do without OpenMP."""

from programs import openmp
from programs.openmp_routes import build, differences, link_with_19, outcome
from toolchain.tools import LIBLLVMS

WITHOUT_POINTERS = ["reduction over teams", "reduction over threads", "made SPMD by the link", "generic", "serial"]
WITHOUT_POINTERS += ["set by the host", "constructed"]


def test_cxx_regions_give_the_hosts_answers_and_lose_no_spmd(project):
    program = build(project.folder, openmp.cxx(1, [*WITHOUT_POINTERS, "indirect", "pointer through memory"], files=1))
    program.link(by_us=False)
    whole = outcome(program)
    said = program.link().stderr
    split = outcome(program)
    assert differences(program.answer_without_openmp(), whole, split) == []
    assert set(split.modes.values()) == {"generic", "SPMD", "made SPMD"}
    assert "4 kernels are compiled together" in said and "part0.cpp" in said


def test_fortran_modules_give_the_hosts_answers(project):
    program = build(project.folder, openmp.fortran(1, list(openmp.FORTRAN_REGIONS), files=1), "gfx1100")
    program.link("--split=none")
    whole = outcome(program)
    program.link()
    assert differences(program.answer_without_openmp(), whole, outcome(program)) == []


def test_nested_regions_keep_their_registers_and_llvm_19_finds_its_kernels(project):
    """The runtime's function calls itself here, although it is `norecurse`."""
    program = build(project.folder, openmp.cxx(0, ["nested", "made SPMD by the link"], files=1))
    program.link()
    expected = program.answer_without_openmp()
    for got in outcome(program), outcome(program, link_with_19(program, LIBLLVMS[19])):
        assert got.printed == expected
        assert sorted(got.modes.values()) == ["SPMD", "made SPMD"]
