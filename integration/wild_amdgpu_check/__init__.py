"""Generated HIP programs, and a check of the linker on a real GPU. It is installed with the linker, so it needs only Python."""

import sys

# The wheel installs on any Python, since the linker needs none, and a cluster's own is often too old for the rest.
if sys.version_info < (3, 10):  # noqa: UP036
    print("wild_amdgpu_check needs Python 3.10 or later; install the wheel in an environment of one", file=sys.stderr)
    sys.exit(2)
