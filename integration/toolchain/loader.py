"""Loads a code object with the loader inside AMD's ROCr runtime, into host memory. Nothing runs.

ROCr's public API needs a GPU. Its loader class does not, and conda-forge's build of 6.3.3 keeps
that class's symbols, which is why the version is pinned.
"""

import ctypes
import mmap
import re
from collections.abc import Callable
from ctypes import CFUNCTYPE, c_uint64
from dataclasses import dataclass
from functools import cache

from .tools import LLVM, ROCM_LIBRARIES, run

# Values of hsa_executable_symbol_info_t, hsa_symbol_kind_t and hsa_profile_t.
KIND, NAME_LENGTH, NAME, LDS_BYTES, SCRATCH_BYTES, DYNAMIC_STACK = 0, 1, 2, 13, 14, 15
VARIABLE_ADDRESS, KERNEL_OBJECT = 21, 22
KERNEL = 1
FULL_PROFILE = 1

CONTEXT_METHODS = 16
AGENT = 1


class Refused(Exception):
    pass


@dataclass(frozen=True)
class LoadedKernel:
    lds: int
    scratch: int
    dynamic_stack: bool
    code_address: int


@cache
def _addresses() -> dict[str, int]:
    """By demangled name."""
    path = ROCM_LIBRARIES / "libhsa-runtime64.so.1"
    lines = (line.split(" ", 2) for line in run(LLVM / "llvm-nm", "-C", "--defined-only", path).splitlines())
    offsets = {name: int(offset, 16) for offset, _, name in lines if ".cold" not in name}
    base = c_uint64.from_buffer(ctypes.CDLL(str(path)).hsa_init).value - offsets["hsa_init"]
    return {name: base + offset for name, offset in offsets.items()}


@cache
def _method(signature: str) -> Callable[..., int]:
    prefix = f"rocr::amd::hsa::loader::{signature}"
    (address,) = (address for name, address in _addresses().items() if name.startswith(prefix))
    return lambda *words: int(CFUNCTYPE(c_uint64, *[c_uint64] * len(words))(address)(*words))


@cache
def _context_method_names() -> list[str]:
    """In the order of the virtual table through which the loader asks for memory."""
    names = {address: name for name, address in _addresses().items() if "Context::" in name}
    table = (c_uint64 * CONTEXT_METHODS).from_address(_addresses()["vtable for rocr::amd::LoaderContext"] + 16)
    return [found[1] if (found := re.search(r"::(\w+)\(", names.get(slot, ""))) else "" for slot in table]


def _symbol_info(kind: str, symbol: int, attribute: int) -> int:
    answer = c_uint64()
    _method(f"{kind}::GetInfo(")(symbol, attribute, ctypes.addressof(answer))
    return answer.value


class Loaded:
    """A relocated image, with the symbols that the loader found in it."""

    def __init__(self, code_object: bytes) -> None:
        self.target = ""
        self.kernels: dict[str, LoadedKernel] = {}
        self.variables: dict[str, int] = {}
        self._overflowed = False

        callbacks = [self._callback(name) for name in _context_method_names()]
        table = (c_uint64 * CONTEXT_METHODS)(*(c_uint64.from_buffer(it).value for it in callbacks))
        context = c_uint64(ctypes.addressof(table))
        loader = _method("Loader::Create(")(ctypes.addressof(context))
        executable = _method("AmdHsaCodeLoader::CreateExecutable(hsa_profile_t")(loader, FULL_PROFILE, 0, 0)

        file = ctypes.create_string_buffer(code_object, len(code_object))
        empty_cpp_string = (c_uint64 * 4)()
        empty_cpp_string[0] = ctypes.addressof(empty_cpp_string) + 16
        load = _method("ExecutableImpl::LoadCodeObject(hsa_agent_s, hsa_code_object_s, char const*")
        status = load(executable, AGENT, ctypes.addressof(file), 0, ctypes.addressof(empty_cpp_string), 0)
        status = status & 0xFFFFFFFF or _method("ExecutableImpl::Freeze(")(executable, 0) & 0xFFFFFFFF
        if status or self._overflowed:
            raise Refused(f"status {status:#x}" if status else "the loader wrote outside the image")
        visitor = CFUNCTYPE(c_uint64, c_uint64, c_uint64)(self._add_symbol)
        _method("ExecutableImpl::IterateSymbols(")(executable, c_uint64.from_buffer(visitor).value, 0)

    def word_at(self, address: int) -> int:
        return int.from_bytes(self._image[address - self.base :][:8], "little")

    def _callback(self, method: str) -> "ctypes._CFunctionType":
        """Each takes `this` first; those for segments then take a segment kind and an agent."""

        def answer(*words: int) -> int:
            match method, words:
                case "IsaFromName", (_, name, *_):
                    self.target = ctypes.string_at(name).decode()
                case "SegmentAlloc", (_, _, _, size, *_):
                    self._image = mmap.mmap(-1, size)
                    self.base = ctypes.addressof(ctypes.c_char.from_buffer(self._image))
                    return self.base
                case "SegmentCopy", (_, _, _, _, offset, source, size):
                    self._overflowed |= offset + size > len(self._image)
                    if not self._overflowed:
                        ctypes.memmove(self.base + offset, source, size)
                case "SegmentAddress" | "SegmentHostAddress", (_, _, _, start, offset, *_):
                    return start + offset
            return int(method.startswith(("Isa", "Segment")))

        return CFUNCTYPE(c_uint64, *[c_uint64] * 7)(answer)

    def _add_symbol(self, _executable: int, symbol: int) -> int:
        text = ctypes.create_string_buffer(_symbol_info("SymbolImpl", symbol, NAME_LENGTH) + 1)
        _method("SymbolImpl::GetInfo(")(symbol, NAME, ctypes.addressof(text))
        name = text.value.decode()
        if _symbol_info("SymbolImpl", symbol, KIND) != KERNEL:
            self.variables[name] = _symbol_info("SymbolImpl", symbol, VARIABLE_ADDRESS)
            return 0
        lds, scratch, dynamic = (
            _symbol_info("KernelSymbol", symbol, it) for it in (LDS_BYTES, SCRATCH_BYTES, DYNAMIC_STACK)
        )
        descriptor = _symbol_info("SymbolImpl", symbol, KERNEL_OBJECT)
        entry = descriptor + ctypes.c_int64.from_address(descriptor + 16).value
        self.kernels[name.removesuffix(".kd")] = LoadedKernel(lds, scratch, bool(dynamic), entry - self.base)
        return 0
