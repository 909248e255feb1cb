//! Joins the objects' records and type-id strings into one section each.

use super::symbols::Symbols;
use crate::analysis::objects::Objects;
use crate::base::ids::{Id as _, IdVec, ObjectId, SymbolId};
use crate::elf::Parsed;
use crate::elf::records::{self, Encoded, KIND_FUNCTION, Record, Reference};
use crate::elf::relocation::{self, ABS64, RelocationExt as _};
use hashbrown::HashMap;
use libwild::hook::{Relocation, SymbolRef};

#[derive(Default)]
pub struct Joined<'data> {
    pub records: Vec<u8>,
    pub relocations: Vec<Relocation>,
    pub strings: Vec<u8>,
    offsets: HashMap<&'data [u8], u32>,
}

impl<'data> Joined<'data> {
    /// A name that was overridden will mean the prevailing definition from now on, so its records must stop using it.
    /// They go with their code if that was dropped, and otherwise name the code by its place.
    /// That the address is taken stays true of the name.
    pub fn add(&mut self, objects: &Objects<'_, 'data>, symbols: &Symbols, object: ObjectId) -> Parsed<()> {
        let summary = &objects.summaries[object];
        let (file, numbers) = (&summary.file, &symbols.numbers[object]);
        let (mut keeps_records, mut keeps_type_id, mut other_name) = (false, false, None);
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
                    let code = function.and_then(|it| {
                        stand_in
                            .map(|&symbol| Reference {
                                symbol,
                                addend: summary.functions[it].address.offset as i64,
                            })
                            .or(by_name)
                    });
                    keeps_records = code.inspect(|&code| self.start_function(code)).is_some();
                    keeps_type_id =
                        keeps_records && function.is_some_and(|it| objects.function_prevails(object, it));
                    other_name = by_name.filter(|_| code != by_name);
                }
                Record::AddressTaken(_) => {
                    if keeps_type_id {
                        self.copy(&encoded, numbers);
                    }
                    taken_by_name.extend(other_name.map(|name| (name, encoded)));
                }
                _ if keeps_records => self.copy(&encoded, numbers),
                _ => {}
            }
            Ok(())
        })?;
        for (name, encoded) in taken_by_name {
            self.start_function(name);
            self.copy(&encoded, numbers);
        }
        Ok(())
    }

    fn start_function(&mut self, Reference { symbol, addend }: Reference) {
        self.relocations.push(relocation::new(self.records.len() as u64 + 2, symbol, ABS64, addend));
        self.records.extend([KIND_FUNCTION, 8]);
        self.records.extend([0; 8]);
    }

    fn copy(&mut self, encoded: &Encoded<'_, 'data>, numbers: &IdVec<SymbolId, Option<SymbolId>>) {
        let start = self.records.len();
        self.records.extend(encoded.bytes);
        for old in encoded.relocations {
            let offset = old.offset() - encoded.offset as u64 + start as u64;
            self.relocations.push(relocation::new(
                offset,
                numbers[old.symbol()].unwrap_or(SymbolId::new(0)),
                old.kind(),
                old.addend(),
            ));
        }
        if let Record::CallsIndirectly(type_id) | Record::AddressTaken(type_id) = encoded.record {
            let offset = *self.offsets.entry(type_id).or_insert_with(|| {
                // Offset 0 is the empty string, as in the compiler's tables.
                let offset = self.strings.len().max(1);
                self.strings.resize(offset, 0);
                self.strings.extend(type_id.iter().chain(&[0]));
                offset as u32
            });
            self.records[start + 2..].copy_from_slice(&offset.to_le_bytes());
        }
    }
}
