//! Collects all that one unit's roots reach, and writes its recipe.
//!
//! The symbols come in the order in which a walk from the roots finds them, and private names lose the
//! numbers that compilers add. So nothing in the recipe depends on the other regions of a file.

use super::homes::{GroupId, Homes};
use super::runtime::{is_exported_if_used, used_by};
use crate::bitcode::plan::live::{Live, is_code};
use crate::bitcode::plan::members::LARGEST_IMPORTED_CONSTANT;
use crate::bitcode::plan::unit::{Binding, Entry, Linking, Unit};
use crate::bitcode::program::graph::{Demand, Graph, NodeId, Referent};
use crate::bitcode::program::recipe::{Recipe, Role, UnitStructor, UnitSymbol};
use crate::bitcode::program::summary::{Keep, Kind, Linkage, Visibility};
use crate::model::walk::reachable;
use hashbrown::HashMap;

struct Writer<'a> {
    graph: &'a Graph<'a>,
    live: &'a Live,
    homes: &'a Homes,
    group: GroupId,
    symbols: Vec<UnitSymbol>,
    entries: Vec<Entry>,
    positions: HashMap<Referent, u32>,
}

pub fn write(graph: &Graph, live: &Live, homes: &Homes, id: GroupId) -> Unit {
    let group = &homes.groups[id];
    let (symbols, entries, positions) = Default::default();
    let mut writer = Writer { graph, live, homes, group: id, symbols, entries, positions };

    let starts = group.roots.iter().chain(&group.extras).copied();
    let held = reachable(starts, |user| used_by(graph, user).filter(|&used| writer.holds(used))).nodes;
    let (debug_info, held): (Vec<_>, Vec<_>) =
        held.iter().partition(|&&node| graph.kind(node) == Kind::DebugInfo);
    for &node in &held {
        writer.add(Referent::Node(node), node, writer.definition(node));
    }
    for (position, &node) in held.iter().enumerate() {
        let mut bindings = Vec::new();
        for used in graph.uses(node) {
            let target = writer.position_of(used.referent, used.own);
            bindings.push(Binding { address: target, callee: target });
        }
        writer.entries[position].bindings = Some(bindings);
    }
    let mut structors = Vec::new();
    for entry in live.structors.iter().filter(|_| group.has_structors) {
        let function = writer.position_of(graph.nodes[entry.function].referent, entry.function);
        structors.push(UnitStructor {
            is_destructor: entry.is_destructor,
            priority: entry.priority,
            function,
        });
    }

    let Writer { symbols, entries, .. } = writer;
    let sources = entries.iter().map(|entry| entry.node).chain(debug_info.iter().copied());
    let mut modules: Vec<_> = sources.map(|node| graph.nodes[node].module).collect();
    modules.sort_unstable();
    modules.dedup();
    let work: u64 =
        held.iter().filter(|&&node| is_code(graph, node)).map(|&node| graph.body(node).size).sum();
    let code_roots = group.roots.iter().filter(|&&root| is_code(graph, root)).count() as u64;
    let mut roots = Vec::new();
    for &root in &group.roots {
        roots.push((root, if is_code(graph, root) { work.div_ceil(code_roots) } else { 0 }));
    }
    roots.sort_by_key(|&(root, _)| !is_code(graph, root));
    let has_printf_formats = graph.modules.iter().any(|module| module.summary.has_printf_formats);
    Unit {
        position: group.roots.iter().map(|&root| graph.nodes[root].module).min().unwrap_or(modules[0]),
        roots,
        linking: if group.reasons.is_empty() { Linking::Closed } else { Linking::Merged },
        reasons: group.reasons.clone(),
        recipe: Recipe { symbols, structors, has_printf_formats },
        entries,
        modules,
        debug_info,
        described: Default::default(),
        work,
    }
}

