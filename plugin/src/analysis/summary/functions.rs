//! The functions of one object, and what their records say that each needs, calls and uses.
//!
//! Records describe the code at an address in their own object, while a call goes to whichever
//! definition its symbol resolves to. So aliases share one function, and a weak copy that was
//! overridden keeps its records but is not reached.

use super::{Class, Summary};
use crate::base::ids::{SymbolId, ids};
use crate::base::options::Options;
use crate::elf::file::Address;
use crate::elf::records::{self, Flags, IF_PRELINKED, Record, Reference};
use crate::elf::symbol::SymbolExt as _;
use crate::elf::{Parsed, require};
use crate::gpu::Target;
use crate::model::needs::{Needs, Traits};
use object::elf;

ids! {
    /// A function among those of its object.
    pub struct FunctionId;
}

#[derive(Clone, Copy)]
pub struct Function {
    pub address: Address,
    /// Zero if no symbol gives one.
    pub size: u32,
    /// The symbol that it is known by. A local function may have none.
    pub symbol: Option<SymbolId>,
    /// Whether other symbols are at its address.
    pub has_aliases: bool,
    pub has_records: bool,
    /// Whether a descriptor of this object starts it.
    pub is_kernel: bool,
    pub needs: Needs,
    /// The waves per EU that its ABI promises, or zero if unstated.
    pub occupancy: u32,
}

