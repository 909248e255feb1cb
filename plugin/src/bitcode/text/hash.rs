//! Hashes each definition by its contents, so that an edit changes only the hashes of what it touches.
//!
//! LLVM numbers types, attribute groups and metadata through the whole module, so the numbers mean nothing.
//! A fragment's hash therefore takes in the hashes of the fragments that it names. Debug information has
//! cycles, such as a function and its variables: each is hashed as a whole, walking from the member whose own
//! text has the lowest hash. That takes time linear in the module.
//!
//! Two distinct nodes can have the same contents, as alias scopes do, and then it matters which of them an
//! instruction names. So a definition's hash also covers the order in which it comes back to nodes.

use super::{FragmentIndex, FragmentKind, Hole, Listed, ModuleText, Place};
use crate::base::ids::{Id, IdVec, ids};
use crate::base::names::Region;
use crate::bitcode::program::summary::{
    Body, Digest, Kind, Linkage, ModuleSummary, SymbolIndex, digest, digest_of,
};
use crate::model::graph::Components;
use crate::model::rows::Rows;
use crate::model::walk::reachable;
use blake3::Hasher;
use bstr::ByteSlice as _;
use hashbrown::{HashMap, HashSet};

/// A definition's types are counted up to here, so that many definitions that share many types take linear time.
const MOST_TYPE_NODES: usize = 20_000;

ids! {
    struct FragmentId;
}

/// What is declared in a function although its `DISubprogram` doesn't lead to it, as positions in the summary.
#[derive(Default)]
pub struct Locals {
    pub variables: Vec<u32>,
    pub types: Vec<u32>,
}

/// By `DISubprogram`.
pub type LocalsByFunction = HashMap<FragmentIndex, Locals>;

/// Gives the fragments their hashes, and then the summary all that comes from those.
pub fn fill_in(module: &mut ModuleText, summary: &mut ModuleSummary, locals: &LocalsByFunction) {
    hash_fragments(module, summary);
    hash_symbols(module, summary, locals);
    hash_variables(module, summary);
    hash_code(module, summary);
    for (class, &definition) in summary.debug.classes.iter_mut().zip(&module.classes) {
        class.hash = module.fragment(definition).hash;
    }
    for (scoped, &node) in summary.debug.types.iter_mut().zip(&module.types) {
        scoped.hash = module.fragment(node).hash;
    }
    summary.debug.scope_hash = hash_of_place(module, Place::WithCode);

    let mut context = Hasher::new();
    context.update(module.target_lines.as_bytes());
    context.update(&hash_of_place(module, Place::Everywhere));
    let flags = module.flags.iter().map(|flag| flag.node);
    for node in flags.chain(module.compile_units.iter().map(|unit| unit.node)) {
        context.update(&module.fragment(node).hash);
    }
    summary.context_hash = digest(&context);
}

/// The items of the module's lists that go to one place, each with the position of its compile unit.
fn items_in(module: &ModuleText, place: Place) -> Vec<(usize, &Listed)> {
    let lists = module.compile_units.iter().map(|unit| &unit.listed).chain([&module.listed]);
    let mut items = Vec::new();
    for (position, list) in lists.enumerate() {
        items.extend(list.iter().filter(|item| item.place == place).map(|item| (position, item)));
    }
    items
}

fn hash_of_place(module: &ModuleText, place: Place) -> Digest {
    let mut hasher = Hasher::new();
    for (position, item) in items_in(module, place) {
        hasher.update(&position.to_le_bytes()).update(item.list.as_bytes());
        hasher.update(&module.fragment(item.node).hash);
    }
    digest(&hasher)
}

fn hash_symbols(module: &ModuleText, summary: &mut ModuleSummary, locals: &LocalsByFunction) {
    // Such an item has no hole but the symbol's name.
    let mut annotations = HashMap::<SymbolIndex, Vec<u8>>::new();
    for item in &module.listed {
        if let Place::WithSymbol(symbol) = item.place {
            annotations
                .entry(symbol)
                .or_default()
                .extend([item.list.as_bytes(), module.bytes(item.node)].concat());
        }
    }
    let scope_nodes =
        count_nodes(module, items_in(module, Place::WithCode).iter().map(|(_, item)| item.node));

    let mut walk = MetadataWalk { module, locals, marks: vec![Mark::default(); module.fragments.len()] };
    let mut private_names = HashMap::<Digest, u32>::new();
    for (index, (symbol, texts)) in (0..).zip(summary.symbols.iter_mut().zip(&module.symbols)) {
        if let Some(declaration) = texts.declaration {
            symbol.declaration_hash = module.fragment(declaration).hash;
        }
        let Some(body) = &mut symbol.body else { continue };
        if let Some(definition) = texts.definition {
            let mut hasher = Hasher::new();
            hasher.update(&module.fragment(definition).hash).update(&walk.visit(definition, body));
            hasher.update(annotations.get(&index).map_or(&[], Vec::as_slice));
            hasher.update(module.tables.get(&index).map_or(&[], |table| table.as_slice()));
            body.hash = digest(&hasher);
            if matches!(symbol.kind, Kind::Function | Kind::Kernel) {
                body.debug_nodes += scope_nodes;
            }
        } else if symbol.kind == Kind::DebugInfo {
            body.hash = hash_of_place(module, Place::AtHome);
            let items = items_in(module, Place::AtHome);
            body.size =
                count_nodes(module, items.iter().map(|(_, item)| item.node).chain(module.classes.clone()));
        }

        // The number in a name such as `.str.7` changes with edits elsewhere in the file.
        if symbol.name.is_empty() || symbol.linkage == Linkage::Private && symbol.kind != Kind::Lds {
            let namesakes = private_names.entry(body.hash).or_default();
            *namesakes += 1;
            symbol.name = format!("anon.{:016x}.{namesakes}", u128::from_be_bytes(body.hash) >> 64).into();
        }
    }
}

