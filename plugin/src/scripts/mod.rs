//! Reads scripts as ld.lld does, and writes them again in the narrower form that wild reads.
//! <https://lld.llvm.org/ELF/linker_script.html>, <https://sourceware.org/binutils/docs/ld/Scripts.html>

mod lexer;
pub mod linker;
pub mod symbols;
