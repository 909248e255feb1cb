//! The functions of one object, and what their records say that each needs itself.
//!
//! Records describe the code at an address in their own object. Calls go to a name's winning
//! definition. So aliases share a function, and a losing copy is simply never reached.

use super::inputs::Inputs;
use crate::elf::file::Address;
use crate::elf::records::{self, Flags, IF_PRELINKED, Record, Reference};
use crate::elf::symbol::SymbolExt as _;
use crate::elf::{Parsed, require};
use crate::gpu::Target;
use crate::model::NONE;
use crate::model::needs::{Needs, Traits};

#[derive(Clone, Copy)]
pub struct Function {
    pub address: Address,
    /// A symbol that names it, or `NONE`.
    pub symbol: u32,
    /// False for a copy that lost under all of its names.
    pub is_winner: bool,
    pub has_records: bool,
    pub needs: Needs,
    /// The waves per EU that its ABI promises, or zero if unstated.
    pub occupancy: u32,
}

pub struct Functions<'data> {
    /// Sorted by address.
    pub list: Vec<Function>,
    /// Sorted.
    pub type_ids: Vec<&'data [u8]>,
}

/// The records after one `Record::Function`.
struct Scope {
    subject: Reference,
    needs: Needs,
    flags: Flags,
    has_resources: bool,
    occupancy: Option<u32>,
    wave_size: Option<u32>,
}

impl<'data> Functions<'data> {
    pub fn read(inputs: &Inputs<'_, 'data>, object: u32) -> Parsed<Self> {
        let file = inputs.file(object);
        let (scopes, type_ids) = read_scopes(inputs, object)?;
        let at = |symbol: u32, addend: i64| {
            let address =
                file.address_of(symbol, addend).filter(|it| !inputs.is_dropped(object, it.section))?;
            let is_named = !file.symbols[symbol as usize].is_section() && addend == 0;
            Some(Function {
                address,
                symbol: if is_named { symbol } else { NONE },
                is_winner: inputs.wins(object, symbol),
                has_records: false,
                needs: Needs::default(),
                occupancy: 0,
            })
        };

        let mut list = Vec::with_capacity(scopes.len() * 2);
        let mut described = Vec::with_capacity(scopes.len());
        for scope in &scopes {
            let Reference { symbol, addend } = scope.subject;
            let name = || inputs.options.readable(file.symbol_name(symbol));
            if scope.has_resources {
                described.push((symbol, addend));
            }
            let Some(function) = at(symbol, addend) else {
                let is_defined_here = file.section_of(symbol).is_some();
                require!(
                    !scope.has_resources || is_defined_here || file.symbols[symbol as usize].is_undefined(),
                    "'{}' has records but is not a function",
                    name()
                );
                continue;
            };
            let size = file.contents(function.address.section).len() as u64;
            require!(function.address.offset <= size, "a record describes code past the end of '{}'", name());
            let needs =
                scope.needs(&inputs.target).map_err(|problem| format!("function '{}' {problem}", name()))?;
            list.push(Function {
                needs,
                has_records: scope.has_resources,
                occupancy: scope.occupancy.unwrap_or(0),
                ..function
            });
        }
        described.sort_unstable();
        if let Some(pair) = described.windows(2).find(|pair| pair[0] == pair[1]) {
            let name = inputs.options.readable(file.symbol_name(pair[0].0));
            return Err(format!("function '{name}' has two sets of resource records{IF_PRELINKED}"));
        }

        let symbols = (0..).zip(file.symbols).filter(|(_, symbol)| symbol.is_function());
        list.extend(symbols.filter_map(|(index, _)| at(index, 0)));
        // The name that a function keeps is the first here.
        list.sort_unstable_by_key(|it| {
            (it.address, it.symbol == NONE, !it.is_winner, !it.has_records, it.symbol)
        });
        list.dedup_by(|alias, first| {
            let is_alias = alias.address == first.address;
            if is_alias {
                first.is_winner |= alias.is_winner;
                first.has_records |= alias.has_records;
                first.needs = first.needs.union(alias.needs);
                first.occupancy = first.occupancy.max(alias.occupancy);
            }
            is_alias
        });
        list.shrink_to_fit();
        Ok(Self { list, type_ids })
    }