/// An edit moves the lines of all the functions below it, and the report must not blame those.
fn hash_code(module: &ModuleText, summary: &mut ModuleSummary) {
    let is_debug_info = |node: FragmentIndex| {
        let text = module.bytes(node);
        module.fragment(node).kind != FragmentKind::Metadata
            || text.strip_prefix(b"distinct ").unwrap_or(text).starts_with(b"!DI")
    };
    let mut buffer = Vec::new();
    for (index, texts) in module.symbols.iter().enumerate() {
        let symbol = &summary.symbols[index];
        let (Kind::Function | Kind::Kernel, Some(body), Some(definition)) =
            (symbol.kind, &symbol.body, texts.definition)
        else {
            continue;
        };

        // Other metadata counts, since it holds such things as `#pragma unroll`.
        let mut hasher = Hasher::new();
        let mut seen = HashSet::new();
        let mut pending = vec![definition];
        while let Some(fragment) = pending.pop() {
            hasher.update(&own_hash(module, summary, fragment, &mut buffer));
            for child in module.children(fragment) {
                if !module.fragment(child).kind.is_metadata() {
                    hasher.update(&module.fragment(child).hash);
                } else if !is_debug_info(child) && seen.insert(child) {
                    pending.push(child);
                }
            }
        }

        // What follows a dot in a name can change by itself, and so can the name of an OpenMP region.
        for used in body.references.iter().map(|reference| &summary.symbols[reference.symbol as usize]) {
            if used.linkage != Linkage::Private && Region::parse(&used.name.to_str_lossy()).is_none() {
                hasher.update(used.name.split_str(".").next().unwrap_or_default()).update(b"\n");
            }
        }
        if let Some(body) = &mut summary.symbols[index].body {
            body.code_hash = u128::from_le_bytes(digest(&hasher)) as u64;
        }
    }
}

fn count_nodes(module: &ModuleText, roots: impl Iterator<Item = FragmentIndex>) -> u64 {
    reachable(roots, |node| module.children(node)).nodes.len() as u64
}

fn hash_variables(module: &ModuleText, summary: &mut ModuleSummary) {
    for (variable, text) in summary.debug.variables.iter_mut().zip(&module.variables) {
        let mut whole = Hasher::new();
        whole.update(&text.compile_unit.map_or(0, |position| position + 1).to_le_bytes());
        whole.update(&text.listed.len().to_le_bytes());
        let mut value = Hasher::new();
        for &place in text.listed.iter().chain(&text.attached) {
            whole.update(&module.fragment(place).hash);
            // The value of a constant with no storage is in this text.
            value.update(module.bytes(place));
        }
        variable.hash = digest(whole.update(&module.fragment(text.node).hash));

        for child in module.children(text.node).map(|child| module.fragment(child)) {
            if matches!(child.kind, FragmentKind::DebugType | FragmentKind::ClassDeclaration) {
                value.update(&child.hash);
            }
        }
        let mut is_constant = true;
        for symbol in variable.storage.iter().map(|&symbol| &summary.symbols[symbol as usize]) {
            // A hash doesn't say what an address is of.
            let holds_address = symbol.body.as_ref().is_some_and(|body| !body.references.is_empty());
            is_constant &= symbol.kind == Kind::Constant && !holds_address;
            value.update(symbol.body.as_ref().map_or(&[], |body| &body.hash));
        }
        variable.constant_value = is_constant.then(|| digest(&value));
    }
}

