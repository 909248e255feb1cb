//! What one object's records and relocations refer to, in ids that span the whole link.

use super::directory::Directory;
use super::inputs::Inputs;
use super::kernels::Kernel;
use super::phase;
use super::roles::Role;
use crate::elf::file::{Address, ObjectFile};
use crate::elf::records::{self, IF_PRELINKED, Record, Reference};
use crate::elf::relocation::{Meaning, RelocationExt as _};
use crate::elf::symbol::SymbolExt as _;
use crate::elf::{Parsed, require};
use crate::error::Result;
use crate::model::needs::Traits;
use crate::model::place::LdsLayout;
use crate::model::{Node, VariableId};
use libwild::hook::{Symbol, SymbolRef};
use libwild::prefetch::prefetch;
use object::{LittleEndian as LE, elf};

#[derive(Default)]
pub struct References {
    /// Caller and callee.
    pub calls: Vec<(Node, Node)>,
    /// Calls to what is not a function of this link: the caller, and the callee as it names it.
    pub stray_calls: Vec<(Node, SymbolRef)>,
    /// Without repeats.
    pub uses: Vec<(Node, VariableId)>,
    /// Whether there is a record of using LDS, and of using a barrier.
    pub has_use_records: [bool; 2],
    /// Variables referred to from data, or from code without records.
    pub untracked_uses: Vec<VariableId>,
    /// Something with records, or a variable, that code without records refers to.
    pub unaccounted: Option<SymbolRef>,
    pub dynamic_uses: Vec<DynamicUse>,
    /// Declarations of LDS variables and commons that lost to a smaller or less aligned one, with that.
    pub declarations: Vec<(SymbolRef, u32)>,
    /// The symbol that stands for each undefined name, and this object's index for it.
    pub undefined: Vec<(SymbolRef, u32)>,
    /// Undefined symbols that relocations use, each with the section that does.
    pub undefined_uses: Vec<(u32, u32)>,
    /// By kernel of this object.
    pub roots: Vec<Option<(Node, Traits)>>,
    /// The code and data that this object adds to the output.
    pub linked_bytes: u64,
}

/// A relocation that takes the address of dynamic LDS.
pub struct DynamicUse {
    pub section: u32,
    pub relocation: u32,
    pub function: Node,
    pub variable: VariableId,
}

#[derive(Clone, Copy)]
enum Resolved {
    Variable(VariableId),
    /// With its function, if it is the name that one goes by.
    Defined(SymbolRef, Option<Node>),
    Undefined,
    Elsewhere,
}

struct Reader<'a, 'data> {
    inputs: &'a Inputs<'a, 'data>,
    directory: &'a Directory<'data>,
    object: u32,
    file: &'a ObjectFile<'data>,
    /// By symbol.
    resolved: Vec<Resolved>,
    found: References,
}

/// By object.
pub fn follow<'data>(inputs: &Inputs<'_, 'data>, directory: &Directory<'data>) -> Result<Vec<References>> {
    phase!("Follow references");
    inputs.for_each_object(|object| References::read(inputs, directory, object))
}

impl References {
    fn read<'data>(inputs: &Inputs<'_, 'data>, directory: &Directory<'data>, object: u32) -> Parsed<Self> {
        let file = inputs.file(object);
        let resolved = Vec::with_capacity(file.symbols.len());
        let mut reader = Reader { inputs, directory, object, file, resolved, found: Self::default() };
        prefetch(&*directory.functions[object as usize].list);
        reader.resolve_symbols()?;
        reader.follow_records()?;
        reader.follow_relocations()?;
        let mut found = reader.found;
        sort_unique(&mut found.uses);
        sort_unique(&mut found.untracked_uses);
        sort_unique(&mut found.undefined_uses);
        let kernels = directory.kernels[object as usize].list.iter();
        found.roots = kernels.map(|kernel| root_of(inputs, directory, kernel)).collect();
        let loaded = (0..file.sections.len() as u32).filter(|&it| {
            file.has_flag(it, elf::SHF_ALLOC)
                && file.sections[it as usize].sh_type.get(LE) == elf::SHT_PROGBITS
                && inputs.is_linked(object, it)
        });
        found.linked_bytes = loaded.map(|it| file.contents(it).len() as u64).sum();
        Ok(found)
    }
}

/// A kernel's function, if that has records, and how its descriptor says that it runs.
fn root_of(inputs: &Inputs, directory: &Directory, kernel: &Kernel) -> Option<(Node, Traits)> {
    let (code, addend) = kernel.code?;
    let node =
        directory.function_at(code.object, inputs.file(code.object).address_of(code.index, addend)?)?;
    let mode = kernel.mode(inputs);
    let wave_size = if mode.wave_size == 32 { Traits::WAVE32 } else { Traits::WAVE64 };
    let unit = if mode.cu_mode { Traits::CU_MODE } else { Traits::FULL_SIMD_MODE };
    directory.function_in(code.object, node).has_records.then_some((node, wave_size | unit))
}

