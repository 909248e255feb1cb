"""Runs integer AMDGPU kernels for gfx942 and gfx1100 by interpreting llvm-objdump's disassembly.

A kernel gets the registers, LDS and scratch that its descriptor asks for, and going beyond them is a `Fault`. The
limits are exact, although hardware rounds LDS and scratch up. Whatever a launch does not set starts as garbage.
Waves take turns from barrier to barrier, and memory is instant, so races, wait counts and hazards go unnoticed.
"""

from .device import Device
from .machine import Fault, Unsupported

__all__ = ["Device", "Fault", "Unsupported"]
