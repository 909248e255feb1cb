"""Loads a code object into simulated global memory, and reads what its descriptors grant."""

import re
import struct
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgpack
from elftools.elf.elffile import ELFFile

from toolchain.tools import LLVM, run

from .machine import (
    HEAP_BASE,
    LOAD_BASE,
    VCC,
    Fault,
    Unsupported,
    field,
)

GPUS = {0x4C: "gfx942", 0x41: "gfx1100"}  # by EF_AMDGPU_MACH


@dataclass(frozen=True)
class Kernel:
    """What a descriptor grants. Runtimes read some sizes from the metadata, so the smaller of the two counts."""

    entry: int
    lanes: int
    registers: dict[str, int]
    lds: int
    scratch: int
    dynamic_stack: bool
    rsrc2: int
    properties: int

    @staticmethod
    def parse(gpu: str, address: int, descriptor: bytes, metadata: dict[str, Any]) -> "Kernel":
        lds, scratch, entry, rsrc3, rsrc1, rsrc2, properties, preload = struct.unpack("<II8xq20xIIIHH4x", descriptor)
        if preload:
            raise Unsupported("preloaded kernel arguments")
        lanes = 32 if field(properties, 10, 1) else 64
        blocks = field(rsrc1, 0, 6) + 1
        if gpu == "gfx942":  # AGPRs follow the VGPRs in one file. VCC, XNACK_MASK and FLAT_SCRATCH take six SGPRs.
            vgprs = min(4 * (field(rsrc3, 0, 6) + 1), 8 * blocks)
            registers = {"v": vgprs, "a": 8 * blocks - vgprs, "s": 8 * (field(rsrc1, 6, 4) + 1) - 6}
        else:
            registers = {"v": blocks * 256 // lanes, "a": 0, "s": VCC}
        lds = min(lds, metadata[".group_segment_fixed_size"])
        scratch = min(scratch, metadata[".private_segment_fixed_size"])
        dynamic = bool(field(properties, 11, 1) and metadata.get(".uses_dynamic_stack"))
        return Kernel(address + entry, lanes, registers, lds, scratch, dynamic, rsrc2, properties)


class Image:
    """Global memory, with one code object loaded."""

    def __init__(self, path: Path | str) -> None:
        self.regions: list[tuple[int, bytearray, bool]] = []  # address, contents, writable
        self.symbols: dict[str, int] = {}
        self.metadata: dict[str, dict[str, Any]] = {}
        self.code: dict[int, tuple[str, int, str]] = {}  # text, size, function
        self.heap = HEAP_BASE
        self.executed: Counter[str] = Counter()  # by mnemonic, for each wave
        with open(path, "rb") as file:
            self.load(ELFFile(file))
        lanes = max(kernel[".wavefront_size"] for kernel in self.metadata.values())
        listing = run(LLVM / "llvm-objdump", "-d", "-z", f"--mattr=+wavefrontsize{lanes}", path)
        function = ""
        for line in listing.splitlines():
            if found := re.match(r"[0-9a-f]+ <(.*)>:", line):
                function = found[1]
            elif found := re.match(r"\t(.*?)\s*// ([0-9A-F]+):((?: [0-9A-F]{8})+)", line):
                self.code[LOAD_BASE + int(found[2], 16)] = found[1], 4 * len(found[3].split()), function

    def load(self, elf: Any) -> None:
        if elf["e_flags"] & 0xFF not in GPUS:
            raise Unsupported(f"GPU {elf['e_flags'] & 0xFF:#x}")
        self.gpu = GPUS[elf["e_flags"] & 0xFF]
        for segment in elf.iter_segments("PT_LOAD"):
            contents = bytearray(segment.data().ljust(segment["p_memsz"], b"\0"))
            self.regions.append((LOAD_BASE + segment["p_vaddr"], contents, bool(segment["p_flags"] & 2)))
        for note in (n for segment in elf.iter_segments("PT_NOTE") for n in segment.iter_notes()):
            if note["n_name"] == "AMDGPU":
                self.metadata |= {k[".name"]: k for k in msgpack.unpackb(note["n_descdata"])["amdhsa.kernels"]}
        symbols = list(elf.get_section_by_name(".dynsym").iter_symbols())
        self.symbols = {s.name: LOAD_BASE + s["st_value"] for s in symbols if s["st_shndx"] != "SHN_UNDEF"}
        for table in next(elf.iter_segments("PT_DYNAMIC")).get_relocation_tables().values():
            for relocation in table.iter_relocations():
                kind, name = relocation["r_info_type"], symbols[relocation["r_info_sym"]].name
                if kind not in (3, 13):  # R_AMDGPU_ABS64, R_AMDGPU_RELATIVE64
                    raise Unsupported(f"dynamic relocation {kind}")
                if kind == 3 and name not in self.symbols:
                    raise Fault(f"undefined symbol {name}")
                value = (self.symbols[name] if kind == 3 else LOAD_BASE) + relocation["r_addend"]
                self.view(LOAD_BASE + relocation["r_offset"], 8)[:] = value.to_bytes(8, "little")

    def allocate(self, contents: bytes) -> int:
        self.heap += 1 << 32
        self.regions.append((self.heap, bytearray(contents), True))
        return self.heap

    def view(self, address: int, size: int, write: bool = False) -> memoryview:
        for start, contents, writable in self.regions:
            if start <= address <= start + len(contents) - size and (writable or not write):
                return memoryview(contents)[address - start : address - start + size]
        raise Fault(f"global memory: cannot {'write' if write else 'read'} {size} bytes at {address:#x}")

    def kernel(self, name: str) -> Kernel:
        address = self.symbols[self.metadata[name][".symbol"]]
        return Kernel.parse(self.gpu, address, bytes(self.view(address, 64)), self.metadata[name])
