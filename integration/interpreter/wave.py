"""Executes one wave, and faults on a register, LDS address or scratch address beyond its allocation."""

import random
import re
from collections.abc import Sequence

from .arithmetic import (
    ATOMICS,
    EXCHANGES,
    LETTERS,
    LOGIC,
    RELATIONS,
    SCALAR,
    SCALAR_CARRY,
    SCALAR_NONZERO,
    SIZES,
    TYPES,
    VECTOR,
    VECTOR_CARRY,
    Function,
    comparison,
)
from .decode import Instruction, Operand, decode
from .image import Image, Kernel
from .machine import (
    EXEC,
    LOAD_BASE,
    MAX_STEPS,
    NULL,
    PRIVATE_BASE,
    SHARED_BASE,
    VCC,
    WORD,
    Fault,
    Unsupported,
    field,
    lanes_of,
    signed,
)


class Wave:
    def __init__(self, device: Image, kernel: Kernel, lds: bytearray, scratch: int, garbage: random.Random) -> None:
        self.device, self.kernel, self.lds = device, kernel, memoryview(lds)
        self.pc, self.scc = kernel.entry, False
        self.exec, self.vcc = Operand("s", EXEC, kernel.lanes // 32), Operand("s", VCC, kernel.lanes // 32)
        self.s = [garbage.getrandbits(32) for _ in range(128)]
        self.s[NULL] = 0
        self.files = {k: [[garbage.getrandbits(32)] * kernel.lanes for _ in range(kernel.registers[k])] for k in "va"}
        self.scratch = [memoryview(bytearray(garbage.randbytes(scratch))) for _ in range(kernel.lanes)]
        self.active: list[int] = []

    def get(self, operand: Operand) -> int:
        if operand.kind != "s":
            return operand.value
        return sum(self.s[operand.value + i] << 32 * i for i in range(operand.words))

    def put(self, operand: Operand, value: int) -> None:
        if operand.value != NULL:
            for i in range(operand.words):
                self.s[operand.value + i] = value >> 32 * i & WORD
        if operand.value >= EXEC:
            self.active = lanes_of(self.get(self.exec))

    def read(self, operand: Operand, letter: str = "") -> list[int]:
        """An operand's value in each active lane, as the type that `letter` names."""
        if letter == "m":
            mask = self.get(operand)
            return [mask >> lane & 1 for lane in self.active]
        if operand.kind in self.files:
            rows = self.files[operand.kind][operand.value : operand.value + operand.words]
            values = [rows[0][lane] for lane in self.active]
            for i, row in enumerate(rows[1:], 1):
                values = [value | row[lane] << 32 * i for value, lane in zip(values, self.active, strict=True)]
        else:
            values = [self.get(operand)] * len(self.active)
        if operand.part:
            start, bits = operand.part
            values = [signed(v >> start, bits) if operand.extend else field(v, start, bits) for v in values]
        if operand.sign:
            values = [v ^ 1 << 31 if operand.sign == "-" else v & WORD >> 1 for v in values]
        return list(map(TYPES[letter], values)) if letter else values

    def write(self, operand: Operand, values: list[int], pad: bool = False) -> None:
        start, bits = operand.part or (0, 32)
        mask = (1 << bits) - 1 << start
        keep = 0 if pad else WORD ^ mask
        for i in range(operand.words):
            row = self.files[operand.kind][operand.value + i]
            for lane, value in zip(self.active, values, strict=True):
                row[lane] = value >> 32 * i << start & mask | row[lane] & keep

    def mask(self, bits: Sequence[int]) -> int:
        return sum(1 << lane for lane, bit in zip(self.active, bits, strict=True) if bit)

    def run(self) -> str:
        """Runs until the wave ends, waits at a barrier or sleeps, and returns the name of that instruction."""
        for _ in range(MAX_STEPS):
            address = self.pc
            if address not in self.device.code:
                raise Fault(f"jump: no instruction at {address:#x}")
            text, size, function = self.device.code[address]
            self.pc += size
            mnemonic = text.partition(" ")[0]
            self.device.executed[mnemonic] += 1
            if mnemonic in ("s_barrier", "s_endpgm", "s_sleep"):
                return mnemonic
            try:
                self.step([decode(half) for half in text.split(" :: ")])
            except (Fault, Unsupported) as error:
                raise type(error)(f"{error}, at {address - LOAD_BASE:#x} in {function}: {text}") from None
        raise Fault(f"hang: no barrier or end in {MAX_STEPS} instructions")

    def step(self, halves: list[Instruction]) -> None:
        for kind, first, words, *_ in (operand for half in halves for operand in half.operands):
            limit = self.kernel.registers.get(kind)
            if limit is not None and first + words > limit and not (kind == "s" and first >= VCC):
                raise Fault(f"{kind.upper()}GPR: {kind}{first + words - 1} is beyond the {limit} allocated")
        unit, _, name = halves[0].name.partition("_")
        if len(halves) == 2:  # both halves of a dual instruction read before either writes
            results = [self.compute(VECTOR, half.name[2:], half.operands[1:]) for half in halves]
            for half, result in zip(halves, results, strict=True):
                self.write(half.operands[0], result)
        elif unit == "s":
            self.scalar(name, *halves[0][1:])
        elif unit == "v":
            self.vector(name, *halves[0][1:])
        elif name == "bpermute_b32":
            self.permute(*halves[0][1:])
        else:
            self.memory(unit, name, *halves[0][1:])

    def scalar(self, name: str, operands: list[Operand], modifiers: dict[str, int]) -> None:
        values = [self.get(operand) for operand in operands]

        def apply(entry: tuple[str, Function], *extra: int) -> int:
            letters, function = entry
            return function(*(TYPES[t](v) for t, v in zip(letters, values[-len(letters) :], strict=True)), *extra)

        if name == "nop":
            pass
        elif name in SCALAR:
            self.put(operands[0], apply(SCALAR[name]))
        elif name in SCALAR_NONZERO:
            result = field(apply(SCALAR_NONZERO[name]), 0, 32 * operands[0].words)
            self.put(operands[0], result)
            self.scc = result != 0
        elif name in SCALAR_CARRY:
            result = apply(SCALAR_CARRY[name], self.scc)
            self.put(operands[0], result)
            self.scc = result != TYPES[SCALAR_CARRY[name][0][0]](result)
        elif name == "mulk_i32":
            self.put(operands[0], values[0] * signed(values[1], 16))
        elif found := re.fullmatch(r"(min|max)_([ui]32)", name):
            self.scc = bool(apply((LETTERS[found[2]] * 2, RELATIONS["lt" if found[1] == "min" else "ge"])))
            self.put(operands[0], values[1 if self.scc else 2])
        elif name in ("cselect_b32", "cselect_b64"):
            self.put(operands[0], values[1 if self.scc else 2])
        elif found := re.fullmatch(r"bit(set|cmp)([01])_b(32|64)", name):
            bit, place = int(found[2]), values[1] % int(found[3])
            if found[1] == "set":
                self.put(operands[0], values[0] & ~(1 << place) | bit << place)
            else:
                self.scc = field(values[0], place, 1) == bit
        elif found := re.fullmatch(r"cmp(k?)_(..)_([ui]\d\d)", name):
            second = LETTERS[found[3][0] + "16" if found[1] else found[3]]
            self.scc = bool(apply((LETTERS[found[3]] + second, RELATIONS[found[2]])))
        elif (found := re.fullmatch(r"(\w+)_(save|wr)exec_b\d\d", name)) and found[1] in LOGIC:
            old = self.get(self.exec)
            self.put(self.exec, LOGIC[found[1]](values[1], old))
            self.put(operands[0], old if found[2] == "save" else self.get(self.exec))
            self.scc = bool(self.active)
        elif found := re.fullmatch(r"branch|cbranch_(scc|vcc|exec)(0|1|z|nz)", name):
            state = {"scc": self.scc, "vcc": self.get(self.vcc), "exec": self.active}
            if name == "branch" or bool(state[found[1]]) == (found[2] in ("1", "nz")):
                self.pc += 4 * signed(values[0], 16)
        elif name in ("getpc_b64", "swappc_b64", "setpc_b64"):
            if name != "setpc_b64":
                self.put(operands[0], self.pc)
            if name != "getpc_b64":
                self.pc = values[-1]
        elif name.startswith("load_"):
            offset = values[2] + modifiers.get("offset", 0)
            loaded = self.device.view(values[1] + offset & ~3, 4 * operands[0].words)
            self.put(operands[0], int.from_bytes(loaded, "little"))
        elif name == "trap":
            raise Fault("trap")
        else:
            raise Unsupported("unknown instruction")

    def compute(self, table: dict[str, tuple[str, Function]], name: str, sources: list[Operand]) -> list[int]:
        if name not in table:
            raise Unsupported("unknown instruction")
        letters, function = table[name]
        if letters.endswith("m") and len(sources) < len(letters):
            sources = [*sources, self.vcc]
        return list(map(function, *(self.read(source, t) for source, t in zip(sources, letters, strict=True))))

    def vector(self, name: str, operands: list[Operand], modifiers: dict[str, int]) -> None:
        target, last_lane = operands[0], self.kernel.lanes - 1
        name += " clamp" * ("clamp" in modifiers)
        if name in VECTOR_CARRY:
            results = self.compute(VECTOR_CARRY, name, operands[2:])
            self.write(target, results)
            self.put(operands[1], self.mask([result >> 32 * target.words for result in results]))
        elif found := re.fullmatch(r"cmp(x?)_(..)_([ui]\d\d|f32)", name):
            result = self.mask(self.compute({name: comparison(found[2], found[3])}, name, operands[-2:]))
            for destination in operands[:-2] + [self.exec] * len(found[1]):
                self.put(destination, result)
        elif name in ("readlane_b32", "readfirstlane_b32"):
            lane = self.get(operands[2]) & last_lane if name == "readlane_b32" else min(self.active, default=0)
            self.put(target, self.files["v"][operands[1].value][lane])
        elif name == "writelane_b32":
            self.files["v"][target.value][self.get(operands[2]) & last_lane] = self.get(operands[1]) & WORD
        elif name in ("mbcnt_lo_u32_b32", "mbcnt_hi_u32_b32"):
            below = [field((1 << lane) - 1, 32 * ("_hi_" in name), 32) for lane in self.active]
            rows = zip(below, self.read(operands[1]), self.read(operands[2]), strict=True)
            self.write(target, [(lanes & bits).bit_count() + base for lanes, bits, base in rows])
        else:
            results = self.compute(VECTOR, name, operands[1:])
            if re.fullmatch(r"\D*16", name) and not target.part:  # most of gfx9's 16-bit results clear the upper half
                self.write(target._replace(part=(0, 16)), results, self.device.gpu == "gfx942" and name != "mad_u16")
            else:
                self.write(target, results, "pad" in modifiers)

    def permute(self, operands: list[Operand], modifiers: dict[str, int]) -> None:
        """Each lane reads from the one that it names, and gets zero from an inactive one."""
        offered = dict(zip(self.active, self.read(operands[2]), strict=True))
        sources = [(address + modifiers.get("offset", 0)) // 4 for address in self.read(operands[1])]
        self.write(operands[0], [offered.get(lane % self.kernel.lanes, 0) for lane in sources])

    def view(self, space: str, lane: int, address: int, size: int, write: bool) -> memoryview:
        if space == "flat":
            space = {SHARED_BASE: "ds", PRIVATE_BASE: "scratch"}.get(address & ~WORD, "global")
        if space == "global":
            return self.device.view(address, size, write)
        what, memory = ("LDS", self.lds) if space == "ds" else ("scratch", self.scratch[lane])
        address &= WORD
        if address + size > len(memory):
            raise Fault(f"{what}: {size} bytes at {address} are beyond the {len(memory)} allocated")
        return memory[address : address + size]

    def memory(self, space: str, name: str, operands: list[Operand], modifiers: dict[str, int]) -> None:
        pattern = r"(?:atomic_)?([a-z]+)(2|_2addr)?(st64|_stride64)?(?:_(\w+))?"
        found = re.fullmatch(pattern, re.sub("_d16(_hi)?|_rtn", "", name))
        if not found or space not in ("ds", "flat", "global", "scratch"):
            raise Unsupported("unknown instruction")
        action, pair, stride, kind = found[1], found[2], found[3], found[4] or "dword"
        load, store = action in ("load", "read"), action in ("store", "write")
        if kind not in SIZES or not (load or store or action in ATOMICS or action in EXCHANGES):
            raise Unsupported("unknown instruction")
        size = SIZES[kind]
        part = (16 * ("_hi" in name), 16) if "_d16" in name else None
        returns = load or "_rtn" in name or (not store and ("sc0" in modifiers or "glc" in modifiers))
        base, *data = operands[returns:]
        addresses = self.read(base)
        if space in ("global", "scratch"):
            scalar = self.get(data.pop())
            addresses = [address + scalar for address in addresses]
        offsets = [modifiers.get("offset", 0)]
        if pair:
            offsets = [modifiers.get(f"offset{i}", 0) * size * (64 if stride else 1) for i in (0, 1)]
        results = [0] * len(addresses)
        for i, offset in enumerate(offsets):
            inputs = [] if load else self.read(data[i]._replace(part=part))
            if action in EXCHANGES and space == "ds":  # elsewhere, one operand has both values
                new_values, expected = (self.read(operand) for operand in data[:: -1 if action == "cmpst" else 1])
                inputs = [high << 8 * size | low for low, high in zip(new_values, expected, strict=True)]
            for n, (lane, address) in enumerate(zip(self.active, addresses, strict=True)):
                view = self.view(space, lane, address + offset, size, not load)
                old = int.from_bytes(view, "little", signed=kind in ("i8", "i16", "sbyte", "sshort"))
                results[n] |= old << 8 * size * i
                if action in EXCHANGES:
                    if old == inputs[n] >> 8 * size:
                        view[:] = field(inputs[n], 0, 8 * size).to_bytes(size, "little")
                elif not load:
                    new = inputs[n] if store else ATOMICS[action](old, inputs[n])
                    view[:] = field(new, 0, 8 * size).to_bytes(size, "little")
        if returns:  # with SRAM ECC, gfx942 clears the other half of a 16-bit destination
            self.write(operands[0]._replace(part=part), results, self.device.gpu == "gfx942")
