//! Writes a unit as the text of one module: its definitions and declarations, and all that they lead to.
//!
//! This does what LLVM's own linker would. Types and attribute groups with the same contents become one.
//! So do the copies that several files have of a C++ type's debug information, as under LTO. A compile
//! unit lists only the variables that are in this unit, and its other lists only where they are at home.

use crate::bitcode::plan::{Entry, Unit};
use crate::bitcode::program::graph::{Graph, NodeId};
use crate::bitcode::program::placeholders;
use crate::bitcode::program::recipe::{Role, text_name};
use crate::bitcode::program::summary::Digest;
use crate::bitcode::text::{Flag, FragmentIndex, FragmentKind, Hole, ModuleText, SymbolText};
use hashbrown::{HashMap, HashSet};
use std::collections::VecDeque;
use std::io::Write as _;
use std::sync::Arc;

// `ModFlagBehavior`
const OVERRIDE: u64 = 4;
const MAX: u64 = 7;
const MIN: u64 = 8;

/// A position among the unit's modules.
type Part = usize;

/// Fragments with one identity are written once.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Contents(FragmentKind, Digest),
    OdrName(Digest),
    IntrinsicName(Vec<u8>),
    Place(Part, FragmentIndex),
}

struct Writer<'a> {
    graph: &'a Graph<'a>,
    unit: &'a Unit,
    texts: &'a [Arc<ModuleText>],
    /// Whether the text gets the real checksums, and not placeholders.
    is_final: bool,
    /// The position of each definition among the unit's symbols.
    positions: HashMap<NodeId, usize>,
    numbers: HashMap<Identity, usize>,
    /// Fragments that have a number, and have yet to be written.
    pending: VecDeque<(Part, FragmentIndex, usize)>,
    /// Symbols that only metadata names. Each gets a declaration that nothing uses.
    mentions: HashSet<NodeId>,
    compile_units: Vec<usize>,
    /// The parser has to know a type before its first use.
    types: Vec<u8>,
    later: Vec<u8>,
}

/// `texts` has the text of each of the unit's modules.
pub fn write(graph: &Graph, unit: &Unit, texts: &[Arc<ModuleText>], is_final: bool) -> Vec<u8> {
    let definitions = unit.entries.iter().enumerate().filter(|(_, it)| it.bindings.is_some());
    let positions = definitions.map(|(position, it)| (it.node, position)).collect();
    let (numbers, pending, mentions, compile_units, types, later) = Default::default();
    let mut writer = Writer {
        graph,
        unit,
        texts,
        is_final,
        positions,
        numbers,
        pending,
        mentions,
        compile_units,
        types,
        later,
    };

    let mut symbols = Vec::new();
    for (position, entry) in unit.entries.iter().enumerate() {
        let (part, text) = (writer.part(entry.node), writer.symbol_text(entry.node));
        let fragment = if entry.bindings.is_some() { text.definition } else { text.declaration };
        writer.copy(
            &mut symbols,
            part,
            fragment.expect("the symbol is an LLVM value"),
            &text_name(position),
            Some(entry),
        );
        symbols.push(b'\n');
    }
    for &node in &unit.debug_info {
        let part = writer.part(node);
        texts[part].compile_units.iter().for_each(|it| _ = writer.number(part, it.node));
    }
    writer.add_named_metadata(&mut symbols);
    writer.write_pending();
    if !writer.compile_units.is_empty() {
        write_list(&mut symbols, "!llvm.dbg.cu = ", &writer.compile_units);
        symbols.push(b'\n');
    }
    let target_lines = texts.iter().map(|it| it.target_lines.as_bytes()).max_by_key(|it| it.len());
    [
        b"source_filename = \"ld-temp.o\"\n",
        target_lines.unwrap_or_default(),
        &writer.types,
        &symbols,
        &writer.later,
    ]
    .concat()
}

fn write_list(out: &mut Vec<u8>, start: &str, nodes: &[usize]) {
    let nodes: Vec<_> = nodes.iter().map(|it| format!("!{it}")).collect();
    out.extend(format!("{start}!{{{}}}", nodes.join(", ")).bytes());
}

