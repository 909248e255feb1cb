"""Generated HIP programs, and a check of the linker on a real GPU. It is installed with the linker, so it needs only Python."""
