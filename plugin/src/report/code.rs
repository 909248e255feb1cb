//! What only a finished code object says of its kernels: their sizes, their execution modes, and whether they
//! run the very same instructions as those of another.
//!
//! Only the addresses that a function computes from its own depend on the layout, so those are blanked out.
//! A kernel is the same if its body and those of all that it calls are, and if they call each other in the same
//! way. One that may call through a pointer needs all the device functions to be the same.

use super::link::LinkReport;
use super::{ExecutionMode, Kernel};
use crate::elf::code::Code;
use crate::elf::descriptor::{self, Descriptor};
use crate::elf::file::{ObjectFile, Section};
use crate::elf::symbol::SymbolExt as _;
use crate::elf::text;
use crate::gpu::Target;
use crate::model::walk;
use hashbrown::{HashMap, HashSet};
use object::read::elf::SectionHeader as _;
use object::{LittleEndian as LE, elf};
use rayon::prelude::*;

pub type Digest = [u8; blake3::OUT_LEN];

/// The bytes of each defined symbol, by name. A stripped file has only its dynamic symbols.
pub fn symbol_contents<'data>(file: &ObjectFile<'data>) -> HashMap<&'data [u8], &'data [u8]> {
    let dynamic = file.section_table.symbols(LE, file.data, elf::SHT_DYNSYM).unwrap_or_default();
    let mut contents = HashMap::new();
    for table in [&dynamic, &file.symbol_table] {
        for (index, symbol) in table.enumerate() {
            let read = || {
                let section = file.sections.get(table.symbol_section(LE, symbol, index).ok()??.0)?;
                let name = table.symbol_name(LE, symbol).ok()?;
                // Assembly need not give a descriptor its size.
                let size =
                    if name.ends_with(descriptor::SUFFIX) { descriptor::SIZE as u64 } else { symbol.size() };
                Some((name, bytes_in(file, section, symbol.value(), size)?))
            };
            contents.extend(read());
        }
    }
    contents
}

fn bytes_in<'data>(
    file: &ObjectFile<'data>,
    section: &Section,
    address: u64,
    size: u64,
) -> Option<&'data [u8]> {
    let offset = address.checked_sub(section.sh_addr(LE))?;
    section.data(LE, file.data).ok()?.get(offset as usize..)?.get(..size as usize)
}

/// Clang exports one variable from each HIP file, whose name has a hash of the file's path and command line.
fn compile_ids(file: &ObjectFile) -> Vec<String> {
    let exported = file.section_table.symbols(LE, file.data, elf::SHT_DYNSYM).unwrap_or_default();
    let names = exported.iter().filter_map(|symbol| exported.symbol_name(LE, symbol).ok());
    names.filter_map(|name| Some(text(name.strip_prefix(b"__hip_cuid_")?).into_owned())).collect()
}

/// Gives the kernels their sizes and execution modes, and the code object its compile ids.
pub fn add_figures(link: &mut LinkReport, code_object: &[u8]) {
    let Ok(file) = ObjectFile::open(code_object) else { return };
    let symbols = symbol_contents(&file);
    link.code_object.compile_ids = compile_ids(&file);
    for kernel in &mut link.kernels {
        let symbol = |suffix: &str| symbols.get([&kernel.name, suffix].concat().as_bytes()).copied();
        let code_bytes = symbol("").map(|code| code.len() as u64).filter(|&bytes| bytes != 0);
        // The offload runtime reads the same byte. Older compilers give it a variable of its own.
        let mode = symbol("_kernel_environment").and_then(|environment| environment.get(2));
        let mode = mode.or_else(|| symbol("_exec_mode")?.first());
        kernel.code_bytes = code_bytes;
        kernel.execution_mode = mode.map(|mode| match mode {
            0 => ExecutionMode::Bare,
            1 => ExecutionMode::Generic,
            3 => ExecutionMode::MadeSpmd,
            _ => ExecutionMode::Spmd,
        });
    }
}

/// For each kernel, a hash that is equal for the same code, or `None` if a callee has no symbol. There are none
/// at all if the file is stripped.
pub fn hashes(kernels: &[Kernel], code_object: &[u8]) -> Option<Vec<Option<Digest>>> {
    let image = Image::read(code_object)?;
    Some(kernels.par_iter().map(|kernel| image.hash_of(&kernel.name)).collect())
}

