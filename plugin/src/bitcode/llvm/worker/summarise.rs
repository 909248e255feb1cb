//! Makes a module's summary, in one walk over its instructions and initialisers.

use super::module::{Context, Module, Outcome, PRINTF_FORMATS, TargetMachine};
use super::value::{Value, linkage};
use crate::base::text::text;
use crate::bitcode::llvm::protocol::Machine;
use crate::bitcode::program::summary::{
    Body, Bounds, Inlining, Kind, Linkage, Reference, Structor, Summary, Symbol, SymbolIndex, Visibility,
};
use crate::elf::file::ObjectFile;
use crate::elf::symbol::SymbolExt as _;
use hashbrown::{HashMap, HashSet};
use object::elf;
use std::hash::{DefaultHasher, Hash as _, Hasher as _};

/// LDS, and the named barriers of newer compilers.
const LDS_SPACES: [u32; 2] = [3, 15];
const ABI_FLAGS: [&str; 4] =
    ["amdhsa_code_object_version", "amdgpu_code_object_version", "amdgpu.xnack", "amdgpu.sramecc"];
/// The passes that these flags turn on add calls to a runtime, and must see all of it.
const WHOLE_PROGRAM_FLAGS: [(&str, &str); 2] =
    [("openmp-device", "uses OpenMP"), ("nosanitize_address", "uses AddressSanitizer")];
pub const WORKGROUP_SIZE: &str = "amdgpu-flat-work-group-size";
pub const WAVES_PER_EU: &str = "amdgpu-waves-per-eu";

type Indexes<'context> = HashMap<Value<'context>, SymbolIndex>;

pub fn run(context: &Context, bitcode: &[u8]) -> Outcome<Summary> {
    let module = context.read(bitcode)?;
    module.verify()?;
    let values = module.symbols();
    let indexes: Indexes = values.iter().copied().zip(0..).collect();
    let mut summary = Summary {
        source: text(&module.source_name()).into_owned(),
        abi_flags: ABI_FLAGS.iter().filter_map(|&key| Some((key.to_owned(), module.flag(key)?))).collect(),
        has_printf_formats: module.has_metadata(PRINTF_FORMATS),
        needs_whole_program: (WHOLE_PROGRAM_FLAGS.iter().find(|(flag, _)| module.flag(flag).is_some()))
            .map(|(_, reason)| reason.to_string()),
        needs_closed_units: module.functions().any(|it| it.name() == b"llvm.amdgcn.groupstaticsize"),
        ..Summary::default()
    };
    for &value in &values {
        let symbol = describe(&module, value, &indexes, &mut summary.gpus);
        summary.symbols.push(symbol);
    }
    read_special_arrays(&module, &indexes, &mut summary);
    if !module.assembly().is_empty() {
        read_assembly(context, &module, &mut summary)?;
    }
    Ok(summary)
}

fn describe(module: &Module, value: Value, indexes: &Indexes, gpus: &mut Vec<String>) -> Symbol {
    let mut walk = Walk { indexes, body: Body::default(), positions: HashMap::new(), seen: HashSet::new() };
    let is_defined = !value.is_declaration();
    let kind = if value.is_function() {
        if is_defined {
            walk.function(value, gpus);
        }
        if value.is_kernel() { Kind::Kernel } else { Kind::Function }
    } else if value.is_alias() {
        let (base, is_plain) = value.base().unwrap_or((value.aliasee(), false));
        walk.constant(base);
        Kind::Alias { is_plain }
    } else {
        if is_defined {
            walk.body.size = module.size_of(value);
            walk.constant(value.initializer());
        }
        match value.is_constant_variable() && !value.is_externally_initialized() {
            _ if LDS_SPACES.contains(&value.address_space()) => Kind::Lds,
            true => Kind::Constant,
            false => Kind::Variable,
        }
    };
    Symbol {
        name: value.name(),
        kind,
        linkage: match value.linkage() {
            _ if value.is_local() => Linkage::Local,
            linkage::WEAK_ANY | linkage::LINK_ONCE_ANY | linkage::EXTERNAL_WEAK => Linkage::Weak,
            linkage::WEAK_ODR => Linkage::WeakOdr,
            linkage::LINK_ONCE_ODR => Linkage::LinkOnceOdr,
            linkage::COMMON => Linkage::Common,
            linkage::AVAILABLE_EXTERNALLY => Linkage::AvailableExternally,
            _ => Linkage::External,
        },
        visibility: value.visibility(),
        is_in_comdat: value.is_in_comdat(),
        unnamed_addr: value.unnamed_addr(),
        body: is_defined.then_some(walk.body),
    }
}

/// Collects one definition's references.
struct Walk<'a, 'context> {
    indexes: &'a Indexes<'context>,
    body: Body,
    /// Where each symbol is in `body.references`.
    positions: HashMap<SymbolIndex, usize>,
    seen: HashSet<Value<'context>>,
}

