"""Rewrites compiled objects in place: into clones with other names, and into input that ld.lld accepts."""

import re
import struct
from collections.abc import Mapping
from pathlib import Path

from toolchain.elf import Elf

SYMBOL_BYTES = RELOCATION_BYTES = 24
ABS32_LO, ABS32 = 1, 6
WEAK_OBJECT, HIDDEN, ABSOLUTE = 0x21, 2, 0xFFF1
PLACEHOLDER = re.compile(rb"(?<=_)Q\d{4}Q|(?<=__hip_cuid_)\w{6}")


def placeholder(number: int) -> str:
    return f"Q{number:04}Q"


def file_id(number: int) -> str:
    return f"{number:06}"


def _lds_entries(source: Elf) -> dict[str, int]:
    """The offset in the file of each LDS symbol's entry."""
    start = source.sections[source.section_names.index(".symtab")]["sh_offset"]
    return {it.name: start + n * SYMBOL_BYTES for n, it in enumerate(source.symbol_table()) if it.section == "LDS"}


def for_lld(path: Path) -> bytes:
    """A copy whose LDS is already placed, all at 0, and whose relocations ld.lld knows."""
    source = Elf(path)
    data = bytearray(source.data)
    for entry in _lds_entries(source).values():
        struct.pack_into("<BBHQ", data, entry + 4, WEAK_OBJECT, HIDDEN, ABSOLUTE, 0)
    for table in (it for it in source.sections if it["sh_type"] == "SHT_RELA"):
        for kind in range(table["sh_offset"] + 8, table["sh_offset"] + table["sh_size"], RELOCATION_BYTES):
            if data[kind] == ABS32_LO:
                data[kind] = ABS32
    return bytes(data)


class Template:
    """An object whose names have placeholders. Number 0 stands for the file itself."""

    def __init__(self, path: Path) -> None:
        source = Elf(path)
        self._versions = (source.data, for_lld(path))
        self._lds_entries = _lds_entries(source)
        self._places = [
            (found.start(), int(found[0][1:5]) if found[0].startswith(b"Q") else 0)
            for found in PLACEHOLDER.finditer(source.data)
        ]

    def clone(self, ids: Mapping[int, str], lds_sizes: Mapping[str, int]) -> list[bytearray]:
        """For us and for ld.lld. `lds_sizes` goes by the clone's names."""
        clones = [bytearray(it) for it in self._versions]
        for data in clones:
            for start, number in self._places:
                data[start : start + len(ids[number])] = ids[number].encode()
            for name, entry in self._lds_entries.items():
                if size := lds_sizes.get(name.replace(placeholder(0), ids[0])):
                    struct.pack_into("<Q", data, entry + 16, size)
        return clones
