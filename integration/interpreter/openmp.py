"""Loads an OpenMP code object and launches its kernels, as LLVM's offload plugin does.

The plugin knows nothing of a kernel but its name. It reads the execution mode from the kernel's environment in the
code object, so an environment that doesn't match the code makes a launch go wrong here as it would on a GPU.
"""

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .device import Device

MODES = {1: "generic", 2: "SPMD", 3: "made SPMD"}
NO_TEAMS = -1  # the number of teams of a region that is not a `teams` construct
# A real plugin gives more of each. These are enough for the tests, and are quicker.
HEAP_BYTES, STACK_BYTES, DEFAULT_TEAMS, DEFAULT_THREADS = 1 << 20, 4096, 2, 128


class Configuration(NamedTuple):
    """The start of a kernel's environment."""

    uses_generic_state_machine: int
    may_nest: int
    mode: int
    min_threads: int
    max_threads: int
    min_teams: int
    max_teams: int
    reduction_bytes: int
    reduction_slots: int


class OpenMPDevice(Device):
    def __init__(self, path: Path | str) -> None:
        super().__init__(path)
        self.launched: list[str] = []

    def start(self, indirect_functions: dict[int, int]) -> None:
        """Sets up the runtime and runs the constructors. The table leads from host to device addresses."""
        pairs = [struct.pack("<QQ", *pair) for pair in sorted(indirect_functions.items())]
        table = self.allocate(b"".join(pairs))
        self.set_variable("__omp_rtl_device_environment", struct.pack("<4I4Q", 0, 1, 0, 0, 10**8, table, len(pairs), 1))
        self.set_variable(
            "__omp_rtl_device_memory_pool", struct.pack("<QQ", self.allocate(bytes(HEAP_BYTES)), HEAP_BYTES)
        )
        self.run_structors("amdgcn.device.init")

    def stop(self) -> None:
        self.run_structors("amdgcn.device.fini")

    def run_structors(self, kernel: str) -> None:
        if kernel in self.metadata:
            self.launch(kernel, [], 1, 1, stack=STACK_BYTES)

    def set_variable(self, name: str, contents: bytes) -> None:
        self.view(self.symbols[name], len(contents))[:] = contents

    def configuration(self, kernel: str) -> Configuration:
        layout = struct.Struct("<3Bx6i")
        return Configuration(*layout.unpack(self.view(self.symbols[f"{kernel}_kernel_environment"], layout.size)))

    def modes(self) -> dict[str, str]:
        regions = [name for name in self.metadata if name.startswith("__omp_offloading_")]
        return {name: MODES[self.configuration(name).mode] for name in regions}

    def launch_region(self, kernel: str, arguments: Sequence[int], teams: int, threads: int) -> None:
        """`teams` and `threads` are the region's clauses, and are 0 if it has none."""
        configuration = self.configuration(kernel)
        threads = threads if threads > 0 else DEFAULT_THREADS
        if MODES[configuration.mode] == "generic":
            threads += self.kernel(kernel).lanes  # the main thread has a wave to itself
        if configuration.max_threads > 0:
            threads = min(threads, configuration.max_threads)
        partial_results = self.allocate(bytes(configuration.reduction_bytes * configuration.reduction_slots))
        launch_environment = self.allocate(struct.pack("<IIQ", 0, 0, partial_results))
        teams = {NO_TEAMS: 1, 0: DEFAULT_TEAMS}.get(teams, teams)
        self.launch(kernel, [launch_environment, *arguments], teams, threads, stack=STACK_BYTES)
        self.launched.append(kernel)
