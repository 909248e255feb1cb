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
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
}


def reverse_bits(value: int, bits: int = 32) -> int:
    return int(f"{value:0{bits}b}"[::-1], 2)


def leading_zeros(value: int, bits: int = 32) -> int:
    return bits - value.bit_length() if value else -1


def trailing_zeros(value: int) -> int:
    return (value & -value).bit_length() - 1


def permute_bytes(high: int, low: int, selectors: int) -> int:
    choices = [field(high << 32 | low, 8 * place, 8) for place in range(8)]
    choices += [0xFF * (choices[place] >> 7) for place in (1, 3, 5, 7)] + [0, 0xFF]
    return sum(choices[min(field(selectors, 8 * place, 8), 13)] << 8 * place for place in range(4))


SCALAR: dict[str, tuple[str, Function]] = {  # these leave SCC alone
    "mov_b32": ("u", int),
    "mov_b64": ("U", int),
    "movk_i32": ("j", int),
    "mul_i32": ("uu", operator.mul),
    "mul_hi_u32": ("uu", lambda a, b: a * b >> 32),
    "mul_hi_i32": ("ii", lambda a, b: a * b >> 32),
    **{n: ("U", trailing_zeros) for n in ("ff1_i32_b32", "ff1_i32_b64", "ctz_i32_b32", "ctz_i32_b64")},
    **{n: ("u", leading_zeros) for n in ("flbit_i32_b32", "clz_i32_u32")},
    **{n: ("U", lambda a: leading_zeros(a, 64)) for n in ("flbit_i32_b64", "clz_i32_u64")},
    "brev_b32": ("u", reverse_bits),
    "brev_b64": ("U", lambda a: reverse_bits(a, 64)),
    "sext_i32_i8": ("u", lambda a: signed(a, 8)),
    "sext_i32_i16": ("j", int),
    "pack_ll_b32_b16": ("hh", lambda low, high: high << 16 | low),
}
SCALAR_NONZERO: dict[str, tuple[str, Function]] = {  # SCC says whether the result is not zero
    "not_b32": ("u", operator.invert),
    "not_b64": ("U", operator.invert),
    "lshl_b32": ("u5", operator.lshift),
    "lshl_b64": ("U6", operator.lshift),
    "lshr_b32": ("u5", operator.rshift),
    "lshr_b64": ("U6", operator.rshift),
    "ashr_i32": ("i5", operator.rshift),
    "ashr_i64": ("I6", operator.rshift),
    "bfe_u32": ("uu", lambda a, b: field(a, b & 31, field(b, 16, 7))),
    "bfe_i32": ("iu", lambda a, b: signed(a >> (b & 31), field(b, 16, 7))),
    "bfe_i64": ("Iu", lambda a, b: signed(a >> (b & 63), field(b, 16, 7))),
    "abs_i32": ("i", abs),
    "bcnt1_i32_b32": ("u", int.bit_count),
    "bcnt1_i32_b64": ("U", int.bit_count),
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
    **{f"{f.__name__}_{t}": (LETTERS[t] * 2, f) for f in (min, max) for t in ("u16", "i16", "u32", "i32")},
    **{n: ("h", int) for n in ("mov_b16", "cvt_u32_u16")},
    "mov_b64": ("U", int),
    "not_b32": ("u", operator.invert),
    "bfrev_b32": ("u", reverse_bits),
    "bcnt_u32_b32": ("uu", lambda a, b: a.bit_count() + b),
    **{n: ("u", trailing_zeros) for n in ("ffbl_b32", "ctz_i32_b32")},
    **{n: ("u", leading_zeros) for n in ("ffbh_u32", "clz_i32_u32")},
    **{f"{f.__name__}3_{t}": (LETTERS[t] * 3, f) for f in (min, max) for t in ("u32", "i32")},
    **{f"med3_{t}": (LETTERS[t] * 3, lambda *three: sorted(three)[1]) for t in ("u32", "i32")},
    "add_u32 clamp": ("uu", lambda a, b: min(a + b, WORD)),
    "mul_hi_i32": ("ii", lambda a, b: a * b >> 32),
    "mul_hi_u32_u24": ("tt", lambda a, b: a * b >> 32),
    "bfe_i32": ("i55", lambda a, start, bits: signed(a >> start, bits) if bits else 0),
    "alignbit_b32": ("uu5", lambda high, low, n: (high << 32 | low) >> n),
    "perm_b32": ("uuu", permute_bytes),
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
    "mad_i64_i32": ("iiI", lambda a, b, c: a * b + c),
}
VECTOR["cndmask_b32"] = VECTOR["cndmask_b16"] = ("uum", lambda a, b, c: b if c else a)
ATOMICS: dict[str, Function] = {"add": operator.add, "sub": operator.sub} | {n: LOGIC[n] for n in ("and", "or", "xor")}
ATOMICS |= {n: lambda _, new: new for n in ("swap", "wrxchg", "storexchg")}
ATOMICS |= {"umin": min, "umax": max, "inc": lambda old, last: 0 if old >= last else old + 1}
ATOMICS |= {f"s{f.__name__}": lambda old, new, f=f: f(signed(old), signed(new)) for f in (min, max)}
EXCHANGES = ("cmpswap", "cmpst", "cmpstore")  # these compare first
SIZES = {"x2": 8, "byte": 1, "ubyte": 1, "sbyte": 1, "short": 2, "ushort": 2, "sshort": 2, "dword": 4}
SIZES |= {f"dwordx{n}": 4 * n for n in (2, 3, 4, 8, 16)}
SIZES |= {f"{t}{8 * n}": n for t in "bui" for n in (1, 2, 4, 8, 12, 16, 32, 64)}


def comparison(relation: str, kind: str) -> tuple[str, Function]:
    if kind == "f32":
        return "uu", lambda a, b: RELATIONS[relation](to_float(a), to_float(b))
    return LETTERS[kind] * 2, RELATIONS[relation]
