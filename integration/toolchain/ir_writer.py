"""Turns IR into bitcode with a given libLLVM, since AMD's come without llvm-as: ir_writer.py LIBRARY IN OUT."""

import ctypes
import os
import sys


def main(library: str, source: str, output: str) -> None:
    # ROCm 10's library names functions that are not here, so it has to be bound lazily, which ctypes never does.
    dlopen = ctypes.CDLL(None).dlopen
    dlopen.restype = ctypes.c_void_p
    llvm = ctypes.CDLL(library, handle=dlopen(library.encode(), os.RTLD_LAZY))
    llvm.LLVMContextCreate.restype = ctypes.c_void_p
    buffer, module, message = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_char_p()
    context = ctypes.c_void_p(llvm.LLVMContextCreate())
    if llvm.LLVMCreateMemoryBufferWithContentsOfFile(
        source.encode(), ctypes.byref(buffer), ctypes.byref(message)
    ) or llvm.LLVMParseIRInContext(context, buffer, ctypes.byref(module), ctypes.byref(message)):
        sys.exit(repr(message.value))
    sys.exit(llvm.LLVMWriteBitcodeToFile(module, output.encode()))


if __name__ == "__main__":
    main(*sys.argv[1:])
