//! Turns each unit's members into a recipe for a worker. A recipe holds no path and no position,
//! since it is part of a cache key, and drivers pass temporary names.

use super::batches::{Batches, UnitId};
use super::estimate::{Estimates, is_code};
use super::members::{Holding, Members};
use super::unit::{Binding, Entry, Unit};
use crate::base::ids::IdVec;
use crate::bitcode::program::graph::{Demand, Graph, NodeId, Referent, Use};
use crate::bitcode::program::recipe::{Recipe, Role, UnitStructor, UnitSymbol};
use crate::bitcode::program::summary::{Bounds, Keep, Kind, Linkage, Visibility};
use hashbrown::HashMap;
use rayon::prelude::*;
use std::cmp::Reverse;

struct Writer<'a> {
    graph: &'a Graph<'a>,
    estimates: &'a Estimates,
    batches: &'a Batches,
    members: &'a IdVec<UnitId, Members>,
    /// Whether a unit other than its home refers to it. For LDS, whether several open units hold it.
    is_shared: IdVec<NodeId, bool>,
    has_printf_formats: bool,
}

/// The symbols of one unit: its definitions, and then its declarations in the order of their first use.
#[derive(Default)]
struct SymbolTable {
    symbols: Vec<UnitSymbol>,
    entries: Vec<Entry>,
    definitions: HashMap<NodeId, u32>,
    declarations: HashMap<Referent, u32>,
}

pub fn write_all(
    graph: &Graph,
    estimates: &Estimates,
    batches: &Batches,
    members: &IdVec<UnitId, Members>,
) -> Vec<Unit> {
    let has_printf_formats = graph.modules.iter().any(|it| it.summary.has_printf_formats);
    let is_shared = find_shared(graph, batches, members);
    let writer = Writer { graph, estimates, batches, members, is_shared, has_printf_formats };
    let mut units: Vec<_> = batches.units.par_with_ids().filter_map(|(unit, _)| writer.unit(unit)).collect();
    units.sort_by_key(|it| it.position);
    units
}

fn held(batches: &Batches, members: &IdVec<UnitId, Members>, unit: UnitId) -> Vec<NodeId> {
    let mut nodes: Vec<_> = batches.units[unit].roots.iter().map(|(root, _)| *root).collect();
    nodes.extend(members[unit].keys());
    nodes.sort_unstable();
    nodes
}

fn find_shared(graph: &Graph, batches: &Batches, members: &IdVec<UnitId, Members>) -> IdVec<NodeId, bool> {
    let mut is_shared = IdVec::filled(graph.nodes.len(), false);
    let mut is_held_open = IdVec::filled(graph.nodes.len(), false);
    for (unit, batch) in batches.units.with_ids() {
        for user in held(batches, members, unit) {
            if graph.kind(user) == Kind::Lds && batch.linking.reason().is_some() {
                is_shared[user] |= std::mem::replace(&mut is_held_open[user], true);
            }
            for (used, node) in graph.used_nodes(user) {
                let is_cloned = members[unit].get(&node) == Some(&Holding::Clone);
                let needs_original = !is_cloned || used.reference.takes_address && is_code(graph, node);
                is_shared[node] |= needs_original && batches.home[node] != Some(unit);
            }
        }
    }
    is_shared
}

