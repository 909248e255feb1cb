import pytest

pytest.register_assert_rewrite("toolchain.project")

from toolchain.project import Project  # noqa: E402


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