impl<'a> Writer<'a> {
    fn part(&self, node: NodeId) -> Part {
        self.unit.modules.binary_search(&self.graph.nodes[node].module).expect("the unit lists its modules")
    }

    fn symbol_text(&self, node: NodeId) -> SymbolText {
        self.texts[self.part(node)].symbols[self.graph.nodes[node].index as usize]
    }

    /// The fragment's number in the unit. One that is new will be written later.
    fn number(&mut self, part: Part, index: FragmentIndex) -> usize {
        let (text, next) = (&self.texts[part], self.numbers.len());
        let fragment = &text.fragments[index as usize];
        let identity = match (fragment.kind, fragment.odr_name) {
            (FragmentKind::Type | FragmentKind::Attributes, _) => {
                Identity::Contents(fragment.kind, fragment.hash)
            }
            (FragmentKind::Intrinsic, _) => Identity::IntrinsicName(text.intrinsic_name(index).to_vec()),
            (_, Some(name)) => Identity::OdrName(name),
            _ => Identity::Place(part, index),
        };
        let number = *self.numbers.entry(identity).or_insert(next);
        if number == next {
            self.pending.push_back((part, index, number));
        }
        number
    }

    /// Fills a fragment's holes. `entry` is the definition that it is, if it is one.
    fn copy(
        &mut self,
        out: &mut Vec<u8>,
        part: Part,
        fragment: FragmentIndex,
        own_name: &str,
        entry: Option<&Entry>,
    ) {
        let (text, module) = (&self.texts[part], self.unit.modules[part]);
        let (summary, tag) = (&self.graph.modules[module].summary, self.graph.tag(module));
        for (piece, hole) in text.pieces(fragment) {
            out.extend_from_slice(piece);
            let written = match hole {
                None => Ok(()),
                Some(Hole::OwnName) => write!(out, "@{own_name}"),
                Some(Hole::Reference { position, is_callee }) => self.write_reference(
                    out,
                    entry.expect("only a definition has references"),
                    position as usize,
                    is_callee,
                ),
                Some(Hole::Mention(symbol)) => self.write_mention(out, self.graph.node(module, symbol)),
                Some(Hole::Fragment(child)) => {
                    match (text.fragments[child as usize].kind, self.number(part, child)) {
                        (FragmentKind::Type, number) => write!(out, "%type.{number}"),
                        (FragmentKind::Attributes, number) => write!(out, "#{number}"),
                        (FragmentKind::Metadata | FragmentKind::CompileUnit, number) => {
                            write!(out, "!{number}")
                        }
                        (FragmentKind::Intrinsic | FragmentKind::Symbol, _) => Ok(()),
                    }
                }
                Some(Hole::Cuid) => out.write_all(&self.graph.cuid_in_units(module)),
                Some(Hole::Checksum(file)) => {
                    let real = summary.checksums.get(&file).filter(|_| self.is_final);
                    write!(
                        out,
                        "{:032x}",
                        u128::from_be_bytes(real.map_or(placeholders::for_checksum(tag, file), |md5| *md5))
                    )
                }
            };
            written.expect("a vector takes any bytes");
        }
    }

    /// A declaration can be in another address space than the definition.
    fn write_reference(
        &self,
        out: &mut Vec<u8>,
        user: &Entry,
        position: usize,
        is_callee: bool,
    ) -> std::io::Result<()> {
        let binding = user.bindings.as_ref().expect("it is a definition")[position];
        let target = if is_callee { binding.callee } else { binding.address } as usize;
        let own = self
            .graph
            .node(self.graph.nodes[user.node].module, self.graph.body(user.node).references[position].symbol);
        let [expected, actual] =
            [own, self.unit.entries[target].node].map(|it| self.symbol_text(it).address_space);
        let name = text_name(target);
        match expected == actual {
            true => write!(out, "@{name}"),
            false => {
                write!(out, "addrspacecast (ptr addrspace({actual}) @{name} to ptr addrspace({expected}))")
            }
        }
    }

