"""The check that users run on their GPU. There is none here, so it is tried up to the launch, and with the interpreter."""

import sys

import pytest

from toolchain import rocm
from toolchain.tools import CLANG, HIPCC, LINKER, ROCM_LIBRARIES, ROOT, attempt

INTERPRETER = f"{sys.executable} -m programs.launcher gfx942"


@pytest.fixture
def check(project, monkeypatch):
    flags = rocm.assemble(project.folder / "rocm")
    # Debian's hipcc looks for clang 15 by name, and links a host library of which nothing is needed.
    project.archive("libclang_rt.builtins-x86_64.a")
    (project.folder / "clang++-15").symlink_to(CLANG)
    environment = {"HIP_CLANG_PATH": project.folder, "HIP_PLATFORM": "amd", "ROCM_PATH": project.folder / "rocm"}
    environment |= {"DEVICE_LIB_PATH": project.folder / "rocm/amdgcn/bitcode", "TMPDIR": project.folder}
    for name, value in (environment | {"PYTHONPATH": ROOT / "integration"}).items():
        monkeypatch.setenv(name, str(value))
    # Debian's HIP runtime is too old to set a stack size, so the programs get conda-forge's.
    flags += [
        f"-L{rocm.LIBRARIES}",
        f"-Wl,--allow-shlib-undefined,--disable-new-dtags,-rpath,{rocm.LIBRARIES}:{ROCM_LIBRARIES}",
    ]
    hipcc = " ".join([str(HIPCC), *flags, f"-L{project.folder}"])
    # This seed gives one of the smallest programs.
    options = [f"--hipcc={hipcc}", f"--linker={LINKER}", "--gpu=gfx942", "--first=1", "--count=1"]
    return lambda *more: attempt(sys.executable, "-m", "wild_amdgpu_check", *options, *more)


def test_right_answers_and_a_wrong_one(project, check):
    # The last link's first answer is spoilt.
    launcher = project.write("launcher", f'{INTERPRETER} "$@" | case $1 in *1) sed "1s/^/1/";; *) cat;; esac')
    finished = check(f"--launcher=sh {launcher}")
    *outcomes, kept, total = finished.stdout.splitlines()
    assert [line.partition(": ")[2] for line in outcomes] == ["right", "right", "wrong answer"], finished.stdout
    assert finished.returncode == 1 and "0 right, 1 wrong" in total
    assert list(project.folder.glob("*/file0.hip")) == [project.folder / kept.split()[-1] / "file0.hip"]


def test_without_a_gpu_nothing_passes(check, monkeypatch):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "-1")
    finished = check()
    assert finished.returncode == 2 and finished.stdout.count("hipMalloc: ") == 3, finished.stdout + finished.stderr


@pytest.mark.parametrize(
    "fault, status, message",
    [
        ("none", 0, "2 right"),
        ("all-links-of-one-program", 2, "1 right, 0 wrong"),
        ("control-and-cuts", 1, "2 wrong"),
        ("no-bitcode", 2, "no sign that wild-amdgpu compiled it"),
        ("control-is-ours", 2, "linker is wild-amdgpu"),
    ],
)
def test_only_a_whole_check_passes(project, monkeypatch, fault, status, message):
    """The tools are scripts, and each program prints 7 where it is right."""
    scripts = {
        "cxx": 'for output; do :; done; printf "#!/bin/sh\\necho 7\\n" > $output; chmod +x $output',
        "hipcc": f"""{project.folder}/cxx "$@"; for output; do :; done
            if [ $FAULT = control-is-ours ]; then echo "# , in wild-amdgpu 1" >> $output; fi
            case $FAULT:$PWD/$output in all-links*check-2-*|control-and-cuts*/control|control-and-cuts*/ours1)
                echo "echo 8" >> $output;; esac""",
        "linker": """[ -z "$WILD_AMDGPU_OPTIONS" ] || exit 1
            while [ $1 != --run ]; do shift; done; shift; "$@"; for output; do :; done
            echo "# , in wild-amdgpu 1" >> $output
            [ $FAULT = no-bitcode ] || echo "1 device link done, 2 units compiled, 0 from the cache" >&2""",
    }
    for name, text in scripts.items():
        project.write(name, f"#!/bin/sh\n{text}\n").chmod(0o755)
    for name, value in {"FAULT": fault, "TMPDIR": project.folder, "WILD_AMDGPU_OPTIONS": "--split=none"}.items():
        monkeypatch.setenv(name, str(value))
    tools = {"host-compiler": "cxx", "hipcc": "hipcc", "linker": "linker"}
    options = [f"--{option}={project.folder / name}" for option, name in tools.items()]
    command = [sys.executable, "-m", "wild_amdgpu_check", *options, "--first=1", "--count=2"]
    finished = attempt(*command, cwd=ROOT / "integration")
    printed = finished.stdout + finished.stderr
    assert finished.returncode == status and message in printed, printed


def test_an_old_python_is_told_what_it_needs():
    pretence = "import sys; sys.version_info = (3, 9); import wild_amdgpu_check"
    finished = attempt(sys.executable, "-c", pretence, cwd=ROOT / "integration")
    assert finished.returncode == 2 and "needs Python 3.10" in finished.stderr


def test_a_missing_compiler_is_named(check):
    finished = check("--hipcc=no-such-hipcc")
    assert finished.returncode == 2 and "cannot find the program 'no-such-hipcc'" in finished.stderr
