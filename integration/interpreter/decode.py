"""Parses one line of disassembly into a name, operands and modifiers."""

import re
from functools import cache
from typing import NamedTuple

from .machine import (
    EXEC,
    M0,
    NULL,
    PRIVATE_BASE,
    SHARED_BASE,
    VCC,
    Unsupported,
    from_float,
)


class Operand(NamedTuple):
    kind: str  # "s", "v" or "a" for registers, "const" or "off"
    value: int = 0  # the first register, or the constant
    words: int = 1
    part: tuple[int, int] | None = None  # the first bit and the width, if less than a register
    extend: bool = False  # whether that part is signed
    sign: str = ""  # "-" negates a float, and "|" takes its magnitude


NAMED = {"off": Operand("off"), "null": Operand("s", NULL), "m0": Operand("s", M0)}
NAMED |= {"src_shared_base": Operand("const", SHARED_BASE), "src_private_base": Operand("const", PRIVATE_BASE)}
for _name, _place in ("vcc", VCC), ("exec", EXEC):
    NAMED[_name] = Operand("s", _place, 2)
    NAMED[f"{_name}_lo"], NAMED[f"{_name}_hi"] = Operand("s", _place), Operand("s", _place + 1)
PARTS = {f"BYTE_{i}": (8 * i, 8) for i in range(4)}
PARTS |= {"WORD_0": (0, 16), "WORD_1": (16, 16), "l": (0, 16), "h": (16, 16)}
NO_EFFECT = re.compile(
    r"s_(nop|waitcnt|delay_alu|clause|set_inst_prefetch|sendmsg sendmsg\(MSG_DEALLOC)|buffer_(inv|wbl2|gl[01]_inv)"
)
MODIFIERS = {"offset", "offset0", "offset1", "sc0", "sc1", "nt", "glc", "slc", "dlc", "clamp"}


def parse_operand(text: str) -> Operand:
    if text in NAMED:
        return NAMED[text]
    if found := re.fullmatch(r"([sva])(\d+)(?:\.([lh]))?", text):
        return Operand(found[1], int(found[2]), part=PARTS.get(found[3]))
    if found := re.fullmatch(r"([sva])\[(\d+):(\d+)\]", text):
        return Operand(found[1], int(found[2]), int(found[3]) - int(found[2]) + 1)
    if found := re.fullmatch(r"([-|])([sv]\d+)\|?", text):
        return parse_operand(found[2])._replace(sign=found[1])
    if found := re.fullmatch(r"(sext|lit)\((.*)\)", text):
        return parse_operand(found[2])._replace(extend=found[1] == "sext")
    if re.fullmatch(r"-?(\d+|0x[0-9a-f]+)", text):
        return Operand("const", int(text, 0))
    if re.fullmatch(r"-?\d\.\d+", text):
        return Operand("const", from_float(float(text)))
    raise Unsupported(f"operand {text}")


class Instruction(NamedTuple):
    name: str
    operands: list[Operand]
    modifiers: dict[str, int]


@cache
def decode(text: str) -> Instruction:
    if NO_EFFECT.match(text):
        return Instruction("s_nop", [], {})
    name, *words = text.replace(", ", " ").split()
    operands: list[Operand] = []
    modifiers: dict[str, int] = {}
    for word in words:
        key, colon, value = word.partition(":")
        if key in MODIFIERS:
            modifiers[key] = int(value or "1", 0)
        elif key in ("dst_sel", "src0_sel", "src1_sel"):
            place = {"dst_sel": 0, "src0_sel": -2 if "src1_sel" in text else -1, "src1_sel": -1}[key]
            operands[place] = operands[place]._replace(part=PARTS.get(value))
        elif word == "dst_unused:UNUSED_PAD":
            modifiers["pad"] = 1
        elif key == "op_sel" and re.search(r"\.[lh]\b", text):
            pass  # repeats what the operands say
        elif colon and "[" not in key:
            raise Unsupported(f"modifier {word}")
        else:
            operands.append(parse_operand(word))
    name = re.sub(r"_(e32|e64|sdwa)$|_(nc|iflag)(?=_)|(?<=^v)_dual", "", name)
    return Instruction(name.replace("_and_not1", "_andn2").replace("_or_not1", "_orn2"), operands, modifiers)
