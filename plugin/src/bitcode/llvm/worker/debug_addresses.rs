//! Gives a debugger the addresses of variables that the compiler of one unit cannot know.
//!
//! LLVM's own form of debug information has a relocation for the address of an LDS variable. AMD's fork writes
//! the constant 0, to which its LDS lowering adds an offset. In an open unit only the linker knows that offset.
//! So the unit's text has a placeholder for it, which becomes a relocation here. The result has the shape of
//! AMD's own: a constant, which unlike an address does not move with the place where the code is loaded.

use super::ffi::{Module, Outcome, Variable};
use crate::bitcode::program::placeholders::for_lds_address;
use crate::bitcode::program::recipe::DESCRIBED_ELSEWHERE;
use crate::bitcode::program::summary::Visibility;
use crate::elf::file::{ObjectFile, Section};
use crate::elf::relocation::{self, ABS64};
use bstr::ByteSlice as _;
use hashbrown::HashMap;
use object::LittleEndian as LE;

/// Only AMD's fork can parse this.
const AMDS_FIELD: &[u8] = b"!0 = !DIGlobalVariable(name: \"a\", memorySpace: DW_MSPACE_LLVM_group)";
const LIFETIMES: &str = "llvm.dbg.retainedNodes";
const DW_OP_CONST8U: u8 = 0x0e;
const DW_OP_CONSTU: u8 = 0x10;
/// Either operation has this many bytes, given a placeholder.
const OPERATION_BYTES: usize = 9;

/// No process can have memory here, wherever the code is loaded. At 0, a debugger would read the ELF header.
const NO_ADDRESS: u64 = 1 << 63;

/// After optimisation, names the private variables that other units describe. Those units may have their code
/// already, so a variable that the optimiser has removed or rewritten still needs some address.
pub fn add_aliases(module: &Module) {
    let mut assembly = module.assembly();
    for request in module.metadata(DESCRIBED_ELSEWHERE.trim_start_matches('!')) {
        let name = request.string_at(1);
        if let Some(variable) = request.variable_at(0) {
            module.add_alias(&name, variable).set_visibility(Visibility::Hidden);
        } else if let Ok(name) = name.to_str()
            && !name.contains(['"', '\\', '\n'])
        {
            let lines = format!(".globl \"{name}\"\n.hidden \"{name}\"\n.set \"{name}\", {NO_ADDRESS:#x}\n");
            assembly.extend(lines.bytes());
        }
    }
    module.set_assembly(&assembly);
}

/// Before an open unit's code is generated, takes the place from each LDS variable that would get a wrong one.
/// Returns the names of those that have a placeholder.
pub fn prepare_lds(module: &Module) -> Vec<Vec<u8>> {
    let is_described = |variable: &Variable| variable.is_lds() && !variable.attachments().is_empty();
    let described: Vec<_> = module.variables().filter(is_described).collect();
    if described.is_empty() || Module::parse(AMDS_FIELD).is_err() {
        return Vec::new();
    }
    let lifetimes: Vec<_> = module.metadata(LIFETIMES).iter().flat_map(|node| node.to_text()).collect();

    let mut names = Vec::new();
    for variable in described {
        // A part that the optimiser has split off has a new name, and the placeholder of the whole.
        let placeholder = for_lds_address(&variable.name()).to_string();
        let attached: Vec<_> = variable.attachments().iter().flat_map(|node| node.to_text()).collect();
        if attached.contains_str(&placeholder) || lifetimes.contains_str(&placeholder) {
            names.push(variable.name());
        } else {
            variable.detach("dbg");
            variable.detach("dbg.def");
        }
    }
    names
}

/// Turns the placeholders of these variables into relocations.
pub fn relocate_lds(object: &mut Vec<u8>, names: &[Vec<u8>]) -> Outcome<()> {
    if names.is_empty() {
        return Ok(());
    }
    let original = object.clone();
    let file = ObjectFile::parse(&original)?;
    let offset_of = |part: *const u8| part.addr() - original.as_ptr().addr();
    let section_named = |name: &[u8]| file.all_sections().find(|(id, _)| file.section_name(*id) == name);
    let (Some((info, _)), Some((table, table_header))) =
        (section_named(b".debug_info"), section_named(b".rela.debug_info"))
    else {
        return Ok(());
    };

    let symbols: HashMap<_, _> = file.all_symbols().map(|(id, _)| (file.symbol_name(id), id)).collect();
    let by_operation: HashMap<_, _> = names.iter().map(|name| (operation_for(name), name)).collect();
    let contents = file.contents(info);
    let mut relocations = file.contents(table).to_vec();
    for start in memchr::memchr_iter(DW_OP_CONSTU, contents) {
        let Some(&name) = contents[start..].first_chunk().and_then(|bytes| by_operation.get(bytes)) else {
            continue;
        };
        let symbol = *symbols.get(&name[..]).ok_or("LLVM has described LDS that has no symbol")?;
        let operation = &mut object[offset_of(contents.as_ptr()) + start..][..OPERATION_BYTES];
        operation.fill(0);
        operation[0] = DW_OP_CONST8U;
        relocations.extend(object::bytes_of(&relocation::new(start as u64 + 1, symbol, ABS64, 0)));
    }

    // The longer table goes to the end of the file.
    object.resize(object.len().next_multiple_of(8), 0);
    let mut header: Section = *table_header;
    header.sh_offset.set(LE, object.len() as u64);
    header.sh_size.set(LE, relocations.len() as u64);
    let header = object::bytes_of(&header);
    object[offset_of(object::bytes_of(table_header).as_ptr())..][..header.len()].copy_from_slice(header);
    object.extend(relocations);
    Ok(())
}

/// `DW_OP_constu`, and the variable's placeholder in LEB128.
fn operation_for(name: &[u8]) -> [u8; OPERATION_BYTES] {
    let placeholder = for_lds_address(name);
    std::array::from_fn(|index| match index {
        0 => DW_OP_CONSTU,
        8 => (placeholder >> 49) as u8,
        _ => (placeholder >> (7 * (index - 1))) as u8 | 0x80,
    })
}
