"""Compares the instructions of two code objects, kernel by kernel, from llvm-objdump's disassembly.

A kernel's code is its own, and that of every function whose address it computes, directly or through another. Two
linkers lay functions out differently, so each address relative to the program counter is blanked out, and so is padding.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

from .elf import Elf
from .tools import LLVM, run

Instruction = tuple[str, ...]

_LABEL = re.compile(r"([0-9a-f]+) <.*>:")
# ld.lld pads with zeros, which disassemble as an instruction.
_INSTRUCTION = re.compile(r"\t(\S+) ?(.*?)\s*// ([0-9A-F]+): (?!00000000$)")
_PADDING = ("s_nop", "s_code_end")


@dataclass
class _Function:
    instructions: list[Instruction] = field(default_factory=list)
    # The addresses that it computes, of functions and of data.
    targets: list[int] = field(default_factory=list)


def _register_pair(operand: str) -> list[str]:
    return ["vcc_lo", "vcc_hi"] if operand == "vcc" else [f"s{number}" for number in re.findall(r"\d+", operand)]


def _disassemble(path: Path) -> dict[int, _Function]:
    """By address."""
    functions: dict[int, _Function] = {}
    # The registers that s_getpc_b64 has set, and that wait for an offset. A low half has its value.
    counters: dict[str, int | None] = {}
    for line in run(LLVM / "llvm-objdump", "-d", path).splitlines():
        if label := _LABEL.fullmatch(line):
            function = functions[int(label[1], 16)] = _Function()
            counters = {}
        elif parsed := _INSTRUCTION.match(line):
            name, operands, address = parsed[1], parsed[2].split(", "), int(parsed[3], 16)
            if name == "s_getpc_b64":
                low, high = _register_pair(operands[0])
                counters |= {low: address + 4, high: None}
            elif name in ("s_add_u32", "s_addc_u32") and operands[1] in counters and not operands[2].startswith("s"):
                if counter := counters.pop(operands[1]):
                    # A small offset is shown as `lit(0x2c)`.
                    offset = int(operands[2].removeprefix("lit(").removesuffix(")"), 0)
                    function.targets.append((counter + offset) % 2**32)
                operands[2] = "address"
            if name not in _PADDING:
                function.instructions.append((name, *operands))
    return functions


class Code:
    def __init__(self, path: Path) -> None:
        self.elf = Elf(path)
        self._functions = _disassemble(path)

    @property
    def instruction_count(self) -> int:
        return sum(len(function.instructions) for function in self._functions.values())

    def of_kernel(self, name: str) -> list[list[Instruction]]:
        """The kernel's instructions, and then each callee's."""
        reached: dict[int, list[Instruction]] = {}
        pending = [self.elf.symbols[name].value]
        while pending:
            address = pending.pop()
            if address in self._functions and address not in reached:
                reached[address] = self._functions[address].instructions
                pending += self._functions[address].targets
        return list(reached.values())

    def kernels_that_differ(self, other: "Code") -> list[str]:
        assert self.elf.kernels.keys() == other.elf.kernels.keys()
        return [name for name in self.elf.kernels if self.of_kernel(name) != other.of_kernel(name)]