fn sort_unique<T: Ord>(items: &mut Vec<T>) {
    items.sort_unstable();
    items.dedup();
}

impl Reader<'_, '_> {
    fn here(&self, index: u32) -> SymbolRef {
        SymbolRef { object: self.object, index }
    }

    fn resolve_symbols(&mut self) -> Parsed<()> {
        self.resolved.push(Resolved::Elsewhere);
        for index in 1..self.file.symbols.len() as u32 {
            let resolved = self.resolve(index)?;
            self.resolved.push(resolved);
        }
        Ok(())
    }

    fn resolve(&mut self, index: u32) -> Parsed<Resolved> {
        let (inputs, symbol) = (self.inputs, &self.file.symbols[index as usize]);
        let conflict = |other: &str| {
            let name = inputs.readable(SymbolRef { object: self.object, index });
            format!(
                "symbol '{name}' is defined as both an AMDGPU LDS symbol and a regular symbol, here and {other}; rename one of them"
            )
        };
        let Some(winner) = inputs.link.winner(self.here(index)) else {
            require!(!symbol.is_lds(), "{}", conflict("by the linker, a script or a shared library"));
            return Ok(Resolved::Elsewhere);
        };
        let (directory, owner) = (self.directory, winner.object as usize);
        let role = directory.roles.get(inputs.link, winner);
        if winner != self.here(index) && !symbol.is_undefined() {
            require!(
                matches!(role, Role::Variable(_)) == symbol.is_lds(),
                "{}",
                conflict(&format!("in {}", inputs.file_name(winner.object)))
            );
            let asks_more = |other: &Symbol| symbol.size() > other.size() || symbol.value() > other.value();
            if (symbol.is_lds() || symbol.is_common()) && asks_more(inputs.link.symbol(winner)) {
                self.found.declarations.push((winner, index));
            }
        }
        Ok(match role {
            Role::Function(position) => {
                Resolved::Defined(winner, Some(directory.first_node[owner] + position))
            }
            Role::Variable(position) => Resolved::Variable(directory.first_variable[owner] + position),
            Role::Other => Resolved::Defined(winner, None),
            Role::Undefined => {
                self.found.undefined.push((winner, index));
                Resolved::Undefined
            }
        })
    }

    fn follow_records(&mut self) -> Parsed<()> {
        let mut subject = Reference { symbol: 0, addend: 0 };
        // The function in this object that the records describe, unless it lost.
        let mut described = None;
        records::for_each(self.file, |encoded| {
            match (encoded.record, described) {
                (Record::Function(reference), _) => {
                    subject = reference;
                    let address = self.file.address_of(subject.symbol, subject.addend);
                    let node = address.and_then(|address| self.directory.function_at(self.object, address));
                    described = node.filter(|&node| self.directory.function_in(self.object, node).is_winner);
                }
                (Record::AddressTaken(type_id), _) => {
                    let type_node = self.directory.type_node(type_id);
                    let target = self.add_call(type_node, subject, true);
                    // The name lost, but the code may be the winner under an alias.
                    self.found
                        .calls
                        .extend(described.filter(|&own| Some(own) != target).map(|own| (type_node, own)));
                }
                (Record::CallsIndirectly(type_id), Some(caller)) => {
                    self.found.calls.push((caller, self.directory.type_node(type_id)))
                }
                (Record::Calls(callee), Some(caller)) => {
                    self.add_call(caller, callee, self.file.symbols[callee.symbol as usize].is_weak());
                }
                (Record::Uses(Reference { symbol, .. }), Some(user)) => {
                    let Resolved::Variable(variable) = self.resolved[symbol as usize] else {
                        let name = self.inputs.readable(self.here(symbol));
                        return Err(format!(
                            "'{name}' is used as an LDS variable or named barrier, but nothing declares it as one{IF_PRELINKED}"
                        ));
                    };
                    self.note_use_record(variable);
                    self.found.uses.push((user, variable));
                }
                // A losing copy uses nothing, but it does show that the compiler records uses. The
                // RFC forgets that, and gives the copy's variables to every kernel.
                (Record::Uses(Reference { symbol, .. }), None)
                    if self.inputs.options.lds_layout == LdsLayout::Packed =>
                {
                    if let Resolved::Variable(variable) = self.resolved[symbol as usize] {
                        self.note_use_record(variable);
                    }
                }
                _ => {}
            }
            Ok(())
        })
    }

