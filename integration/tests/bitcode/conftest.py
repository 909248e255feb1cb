import pytest


@pytest.fixture(params=["default", "every cut"])
def cuts_everywhere(request, monkeypatch):
    """Runs a test twice. A small program is one closed unit by default, which alone would compare LTO with LTO."""
    is_cut = request.param == "every cut"
    monkeypatch.setenv("WILD_AMDGPU_OPTIONS", "--cut-everywhere" if is_cut else "")
    return is_cut