impl Writer<'_> {
    fn is_elsewhere(&self, node: NodeId) -> bool {
        self.homes.home[node].is_some_and(|home| home != self.group)
    }

    /// Whether the unit gets the body of something that it uses.
    fn holds(&self, node: NodeId) -> bool {
        !self.is_elsewhere(node) || self.graph.kind(node) == Kind::Function || self.is_folded(node)
    }

    /// Whether each user gets the value of data that nothing writes. Its address is still that of its one definition.
    fn is_folded(&self, node: NodeId) -> bool {
        // LTO doesn't fold a constant that the output exports as weak.
        let is_replaceable =
            self.keeps_its_linkage(node) && self.graph.nodes[node].symbol.linkage == Linkage::Weak;
        self.live.is_read_only[node]
            && self.graph.body(node).size <= LARGEST_IMPORTED_CONSTANT
            && !is_replaceable
    }

    fn add(&mut self, referent: Referent, node: NodeId, symbol: UnitSymbol) -> u32 {
        let position = self.symbols.len() as u32;
        self.positions.insert(referent, position);
        self.symbols.push(symbol);
        self.entries.push(Entry { node, bindings: None });
        position
    }

    /// Declares what the unit doesn't hold. `own` is the symbol by which the user's module knows it.
    fn position_of(&mut self, referent: Referent, own: NodeId) -> u32 {
        if let Some(&position) = self.positions.get(&referent) {
            // A symbol that nothing defines is weak only if all its uses are.
            let entry = &mut self.entries[position as usize];
            if referent.node().is_none() && self.graph.nodes[entry.node].symbol.linkage == Linkage::Weak {
                entry.node = own;
            }
            return position;
        }
        let (node, name, visibility) = match referent {
            Referent::Node(node) => (node, self.graph.name_from_outside(node), Some(self.visibility(node))),
            Referent::Outside(outside) => (own, self.graph.outside[outside].name.clone(), None),
        };
        self.add(referent, node, UnitSymbol::new(name, Role::Declared(visibility)))
    }

    fn definition(&self, id: NodeId) -> UnitSymbol {
        let graph = self.graph;
        let node = &self.graph.nodes[id];
        let is_at_home = self.homes.home[id] == Some(self.group);
        let keep = if is_at_home && node.demand.contains(Demand::RETAINED) {
            Some(Keep::Linker)
        } else if is_at_home
            && (node.demand.contains(Demand::USED) || node.symbol.kind == Kind::Kernel && !node.prevails)
        {
            Some(Keep::Compiler)
        } else {
            None
        };
        let (name, role) = if is_at_home && is_exported_if_used(graph, id) {
            (graph.unique_name(id), Role::ExportedIfUsed)
        } else if is_at_home && self.keeps_its_linkage(id) {
            (graph.unique_name(id), Role::Original { is_in_comdat: node.symbol.is_in_comdat })
        } else if is_at_home && self.homes.is_shared[id] {
            (graph.unique_name(id), Role::Hidden)
        } else if self.is_elsewhere(id) && self.is_folded(id) {
            (graph.name_from_outside(id), Role::Imported(self.visibility(id)))
        } else if node.symbol.linkage == Linkage::Private && keep.is_none() && node.symbol.kind != Kind::Lds {
            (Vec::new(), Role::Private)
        } else {
            (without_number(graph.portable_name(id)), Role::Private)
        };
        UnitSymbol { keep, alignment: node.common_alignment, ..UnitSymbol::new(name, role) }
    }

    fn keeps_its_linkage(&self, node: NodeId) -> bool {
        let node = &self.graph.nodes[node];
        node.prevails && (!node.demand.is_empty() || node.symbol.kind == Kind::Kernel)
    }

    fn visibility(&self, node: NodeId) -> Visibility {
        if self.keeps_its_linkage(node) {
            self.graph.nodes[node].symbol.visibility
        } else {
            Visibility::Hidden
        }
    }
}

/// LLVM tells namesakes apart by a number that counts through the file, as in `_shared.4`.
fn without_number(mut name: Vec<u8>) -> Vec<u8> {
    let digits = name.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    if let Some(stem @ [_, ..]) = name[..name.len() - digits].strip_suffix(b".").filter(|_| digits != 0) {
        name.truncate(stem.len());
    }
    name
}
