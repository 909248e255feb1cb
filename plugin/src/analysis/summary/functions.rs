//! The functions of one object, and what their records say that each needs, calls and uses.
//!
//! Records describe the code at an address in their own object, while a call goes to whichever
//! definition its symbol resolves to. So aliases share one function, and a weak copy that was
//! overridden keeps its records but is not reached.

use super::{Class, Summary};
use crate::base::ids::{IdVec, SymbolId, ids};
use crate::base::options::Options;
use crate::elf::file::{Address, ObjectFile};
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
    /// It is object-linked: the link adds up its registers and places its LDS.
    pub has_records: bool,
    /// Its frame and its calls are known, from its records or because it is in a closed unit.
    pub has_facts: bool,
    /// Whether a descriptor of this object starts it.
    pub is_kernel: bool,
    pub needs: Needs,
    /// The waves per EU that its ABI promises, or zero if unstated.
    pub occupancy: u32,
}

/// A record that relates a function to something else. A type id is a position in the summary's list.
/// A closed unit has none.
#[derive(Clone, Copy)]
pub enum Edge {
    Calls {
        caller: FunctionId,
        callee: Reference,
    },
    CallsIndirectly {
        caller: FunctionId,
        type_id: Option<u32>,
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
        type_id: Option<u32>,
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
    // Sort the records into each function's own needs, and its relations to other things.
    let mut scopes = Vec::<Scope>::with_capacity(summary.symbols.len() / 2);
    let mut relations = Vec::new();
    records::for_each(&summary.file, |encoded| {
        match (encoded.record, scopes.last_mut()) {
            (Record::Function(subject), _) => scopes.push(Scope::new(subject)),
            (
                Record::Calls(_) | Record::CallsIndirectly(_) | Record::Uses(_) | Record::AddressTaken(_),
                Some(scope),
            ) => relations.push((scope.subject, encoded.record)),
            (record, Some(scope)) => scope.add(record),
            (_, None) => {}
        }
        Ok(())
    })?;
    summary.functions = list_functions(&summary.file, &scopes, target, options)?.into();
    place_symbols(summary);

    for &(_, record) in &relations {
        if let Record::CallsIndirectly(type_id) | Record::AddressTaken(type_id) = record {
            summary.type_ids.push(type_id);
        }
    }
    summary.type_ids.sort_unstable();
    summary.type_ids.dedup();
    summary.edges = edges(summary, &relations, options)?;
    Ok(())
}

/// Each relation comes with the function that it is about.
fn edges(summary: &Summary, relations: &[(Reference, Record)], options: &Options) -> Parsed<Vec<Edge>> {
    let file = &summary.file;
    let position = |type_id: &[u8]| Some(summary.type_ids.partition_point(|&other| other < type_id) as u32);
    let mut edges = Vec::with_capacity(relations.len());
    for of_function in relations.chunk_by(|first, second| first.0 == second.0) {
        let subject = of_function[0].0;
        let code =
            file.address_of(subject.symbol, subject.addend).and_then(|address| summary.function_at(address));
        for &(_, record) in of_function {
            edges.push(match (record, code) {
                (Record::Uses(variable), _) => Edge::Uses { user: code, variable: variable.symbol },
                (Record::AddressTaken(type_id), _) => {
                    Edge::AddressTaken { function: subject, code, type_id: position(type_id) }
                }
                (Record::Calls(callee), Some(caller)) => Edge::Calls { caller, callee },
                (Record::CallsIndirectly(type_id), Some(caller)) => {
                    Edge::CallsIndirectly { caller, type_id: position(type_id) }
                }
                // A partial link has discarded this copy of the caller, and the one that it kept has its own records.
                _ if file.symbol(subject.symbol).is_undefined() => continue,
                _ => return Err(not_a_function(file, subject, options)),
            });
        }
    }
    Ok(edges)
}

fn not_a_function(file: &ObjectFile, subject: Reference, options: &Options) -> String {
    format!("'{}' has records but is not a function", options.readable(file.symbol_name(subject.symbol)))
}

/// A function is what has records, or a symbol of type `STT_FUNC`. They are sorted by address.
fn list_functions(
    file: &ObjectFile,
    scopes: &[Scope],
    target: &Target,
    options: &Options,
) -> Parsed<Vec<Function>> {
    let mut list = Vec::with_capacity(scopes.len() * 2);
    let mut is_listed = IdVec::<SymbolId, bool>::filled(file.symbols.len(), false);
    for scope in scopes {
        let Reference { symbol, addend } = scope.subject;
        let name = || options.readable(file.symbol_name(symbol));
        let Some(mut function) = Function::at(file, symbol, addend) else {
            if scope.has_resources && !file.symbol(symbol).is_undefined() {
                return Err(not_a_function(file, scope.subject, options));
            }
            continue;
        };
        let size = file.contents(function.address.section).len() as u64;
        require!(function.address.offset <= size, "a record describes code past the end of '{}'", name());
        function.needs = scope.needs(target).map_err(|problem| format!("function '{}' {problem}", name()))?;
        function.has_records = scope.has_resources;
        function.has_facts = scope.has_resources;
        function.occupancy = scope.occupancy.unwrap_or(0);
        is_listed[symbol] |= addend == 0;
        list.push(function);
    }

    let mut described: Vec<_> =
        scopes.iter().filter(|scope| scope.has_resources).map(|scope| scope.subject).collect();
    described.sort_unstable();
    if let Some(pair) = described.windows(2).find(|pair| pair[0] == pair[1]) {
        let name = options.readable(file.symbol_name(pair[0].symbol));
        return Err(format!("function '{name}' has two sets of resource records{IF_PRELINKED}"));
    }

    for (symbol, entry) in file.all_symbols() {
        if entry.is_function() && !is_listed[symbol] {
            list.extend(Function::at(file, symbol, 0));
        }
    }
    merge_aliases(&mut list);
    add_labels(file, &mut list);
    // A summary lasts for the whole link, so it gets no spare room.
    Ok(list.as_slice().to_vec())
}

fn merge_aliases(list: &mut Vec<Function>) {
    // The name that a function keeps is the first here.
    list.sort_unstable_by_key(|function| {
        (function.address, function.symbol.is_none(), !function.has_records, function.symbol)
    });
    list.dedup_by(|alias, first| {
        let is_alias = alias.address == first.address;
        if is_alias {
            first.size = first.size.max(alias.size);
            first.has_records |= alias.has_records;
            first.has_facts |= alias.has_facts;
            first.needs = first.needs.union(alias.needs);
            first.occupancy = first.occupancy.max(alias.occupancy);
        }
        is_alias
    });
}

/// A global label in assembly can be called too, although it has no type.
fn add_labels(file: &ObjectFile, list: &mut Vec<Function>) {
    let is_in_function = |address: Address| {
        let before = &list[..list.partition_point(|function| function.address <= address)];
        before.last().is_some_and(|function| {
            function.address.section == address.section
                && address.offset - function.address.offset < function.size.max(1).into()
        })
    };
    let mut labels = Vec::new();
    for (symbol, entry) in file.all_symbols() {
        if entry.st_type() == elf::STT_NOTYPE
            && !entry.is_local()
            && let Some(label) = Function::at(file, symbol, 0)
            && file.has_flag(label.address.section, elf::SHF_EXECINSTR)
            && !is_in_function(label.address)
        {
            labels.push(label);
        }
    }
    if !labels.is_empty() {
        list.extend(labels);
        list.sort_by_key(|function| function.address);
        list.dedup_by_key(|function| function.address);
    }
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

impl Function {
    /// One of which only the address is known yet.
    fn at(file: &ObjectFile, symbol: SymbolId, addend: i64) -> Option<Self> {
        let is_named = !file.symbol(symbol).is_section() && addend == 0;
        Some(Self {
            address: file.address_of(symbol, addend)?,
            size: if is_named { file.symbol(symbol).size().try_into().unwrap_or(0) } else { 0 },
            symbol: is_named.then_some(symbol),
            has_aliases: false,
            has_records: false,
            has_facts: false,
            is_kernel: false,
            needs: Needs::default(),
            occupancy: 0,
        })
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