    fn write_mention(&mut self, out: &mut Vec<u8>, node: NodeId) -> std::io::Result<()> {
        let is_named = |&&position: &&usize| !self.unit.recipe.symbols[position].name.is_empty();
        if let Some(&position) = self.positions.get(&node).filter(is_named) {
            return write!(out, "@{}", text_name(position));
        }
        let name = format!("mention.{}.{}", self.part(node), self.graph.nodes[node].index);
        if self.mentions.insert(node) {
            let space = self.symbol_text(node).address_space;
            writeln!(self.later, "@{name} = external addrspace({space}) global i8")?;
        }
        write!(out, "@{name}")
    }

    fn write_pending(&mut self) {
        let mut line = Vec::new();
        while let Some((part, fragment, number)) = self.pending.pop_front() {
            let kind = self.texts[part].fragments[fragment as usize].kind;
            line.clear();
            let _ = match kind {
                FragmentKind::Type => write!(line, "%type.{number} = "),
                FragmentKind::Attributes => write!(line, "attributes #{number} = "),
                FragmentKind::Metadata | FragmentKind::CompileUnit => write!(line, "!{number} = "),
                FragmentKind::Intrinsic | FragmentKind::Symbol => Ok(()),
            };
            self.copy(&mut line, part, fragment, "", None);
            if kind == FragmentKind::CompileUnit {
                self.compile_units.push(number);
                self.finish_compile_unit(&mut line, part, fragment);
            }
            line.push(b'\n');
            (if kind == FragmentKind::Type { &mut self.types } else { &mut self.later })
                .extend_from_slice(&line);
        }
    }

    fn finish_compile_unit(&mut self, line: &mut Vec<u8>, part: Part, fragment: FragmentIndex) {
        let (text, module) = (&self.texts[part], self.unit.modules[part]);
        let lists =
            text.compile_units.iter().find(|it| it.node == fragment).expect("each compile unit is listed");
        let is_home = self.unit.debug_info.iter().any(|&it| self.graph.nodes[it].module == module);
        let mut variables = Vec::new();
        for &(node, owner) in &lists.variables {
            let position = owner.and_then(|it| self.positions.get(&self.graph.node(module, it)));
            let is_defined =
                position.is_some_and(|&it| !matches!(self.unit.recipe.symbols[it].role, Role::Imported(_)));
            if is_defined || is_home && owner.is_none() {
                variables.push(self.number(part, node));
            }
        }
        if !variables.is_empty() {
            write_list(line, ", globals: ", &variables);
        }
        if is_home {
            for (field, tuple) in &lists.lists {
                line.extend(format!(", {field}: !{}", self.number(part, *tuple)).bytes());
            }
        }
        line.push(b')');
    }

    fn add_named_metadata(&mut self, out: &mut Vec<u8>) {
        let texts: &'a [Arc<ModuleText>] = self.texts;
        let (mut flags, mut lists) = (Vec::<(Part, &Flag)>::new(), Vec::<(&str, Vec<usize>)>::new());
        let mut seen = HashSet::new();
        for (part, text) in texts.iter().enumerate() {
            for flag in &text.flags {
                match flags.iter_mut().find(|(_, it)| it.key == flag.key) {
                    None => flags.push((part, flag)),
                    Some(earlier) if replaces(flag, earlier.1) => *earlier = (part, flag),
                    Some(_) => {}
                }
            }
            for (name, operands) in &text.named_metadata {
                let position = lists.iter().position(|(it, _)| it == name).unwrap_or_else(|| {
                    lists.push((name, Vec::new()));
                    lists.len() - 1
                });
                // Most files have the same `llvm.ident`.
                let is_new =
                    |&&it: &&FragmentIndex| seen.insert((position, text.fragments[it as usize].hash));
                for &operand in operands.iter().filter(is_new) {
                    lists[position].1.push(self.number(part, operand));
                }
            }
        }
        lists.push((
            "!llvm.module.flags",
            flags.into_iter().map(|(part, it)| self.number(part, it.node)).collect(),
        ));
        for (name, operands) in lists {
            write_list(out, &format!("{name} = "), &operands);
            out.push(b'\n');
        }
    }
}

fn replaces(flag: &Flag, earlier: &Flag) -> bool {
    match flag.behaviour {
        _ if earlier.behaviour == OVERRIDE => false,
        OVERRIDE => true,
        MAX => flag.number > earlier.number,
        MIN => flag.number < earlier.number,
        _ => false,
    }
}
