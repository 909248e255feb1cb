//! The symbol table of a partial link: every local, and one entry for each global name.

use super::SectionNumbers;
use super::writer::NewSymbol;
use crate::elf::symbol::SymbolExt as _;
use crate::error::{Error, ErrorKind, Result};
use crate::pass::inputs::Inputs;
use hashbrown::HashMap;
use libwild::hook::{Definition, Symbol, SymbolRef};
use object::{LittleEndian as LE, elf};

pub struct Symbols<'data> {
    pub list: Vec<NewSymbol<'data>>,
    pub local_count: u32,
    /// By object, then old index. A local in a section that is left out has none.
    pub numbers: Vec<Vec<Option<u32>>>,
    /// For each definition that lost but whose bytes stay: a symbol for its section.
    pub stand_ins: HashMap<SymbolRef, u32>,
}

impl<'data> Symbols<'data> {
    pub fn merge(inputs: &Inputs<'_, 'data>, sections: &SectionNumbers) -> Result<Self> {
        let numbers = inputs.files.iter().map(|file| vec![None; file.symbols.len().max(1)]).collect();
        let mut table =
            Self { list: vec![NewSymbol::default()], local_count: 0, numbers, stand_ins: HashMap::new() };
        table.numbers.iter_mut().for_each(|numbers| numbers[0] = Some(0));
        let all = || {
            (0..).zip(&inputs.files).flat_map(|(object, file)| {
                (1..file.symbols.len() as u32).map(move |index| SymbolRef { object, index })
            })
        };
        let copy = |symbol: SymbolRef| {
            let (entry, old_section) =
                (*inputs.link.symbol(symbol), inputs.file(symbol.object).section_of(symbol.index));
            let section = match old_section {
                Some(old) => Some(sections[symbol.object as usize][old as usize]?),
                None => None,
            };
            Some(NewSymbol {
                name: if entry.is_section() { b"" } else { inputs.symbol_name(symbol) },
                entry,
                section,
            })
        };

        for (symbol, new) in all().filter_map(|symbol| Some((symbol, copy(symbol)?))) {
            if new.entry.is_local() {
                table.numbers[symbol.object as usize][symbol.index as usize] = Some(table.push(new));
            } else if new.section.is_some() && !inputs.wins(symbol.object, symbol.index) {
                let entry = Symbol {
                    st_info: elf::SymbolInfo::new(elf::STB_LOCAL, elf::STT_SECTION),
                    ..Symbol::default()
                };
                let number = table.push(NewSymbol { name: b"", entry, section: new.section });
                table.stand_ins.insert(symbol, number);
            }
        }
        table.local_count = table.list.len() as u32;

        let mut by_name = HashMap::new();
        for symbol in all().filter(|&symbol| !inputs.link.symbol(symbol).is_local()) {
            let (entry, definition) = (inputs.link.symbol(symbol), inputs.link.definition(symbol));
            let winner = match definition {
                Definition::Object(winner) => winner,
                Definition::Undefined(_) | Definition::Elsewhere => symbol,
            };
            let name = inputs.symbol_name(winner);
            let undefined = NewSymbol {
                name,
                entry: Symbol { st_info: entry.st_info, ..Symbol::default() },
                section: None,
            };
            let number =
                *by_name.entry(name).or_insert_with(|| table.push(copy(winner).unwrap_or(undefined)));
            table.numbers[symbol.object as usize][symbol.index as usize] = Some(number);

            let merged = &mut table.list[number as usize].entry;
            if !entry.is_undefined() && entry.is_lds() != merged.is_lds() {
                let message = format!(
                    "symbol '{}' is defined as both an AMDGPU LDS symbol and a regular symbol, in {} and {}; rename one of them",
                    inputs.readable(symbol),
                    inputs.file_name(winner.object),
                    inputs.file_name(symbol.object)
                );
                return Err(Error::new(ErrorKind::InvalidInput, message));
            }
            absorb(merged, entry);
        }
        Ok(table)
    }

    fn push(&mut self, symbol: NewSymbol<'data>) -> u32 {
        self.list.push(symbol);
        self.list.len() as u32 - 1
    }
}

/// Keeps what the final link would have learnt from another entry for the same name.
fn absorb(merged: &mut Symbol, other: &Symbol) {
    let visibilities = [merged.st_visibility().0, other.st_visibility().0];
    if let Some(strictest) = visibilities.into_iter().filter(|&it| it != elf::STV_DEFAULT.0).min() {
        merged.st_other.0 = merged.st_other.0 & !3 | strictest;
    }
    if merged.is_undefined() && !other.is_weak() {
        merged.st_info = other.st_info;
    }
    if merged.is_lds() && other.is_lds() || merged.is_common() && other.is_common() {
        merged.st_value.set(LE, merged.value().max(other.value()));
        merged.st_size.set(LE, merged.size().max(other.size()));
    }
}
