import ctypes
import os

import pytest

pytest.register_assert_rewrite("toolchain.project")

from toolchain.project import Project
from toolchain.tools import LINKER, LLC, ROCM_LIBRARIES, run

# AMD's loader needs a newer one than the system's, which importing Playwright would load.
ctypes.CDLL(str(ROCM_LIBRARIES / "libstdc++.so.6"))


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))
    monkeypatch.setenv("WILD_AMDGPU_CODEGEN", str(LLC))
    return Project(tmp_path)


@pytest.fixture
def aliases(project, monkeypatch):
    """The folder of the documented step. The linker is on PATH too."""
    folder = project.folder / "aliases"
    run(LINKER, f"--install-aliases={folder}")
    monkeypatch.setenv("PATH", os.pathsep.join([str(LINKER.parent), os.environ["PATH"]]))
    monkeypatch.setenv("WILD_AMDGPU_CODEGEN", str(folder / "wild-amdgpu-llc"))
    return folder
