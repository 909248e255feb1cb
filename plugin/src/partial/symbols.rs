//! The symbol table of a partial link: every local, and one entry for each global name.

use super::SectionNumbers;
use crate::analysis::objects::Objects;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::{Id as _, IdVec, ObjectId, SymbolId};
use crate::elf::symbol::{SymbolExt as _, is_file_local_lds};
use crate::elf::writer::NewSymbol;
use hashbrown::HashMap;
use libwild::hook::{Definition, Symbol, SymbolRef};
use object::{LittleEndian as LE, elf};

pub struct Symbols<'data> {
    pub list: Vec<NewSymbol<'data>>,
    pub local_count: u32,
    /// The new id of each object's symbols. A local in a section that is left out has none.
    pub numbers: IdVec<ObjectId, IdVec<SymbolId, Option<SymbolId>>>,
    /// For each overridden definition whose bytes stay: a symbol for its section.
    pub stand_ins: HashMap<SymbolRef, SymbolId>,
}

impl<'data> Symbols<'data> {
    pub fn merge(objects: &Objects<'_, 'data>, sections: &SectionNumbers) -> Result<Self> {
        let numbers = objects
            .summaries
            .iter()
            .map(|summary| IdVec::filled(summary.symbols.len().max(1), None))
            .collect();
        let mut table =
            Self { list: vec![NewSymbol::default()], local_count: 0, numbers, stand_ins: HashMap::new() };
        table.numbers.iter_mut().for_each(|numbers| numbers.raw[0] = Some(SymbolId::new(0)));
        let all = || {
            objects.summaries.with_ids().flat_map(|(object, summary)| {
                summary.file.all_symbols().map(move |(index, _)| SymbolRef { object, index })
            })
        };
        let is_local = |symbol: SymbolRef| {
            let entry = objects.link.symbol(symbol);
            entry.is_local() || entry.is_lds() && is_file_local_lds(objects.symbol_name(symbol))
        };
        let copy = |symbol: SymbolRef| {
            let entry = *objects.link.symbol(symbol);
            let old_section = objects.file(symbol.object).section_of(symbol.index);
            let section = match old_section {
                Some(old) => Some(sections[symbol.object][old]?),
                None => None,
            };
            Some(NewSymbol {
                name: if entry.is_section() { b"" } else { objects.symbol_name(symbol) },
                entry,
                section,
            })
        };

        // ELF wants the locals first.
        for (symbol, mut new) in all().filter_map(|symbol| Some((symbol, copy(symbol)?))) {
            if is_local(symbol) {
                new.entry.st_info = elf::SymbolInfo::new(elf::STB_LOCAL, new.entry.st_type());
                table.numbers[symbol.object][symbol.index] = Some(table.push(new));
            } else if new.section.is_some() && !objects.prevails(symbol.object, symbol.index) {
                let entry = Symbol {
                    st_info: elf::SymbolInfo::new(elf::STB_LOCAL, elf::STT_SECTION),
                    ..Symbol::default()
                };
                let number = table.push(NewSymbol { name: b"", entry, section: new.section });
                table.stand_ins.insert(symbol, number);
            }
        }
        table.local_count = table.list.len() as u32;

        // Each global name gets the entry of its winner.
        let mut by_name = HashMap::new();
        for symbol in all().filter(|&symbol| !is_local(symbol)) {
            let entry = objects.link.symbol(symbol);
            let definition = objects.link.definition(symbol);
            let winner = match definition {
                Definition::Object(winner) => winner,
                Definition::Undefined(_) | Definition::Elsewhere => symbol,
            };
            let name = objects.symbol_name(winner);
            let undefined = NewSymbol {
                name,
                entry: Symbol { st_info: entry.st_info, ..Symbol::default() },
                section: None,
            };
            let number =
                *by_name.entry(name).or_insert_with(|| table.push(copy(winner).unwrap_or(undefined)));
            table.numbers[symbol.object][symbol.index] = Some(number);

            let merged = &mut table.list[number.index()].entry;
            if !entry.is_undefined() && entry.is_lds() != merged.is_lds() {
                let message = format!(
                    "symbol '{}' is defined as both an AMDGPU LDS symbol and a regular symbol, in {} and {}; rename one of them",
                    objects.readable(symbol),
                    objects.file_name(winner.object),
                    objects.file_name(symbol.object)
                );
                return Err(Error::new(ErrorKind::InvalidInput, message));
            }
            absorb(merged, entry);
        }
        Ok(table)
    }

    fn push(&mut self, symbol: NewSymbol<'data>) -> SymbolId {
        self.list.push(symbol);
        SymbolId::new(self.list.len() - 1)
    }
}

/// Keeps what the final link would have learnt from another entry for the same name.
fn absorb(merged: &mut Symbol, other: &Symbol) {
    let visibilities = [merged.st_visibility().0, other.st_visibility().0];
    if let Some(strictest) =
        visibilities.into_iter().filter(|&visibility| visibility != elf::STV_DEFAULT.0).min()
    {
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