    fn note_use_record(&mut self, variable: VariableId) {
        self.found.has_use_records[usize::from(self.directory.variables[variable as usize].is_barrier())] =
            true;
    }

    fn add_call(&mut self, caller: Node, callee: Reference, may_be_absent: bool) -> Option<Node> {
        let node = match self.resolved[callee.symbol as usize] {
            Resolved::Undefined if may_be_absent => return None,
            Resolved::Defined(_, Some(node)) if callee.addend == 0 => Some(node),
            Resolved::Defined(winner, _) => {
                let address = self.inputs.file(winner.object).address_of(winner.index, callee.addend);
                // Local code in a group that lost: the winning copy has its own records.
                if address.is_some_and(|it| self.inputs.is_dropped(winner.object, it.section))
                    && may_be_absent
                {
                    return None;
                }
                address.and_then(|address| self.directory.function_at(winner.object, address))
            }
            _ => None,
        };
        match node {
            Some(node) => self.found.calls.push((caller, node)),
            None => self.found.stray_calls.push((caller, self.here(callee.symbol))),
        }
        node
    }

    fn follow_relocations(&mut self) -> Parsed<()> {
        let functions = &self.directory.functions[self.object as usize].list;
        let has_unrecorded_code = functions.is_empty() || functions.iter().any(|it| !it.has_records);
        let has_any_records = !self.file.record_sections.is_empty();
        for (section, relocations) in &self.file.relocations {
            let section = *section;
            if !self.file.has_flag(section, elf::SHF_ALLOC) || !self.inputs.is_linked(self.object, section) {
                continue;
            }
            let is_code = self.file.has_flag(section, elf::SHF_EXECINSTR);
            for (position, relocation) in (0..).zip(relocations.iter()) {
                let symbol = relocation.symbol();
                let Some(meaning) = relocation.meaning() else { continue };
                let place = Address { section, offset: relocation.offset() };
                let recorded_user =
                    || self.directory.recorded_function_around(self.object, place).filter(|_| is_code);
                match self.resolved[symbol as usize] {
                    Resolved::Undefined => self.found.undefined_uses.push((symbol, section)),
                    Resolved::Variable(variable) => {
                        self.check_variable_use(symbol, variable, &meaning)?;
                        let is_dynamic = self.directory.variables[variable as usize].is_dynamic();
                        match recorded_user() {
                            // A GOT slot is shared by all kernels, so the address in it must be too.
                            Some(function) if !(is_dynamic && meaning == Meaning::GotSlot) => {
                                // The records normally say so already, but inline assembly leaves none.
                                self.found.uses.push((function, variable));
                                if is_dynamic {
                                    self.found.dynamic_uses.push(DynamicUse {
                                        section,
                                        relocation: position,
                                        function,
                                        variable,
                                    });
                                }
                            }
                            user => {
                                self.found.untracked_uses.push(variable);
                                if is_code && user.is_none() {
                                    self.found.unaccounted.get_or_insert(self.here(symbol));
                                }
                            }
                        }
                    }
                    Resolved::Defined(winner, _)
                        if has_unrecorded_code && self.found.unaccounted.is_none() =>
                    {
                        let is_unrecorded = !has_any_records || is_code && recorded_user().is_none();
                        if is_unrecorded && self.is_recorded_device_function(winner) {
                            self.found.unaccounted = Some(winner);
                        }
                    }
                    Resolved::Defined(..) | Resolved::Elsewhere => {}
                }
            }
        }
        Ok(())
    }

    fn is_recorded_device_function(&self, symbol: SymbolRef) -> bool {
        let address = self.inputs.file(symbol.object).address_of(symbol.index, 0);
        let node = address.and_then(|address| self.directory.function_at(symbol.object, address));
        // A losing copy of a kernel leaves behind a descriptor that points at the winner.
        let is_kernel = || {
            self.directory.kernels[symbol.object as usize].list.iter().any(|it| it.code == Some((symbol, 0)))
        };
        self.inputs.link.symbol(symbol).is_function()
            && node.is_some_and(|node| self.directory.function_in(symbol.object, node).has_records)
            && !is_kernel()
    }

    fn check_variable_use(&self, symbol: u32, variable: VariableId, meaning: &Meaning) -> Parsed<()> {
        let name = || self.inputs.readable(self.here(symbol));
        require!(
            *meaning != Meaning::Relative,
            "'{}' is in LDS, so code cannot reach it relative to itself; declare it __shared__ here too",
            name()
        );
        let variable = &self.directory.variables[variable as usize];
        require!(
            !variable.is_sized_barrier() || !self.file.symbols[symbol as usize].is_undefined(),
            "named barrier '{}' is an id here but an address in {}; compile both with one version of LLVM",
            name(),
            self.inputs.file_name(variable.symbol.object)
        );
        Ok(())
    }
}
