"""An OpenMP kernel is known by its function, file and line, and is still known when it has moved."""

import json

from toolchain import openmp

PARALLEL = "#pragma omp target teams distribute parallel for is_device_ptr(p)\nfor (int i = 0; i < 99; i++) {{ {} }}\n"
STAY_GENERIC = "-openmp-opt-disable-spmdization"
GENERIC = """#pragma omp target is_device_ptr(p)
    { p[0] = p[1]; _Pragma("omp parallel for") for (int i = 0; i < 99; i++) p[i] = i; }
"""


def link(project, header, regions, *options):
    # As an editor's, this save gives the file another inode.
    text = f"{header}void step(int *p) {{\n{''.join(regions)}}}"
    source = project.write("new.cpp", text).replace(project.folder / "a.cpp")
    inputs = [openmp.device_bitcode(source, "gfx942", ["-O2", "-mllvm", STAY_GENERIC]), openmp.runtime_22("gfx942")]
    finished = project.attempt("-shared", "-plugin-opt=mcpu=gfx942", *inputs, "--kernel-report=r.json", *options)
    return finished, json.loads((project.folder / "r.json").read_text())


def test_a_region_that_moves_and_falls_back_to_generic_mode(project):
    light, heavy = PARALLEL.format("p[i] = i;"), PARALLEL.format("volatile int a[50]; a[p[i]] = 1; p[i] = a[i];")
    finished, report = link(project, "", [heavy, light], "--why-kernel=step", "--kernel-report=before.json")
    assert [(it["demangled_name"], it["object"], it["execution_mode"]) for it in report["kernels"]] == [
        (f"step(int*) [target region, line {line}]", "a.cpp", "spmd") for line in (2, 4)
    ]
    assert finished.stdout.count("execution mode: SPMD") == 2
    assert [it["declared_lds"] for it in report["kernels"] if it["lds_bytes"] == 0] == [[], []]
    project.output.rename(project.folder / "before.so")

    # The first region moves onto the line of the second, and then another comes before both.
    _, report = link(project, "\n\n", [heavy, light], "--kernel-baseline=before.json")
    assert (report["comparison"]["changed"], report["comparison"]["unchanged"]) == ([], 2)
    _, report = link(
        project, "", [PARALLEL.format("p[i] = p[i + 1] / p[9];"), heavy, light], "--kernel-baseline=before.so"
    )
    assert (report["comparison"]["added"], report["comparison"]["unchanged"]) == (
        ["step(int*) [target region, line 2]"],
        2,
    )

    options = ["--kernel-baseline=before.so", "--fail-on-regression", f"-plugin-opt={STAY_GENERIC}"]
    finished, report = link(project, "\n", [heavy, GENERIC], *options)
    assert finished.returncode == 1 and report["kernels"][1]["execution_mode"] == "generic"
    assert "step(int*) [target region, line 5] (a.cpp): execution mode: SPMD -> generic" in finished.stderr


def test_a_fortran_program_is_its_own_baseline(project):
    source = """
        module heat
        contains
          subroutine step(a)
            integer :: a(99), i
            !$omp target teams distribute parallel do map(a)
            do i = 1, 99
              a(i) = i
            end do
          end subroutine
        end module
        program main
          use heat
          integer :: a(99)
          call step(a)
        end program
    """
    program = openmp.Program([project.write("heat.f90", source)])
    program.link()
    printed = program.link("--kernel-baseline=program", "--fail-on-regression", "--kernel-report=-").stdout
    assert "1 unchanged" in printed and "same code: 1 of 1" in printed
    assert "kernel heat::step [target region, line 6] (heat" in printed and "execution mode: SPMD" in printed
