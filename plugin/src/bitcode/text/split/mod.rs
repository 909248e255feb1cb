//! Cuts the text of a module into fragments.
//!
//! ```text
//! syntax      the lines of a module, and the fields of a metadata node
//! known       the IR that may be split
//! copy        from text to a fragment with holes
//! nodes       the metadata nodes that are rewritten on the way
//! classes     which C++ classes can be described once for the whole link
//! lists       named metadata, flags and compile units
//! types       the types whose names depend on the function or the file
//! variables   the descriptions of global and static variables
//! ```

mod classes;
mod copy;
mod known;
mod lists;
mod nodes;
mod syntax;
mod types;
mod variables;

pub(super) use syntax::first_global;
pub use syntax::{declaration_name, symbol_name};

use super::{Fragment, FragmentIndex, FragmentKind, ModuleText, Place, SymbolText, hash};
use crate::base::text::text;
use crate::bitcode::program::placeholders::CUID_DIGITS;
use crate::bitcode::program::summary::{Body, Digest, Kind, Linkage, ModuleSummary, Symbol, SymbolIndex};
use bstr::ByteSlice as _;
use hashbrown::HashMap;
use memchr::memmem;
use serde_bytes::ByteBuf;
use std::collections::BTreeMap;
use syntax::{Entity, Node, Outline, items, symbol_in};

/// A shorter `cuid` could turn up in an object by chance.
const CUID_LENGTHS: std::ops::RangeInclusive<usize> = 12..=CUID_DIGITS;

/// What the worker hands over.
pub struct Prepared<'a> {
    pub printed: &'a [u8],
    /// By symbol, for those that are LLVM values.
    pub address_spaces: Vec<u32>,
    /// The initialisers that have been printed as zeros.
    pub tables: BTreeMap<SymbolIndex, ByteBuf>,
}

struct Splitter<'a> {
    outline: &'a Outline<'a>,
    module: ModuleText,
    summary: &'a mut ModuleSummary,
    /// The variables that had a node of debug information attached, each with that node.
    attachments: Vec<(SymbolIndex, FragmentIndex)>,
    /// By entity: the first function that leads to it.
    functions: Vec<Option<FragmentIndex>>,
    /// By function: the new number of each atom group.
    atom_groups: HashMap<Option<FragmentIndex>, HashMap<&'a [u8], usize>>,
    classes: classes::Classes<'a>,
    /// The classes that have become declarations, each with its ODR name. Their definitions are added last.
    class_definitions: Vec<(FragmentIndex, Digest)>,
}

/// Also completes the summary, with its hashes and all else that is easiest to read from the text.
pub fn split(prepared: Prepared, summary: &mut ModuleSummary) -> ModuleText {
    let Prepared { printed, address_spaces, tables } = prepared;
    let printed = super::regions::hide_file_ids(printed, summary);
    let outline = Outline::new(&printed);
    summary.cuid = replaceable_cuid(summary, &outline);

    let mut module = ModuleText { tables, ..ModuleText::default() };
    module.symbols.resize(summary.symbols.len(), SymbolText::default());
    for (symbol, address_space) in module.symbols.iter_mut().zip(address_spaces) {
        symbol.address_space = address_space;
    }
    for line in &outline.target_lines {
        module.target_lines += &format!("{}\n", text(line));
    }

    let mut splitter = Splitter {
        outline: &outline,
        module,
        summary,
        attachments: Vec::new(),
        functions: vec![None; outline.entities.len()],
        atom_groups: HashMap::new(),
        classes: classes::Classes::new(&outline),
        class_definitions: Vec::new(),
    };
    if let Some(line) = outline.unknown_line {
        let start: String = text(line).chars().take(60).collect();
        splitter.note_unknown(format!("the line '{start}'"));
    }
    for (index, entity) in (0..).zip(&outline.entities) {
        splitter.add(index, entity);
    }
    splitter.add_class_definitions();
    splitter.add_named_metadata();
    let mut locals = hash::LocalsByFunction::new();
    splitter.add_variables(&mut locals);
    splitter.add_types(&mut locals);

    let Splitter { mut module, summary, .. } = splitter;
    add_home_symbol(&mut module, summary);
    hash::fill_in(&mut module, summary, &locals);
    module
}

