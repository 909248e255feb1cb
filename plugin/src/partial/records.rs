//! Joins the objects' records and type-id strings into one section each.

use super::symbols::Symbols;
use crate::analysis::objects::Objects;
use crate::base::ids::{Id as _, ObjectId, SymbolId, SymbolRef};
use crate::elf::Parsed;
use crate::elf::records::{self, Flags, Record, Reference, Writer};
use crate::model::needs::Traits;

/// A name that was overridden will mean the prevailing definition from now on, so its records must stop using it.
/// They go with their code if that was dropped, and otherwise name the code by its place.
/// That the address is taken stays true of the name.
pub fn join(joined: &mut Writer, objects: &Objects, symbols: &Symbols, object: ObjectId) -> Parsed<()> {
    let summary = &objects.summaries[object];
    let file = &summary.file;
    let numbers = &symbols.numbers[object];
    let mut keeps_records = false;
    let mut keeps_type_id = false;
    let mut other_name = None;
    let mut traits = Traits::empty();
    let renumber = |symbol| numbers[symbol].unwrap_or(SymbolId::new(0));
    let mut taken_by_name = Vec::new();
    records::for_each(file, |encoded| {
        match encoded.record {
            Record::Function(Reference { symbol, addend }) => {
                let by_name = numbers[symbol].map(|symbol| Reference { symbol, addend });
                let function = file
                    .address_of(symbol, addend)
                    .filter(|address| !objects.is_dropped(object, address.section))
                    .and_then(|address| summary.function_at(address));
                let stand_in = symbols.stand_ins.get(&SymbolRef { object, index: symbol });
                let code = match (function, stand_in) {
                    (None, _) => None,
                    (Some(_), None) => by_name,
                    (Some(id), Some(&symbol)) => {
                        Some(Reference { symbol, addend: summary.functions[id].address.offset as i64 })
                    }
                };
                if let Some(code) = code {
                    joined.add(Record::Function(code));
                }
                keeps_records = code.is_some();
                keeps_type_id =
                    keeps_records && function.is_some_and(|id| objects.function_prevails(object, id));
                other_name = by_name.filter(|_| code != by_name);
                traits = function.map_or(Traits::empty(), |id| summary.functions[id].needs.traits);
            }
            Record::Flags(flags) if keeps_records && traits.contains(Traits::FROM_BITCODE) => {
                add_with_modes(joined, flags, traits)
            }
            Record::AddressTaken(_) => {
                if keeps_type_id {
                    joined.copy(&encoded, renumber);
                }
                taken_by_name.extend(other_name.map(|name| (name, encoded)));
            }
            _ if keeps_records => joined.copy(&encoded, renumber),
            _ => {}
        }
        Ok(())
    })?;
    for (name, encoded) in taken_by_name {
        joined.add(Record::Function(name));
        joined.copy(&encoded, renumber);
    }
    Ok(())
}

/// Only a unit's facts have a function's wave size and mode, and the final link has to check those.
fn add_with_modes(joined: &mut Writer, mut flags: Flags, traits: Traits) {
    flags.set(Flags::WAVE32, traits.contains(Traits::WAVE32));
    flags.set(Flags::FULL_SIMD_MODE, traits.contains(Traits::FULL_SIMD_MODE));
    joined.add(Record::Flags(flags));
    if traits.contains(Traits::WAVE64) {
        joined.add(Record::WaveSize(64));
    }
}
