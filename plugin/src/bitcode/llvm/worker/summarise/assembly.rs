//! Finds the symbols that a module's assembly defines or names, of which LLVM itself knows nothing.

use crate::base::text::text;
use crate::bitcode::llvm::protocol::Machine;
use crate::bitcode::llvm::worker::compile::{Compiler, TRIAL_GPU};
use crate::bitcode::llvm::worker::ffi::{Module, Outcome, Value};
use crate::bitcode::llvm::worker::switches::Step;
use crate::bitcode::program::summary::{
    Body, Keep, Kind, Linkage, ModuleSummary, Symbol, SymbolIndex, Visibility,
};
use crate::bitcode::program::target::{ARCHITECTURE, GPU};
use crate::bitcode::text::reads_files;
use crate::elf::file::ObjectFile;
use crate::elf::symbol::SymbolExt as _;
use crate::gpu::families;
use object::elf;

/// Words of assembly that are not symbols, whatever the program calls its own.
const OPERAND_WORDS: [&str; 22] = [
    "abs", "clamp", "dlc", "exec", "exec_hi", "exec_lo", "gds", "glc", "idxen", "lds", "m0", "nt", "null",
    "off", "offen", "sc0", "sc1", "scc", "slc", "vcc", "vcc_hi", "vcc_lo",
];

/// The operands of inline assembly that could be symbols. LLVM prints it as `ptr asm "CODE", "CONSTRAINTS"`.
pub fn names_in(assembly: Value) -> Vec<Vec<u8>> {
    let printed = text(&assembly.to_text()).replace("\\09", " ").replace("\\22", " ");
    let code = printed.split('"').nth(1).unwrap_or_default();
    let ends_word = |letter: char| !letter.is_ascii_alphanumeric() && !"_.$:(".contains(letter);
    let mut names = Vec::new();
    for line in code.split("\\0A") {
        let statement = line.split(';').next().unwrap_or_default();
        // The first word, after any labels, is the mnemonic.
        let words = statement.split(ends_word).filter(|word| !word.is_empty() && !word.ends_with(':'));
        for operand in words.skip(1).map(|word| word.trim_start_matches('(')) {
            if could_be_symbol(operand) {
                names.push(operand.into());
            }
        }
    }
    names
}

fn could_be_symbol(operand: &str) -> bool {
    let number = operand.strip_prefix(['v', 's', 'a']);
    let is_register = number.is_some_and(|number| number.bytes().all(|byte| byte.is_ascii_digit()));
    // A modifier has a colon, and a counter a parenthesis.
    operand.starts_with(|letter: char| letter.is_ascii_alphabetic() || letter == '_')
        && !operand.contains([':', '('])
        && !is_register
        && !OPERAND_WORDS.contains(&operand)
}

/// Assembles the module-level assembly on its own, to learn what it defines and what it needs.
pub fn add_symbols(compiler: &mut Compiler, assembly: &[u8], summary: &mut ModuleSummary) -> Outcome<()> {
    summary.needs_whole_program = Some("has module-level assembly".into());
    summary.assembly_reads_files = reads_files(assembly);
    let mut alone = Module::empty();
    alone.set_assembly(assembly);
    let fact =
        |wanted| summary.target.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str());
    let gpu = fact(GPU).or_else(|| families::of_architecture(fact(ARCHITECTURE)?)).unwrap_or(TRIAL_GPU);
    let machine = Machine { gpu: gpu.into(), ..Machine::default() };
    let object = compiler.target(&alone, &machine, Step::Generate)?.emit(&mut alone, false)?;
    let file = ObjectFile::open(&object).map_err(|error| error.to_string())?;

    for (index, entry) in file.all_symbols().filter(|(_, entry)| !entry.is_local()) {
        let name = file.symbol_name(index);
        let position = summary.symbols.iter().position(|symbol| symbol.name == name).unwrap_or_else(|| {
            summary.symbols.push(Symbol { name: name.into(), kind: Kind::Assembly, ..Symbol::default() });
            summary.symbols.len() - 1
        });
        summary.used.push((position as SymbolIndex, Keep::Compiler));
        let symbol = &mut summary.symbols[position];
        if symbol.body.is_some() {
            continue;
        }
        symbol.linkage = if entry.is_weak() { Linkage::Weak } else { Linkage::External };
        if entry.st_visibility() == elf::STV_HIDDEN {
            symbol.visibility = Visibility::Hidden;
        }
        if !entry.is_undefined() {
            symbol.kind = Kind::Assembly;
            symbol.body = Some(Body::default());
        }
    }
    Ok(())
}
