"""Reads objects and code objects with pyelftools and msgpack, which share no code with the linker."""

import io
import struct
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgpack
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import NoteSection, SymbolTableSection

SYMBOL_FORMAT = "<IBBHQQ"
KINDS = ["NOTYPE", "OBJECT", "FUNC", "SECTION", "FILE"]
BINDINGS = ["LOCAL", "GLOBAL", "WEAK"]
VISIBILITIES = ["DEFAULT", "INTERNAL", "HIDDEN", "PROTECTED"]
SPECIAL_SECTIONS: dict[int, int | str] = {0: "UNDEF", 0xFF00: "LDS", 0xFFF1: "ABS", 0xFFF2: "COMMON"}
METADATA_NOTE = 32


@dataclass(frozen=True)
class Symbol:
    name: str
    value: int
    size: int
    kind: str
    binding: str
    visibility: str
    section: int | str


@dataclass(frozen=True)
class Relocation:
    section: int
    offset: int
    kind: int
    symbol: Symbol
    addend: int


@dataclass(frozen=True)
class Kernel:
    descriptor: bytes
    metadata: dict[str, Any]

    def field(self, offset: int, shift: int = 0, bits: int = 32) -> int:
        return int.from_bytes(self.descriptor[offset : offset + 4], "little") >> shift & (1 << bits) - 1

    @property
    def lds(self) -> int:
        return self.field(0)

    @property
    def scratch(self) -> int:
        return self.field(4)

    @property
    def dynamic_stack(self) -> bool:
        return self.field(56, 11, 1) == 1

    @property
    def vgprs(self) -> int:
        return int(self.metadata[".vgpr_count"])

    @property
    def resources(self) -> tuple[str, dict[str, Any]]:
        """Everything but the offset of the code, which depends on the layout."""
        return (self.descriptor[:16] + self.descriptor[24:]).hex(" ", 4), self.metadata


class Elf:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.data = path.read_bytes()
        self.file = ELFFile(io.BytesIO(self.data))
        self.sections = list(self.file.iter_sections())
        self.section_names = [section.name for section in self.sections]

    def symbol_table(self, name: str = ".symtab") -> list[Symbol]:
        table = self.file.get_section_by_name(name)
        assert isinstance(table, SymbolTableSection), f"{self.path} has no {name}"
        # pyelftools takes a minute over the million symbols of the largest benchmark.
        names = self.sections[table["sh_link"]].data()
        return [
            Symbol(
                names[start : names.index(0, start)].decode(),
                value,
                size,
                KINDS[info & 15],
                BINDINGS[info >> 4],
                VISIBILITIES[other & 3],
                SPECIAL_SECTIONS.get(section, section),
            )
            for start, info, other, section, value, size in struct.iter_unpack(SYMBOL_FORMAT, table.data())
        ]

    @cached_property
    def symbols(self) -> dict[str, Symbol]:
        return {symbol.name: symbol for symbol in self.symbol_table() if symbol.name}

    @cached_property
    def dynamic_symbols(self) -> dict[str, Symbol]:
        return {symbol.name: symbol for symbol in self.symbol_table(".dynsym") if symbol.name}

    @cached_property
    def relocations(self) -> list[Relocation]:
        found = []
        for table in self.sections:
            if isinstance(table, RelocationSection):
                symbols = self.symbol_table(self.section_names[table["sh_link"]])
                found += [
                    Relocation(table["sh_info"], offset, kind, symbols[symbol], addend)
                    for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", table.data())
                ]
        return found

    def contents(self, symbol: Symbol) -> bytes:
        assert isinstance(symbol.section, int), f"{symbol.name} is in no section"
        section = self.sections[symbol.section]
        if section["sh_type"] == "SHT_NOBITS":
            return bytes(symbol.size)
        start = section["sh_offset"] + symbol.value - section["sh_addr"]
        return self.data[start : start + symbol.size]

    @cached_property
    def metadata_notes(self) -> list[dict[str, Any]]:
        notes = (note for it in self.sections if isinstance(it, NoteSection) for note in it.iter_notes())
        return [
            msgpack.unpackb(note["n_descdata"])
            for note in notes
            if note["n_name"] == "AMDGPU" and int(note["n_type"]) == METADATA_NOTE
        ]

    @cached_property
    def kernels(self) -> dict[str, Kernel]:
        """In the metadata's order."""
        entries = (entry for note in self.metadata_notes for entry in note["amdhsa.kernels"])
        return {it[".name"]: Kernel(self.contents(self.symbols[it[".symbol"]]), it) for it in entries}

    def operands(self, source: Path, user: str, variable: str) -> set[int]:
        """The addresses of `variable` that ended up in the instructions, or the data, of `user`.

        `source` is the object that `user` came from. Its relocations say where to look.
        """
        original = Elf(source)
        before, after = original.symbols[user], self.contents(self.symbols[user])
        return {
            struct.unpack_from("<i", after, it.offset - before.value)[0] - it.addend
            for it in original.relocations
            if it.symbol.name == variable
            and it.section == before.section
            and 0 <= it.offset - before.value < before.size
        }