/// The `cuid` can have a placeholder if it is only in names and in debug information.
fn replaceable_cuid(summary: &ModuleSummary, outline: &Outline) -> Option<String> {
    let mut definitions = summary.symbols.iter().filter(|symbol| symbol.is_defined());
    let cuid = definitions.find_map(|symbol| symbol.name.strip_prefix(b"__hip_cuid_"))?;
    let finder = memmem::Finder::new(cuid);
    let needs_real_value = |entity: &Entity| match entity.kind {
        // A table of names holds their hashes.
        FragmentKind::Metadata => {
            let node = Node::new(entity.text);
            node.class == b"DICompileUnit" && !node.has("nameTableKind", "None")
        }
        _ => finder.find(entity.text).is_some(),
    };
    let is_replaceable = CUID_LENGTHS.contains(&cuid.len()) && !outline.entities.iter().any(needs_real_value);
    is_replaceable.then(|| text(cuid).into_owned())
}

/// Whether some assembly may have a directive that reads a file.
pub fn reads_files(assembly: &[u8]) -> bool {
    let lower_case = assembly.to_ascii_lowercase();
    lower_case.contains_str(".include") || lower_case.contains_str(".incbin")
}

/// Whether a variable's initialiser subtracts the address of another symbol. No relocation can do that, so the
/// assembler has to see both.
fn holds_distance(variable: &Entity) -> bool {
    memmem::find_iter(variable.text, b" sub ").any(|start| {
        let Some((_, operands)) = variable.text[start..].split_once_str("(") else { return false };
        let subtracted = items(operands).nth(1).map_or(&[][..], first_global);
        !subtracted.is_empty() && subtracted != variable.name
    })
}

/// Adds the symbol whose unit gets all that belongs to none of the module's definitions.
fn add_home_symbol(module: &mut ModuleText, summary: &mut ModuleSummary) {
    if module.compile_units.is_empty() && module.listed.iter().all(|item| item.place != Place::AtHome) {
        return;
    }
    summary.symbols.push(Symbol {
        name: b"debug_info".into(),
        kind: Kind::DebugInfo,
        linkage: Linkage::Internal,
        body: Some(Body::default()),
        ..Symbol::default()
    });
    module.symbols.push(SymbolText::default());
}

impl Splitter<'_> {
    /// `what` is a phrase such as "the module flag 'a'".
    fn note_unknown(&mut self, what: String) {
        self.summary.unknown_ir.get_or_insert(what);
    }

    /// Makes a fragment of all that has been copied since the last.
    fn finish_fragment(&mut self, kind: FragmentKind, odr_name: Option<Digest>) {
        let previous = self.module.fragments.last();
        let bytes = previous.map_or(0, |fragment| fragment.bytes.end)..self.module.bytes.len();
        let holes = previous.map_or(0, |fragment| fragment.holes.end)..self.module.holes.len();
        self.module.fragments.push(Fragment { kind, bytes, holes, hash: Digest::default(), odr_name });
    }

    fn add(&mut self, index: FragmentIndex, entity: &Entity) {
        if entity.kind == FragmentKind::Metadata {
            return self.add_node(index);
        }
        match symbol_in(entity.name) {
            Some(symbol) => self.add_symbol(index, symbol, entity),
            None => self.copy(index, entity.text),
        }
        self.finish_fragment(entity.kind, None);

        // Two files can give one name to different types, and so to different intrinsics.
        let is_type = |child| self.outline.entities[child as usize].kind == FragmentKind::Type;
        if entity.kind == FragmentKind::Intrinsic && self.module.children(index).any(is_type) {
            self.note_unknown(format!("the intrinsic {}, which is named after a type", text(entity.name)));
        }
    }

    fn add_symbol(&mut self, index: FragmentIndex, symbol: SymbolIndex, entity: &Entity) {
        let Symbol { kind, body, .. } = &self.summary.symbols[symbol as usize];
        let is_definition = entity.name.starts_with(b"@s") && *kind != Kind::Assembly && body.is_some();
        if !is_definition {
            self.module.symbols[symbol as usize].declaration = Some(index);
            return self.copy_symbol(index, symbol, false);
        }
        self.module.symbols[symbol as usize].definition = Some(index);
        if entity.text.starts_with(b"define ") {
            self.functions[index as usize] = Some(index);
        } else if holds_distance(entity) {
            self.summary.needs_whole_program = Some("stores the distance between two symbols".into());
        }
        if entity.text.contains_str("blockaddress(@") {
            self.summary.needs_whole_program = Some("takes the address of a label".into());
        }
        self.copy_symbol(index, symbol, true);
    }
}
