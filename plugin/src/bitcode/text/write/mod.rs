//! Writes a unit as the text of one module: its definitions and declarations, and all that they lead to.
//!
//! This does what LLVM's own linker would. Types and attribute groups with the same contents become one, and
//! so do the copies that several files have of a C++ type's debug information. A fragment gets its number when
//! something first names it, and is written later. `lists` writes what no definition leads to.

mod lists;

use super::split::first_global;
use super::{FragmentIndex, FragmentKind, Hole, ModuleText, SymbolText};
use crate::bitcode::plan::{Entry, Unit};
use crate::bitcode::program::graph::{Graph, ModuleId, NodeId};
use crate::bitcode::program::placeholders;
use crate::bitcode::program::recipe::{Role, text_name};
use crate::bitcode::program::summary::{Digest, FileId};
use bstr::ByteSlice as _;
use hashbrown::{HashMap, HashSet};
use serde_bytes::Bytes;
use std::collections::VecDeque;
use std::io::Write as _;
use std::sync::Arc;

/// Appends formatted text to a `Vec<u8>`, which cannot fail.
macro_rules! append {
    ($out:expr, $($format:tt)*) => {
        write!($out, $($format)*).expect("a vector takes any bytes")
    };
}
use append;

/// What a unit is made from, besides its recipe.
#[derive(Default)]
pub struct Written<'a> {
    pub text: Vec<u8>,
    /// The initialisers that are zeros in the text: a position among the unit's symbols, and bitcode.
    pub tables: Vec<(u32, &'a Bytes)>,
}

/// What the text is for.
#[derive(Clone, Copy)]
pub struct Purpose {
    pub is_open: bool,
    /// It gets the real checksums, and not placeholders.
    pub is_final: bool,
}

/// A fragment of one of the unit's modules.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Origin {
    /// A position among the unit's modules.
    part: usize,
    fragment: FragmentIndex,
}

/// Fragments with one identity are written once.
#[derive(PartialEq, Eq, Hash)]
enum Identity<'a> {
    Contents(FragmentKind, Digest),
    OdrName(Digest),
    IntrinsicName(&'a [u8]),
    Origin(Origin),
}

struct TextWriter<'a> {
    graph: &'a Graph<'a>,
    unit: &'a Unit,
    texts: &'a [Arc<ModuleText>],
    purpose: Purpose,
    /// The position of each definition among the unit's symbols.
    positions: HashMap<NodeId, usize>,
    /// By ODR name: the definitions of the classes that this unit describes.
    classes: HashMap<Digest, Origin>,
    /// The position of the symbol to which each node that describes a variable is attached.
    attached_to: HashMap<Origin, usize>,
    numbers: HashMap<Identity<'a>, usize>,
    /// Fragments that have a number, and have yet to be written.
    pending: VecDeque<(Origin, usize)>,
    /// Symbols that only metadata names. Each gets a declaration that nothing uses.
    mentions: HashSet<NodeId>,
    compile_units: Vec<usize>,
    /// The parser has to know a type before its first use, so these come before the symbols.
    types: Vec<u8>,
    /// All else that the symbols lead to.
    later: Vec<u8>,
}

/// `texts` has the text of each of the unit's modules.
pub fn write<'a>(graph: &Graph, unit: &Unit, texts: &'a [Arc<ModuleText>], purpose: Purpose) -> Written<'a> {
    let mut writer = TextWriter::new(graph, unit, texts, purpose);
    let mut written = Written::default();
    let attachments = writer.attach_descriptions();

    let mut symbols = Vec::new();
    for (position, entry) in unit.entries.iter().enumerate() {
        let node = &graph.nodes[entry.node];
        let part = writer.part(node.module);
        let text = writer.symbol_text(entry.node);
        let fragment = if entry.is_definition() { text.definition } else { text.declaration };
        let fragment = fragment.expect("the symbol is an LLVM value");
        writer.copy(&mut symbols, Origin { part, fragment }, Some(position));
        if let Some(attachment) = attachments.get(&position) {
            // A variable's attributes, such as those of `#pragma clang section`, have to come last.
            let is_attributes = |child| texts[part].fragment(child).kind == FragmentKind::Attributes;
            let has_attributes = texts[part].children(fragment).any(is_attributes);
            let end = if has_attributes { symbols.rfind(" #") } else { None }.unwrap_or(symbols.len());
            symbols.splice(end..end, attachment.iter().copied());
        }
        symbols.push(b'\n');
        if let Some(table) = texts[part].tables.get(&node.index).filter(|_| entry.is_definition()) {
            written.tables.push((position as u32, Bytes::new(table)));
        }
    }
    writer.write_lists(&mut symbols);

    // Device libraries have no data layout.
    let target_lines = texts.iter().map(|text| text.target_lines.as_bytes()).max_by_key(|lines| lines.len());
    let header = [b"source_filename = \"ld-temp.o\"\n", target_lines.unwrap_or_default()].concat();
    written.text = [header, writer.types, symbols, writer.later].concat();
    written
}

