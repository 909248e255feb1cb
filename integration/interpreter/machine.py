"""The constants, errors and bit operations that the interpreter shares."""

import struct
from functools import cache

WORD = 0xFFFF_FFFF
MAX_STEPS = 200_000  # how far a wave may go without a barrier
MAX_SLEEPS = 1000  # how often it may sleep without one
LOAD_BASE, HEAP_BASE = 0x7F12_FFFF_E000, 0x7E00_0000_0000  # an image straddles 4 GiB, so that carries matter
SHARED_BASE, PRIVATE_BASE = 1 << 48, 2 << 48  # the flat apertures
VCC, NULL, M0, EXEC = 106, 124, 125, 126  # places in the scalar register file


class Fault(Exception):
    """The kernel, or its code object, did something that it may not."""


class Unsupported(Exception):
    """The interpreter lacks something. This says nothing about the kernel."""


def signed(value: int, bits: int = 32) -> int:
    return ((value + (1 << bits - 1)) & (1 << bits) - 1) - (1 << bits - 1)


def field(value: int, start: int, bits: int) -> int:
    return value >> start & (1 << bits) - 1


def to_float(bits: int) -> float:
    return float(struct.unpack("<f", struct.pack("<I", bits & WORD))[0])


def from_float(value: float) -> int:
    return int.from_bytes(struct.pack("<f", value), "little")


@cache
def lanes_of(mask: int) -> list[int]:
    return [lane for lane in range(64) if mask >> lane & 1]