    /// The function that starts at an address.
    pub fn at(&self, address: Address) -> Option<u32> {
        self.list.binary_search_by_key(&address, |it| it.address).ok().map(|index| index as u32)
    }

    /// The last function to start at or before an address, in its section.
    pub fn around(&self, address: Address) -> Option<u32> {
        let index = self.list.partition_point(|it| it.address <= address).checked_sub(1)?;
        (self.list[index].address.section == address.section).then_some(index as u32)
    }
}

fn read_scopes<'data>(inputs: &Inputs<'_, 'data>, object: u32) -> Parsed<(Vec<Scope>, Vec<&'data [u8]>)> {
    let file = inputs.file(object);
    let mut scopes: Vec<Scope> = Vec::with_capacity(file.symbols.len() / 2);
    let mut type_ids = Vec::new();
    records::for_each(file, |encoded| {
        if let Record::Function(subject) = encoded.record {
            scopes.push(Scope::new(subject));
        }
        if let Some(scope) = scopes.last_mut() {
            scope.add(encoded.record);
        }
        if let Record::CallsIndirectly(type_id) | Record::AddressTaken(type_id) = encoded.record {
            type_ids.push(type_id);
        }
        Ok(())
    })?;
    type_ids.sort_unstable();
    type_ids.dedup();
    Ok((scopes, type_ids))
}

impl Scope {
    fn new(subject: Reference) -> Self {
        Self {
            subject,
            needs: Needs::default(),
            flags: Flags::empty(),
            has_resources: false,
            occupancy: None,
            wave_size: None,
        }
    }

    #[inline]
    fn add(&mut self, record: Record) {
        let needs = &mut self.needs;
        match record {
            Record::Flags(flags) => self.flags |= flags,
            Record::Sgprs(count) => needs.sgprs = needs.sgprs.max(count),
            Record::Vgprs(count) => needs.vgprs = needs.vgprs.max(count),
            Record::Agprs(count) => needs.agprs = needs.agprs.max(count),
            Record::Frame(bytes) => needs.stack = needs.stack.max(bytes.into()),
            Record::Occupancy(waves) => return self.occupancy = Some(waves),
            Record::WaveSize(size) => return self.wave_size = Some(size),
            _ => return,
        }
        self.has_resources = true;
    }

    fn needs(&self, target: &Target) -> Parsed<Needs> {
        require!(self.occupancy != Some(0), "has invalid ABI occupancy 0");
        let says = |flag| self.flags.contains(flag);
        let mut traits = match self.wave_size.or(says(Flags::WAVE32).then_some(32)) {
            None => Traits::empty(),
            Some(32) if target.gpu.wave32.is_some() => Traits::WAVE32,
            Some(64) if target.gpu.wave64.is_some() => Traits::WAVE64,
            Some(size) => {
                return Err(format!("has wave size {size}, which {} does not support", target.name));
            }
        };
        traits.set(Traits::VCC, says(Flags::VCC));
        traits.set(Traits::FLAT_SCRATCH, says(Flags::FLAT_SCRATCH));
        traits.set(Traits::DYNAMIC_STACK, says(Flags::DYNAMIC_STACK));
        if target.gpu.cu_mode.is_some() {
            traits.set(Traits::FULL_SIMD_MODE, says(Flags::FULL_SIMD_MODE));
            // A clear flag means something only from a compiler that sets the flag next to it.
            traits.set(Traits::CU_MODE, says(Flags::WAVE32) && !says(Flags::FULL_SIMD_MODE));
        }
        Ok(Needs { traits, ..self.needs })
    }
}