fn hash_fragments(module: &mut ModuleText, summary: &ModuleSummary) {
    let mut children = Rows::<FragmentId, FragmentId>::default();
    let mut hashes = IdVec::<FragmentId, Digest>::default();
    let mut buffer = Vec::new();
    for fragment in 0..module.fragments.len() as FragmentIndex {
        children.push(module.children(fragment).map(|child| FragmentId::new(child as usize)));
        hashes.push(own_hash(module, summary, fragment, &mut buffer));
    }

    // Until its component has been done, a fragment's entry in `hashes` covers only its own text.
    let components = Components::find(&children, hashes.ids());
    let mut positions = IdVec::<FragmentId, Option<u32>>::filled(hashes.len(), None);
    let mut order = Vec::new();
    for (component, members) in components.members.iter() {
        let first = members.iter().min_by_key(|&&member| (hashes[member], member));
        let first = *first.expect("a component has a member");
        positions[first] = Some(0);
        order.push(first);
        buffer.clear();

        // An edge that leaves the component is known by its target's hash, and any other by its position.
        for next in 0..members.len() {
            let member = order[next];
            buffer.extend(hashes[member]);
            for &child in children.row(member) {
                if components.of(child) != component {
                    buffer.extend(hashes[child]);
                    continue;
                }
                let position = *positions[child].get_or_insert_with(|| {
                    order.push(child);
                    order.len() as u32 - 1
                });
                buffer.extend(u128::from(position).to_le_bytes());
            }
        }
        let whole = u128::from_le_bytes(digest_of(&buffer));
        for (position, member) in (0..).zip(order.drain(..)) {
            hashes[member] = whole.wrapping_add(position).to_le_bytes();
        }
    }
    for (fragment, hash) in module.fragments.iter_mut().zip(hashes.raw) {
        fragment.hash = hash;
    }
}

/// Covers a fragment's text, and what kind of thing is in each hole.
fn own_hash(
    module: &ModuleText,
    summary: &ModuleSummary,
    fragment: FragmentIndex,
    buffer: &mut Vec<u8>,
) -> Digest {
    const CUID: u8 = 3;
    buffer.clear();
    for (text, hole) in module.pieces(fragment) {
        buffer.extend_from_slice(text);
        // Printed text has none of these bytes.
        match hole {
            None => {}
            Some(Hole::OwnName) => buffer.push(1),
            Some(Hole::Fragment(_)) => buffer.push(2),
            Some(Hole::Cuid) => buffer.push(CUID),
            Some(Hole::Checksum(file)) => {
                buffer.push(4);
                buffer.extend(file.to_le_bytes());
            }
            Some(Hole::Reference { position, .. }) => {
                buffer.push(5);
                buffer.extend(position.to_le_bytes());
            }
            Some(Hole::Mention(symbol)) => {
                let symbol = &summary.symbols[symbol as usize];
                buffer.push(6);
                match &summary.cuid {
                    _ if symbol.linkage == Linkage::Private => {}
                    Some(cuid) => buffer.extend(symbol.name.replace(cuid, [CUID])),
                    None => buffer.extend(&symbol.name),
                }
            }
            Some(Hole::LdsOffset) => buffer.push(7),
        }
    }
    digest_of(buffer)
}

/// Walks the metadata that a definition leads to. It numbers the nodes, which `model::walk` doesn't.
struct MetadataWalk<'a> {
    module: &'a ModuleText,
    locals: &'a LocalsByFunction,
    /// By fragment.
    marks: Vec<Mark>,
}

#[derive(Clone, Copy, Default)]
struct Mark {
    /// The last definition that led to the node.
    definition: Option<FragmentIndex>,
    /// How many nodes that one had met before.
    number: u32,
}

impl MetadataWalk<'_> {
    /// Fills in what a body says of its debug information. Returns the number of each node that it meets, in
    /// order and with repeats. Types are left out of that, since sharing one changes nothing.
    fn visit(&mut self, definition: FragmentIndex, body: &mut Body) -> Vec<u8> {
        let mut visits = Vec::new();
        let mut types = Vec::new();
        let mut pending = vec![definition];
        let mut count = 0;
        while let Some(fragment) = pending.pop() {
            if let Some(locals) = self.locals.get(&fragment) {
                body.static_locals.extend(&locals.variables);
                body.local_types.extend(&locals.types);
            }
            for child in self.module.children(fragment) {
                match self.module.fragment(child).kind {
                    FragmentKind::Metadata => {
                        if self.is_new(child, definition, count) {
                            count += 1;
                            pending.push(child);
                        }
                        visits.extend(self.marks[child as usize].number.to_le_bytes());
                    }
                    FragmentKind::DebugType | FragmentKind::ClassDeclaration => types.push(child),
                    _ => {}
                }
            }
        }

        let mut type_nodes = 0;
        while let Some(node) = types.pop().filter(|_| type_nodes < MOST_TYPE_NODES) {
            if self.is_new(node, definition, 0) {
                type_nodes += 1;
                types.extend(self.module.children(node));
            }
        }
        body.debug_nodes = type_nodes as u64;
        visits
    }

    /// Marks a node, unless the definition has led to it before.
    fn is_new(&mut self, node: FragmentIndex, definition: FragmentIndex, number: u32) -> bool {
        let mark = &mut self.marks[node as usize];
        let is_new = mark.definition != Some(definition);
        if is_new {
            *mark = Mark { definition: Some(definition), number };
        }
        is_new
    }
}