struct Function {
    body: Digest,
    /// The addresses in code that it computes, in order.
    callees: Vec<u64>,
    has_call: bool,
    uses_got: bool,
}

struct EntryPoint {
    address: u64,
    /// Its descriptor allows for calls through pointers.
    has_dynamic_stack: bool,
}

struct Image<'data> {
    /// By address.
    functions: HashMap<u64, Function>,
    kernels: HashMap<&'data [u8], EntryPoint>,
    /// Covers the bodies of all the functions that are not kernels.
    device_functions: Digest,
}

impl<'data> Image<'data> {
    fn read(data: &'data [u8]) -> Option<Self> {
        let file = ObjectFile::open(data).ok().filter(|file| !file.symbols.is_empty())?;
        let target = Target::of(file.header).ok()?;
        let section_at = |address: u64| {
            let mut loaded =
                file.sections.iter().filter(|section| section.sh_flags(LE).contains(elf::SHF_ALLOC));
            loaded.find(|section| address.wrapping_sub(section.sh_addr(LE)) < section.sh_size(LE))
        };
        let is_code = |&address: &u64| {
            section_at(address).is_some_and(|section| section.sh_flags(LE).contains(elf::SHF_EXECINSTR))
        };
        let is_got = |&address: &u64| {
            section_at(address)
                .is_some_and(|section| file.section_table.section_name(LE, section) == Ok(b".got"))
        };

        let mut functions = HashMap::new();
        let mut kernels = HashMap::new();
        for symbol in file.symbols.iter().filter(|symbol| !symbol.is_undefined() && symbol.size() != 0) {
            let address = symbol.value();
            let name = file.symbol_table.symbol_name(LE, symbol).ok()?;
            let Some(section) = section_at(address) else { continue };
            let Some(bytes) = bytes_in(&file, section, address, symbol.size()) else { continue };
            if symbol.is_function() {
                let code = Code { bytes, major: target.gpu.major as u8 };
                let (words, targets) = code.without_addresses(address);
                let function = Function {
                    body: blake3::hash(object::bytes_of_slice(&words)).into(),
                    uses_got: targets.iter().any(is_got),
                    callees: targets.into_iter().filter(is_code).collect(),
                    has_call: code.has_call(),
                };
                functions.insert(address, function);
            } else if let (Some(name), Ok(contents)) =
                (name.strip_suffix(descriptor::SUFFIX), bytes.try_into())
            {
                let offset = i64::from_le_bytes(*bytes[descriptor::ENTRY_OFFSET as usize..].first_chunk()?);
                let has_dynamic_stack = Descriptor(contents).get(descriptor::DYNAMIC_STACK) == 1
                    || !target.can_state_dynamic_stack();
                kernels.insert(
                    name,
                    EntryPoint { address: address.wrapping_add_signed(offset), has_dynamic_stack },
                );
            }
        }

        let entries: HashSet<u64> = kernels.values().map(|entry| entry.address).collect();
        let others = functions.iter().filter(|(address, _)| !entries.contains(*address));
        let mut bodies: Vec<Digest> = others.map(|(_, function)| function.body).collect();
        bodies.sort_unstable();
        Some(Self { functions, kernels, device_functions: blake3::hash(bodies.as_flattened()).into() })
    }

    fn hash_of(&self, kernel: &str) -> Option<Digest> {
        let entry = self.kernels.get(kernel.as_bytes())?;
        let callees_of =
            |address| self.functions.get(&address).into_iter().flat_map(|caller| &caller.callees).copied();
        let reached = walk::reachable([entry.address], callees_of).nodes;
        // A callee is known by its place in the walk, which doesn't depend on its address.
        let places: HashMap<u64, usize> = reached.iter().copied().zip(0..).collect();
        let mut hasher = blake3::Hasher::new();
        let mut may_call_any = false;
        for address in &reached {
            let function = self.functions.get(address)?;
            hasher.update(&function.body);
            for callee in &function.callees {
                hasher.update(&places[callee].to_le_bytes());
            }
            may_call_any |= function.has_call && (entry.has_dynamic_stack || function.uses_got);
        }
        if may_call_any {
            hasher.update(&self.device_functions);
        }
        Some(hasher.finalize().into())
    }
}