impl<'a> TextWriter<'a> {
    fn new(graph: &'a Graph, unit: &'a Unit, texts: &'a [Arc<ModuleText>], purpose: Purpose) -> Self {
        let mut writer = Self {
            graph,
            unit,
            texts,
            purpose,
            positions: HashMap::new(),
            classes: HashMap::new(),
            attached_to: HashMap::new(),
            numbers: HashMap::new(),
            pending: VecDeque::new(),
            mentions: HashSet::new(),
            compile_units: Vec::new(),
            types: Vec::new(),
            later: Vec::new(),
        };
        for (position, entry) in unit.entries.iter().enumerate() {
            if entry.is_definition() {
                writer.positions.insert(entry.node, position);
            }
        }
        for &(module, index) in &unit.described.classes {
            let name = graph.modules[module].summary.debug.classes[index as usize].name;
            writer.classes.insert(name, writer.class(module, index));
        }
        writer
    }

    fn part(&self, module: ModuleId) -> usize {
        self.unit.modules.binary_search(&module).expect("the unit lists its modules")
    }

    fn class(&self, module: ModuleId, index: u32) -> Origin {
        let part = self.part(module);
        Origin { part, fragment: self.texts[part].classes[index as usize] }
    }

    fn symbol_text(&self, node: NodeId) -> SymbolText {
        let node = &self.graph.nodes[node];
        self.texts[self.part(node.module)].symbols[node.index as usize]
    }

    fn kind(&self, origin: Origin) -> FragmentKind {
        self.texts[origin.part].fragment(origin.fragment).kind
    }

    /// The fragment's number in the unit. One that is new will be written later.
    fn number(&mut self, mut origin: Origin) -> usize {
        let text: &'a ModuleText = &self.texts[origin.part];
        let fragment = text.fragment(origin.fragment);
        let identity = match (fragment.kind, fragment.odr_name) {
            (FragmentKind::ClassDeclaration, Some(name)) if self.classes.contains_key(&name) => {
                origin = self.classes[&name];
                Identity::OdrName(name)
            }
            (FragmentKind::Type | FragmentKind::Attributes | FragmentKind::ClassDeclaration, _) => {
                Identity::Contents(fragment.kind, fragment.hash)
            }
            (FragmentKind::Intrinsic, _) => {
                Identity::IntrinsicName(first_global(text.bytes(origin.fragment)))
            }
            (_, Some(name)) => Identity::OdrName(name),
            _ => Identity::Origin(origin),
        };
        let next = self.numbers.len();
        let number = *self.numbers.entry(identity).or_insert(next);
        if number == next {
            self.pending.push_back((origin, number));
        }
        number
    }

    /// Fills a fragment's holes. `symbol` is its position among the unit's symbols, if it is one of those.
    fn copy(&mut self, out: &mut Vec<u8>, origin: Origin, symbol: Option<usize>) {
        let module = self.unit.modules[origin.part];
        let own_position = || symbol.expect("only a symbol has such a hole");
        for (piece, hole) in self.texts[origin.part].pieces(origin.fragment) {
            out.extend_from_slice(piece);
            match hole {
                None => {}
                Some(Hole::OwnName) => append!(out, "@{}", text_name(own_position())),
                Some(Hole::Reference { position, is_callee }) => self.write_reference(
                    out,
                    &self.unit.entries[own_position()],
                    position as usize,
                    is_callee,
                ),
                Some(Hole::Mention(symbol)) => self.write_mention(out, self.graph.node(module, symbol)),
                Some(Hole::Fragment(fragment)) => {
                    let child = Origin { fragment, ..origin };
                    let number = self.number(child);
                    write_name(out, self.kind(child), number);
                }
                Some(Hole::Cuid) => out.extend(self.graph.cuid_in_units(module)),
                Some(Hole::Checksum(file)) => self.write_checksum(out, module, file),
                Some(Hole::LdsOffset) => self.write_lds_offset(out, origin),
            }
        }
    }