impl<'context> Walk<'_, 'context> {
    fn function(&mut self, function: Value<'context>, gpus: &mut Vec<String>) {
        let mut hasher = DefaultHasher::new();
        for instruction in function.instructions() {
            let callee = instruction.callee();
            if let Some(callee) = callee {
                if let Some(reference) = self.reference(callee) {
                    reference.calls += 1;
                } else if callee.is_function() {
                    let name = callee.name();
                    // These generate no code.
                    if name.starts_with(b"llvm.dbg.") || name.starts_with(b"llvm.lifetime.") {
                        continue;
                    }
                    name.hash(&mut hasher);
                } else if !callee.is_inline_assembly() {
                    self.body.calls_by_pointer = true;
                    self.constant(callee);
                }
            }
            self.body.size += 1;
            instruction.opcode().hash(&mut hasher);
            for operand in instruction.operands().rev().skip(callee.is_some().into()) {
                match operand.number() {
                    Some(number) => number.hash(&mut hasher),
                    None => self.constant(operand),
                }
            }
        }
        function.personality().into_iter().for_each(|it| self.constant(it));
        self.body.fingerprint = hasher.finish();

        let choices = [
            ("optnone", Inlining::Unoptimised),
            ("noinline", Inlining::Never),
            ("alwaysinline", Inlining::Always),
        ];
        self.body.inlining = choices
            .iter()
            .find(|(name, _)| function.has_attribute(name))
            .map_or(Inlining::Allowed, |it| it.1);
        let Bounds { workgroup_size, waves_per_eu } = &mut self.body.bounds;
        for (key, value) in function.string_attributes() {
            let end = |position: usize| value.split(',').nth(position)?.trim().parse().ok();
            match key.as_str() {
                WORKGROUP_SIZE => *workgroup_size = end(1).unwrap_or(*workgroup_size),
                WAVES_PER_EU => *waves_per_eu = end(0).unwrap_or(*waves_per_eu),
                "target-cpu" if value.starts_with("gfx") && !gpus.contains(&value) => gpus.push(value),
                _ => {}
            }
        }
    }

    /// Notes the globals whose addresses are in a value, if it is a constant.
    fn constant(&mut self, value: Value<'context>) {
        if !value.is_constant_value() {
            return;
        }
        let mut pending = vec![value];
        while let Some(value) = pending.pop() {
            if let Some(reference) = self.reference(value) {
                reference.takes_address = true;
            } else if !value.is_global() {
                pending.extend(value.operands().filter(|it| it.is_constant_value() && self.seen.insert(*it)));
            }
        }
    }

    fn reference(&mut self, value: Value<'context>) -> Option<&mut Reference> {
        let (symbol, references) = (*self.indexes.get(&value)?, &mut self.body.references);
        let position = *self.positions.entry(symbol).or_insert_with(|| {
            references.push(Reference { symbol, calls: 0, takes_address: false });
            references.len() - 1
        });
        Some(&mut references[position])
    }
}

fn read_special_arrays<'context>(
    module: &Module<'context>,
    indexes: &Indexes<'context>,
    summary: &mut Summary,
) {
    // A pointer can be cast to another address space.
    let symbol = |pointer: Value<'context>| {
        std::iter::successors(Some(pointer), |it| it.operands().next())
            .find_map(|it| indexes.get(&it).copied())
    };
    for array in module.variables().filter(|it| it.linkage() == linkage::APPENDING) {
        let entries = array.initializer().operands();
        match array.name().as_slice() {
            b"llvm.used" | b"llvm.compiler.used" => summary.used.extend(entries.filter_map(symbol)),
            name @ (b"llvm.global_ctors" | b"llvm.global_dtors") => {
                summary.structors.extend(entries.filter_map(|entry| {
                    let mut fields = entry.operands();
                    Some(Structor {
                        is_destructor: name.ends_with(b"dtors"),
                        priority: fields.next()?.number()? as u32,
                        function: symbol(fields.next()?)?,
                        key: fields.next().and_then(symbol),
                    })
                }))
            }
            _ => {}
        }
    }
}

/// Assembles the module's assembly on its own, to learn what it defines and what it needs.
fn read_assembly(context: &Context, module: &Module, summary: &mut Summary) -> Outcome<()> {
    summary.needs_whole_program = Some("has module-level assembly".into());
    let alone = context.empty_module();
    alone.set_assembly(&module.assembly());
    let gpu = summary.gpus.first().cloned().unwrap_or_else(|| super::TRIAL_GPU.into());
    let machine = Machine { gpu, features: String::new(), backend_level: 0, is_open: false };
    let object = TargetMachine::new(&alone, &machine)?.emit(&alone, false)?;
    let file = ObjectFile::open(&object).map_err(|error| error.to_string())?;

    for (index, entry) in file.all_symbols().filter(|(_, it)| !it.is_local()) {
        let name = file.symbol_name(index);
        let position = summary.symbols.iter().position(|it| it.name == name).unwrap_or_else(|| {
            summary.symbols.push(Symbol { name: name.into(), kind: Kind::Assembly, ..Symbol::default() });
            summary.symbols.len() - 1
        });
        summary.used.push(position as SymbolIndex);
        let symbol = &mut summary.symbols[position];
        if symbol.body.is_none() {
            symbol.linkage = if entry.is_weak() { Linkage::Weak } else { Linkage::External };
            if entry.st_visibility() == elf::STV_HIDDEN {
                symbol.visibility = Visibility::Hidden;
            }
            if !entry.is_undefined() {
                (symbol.kind, symbol.body) = (Kind::Assembly, Some(Body::default()));
            }
        }
    }
    Ok(())
}