impl Writer<'_> {
    fn unit(&self, unit: UnitId) -> Option<Unit> {
        let (graph, batch) = (self.graph, &self.batches.units[unit]);
        let held = held(self.batches, self.members, unit);
        let structors = if batch.has_structors { &self.estimates.structors[..] } else { &[] };

        let mut table = SymbolTable::default();
        for &node in held.iter().filter(|&&it| !matches!(graph.kind(it), Kind::Assembly | Kind::DebugInfo)) {
            table.definitions.insert(node, table.symbols.len() as u32);
            table.symbols.push(self.definition(unit, node));
            table.entries.push(Entry { node, bindings: None });
        }
        for position in 0..table.entries.len() {
            let uses = graph.uses(table.entries[position].node);
            table.entries[position].bindings = Some(uses.map(|it| self.bind(unit, &mut table, it)).collect());
        }
        let mut recipe = Recipe { has_printf_formats: self.has_printf_formats, ..Recipe::default() };
        for entry in structors {
            let used = Use {
                reference: Default::default(),
                own: entry.function,
                referent: graph.nodes[entry.function].referent,
            };
            let function = self.bind(unit, &mut table, used).callee;
            recipe.structors.push(UnitStructor {
                is_destructor: entry.is_destructor,
                priority: entry.priority,
                function,
            });
        }
        recipe.symbols = table.symbols;

        let sources = held.iter().chain(table.entries.iter().map(|it| &it.node));
        let mut modules: Vec<_> = sources.map(|&it| graph.nodes[it].module).collect();
        if graph.needs_whole_program.is_some() {
            // A module can have assembly and no symbol.
            modules.extend(graph.modules.ids());
        }
        modules.sort_unstable();
        modules.dedup();
        let mut roots = batch.roots.clone();
        roots.sort_by_key(|&(root, work)| (!is_code(graph, root), Reverse(work), root));
        let first_home = roots.iter().map(|(root, _)| graph.nodes[*root].module).min();
        let is_compiled = |&&node: &&NodeId| match self.members[unit].get(&node) {
            None => self.estimates.nodes[node].is_live,
            Some(holding) => *holding == Holding::Clone && !self.estimates.nodes[node].is_inlined,
        };
        Some(Unit {
            position: first_home.or(modules.first().copied())?,
            roots,
            linking: batch.linking,
            recipe,
            entries: table.entries,
            modules,
            debug_info: held.iter().copied().filter(|&it| graph.kind(it) == Kind::DebugInfo).collect(),
            work: held.iter().filter(is_compiled).map(|&it| self.estimates.cost(it)).sum(),
        })
    }

    fn bind(&self, unit: UnitId, table: &mut SymbolTable, used: Use) -> Binding {
        let held = used.referent.node().and_then(|node| Some((node, *table.definitions.get(&node)?)));
        if let Some((node, position)) = held {
            let is_function_clone =
                is_code(self.graph, node) && self.members[unit].get(&node) == Some(&Holding::Clone);
            if !is_function_clone || !used.reference.takes_address {
                return Binding { address: position, callee: position };
            }
        }
        let address = *table.declarations.entry(used.referent).or_insert_with(|| {
            let (name, visibility) = match used.referent {
                Referent::Node(node) if self.graph.kind(node) == Kind::Assembly => {
                    (self.name_from_outside(node), None)
                }
                Referent::Node(node) => (self.name_from_outside(node), Some(self.visibility(node))),
                Referent::Outside(outside) => (self.graph.outside[outside].name.clone(), None),
            };
            table.symbols.push(UnitSymbol {
                name,
                role: Role::Declared(visibility),
                keep: None,
                is_taken_elsewhere: false,
                bounds: None,
            });
            // A variable's definition can have another address space, size or alignment than the user has declared.
            let is_data = |it: &NodeId| matches!(self.graph.kind(*it), Kind::Variable | Kind::Constant);
            let node = used.referent.node().filter(is_data).unwrap_or(used.own);
            table.entries.push(Entry { node, bindings: None });
            table.symbols.len() as u32 - 1
        });
        Binding { address, callee: held.map_or(address, |(_, clone)| clone) }
    }

    fn definition(&self, unit: UnitId, id: NodeId) -> UnitSymbol {
        let (graph, node, kind) = (self.graph, &self.graph.nodes[id], self.graph.kind(id));
        let holding = self.members[unit].get(&id);
        let is_open = self.batches.units[unit].linking.reason().is_some();
        let role = match holding {
            Some(Holding::Import) => Role::Imported(self.visibility(id)),
            _ if kind == Kind::Lds && is_open && graph.is_partial && node.prevails => {
                Role::Original { is_in_comdat: false }
            }
            _ if kind == Kind::Lds && is_open => Role::Lds {
                unique_name: graph.unique_name(id),
                is_shared: self.is_shared[id] || node.demand.contains(Demand::BY_OBJECT),
            },
            None if self.keeps_its_linkage(id) => Role::Original { is_in_comdat: node.symbol.is_in_comdat },
            None if self.is_shared[id] => Role::Hidden,
            _ => Role::Private,
        };
        let keep = match holding {
            None if node.demand.contains(Demand::RETAINED) => Some(Keep::Linker),
            None if node.demand.contains(Demand::USED) || kind == Kind::Kernel && role == Role::Private => {
                Some(Keep::Compiler)
            }
            _ => None,
        };
        let name = match role {
            Role::Private
                if node.symbol.linkage == Linkage::Private && keep.is_none() && kind != Kind::Lds =>
            {
                Vec::new()
            }
            Role::Private | Role::Lds { .. } => graph.portable_name(id),
            Role::Imported(_) => self.name_from_outside(id),
            _ => graph.unique_name(id),
        };
        let mut bounds = None;
        if kind == Kind::Function && role == Role::Hidden {
            bounds = self.estimates.nodes[id].bounds.filter(|it| *it != Bounds::default());
        }
        let is_taken_elsewhere =
            holding.is_none() && self.is_shared[id] && self.estimates.nodes[id].is_address_taken;
        UnitSymbol { name, role, keep, is_taken_elsewhere, bounds }
    }

    /// The name by which other objects reach a definition.
    fn name_from_outside(&self, node: NodeId) -> Vec<u8> {
        let prefix: &[u8] = if self.graph.nodes[node].is_wrapped { b"__real_" } else { b"" };
        [prefix, &self.graph.unique_name(node)].concat()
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
