"""Ordinary objects, which have no records, link to the same meaning as with ld.lld.

Tolerated: addresses, and so the bytes that relocations fill in (their targets are compared instead);
one merged note against several; and the names that each linker defines for itself.
"""

import struct

import pytest

from toolchain.elf import Elf
from toolchain.tools import LLD_22, LLD_24, run

SOURCES = {
    "a": """
        #define VISIBLE __attribute__((visibility("default")))
        extern VISIBLE __device__ int counter;
        extern __constant__ float weights[4];
        __device__ int zeros[100];
        __device__ int *pointers[] = {&counter, zeros + 3};
        __device__ const char *message = "a string";
        template <int N> __attribute__((noinline)) __device__ int twice(int x) { return x * N + counter; }
        extern "C" __global__ void first(int *p) { __shared__ volatile int t[9]; *p = twice<2>(t[*p]) * weights[1] + *pointers[*p]; }
    """,
    "b": """
        __attribute__((visibility("default"))) __device__ int counter = 5;
        __constant__ float weights[4] = {1, 2, 3, 4};
        template <int N> __attribute__((noinline)) __device__ int twice(int x) { return x * N + counter; }
        extern "C" __global__ void second(int *p) { *p = twice<2>(*p) + twice<3>(*p); }
    """,
    "unused": "__device__ int never_pulled_in = 1;",
}
ABS64, REL64, GOTPCREL32_LO, GOTPCREL32_HI, REL32_LO, REL32_HI, RELATIVE64 = 3, 5, 8, 9, 10, 11, 13


class Meaning:
    def __init__(self, path, inputs):
        self.elf = Elf(path)
        self.inputs = [Elf(it) for it in inputs]
        self.dynamic = {it.offset: it for it in self.elf.relocations}
        self.sized = {name: it for name, it in self.elf.symbols.items() if it.size and isinstance(it.section, int)}

    def bytes_at(self, address, size):
        (offset,) = self.elf.file.address_offsets(address, size)
        return self.elf.data[offset : offset + size]

    def name_of(self, address):
        for name, it in self.sized.items():
            if 0 <= address - it.value < it.size:
                return name, address - it.value
        return self.bytes_at(address, 9)

    def pointer_at(self, address):
        match self.dynamic.get(address):
            case None:
                return self.name_of(int.from_bytes(self.bytes_at(address, 8), "little"))
            case it if it.kind == RELATIVE64:
                return "moved", self.name_of(it.addend)
            case it:
                return "bound", it.symbol.name, it.addend

    def of_symbol(self, name):
        """Its bytes, and the targets of the relocations in them."""
        symbol = self.sized[name]
        contents, targets = bytearray(self.elf.contents(symbol)), {}
        source = next(it for it in self.inputs if name in it.symbols and it.symbols[name].size)
        original = source.symbols[name]
        for it in source.relocations:
            offset = it.offset - original.value
            if it.section == original.section and 0 <= offset < symbol.size:
                place, width = symbol.value + offset, 8 if it.kind in (ABS64, REL64) else 4
                (value,) = struct.unpack_from("<q" if width == 8 else "<i", contents, offset)
                contents[offset : offset + width] = bytes(width)
                if it.kind in (GOTPCREL32_HI, REL32_HI):
                    # The high half of the distance before it.
                    assert value == struct.unpack_from("<i", self.elf.contents(symbol), offset - 8)[0] >> 31
                elif it.kind == ABS64:
                    targets[offset] = self.pointer_at(place)
                else:
                    follow = {GOTPCREL32_LO: self.pointer_at, REL32_LO: self.name_of, REL64: self.name_of}[it.kind]
                    targets[offset] = follow(place + value - it.addend)
        return contents, targets

    def whole(self):
        header = self.elf.file.header
        has_dynamic = ".dynsym" in self.elf.section_names
        return {
            "header": [header[it] for it in ("e_type", "e_machine", "e_flags", "e_ident")],
            "symbols": {name: self.of_symbol(name) for name in self.sized},
            "exports": {
                name: (it.kind, it.binding, it.visibility, it.size)
                for name, it in (self.elf.dynamic_symbols.items() if has_dynamic else [])
            },
            "kernels": [(name, it.resources) for name, it in self.elf.kernels.items()],
        }


@pytest.mark.parametrize("lld", [LLD_22, LLD_24], ids=["22", "24"])
@pytest.mark.parametrize(
    "options", [["-shared"], ["-shared", "-Bsymbolic"], ["-shared", "--gc-sections"], ["-e", "first"]], ids=" ".join
)
def test_the_same_meaning(project, lld, options):
    a, b, unused = (project.hip(name, text, flags=["-g"], whole_program=True) for name, text in SOURCES.items())
    inputs = [a, project.archive("libb.a", b, unused)]
    ours = Meaning(project.link(*options, *inputs, shared=False, warns="-shared" not in options).path, [a, b]).whole()
    run(*lld, *options, *inputs, "-o", project.folder / "lld.hsaco")
    assert ours == Meaning(project.folder / "lld.hsaco", [a, b]).whole()
    assert ours["symbols"]["first"][1] and ours["symbols"]["pointers"][1] and "never_pulled_in" not in ours["symbols"]


def test_the_comparison_notices_a_wrong_target(project):
    a, b = (project.hip(name, SOURCES[name], whole_program=True) for name in "ab")
    linked = project.link(a, b)
    right = Meaning(linked.path, [a, b]).whole()
    entry = linked.contents(linked.symbols["first.kd"])[16:24]
    linked.path.write_bytes(linked.data.replace(entry, bytes([entry[0] + 4]) + entry[1:]))
    assert Meaning(linked.path, [a, b]).whole() != right
