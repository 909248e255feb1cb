import ctypes
import os

import pytest

pytest.register_assert_rewrite("toolchain.project")

from toolchain.project import Project
from toolchain.tools import LINKER, ROCM_LIBRARIES, run

# AMD's loader needs a newer one than the system's, which importing Playwright would load.
ctypes.CDLL(str(ROCM_LIBRARIES / "libstdc++.so.6"))


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))
    for name in ("WILD_AMDGPU_LLVM", "ROCM_PATH", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    return Project(tmp_path)


@pytest.fixture
def aliases(project, monkeypatch):
    """The folder of the documented step. The linker is on PATH too."""
    folder = project.folder / "aliases"
    run(LINKER, f"--install-aliases={folder}")
    monkeypatch.setenv("PATH", os.pathsep.join([str(LINKER.parent), os.environ["PATH"]]))
    return folder