/// A record that relates a function to something else. A type id is a position in the summary's list.
#[derive(Clone, Copy)]
pub enum Edge {
    Calls {
        caller: FunctionId,
        callee: Reference,
    },
    CallsIndirectly {
        caller: FunctionId,
        type_id: u32,
    },
    /// An LDS variable or a named barrier. The user is absent if the object only declares it.
    Uses {
        user: Option<FunctionId>,
        variable: SymbolId,
    },
    /// `code` is this object's own definition of `function`, if it has one.
    AddressTaken {
        function: Reference,
        code: Option<FunctionId>,
        type_id: u32,
    },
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

pub fn read(summary: &mut Summary, target: &Target, options: &Options) -> Parsed<()> {
    let (mut scopes, mut relations) = (Vec::<Scope>::with_capacity(summary.symbols.len() / 2), Vec::new());
    records::for_each(&summary.file, |encoded| {
        match (encoded.record, scopes.last_mut()) {
            (Record::Function(subject), _) => scopes.push(Scope::new(subject)),
            (
                Record::Calls(_) | Record::CallsIndirectly(_) | Record::Uses(_) | Record::AddressTaken(_),
                _,
            ) => {
                relations.push((scopes.len() - 1, encoded.record));
            }
            (record, Some(scope)) => scope.add(record),
            (_, None) => {}
        }
        Ok(())
    })?;
    list_functions(summary, &scopes, target, options)?;
    place_symbols(summary);

    let type_ids = relations.iter().filter_map(|(_, record)| match record {
        Record::CallsIndirectly(type_id) | Record::AddressTaken(type_id) => Some(*type_id),
        _ => None,
    });
    summary.type_ids = type_ids.collect();
    summary.type_ids.sort_unstable();
    summary.type_ids.dedup();
    let position = |type_id: &[u8]| summary.type_ids.partition_point(|it| *it < type_id) as u32;
    let edge = |(scope, record): (usize, Record)| {
        let subject = scopes[scope].subject;
        let code =
            summary.file.address_of(subject.symbol, subject.addend).and_then(|it| summary.function_at(it));
        match record {
            Record::Calls(callee) => Some(Edge::Calls { caller: code?, callee }),
            Record::CallsIndirectly(type_id) => {
                Some(Edge::CallsIndirectly { caller: code?, type_id: position(type_id) })
            }
            Record::Uses(variable) => Some(Edge::Uses { user: code, variable: variable.symbol }),
            Record::AddressTaken(type_id) => {
                Some(Edge::AddressTaken { function: subject, code, type_id: position(type_id) })
            }
            _ => None,
        }
    };
    let mut edges = Vec::with_capacity(relations.len());
    edges.extend(relations.into_iter().filter_map(edge));
    summary.edges = edges;
    Ok(())
}

/// A function is what has records, or a symbol of type `STT_FUNC`.
fn list_functions(summary: &mut Summary, scopes: &[Scope], target: &Target, options: &Options) -> Parsed<()> {
    let file = &summary.file;
    let at = |symbol: SymbolId, addend: i64| {
        let is_named = !file.symbol(symbol).is_section() && addend == 0;
        Some(Function {
            address: file.address_of(symbol, addend)?,
            size: if is_named { file.symbol(symbol).size().try_into().unwrap_or(0) } else { 0 },
            symbol: is_named.then_some(symbol),
            has_aliases: false,
            has_records: false,
            is_kernel: false,
            needs: Needs::default(),
            occupancy: 0,
        })
    };
    let mut list = Vec::with_capacity(scopes.len() * 2);
    for scope in scopes {
        let Reference { symbol, addend } = scope.subject;
        let name = || options.readable(file.symbol_name(symbol));
        let Some(function) = at(symbol, addend) else {
            require!(
                !scope.has_resources || file.symbol(symbol).is_undefined(),
                "'{}' has records but is not a function",
                name()
            );
            continue;
        };
        let size = file.contents(function.address.section).len() as u64;
        require!(function.address.offset <= size, "a record describes code past the end of '{}'", name());
        let needs = scope.needs(target).map_err(|problem| format!("function '{}' {problem}", name()))?;
        list.push(Function {
            needs,
            has_records: scope.has_resources,
            occupancy: scope.occupancy.unwrap_or(0),
            ..function
        });
    }
    let mut described: Vec<_> = scopes.iter().filter(|it| it.has_resources).map(|it| it.subject).collect();
    described.sort_unstable();
    if let Some(pair) = described.windows(2).find(|pair| pair[0] == pair[1]) {
        let name = options.readable(file.symbol_name(pair[0].symbol));
        return Err(format!("function '{name}' has two sets of resource records{IF_PRELINKED}"));
    }

    list.extend(
        file.all_symbols().filter(|(_, it)| it.is_function()).filter_map(|(symbol, _)| at(symbol, 0)),
    );
    // The name that a function keeps is the first here.
    list.sort_unstable_by_key(|it| (it.address, it.symbol.is_none(), !it.has_records, it.symbol));
    list.dedup_by(|alias, first| {
        let is_alias = alias.address == first.address;
        if is_alias {
            first.size = first.size.max(alias.size);
            first.has_records |= alias.has_records;
            first.needs = first.needs.union(alias.needs);
            first.occupancy = first.occupancy.max(alias.occupancy);
        }
        is_alias
    });

    // A global label in assembly can be called too, although it has no type.
    let is_outside_functions = |address: Address| {
        let before = list[..list.partition_point(|it| it.address <= address)].last();
        before.is_none_or(|it| {
            it.address.section != address.section
                || address.offset - it.address.offset >= it.size.max(1).into()
        })
    };
    let labels = file
        .all_symbols()
        .filter(|(_, it)| it.st_type() == elf::STT_NOTYPE && !it.is_local())
        .filter_map(|(it, _)| at(it, 0));
    let labels: Vec<_> = labels
        .filter(|it| {
            file.has_flag(it.address.section, elf::SHF_EXECINSTR) && is_outside_functions(it.address)
        })
        .collect();
    if !labels.is_empty() {
        list.extend(labels);
        list.sort_by_key(|it| it.address);
        list.dedup_by_key(|it| it.address);
    }
    summary.functions = list.as_slice().to_vec().into();
    Ok(())
}

/// Notes which function each symbol is in.
fn place_symbols(summary: &mut Summary) {
    for (symbol, entry) in summary.file.all_symbols() {
        if summary.symbols[symbol].class != Class::Defined
            || entry.is_section()
            || entry.st_type() == elf::STT_OBJECT
        {
            continue;
        }
        let Some(address) = summary.file.address_of(symbol, 0) else { continue };
        let Some(id) = summary.function_around(address) else { continue };
        let function = &mut summary.functions[id];
        if address == function.address || summary.file.has_flag(address.section, elf::SHF_EXECINSTR) {
            summary.symbols[symbol].function = Some(id);
            function.has_aliases |= address == function.address && function.symbol != Some(symbol);
        }
    }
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
        traits.set(Traits::OBJECT_LINKED, self.has_resources);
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
