//! A symbol table entry, in this linker's terms: <https://llvm.org/docs/AMDGPUUsage.html#symbols>.

use libwild::hook::Symbol;
use object::{LittleEndian as LE, elf};

pub const SHN_AMDGPU_LDS: u16 = 0xff00;
pub const NAMED_BARRIER_PREFIX: &[u8] = b"__amdgpu_named_barrier";
/// Code that names one of these calls the constructors or the destructors, through pointers.
pub const STRUCTOR_BOUNDS: [&[u8]; 4] =
    [b"__init_array_start", b"__init_array_end", b"__fini_array_start", b"__fini_array_end"];

/// LLVM 23 gathers a file's static LDS under this name and a hash of the file's strong symbols. A file
/// with none gets the bare name, which is global although each file means its own variable.
pub fn is_file_local_lds(name: &[u8]) -> bool {
    name == b"__amdgpu_lds.__internal"
}

pub trait SymbolExt {
    /// An offset into a section, or the alignment of an LDS variable or a common.
    fn value(&self) -> u64;
    fn size(&self) -> u64;
    fn is_lds(&self) -> bool;
    fn is_common(&self) -> bool;
    fn is_undefined(&self) -> bool;
    fn is_local(&self) -> bool;
    fn is_weak(&self) -> bool;
    fn is_function(&self) -> bool;
    fn is_section(&self) -> bool;
}

impl SymbolExt for Symbol {
    fn value(&self) -> u64 {
        self.st_value.get(LE)
    }

    fn size(&self) -> u64 {
        self.st_size.get(LE)
    }

    fn is_lds(&self) -> bool {
        self.st_shndx.get(LE).0 == SHN_AMDGPU_LDS
    }

    fn is_common(&self) -> bool {
        self.st_shndx.get(LE) == elf::SHN_COMMON
    }

    fn is_undefined(&self) -> bool {
        self.st_shndx.get(LE) == elf::SHN_UNDEF
    }

    fn is_local(&self) -> bool {
        self.st_bind() == elf::STB_LOCAL
    }

    fn is_weak(&self) -> bool {
        self.st_bind() == elf::STB_WEAK
    }

    fn is_function(&self) -> bool {
        self.st_type() == elf::STT_FUNC
    }

    fn is_section(&self) -> bool {
        self.st_type() == elf::STT_SECTION
    }
}
