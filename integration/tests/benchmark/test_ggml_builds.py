"""The benchmark of builds without -fgpu-rdc runs, and finds real kernels to be those of the plain build."""

import whole_builds


def test_one_small_file_of_ggml(project):
    heading, _, first, _ = whole_builds.all_files(project.folder / "work", ["rope.cu"])
    figures = dict(zip(heading, first, strict=True))
    assert (figures["same kernels"], figures["worse kernels"]) == ("8 of 8", "0")