    /// A declaration can be in another address space than the definition.
    fn write_reference(&self, out: &mut Vec<u8>, user: &Entry, position: usize, is_callee: bool) {
        let binding = user.bindings.as_ref().expect("it is a definition")[position];
        let target = if is_callee { binding.callee } else { binding.address } as usize;
        let declared = self.graph.body(user.node).references[position].symbol;
        let declared = self.graph.node(self.graph.nodes[user.node].module, declared);
        let expected = self.symbol_text(declared).address_space;
        let actual = self.symbol_text(self.unit.entries[target].node).address_space;
        let name = text_name(target);
        if expected == actual {
            append!(out, "@{name}");
        } else {
            append!(out, "addrspacecast (ptr addrspace({actual}) @{name} to ptr addrspace({expected}))");
        }
    }

    fn write_mention(&mut self, out: &mut Vec<u8>, node: NodeId) {
        if let Some(&position) = self.positions.get(&node)
            && !self.unit.recipe.symbols[position].name.is_empty()
        {
            return append!(out, "@{}", text_name(position));
        }
        let name =
            format!("mention.{}.{}", self.part(self.graph.nodes[node].module), self.graph.nodes[node].index);
        if self.mentions.insert(node) {
            let space = self.symbol_text(node).address_space;
            append!(self.later, "@{name} = external addrspace({space}) global i8\n");
        }
        append!(out, "@{name}");
    }

    fn write_checksum(&self, out: &mut Vec<u8>, module: ModuleId, file: FileId) {
        let md5 = if self.purpose.is_final {
            self.graph.modules[module].summary.checksums[&file]
        } else {
            placeholders::for_checksum(self.graph.tag(module), file)
        };
        append!(out, "{:032x}", u128::from_be_bytes(md5));
    }

    /// In a closed unit, LLVM adds the offset itself as it lays out LDS.
    fn write_lds_offset(&self, out: &mut Vec<u8>, place: Origin) {
        let parts =
            self.texts[place.part].children(place.fragment).map(|fragment| Origin { fragment, ..place });
        let position = std::iter::once(place).chain(parts).find_map(|node| self.attached_to.get(&node));
        let Some(&position) = position.filter(|_| self.purpose.is_open) else { return };
        let symbol = &self.unit.recipe.symbols[position];
        let name = if let Role::Lds { unique_name, .. } = &symbol.role { unique_name } else { &symbol.name };

        let (_, type_and_bracket) = out.rsplit_once_str("DIOpDeref(").expect("the hole comes after that");
        let type_and_bracket = type_and_bracket.to_vec();
        append!(out, ", DIOpConstant(i64 {}), DIOpByteOffset(", placeholders::for_lds_address(name));
        out.extend(type_and_bracket);
    }

    fn write_pending(&mut self) {
        let mut line = Vec::new();
        while let Some((origin, number)) = self.pending.pop_front() {
            let kind = self.kind(origin);
            if kind == FragmentKind::Attributes {
                line.extend(b"attributes ");
            }
            if kind != FragmentKind::Intrinsic {
                write_name(&mut line, kind, number);
                line.extend(b" = ");
            }
            self.copy(&mut line, origin, None);
            if kind == FragmentKind::CompileUnit {
                self.compile_units.push(number);
                self.finish_compile_unit(&mut line, origin);
            }
            line.push(b'\n');
            let out = if kind == FragmentKind::Type { &mut self.types } else { &mut self.later };
            out.append(&mut line);
        }
    }
}

/// An intrinsic has kept its own name.
fn write_name(out: &mut Vec<u8>, kind: FragmentKind, number: usize) {
    match kind {
        FragmentKind::Type => append!(out, "%type.{number}"),
        FragmentKind::Attributes => append!(out, "#{number}"),
        _ if kind.is_metadata() => append!(out, "!{number}"),
        _ => {}
    }
}
