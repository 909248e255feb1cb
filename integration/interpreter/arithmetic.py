"""What each instruction computes.

An entry has a letter for the type of each source, and a function whose result is cut to the destination.
"""

import math
import operator
from collections.abc import Callable

from .machine import (
    WORD,
    field,
    from_float,
    signed,
    to_float,
)

Function = Callable[..., int]
TYPES: dict[str, Callable[[int], int]] = {
    "u": lambda x: x & WORD,
    "i": signed,
    "U": lambda x: x & (1 << 64) - 1,
    "I": lambda x: signed(x, 64),
    "h": lambda x: x & 0xFFFF,
    "j": lambda x: signed(x, 16),
    "t": lambda x: x & 0xFF_FFFF,
    "4": lambda x: x & 15,
    "5": lambda x: x & 31,
    "6": lambda x: x & 63,
}
LETTERS = {"u16": "h", "i16": "j", "u32": "u", "i32": "i", "u64": "U", "i64": "I"}
RELATIONS: dict[str, Function] = {n: getattr(operator, n) for n in ("eq", "ne", "lt", "le", "gt", "ge")}
RELATIONS["lg"] = operator.ne
LOGIC: dict[str, Function] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "andn2": lambda a, b: a & ~b,
    "orn2": lambda a, b: a | ~b,
}


