//! Finds the kernels that run the very same instructions in two code objects.
//!
//! Only the addresses that a function computes from its own depend on the layout, so those are blanked out.
//! A kernel is the same if its body and those of all that it calls are, and if they call each other in the same
//! way. One that may call through a pointer needs all the device functions to be the same.

use crate::elf::code::Code;
use crate::elf::descriptor::{self, Descriptor};
use crate::elf::file::ObjectFile;
use crate::elf::symbol::SymbolExt as _;
use crate::gpu::Target;
use hashbrown::{HashMap, HashSet};
use object::LittleEndian as LE;
use object::elf;
use object::read::elf::SectionHeader as _;

type Digest = [u8; blake3::OUT_LEN];

struct Function {
    body: Digest,
    /// The addresses in code that it computes, in order.
    callees: Vec<u64>,
    has_call: bool,
    uses_got: bool,
}

pub struct Image<'data> {
    functions: HashMap<u64, Function>,
    /// By name: the kernel's address, and whether its descriptor allows for calls through pointers.
    kernels: HashMap<&'data [u8], (u64, bool)>,
    /// The bodies of all the other functions, sorted.
    device_functions: Vec<Digest>,
}

impl<'data> Image<'data> {
    /// `None` if it is damaged.
    pub fn read(data: &'data [u8]) -> Option<Self> {
        let file = ObjectFile::open(data).ok()?;
        let target = Target::of(file.header).ok()?;
        let section_at = |address: u64| {
            let is_loaded = |it: &&elf::SectionHeader64<LE>| it.sh_flags(LE).contains(elf::SHF_ALLOC);
            file.sections
                .iter()
                .filter(is_loaded)
                .find(|it| address.wrapping_sub(it.sh_addr(LE)) < it.sh_size(LE))
        };
        let bytes_at = |address: u64, size: u64| {
            let section = section_at(address)?;
            section.data(LE, data).ok()?.get((address - section.sh_addr(LE)) as usize..)?.get(..size as usize)
        };
        let is_code = |&address: &u64| {
            section_at(address).is_some_and(|it| it.sh_flags(LE).contains(elf::SHF_EXECINSTR))
        };
        let is_got = |&address: &u64| {
            section_at(address).is_some_and(|it| file.section_table.section_name(LE, it) == Ok(b".got"))
        };

        let (mut functions, mut kernels) = (HashMap::new(), HashMap::new());
        for symbol in file.symbols.iter().filter(|it| !it.is_undefined()) {
            let (address, name) = (symbol.value(), file.symbol_table.symbol_name(LE, symbol).ok()?);
            let Some(bytes) = bytes_at(address, symbol.size()).filter(|it| !it.is_empty()) else { continue };
            if symbol.is_function() {
                let code = Code { bytes, major: target.gpu.major as u8 };
                let (words, targets) = code.without_addresses(address);
                let body = *blake3::hash(object::bytes_of_slice(&words)).as_bytes();
                let (uses_got, callees) =
                    (targets.iter().any(is_got), targets.into_iter().filter(is_code).collect());
                functions.insert(address, Function { body, callees, has_call: code.has_call(), uses_got });
            } else if let (Some(name), Ok(contents)) =
                (name.strip_suffix(descriptor::SUFFIX), bytes.try_into())
            {
                let entry = i64::from_le_bytes(*bytes[descriptor::ENTRY_OFFSET as usize..].first_chunk()?);
                let is_dynamic = Descriptor(contents).get(descriptor::DYNAMIC_STACK) == 1
                    || !target.can_state_dynamic_stack();
                kernels.insert(name, (address.wrapping_add_signed(entry), is_dynamic));
            }
        }
        let entries: HashSet<_> = kernels.values().map(|(address, _)| *address).collect();
        let mut device_functions: Vec<_> =
            functions.iter().filter(|(it, _)| !entries.contains(*it)).map(|(_, it)| it.body).collect();
        device_functions.sort_unstable();
        Some(Self { functions, kernels, device_functions })
    }

    pub fn is_same(&self, kernel: &str, other: &Image, others_kernel: &str) -> bool {
        match (self.fingerprint(kernel), other.fingerprint(others_kernel)) {
            (Some((ours, may_call_any)), Some((theirs, _))) => {
                ours == theirs && (!may_call_any || self.device_functions == other.device_functions)
            }
            _ => false,
        }
    }

    /// A hash of all that a kernel calls directly, and whether it may call more. `None` if a callee has no symbol.
    fn fingerprint(&self, kernel: &str) -> Option<(blake3::Hash, bool)> {
        let &(entry, is_dynamic) = self.kernels.get(kernel.as_bytes())?;
        let (mut hasher, mut may_call_any) = (blake3::Hasher::new(), false);
        let (mut numbers, mut pending) = (HashMap::<u64, usize>::from([(entry, 0)]), vec![entry]);
        while let Some(address) = pending.pop() {
            let function = self.functions.get(&address)?;
            hasher.update(&function.body);
            may_call_any |= function.has_call && (is_dynamic || function.uses_got);
            for &callee in &function.callees {
                let next = numbers.len();
                let number = *numbers.entry(callee).or_insert(next);
                hasher.update(&number.to_le_bytes());
                pending.extend((number == next).then_some(callee));
            }
        }
        Some((hasher.finalize(), may_call_any))
    }
}
