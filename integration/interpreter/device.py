"""Launches a kernel as the HSA runtime and the command processor would."""

import random
import struct
from collections.abc import Sequence

from .image import Image
from .machine import (
    MAX_SLEEPS,
    Fault,
    field,
)
from .wave import Wave


class Device(Image):
    def launch(
        self, name: str, arguments: Sequence[int], groups: int, group_size: int, dynamic_lds: int = 0, stack: int = 0
    ) -> None:
        """Runs a one-dimensional grid. A kernel with a dynamic stack gets `stack` more bytes for each work-item."""
        kernel, metadata = self.kernel(name), self.metadata[name]
        lds_size = kernel.lds + dynamic_lds
        scratch_size = (kernel.scratch + stack * kernel.dynamic_stack) * (kernel.rsrc2 & 1)
        if group_size > metadata[".max_flat_workgroup_size"] or lds_size > 65536:
            raise Fault(f"cannot launch {group_size} work-items with {lds_size} bytes of LDS")

        hidden = {"block_count_x": groups, "group_size_x": group_size, "dynamic_lds_size": dynamic_lds, "grid_dims": 1}
        hidden |= {f"{what}_{axis}": 1 for what in ("block_count", "group_size") for axis in "yz"}
        slots = metadata.get(".args", [])
        explicit = [slot for slot in slots if not slot[".value_kind"].startswith("hidden_")]
        values = list(zip(explicit, arguments, strict=True))
        values += [(slot, hidden.get(slot[".value_kind"][7:], 0)) for slot in slots if slot not in explicit]
        kernarg = self.allocate(bytes(metadata[".kernarg_segment_size"] + 16))  # a wide load can read past the end
        for slot, value in values:
            self.view(kernarg + slot[".offset"], slot[".size"])[:] = value.to_bytes(slot[".size"], "little")
        sizes = group_size, 1, 1, groups * group_size, 1, 1, scratch_size, lds_size
        packet = self.allocate(struct.pack("<HH3H2x5I8xQ16x", 2, 1, *sizes, kernarg))
        # Private segment buffer, dispatch packet, queue, arguments, dispatch id, flat scratch, private size.
        offered = (0, 4), (packet, 2), (0, 2), (kernarg, 2), (0, 2), (0, 2), (scratch_size, 1)
        enabled = [entry for bit, entry in enumerate(offered) if field(kernel.properties, bit, 1)]
        user = [field(value, 32 * i, 32) for value, words in enabled for i in range(words)]
        user_count = field(kernel.rsrc2, 1, 5)
        if len(user) > user_count:
            raise Fault(f"{len(user)} user SGPRs are enabled, but {user_count} are counted")

        garbage = random.Random(0)
        for group in range(groups):
            lds = bytearray(garbage.randbytes(lds_size))
            ids = [value for axis, value in enumerate((group, 0, 0)) if field(kernel.rsrc2, 7 + axis, 1)]
            waves = []
            for first in range(0, group_size, kernel.lanes):
                wave = Wave(self, kernel, lds, scratch_size, garbage)
                wave.s[: len(user)] = user
                wave.s[user_count : user_count + len(ids)] = ids
                wave.files["v"][0] = list(range(first, first + kernel.lanes))
                wave.put(wave.exec, (1 << min(kernel.lanes, group_size - first)) - 1)
                waves.append(wave)
            run_group(waves)


def run_group(waves: list[Wave]) -> None:
    """A wave that sleeps is waiting for another, so the others get their turns before it goes on."""
    at_barrier: list[Wave] = []
    sleeps = 0
    while waves:
        stops = [(wave.run(), wave) for wave in waves]
        at_barrier += [wave for stop, wave in stops if stop == "s_barrier"]
        waves = [wave for stop, wave in stops if stop == "s_sleep"]
        sleeps = sleeps + 1 if waves else 0
        if sleeps > MAX_SLEEPS:
            raise Fault(f"hang: a wave has slept {MAX_SLEEPS} times")
        if not waves:
            waves, at_barrier = at_barrier, []