SCALAR: dict[str, tuple[str, Function]] = {  # these leave SCC alone
    "mov_b32": ("u", int),
    "mov_b64": ("U", int),
    "movk_i32": ("j", int),
    "mul_i32": ("uu", operator.mul),
    "mul_hi_u32": ("uu", lambda a, b: a * b >> 32),
    "mul_hi_i32": ("ii", lambda a, b: a * b >> 32),
    **{n: ("U", lambda a: (a & -a).bit_length() - 1) for n in ("ff1_i32_b64", "ctz_i32_b32", "ctz_i32_b64")},
}
SCALAR_NONZERO: dict[str, tuple[str, Function]] = {  # SCC says whether the result is not zero
    "not_b32": ("u", operator.invert),
    "not_b64": ("U", operator.invert),
    "lshl_b32": ("u5", operator.lshift),
    "lshl_b64": ("U6", operator.lshift),
    "lshr_b32": ("u5", operator.rshift),
    "lshr_b64": ("U6", operator.rshift),
    "ashr_i32": ("i5", operator.rshift),
    "bfe_u32": ("uu", lambda a, b: field(a, b & 31, field(b, 16, 7))),
}
SCALAR_NONZERO |= {f"{n}_b{bits}": (t, f) for n, f in LOGIC.items() for bits, t in ((32, "uu"), (64, "UU"))}
SCALAR_CARRY: dict[str, tuple[str, Function]] = {  # SCC comes in last, and says whether the result overflowed
    "add_u32": ("uu", lambda a, b, _: a + b),
    "add_i32": ("ii", lambda a, b, _: a + b),
    "sub_u32": ("uu", lambda a, b, _: a - b),
    "sub_i32": ("ii", lambda a, b, _: a - b),
    "addc_u32": ("uu", lambda a, b, c: a + b + c),
    "subb_u32": ("uu", lambda a, b, c: a - b - c),
    "addk_i32": ("ij", lambda a, b, _: a + b),
    **{f"lshl{n}_add_u32": ("uu", lambda a, b, _, n=n: (a << n) + b) for n in (1, 2, 3, 4)},
}
FUSED = ("fma_f32", "fmamk_f32", "fmaak_f32")
VECTOR: dict[str, tuple[str, Function]] = {
    **{n: ("u", int) for n in ("mov_b32", "accvgpr_read_b32", "accvgpr_write_b32", "accvgpr_mov_b32")},
    **{f"{n}_b{bits}": (t, f) for n, f in LOGIC.items() for bits, t in ((16, "hh"), (32, "uu"))},
    **{f"{f.__name__}_{t}": (LETTERS[t] * 2, f) for f in (min, max) for t in ("u32", "i32")},
    **{n: ("h", int) for n in ("mov_b16", "cvt_u32_u16")},
    "mov_b64": ("U", int),
    "not_b32": ("u", operator.invert),
    "bfrev_b32": ("u", lambda a: int(f"{a:032b}"[::-1], 2)),
    **{f"{f.__name__}_{t}": (LETTERS[t] * 2, f) for f in (operator.add, operator.sub) for t in ("u16", "u32")},
    "sub_u32 clamp": ("uu", lambda a, b: max(a - b, 0)),
    **{f"subrev_{t}": (LETTERS[t] * 2, lambda a, b: b - a) for t in ("u16", "u32")},
    **{f"mul_lo_{t}": (LETTERS[t] * 2, operator.mul) for t in ("u16", "u32")},
    "mul_hi_u32": ("uu", lambda a, b: a * b >> 32),
    "mul_u32_u24": ("tt", operator.mul),
    **{n: ("hhh", lambda a, b, c: a * b + c) for n in ("mad_u16", "mad_legacy_u16")},
    "mul_i32_i24": ("uu", lambda a, b: signed(a, 24) * signed(b, 24)),
    "mad_i32_i24": ("uuu", lambda a, b, c: signed(a, 24) * signed(b, 24) + c),
    "mad_u32_u24": ("ttu", lambda a, b, c: a * b + c),
    **{f"lshlrev_b{bits}": (t, lambda n, a: a << n) for bits, t in ((16, "4h"), (32, "5u"), (64, "6U"))},
    **{f"lshrrev_b{bits}": (t, lambda n, a: a >> n) for bits, t in ((16, "4h"), (32, "5u"), (64, "6U"))},
    **{f"ashrrev_i{bits}": (t, lambda n, a: a >> n) for bits, t in ((16, "4j"), (32, "5i"), (64, "6I"))},
    "add3_u32": ("uuu", lambda a, b, c: a + b + c),
    "or3_b32": ("uuu", lambda a, b, c: a | b | c),
    "xor3_b32": ("uuu", lambda a, b, c: a ^ b ^ c),
    "xad_u32": ("uuu", lambda a, b, c: (a ^ b) + c),
    "and_or_b32": ("uuu", lambda a, b, c: a & b | c),
    "lshl_or_b32": ("u5u", lambda a, n, c: a << n | c),
    "lshl_add_u32": ("u5u", lambda a, n, c: (a << n) + c),
    "lshl_add_u64": ("U5U", lambda a, n, c: (a << n) + c),
    "add_lshl_u32": ("uu5", lambda a, b, n: a + b << n),
    "bfe_u32": ("u55", field),
    "bfi_b32": ("uuu", lambda mask, a, b: a & mask | b & ~mask),
    # Division by a variable starts from a reciprocal.
    "cvt_f32_u32": ("u", from_float),
    "cvt_u32_f32": ("u", lambda a: int(max(0, min(to_float(a), WORD)))),
    "mul_f32": ("uu", lambda a, b: from_float(to_float(a) * to_float(b))),
    "trunc_f32": ("u", lambda a: from_float(math.trunc(to_float(a)))),
    **{n: ("uuu", lambda a, b, c: from_float(to_float(a) * to_float(b) + to_float(c))) for n in FUSED},
    "rcp_f32": ("u", lambda a: from_float(1 / to_float(a) if to_float(a) else math.inf)),
}
VECTOR_CARRY: dict[str, tuple[str, Function]] = {  # the second destination is a carry mask; "m" is a lane's mask bit
    "add_co_u32": ("uu", operator.add),
    "sub_co_u32": ("uu", operator.sub),
    "subrev_co_u32": ("uu", lambda a, b: b - a),
    **{n: ("uum", lambda a, b, c: a + b + c) for n in ("addc_co_u32", "add_co_ci_u32")},
    **{n: ("uum", lambda a, b, c: a - b - c) for n in ("subb_co_u32", "sub_co_ci_u32")},
    **{n: ("uum", lambda a, b, c: b - a - c) for n in ("subbrev_co_u32", "subrev_co_ci_u32")},
    "mad_u64_u32": ("uuU", lambda a, b, c: a * b + c),
}
VECTOR["cndmask_b32"] = VECTOR["cndmask_b16"] = ("uum", lambda a, b, c: b if c else a)
ATOMICS: dict[str, Function] = {"add": operator.add, "sub": operator.sub} | {n: LOGIC[n] for n in ("and", "or", "xor")}
SIZES = {"byte": 1, "ubyte": 1, "sbyte": 1, "short": 2, "ushort": 2, "sshort": 2, "dword": 4}
SIZES |= {f"dwordx{n}": 4 * n for n in (2, 3, 4, 8, 16)}
SIZES |= {f"{t}{8 * n}": n for t in "bui" for n in (1, 2, 4, 8, 12, 16, 32, 64)}


def comparison(relation: str, kind: str) -> tuple[str, Function]:
    if kind == "f32":
        return "uu", lambda a, b: RELATIONS[relation](to_float(a), to_float(b))
    return LETTERS[kind] * 2, RELATIONS[relation]
