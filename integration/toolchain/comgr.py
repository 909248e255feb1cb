"""A code object's metadata as AMD's libamd_comgr reads it. HIP sees kernels through this reader."""

import ctypes
from ctypes import byref, c_int, c_size_t, c_uint64
from functools import cache
from typing import Any

from .tools import ROCM_LIBRARIES

EXECUTABLE = 8
STRING, MAP, LIST = 1, 2, 3
Visitor = ctypes.CFUNCTYPE(c_int, c_uint64, c_uint64, ctypes.c_void_p)


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(str(ROCM_LIBRARIES / "libamd_comgr.so.2"))


def _call(function: str, *arguments: object) -> None:
    if status := _library()[f"amd_comgr_{function}"](*arguments):
        raise RuntimeError(f"comgr's {function} failed with status {status}")


def _ask(function: str, *arguments: object) -> c_uint64:
    """For the functions that answer through their last argument."""
    answer = c_uint64()
    _call(function, *arguments, byref(answer))
    return answer


def _convert(node: c_uint64) -> Any:
    kind = _ask("get_metadata_kind", node).value
    if kind == LIST:
        length = _ask("get_metadata_list_size", node).value
        return [_convert(_ask("index_list_metadata", node, c_size_t(index))) for index in range(length)]
    if kind == MAP:
        entries = {}

        def add(key: int, value: int, _: int) -> int:
            entries[_convert(c_uint64(key))] = _convert(c_uint64(value))
            return 0

        _call("iterate_map_metadata", node, Visitor(add), None)
        return entries
    size = c_size_t()
    _call("get_metadata_string", node, byref(size), None)
    text = ctypes.create_string_buffer(size.value)
    _call("get_metadata_string", node, byref(size), text)
    return text.value.decode()


def read_metadata(code_object: bytes) -> dict[str, Any]:
    """Every scalar comes back as a string."""
    data = _ask("create_data", EXECUTABLE)
    _call("set_data", data, c_size_t(len(code_object)), code_object)
    metadata: dict[str, Any] = _convert(_ask("get_data_metadata", data))
    _call("release_data", data)
    return metadata
