"""Runs a host program whose target regions run in the interpreter.

The program is linked with libomptarget.c, which forwards each call to this file. So the names, arguments and
mappings are those that the compiler wrote for the host. It knows the structures of clang 22 and flang 22, and maps
scalars and arrays but no pointers inside them.
"""

import os
import socket
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from .machine import Fault, Unsupported
from .openmp import OpenMPDevice

STAND_IN = Path(__file__).with_name("libomptarget.c")
REGISTER, UNREGISTER, KERNEL, DATA_BEGIN, DATA_END, DATA_UPDATE = range(6)
RETURN, READ, WRITE = range(3)
# The bits of a map type.
TO, FROM, ALWAYS, POINTER_AND_OBJECT, PARAMETER, PRIVATE, LITERAL, ATTACH = 1, 2, 4, 0x10, 0x20, 0x80, 0x100, 0x4000
INDIRECT_ENTRY = 8
ENTRY = struct.Struct("<12xI3Q16x")


class Item(NamedTuple):
    """One item of a map clause."""

    base: int
    start: int
    size: int
    type: int


@dataclass
class Mapping:
    host: int
    size: int
    device: int
    references: int


class Host:
    """The memory of the program, which waits in a call."""

    def __init__(self, channel: socket.socket) -> None:
        self.channel = channel

    def request(self, kind: int, address: int = 0, size: int = 0) -> None:
        self.channel.sendall(struct.pack("<3Q", kind, address, size))

    def read(self, address: int, size: int) -> bytes:
        if size == 0:
            return b""
        self.request(READ, address, size)
        return self.channel.recv(size, socket.MSG_WAITALL)

    def write(self, address: int, contents: bytes) -> None:
        if contents:
            self.request(WRITE, address, len(contents))
            self.channel.sendall(contents)

    def unpack(self, layout: str, address: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(address, struct.calcsize(layout)))

    def string(self, address: int) -> str:
        text = b""
        while b"\0" not in text:
            text += self.read(address + len(text), 16 - (address + len(text)) % 16)
        return text.partition(b"\0")[0].decode()

    def items(self, count: int, *arrays: int) -> list[Item]:
        return list(map(Item, *(self.unpack(f"<{count}Q", array) for array in arrays)))


class Runtime:
    def __init__(self, host: Host, device: OpenMPDevice) -> None:
        self.host, self.device = host, device
        self.kernels: dict[int, str] = {}
        self.mappings: list[Mapping] = []

    def serve(self, call: int, count: int, *pointers: int) -> None:
        if call == REGISTER:
            self.register(pointers[0])
        elif call == UNREGISTER:
            self.device.stop()
        elif call == KERNEL:
            self.launch(self.kernels[pointers[0]], pointers[1])
        else:
            step = {DATA_BEGIN: self.enter, DATA_END: self.leave, DATA_UPDATE: self.copy}[call]
            for item in self.host.items(count, *pointers):
                step(item)

    def register(self, images: int) -> None:
        """Finds in the code object each name that the host has an entry for."""
        first, end = self.host.unpack("<16xQQ", images)
        indirect_functions = {}
        for flags, address, name_address, size in ENTRY.iter_unpack(self.host.read(first, end - first)):
            name = self.host.string(name_address)
            symbol = name if size else f"{name}.kd"
            if not address:
                continue  # a `requires` directive
            if symbol not in self.device.symbols:
                raise Fault(f"the code object doesn't export {symbol}")
            if size == 0:
                self.kernels[address] = name
            elif flags & INDIRECT_ENTRY:
                indirect_functions[address] = int.from_bytes(self.device.view(self.device.symbols[name], 8), "little")
            else:
                self.mappings.append(Mapping(address, size, self.device.symbols[name], references=1 << 32))
        self.device.start(indirect_functions)

    def launch(self, kernel: str, arguments: int) -> None:
        count, *arrays, teams, threads = self.host.unpack("<4xI4Q32xi8xi", arguments)
        items = self.host.items(count, *arrays)
        values = [self.enter(item) for item in items]
        parameters = [value for value, item in zip(values, items, strict=True) if item.type & PARAMETER]
        self.device.launch_region(kernel, parameters, teams, threads)
        for item in reversed(items):
            self.leave(item)

    def find(self, item: Item) -> Mapping | None:
        return next((known for known in self.mappings if 0 <= item.start - known.host < known.size), None)

    def enter(self, item: Item) -> int:
        """Maps an item, and returns what a kernel gets for it."""
        if item.type & (POINTER_AND_OBJECT | ATTACH):
            if item.type & ATTACH and not self.find(item._replace(start=item.base)):
                return 0
            raise Unsupported("a pointer inside mapped data")
        if item.type & LITERAL:
            return item.base
        if item.type & PRIVATE:
            return self.device.allocate(self.host.read(item.start, item.size)) + item.base - item.start
        mapping = self.find(item)
        if not mapping and item.size == 0:
            return item.base
        if not mapping:
            mapping = Mapping(item.start, item.size, self.device.allocate(b"\xa5" * item.size), references=0)
            self.mappings.append(mapping)
        mapping.references += 1
        if mapping.references == 1 or item.type & ALWAYS:
            self.copy(item._replace(type=item.type & TO))
        return mapping.device + item.base - mapping.host

    def leave(self, item: Item) -> None:
        mapping = self.find(item)
        if not mapping or item.type & (LITERAL | PRIVATE | ATTACH):
            return
        mapping.references -= 1
        if mapping.references == 0 or item.type & ALWAYS:
            self.copy(item._replace(type=item.type & FROM))
        if mapping.references == 0:
            self.mappings.remove(mapping)

    def copy(self, item: Item) -> None:
        if mapping := self.find(item):
            on_device = self.device.view(mapping.device + item.start - mapping.host, item.size)
            if item.type & TO:
                on_device[:] = self.host.read(item.start, item.size)
            if item.type & FROM:
                self.host.write(item.start, bytes(on_device))


def run_program(program: Path, device: OpenMPDevice) -> str:
    """Returns what the program prints, which has to fit in a pipe."""
    ours, theirs = socket.socketpair()
    environment = os.environ | {"OFFLOAD_SOCKET": str(theirs.fileno())}
    process = subprocess.Popen(program, env=environment, pass_fds=[theirs.fileno()], stdout=subprocess.PIPE, text=True)
    theirs.close()
    # The program ends by itself when the socket closes.
    with process, ours:
        runtime = Runtime(Host(ours), device)
        while message := ours.recv(48, socket.MSG_WAITALL):
            runtime.serve(*struct.unpack("<6Q", message))
            runtime.host.request(RETURN)
        printed, _ = process.communicate()
    if process.returncode != 0:
        raise RuntimeError(f"{program} ended with {process.returncode}:\n{printed}")
    return printed
