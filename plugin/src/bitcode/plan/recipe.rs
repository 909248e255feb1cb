//! Turns each batch into a recipe for a worker. A recipe holds no path and no position, since it is part of a
//! cache key, and drivers pass temporary names.

use super::batches::{Batch, Batches};
use super::live::is_code;
use super::members::{self, Holding};
use super::required::Roots;
use super::sharing::{self, LdsSharing, Sharing};
use super::survey::Survey;
use super::unit::{Binding, Entry, Linking, Unit};
use super::{bounds, data};
use crate::base::ids::IdVec;
use crate::bitcode::program::graph::{Demand, Graph, NodeId, Referent, Use, stable_hash};
use crate::bitcode::program::recipe::{Recipe, Role, UnitStructor, UnitSymbol};
use crate::bitcode::program::summary::{Bounds, Keep, Kind, Linkage, Visibility};
use hashbrown::HashMap;
use rayon::prelude::*;
use std::cmp::Reverse;

struct RecipeWriter<'a> {
    graph: &'a Graph<'a>,
    survey: &'a Survey<'a>,
    roots: &'a Roots,
    sharing: IdVec<NodeId, Sharing>,
    bounds: IdVec<NodeId, Option<Bounds>>,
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

pub fn write_all(survey: &Survey, roots: &Roots, batches: &Batches) -> Vec<Unit> {
    let graph = survey.graph;
    let writer = RecipeWriter {
        graph,
        survey,
        roots,
        sharing: sharing::find(graph, batches),
        bounds: bounds::spread(survey, roots),
        has_printf_formats: graph.modules.iter().any(|module| module.summary.has_printf_formats),
    };
    let mut units: Vec<_> =
        batches.units.par_with_ids().filter_map(|(_, batch)| writer.unit(batch)).collect();
    units.sort_by_key(|unit| unit.position);
    units
}

impl RecipeWriter<'_> {
    fn unit(&self, batch: &Batch) -> Option<Unit> {
        let graph = self.graph;
        let mut held: Vec<_> = batch.at_home.iter().chain(batch.members.keys()).copied().collect();
        held.sort_unstable();

        // Each definition gets its position before any reference is bound.
        let mut table = SymbolTable::default();
        for &node in
            held.iter().filter(|&&node| !matches!(graph.kind(node), Kind::Assembly | Kind::DebugInfo))
        {
            table.definitions.insert(node, table.symbols.len() as u32);
            table.symbols.push(self.definition(batch, node));
            table.entries.push(Entry { node, bindings: None });
        }
        for position in 0..table.entries.len() {
            let uses = graph.uses(table.entries[position].node);
            table.entries[position].bindings =
                Some(uses.map(|used| self.bind(batch, &mut table, used)).collect());
        }
        let structors = if batch.has_structors { self.structors(batch, &mut table) } else { Vec::new() };

        let sources = held.iter().chain(table.entries.iter().map(|entry| &entry.node));
        let mut modules: Vec<_> = sources.map(|&node| graph.nodes[node].module).collect();
        if graph.needs_whole_program.is_some() {
            // A module can have assembly and no symbol.
            modules.extend(graph.modules.ids());
        }
        modules.sort_unstable();
        modules.dedup();

        let mut work = members::work_with(self.survey, batch.at_home.iter().copied(), &batch.members);
        let mut roots = Vec::new();
        let mut reasons = Vec::new();
        for &node in &batch.at_home {
            if is_code(graph, node) {
                roots.push((node, self.survey.work[node].with_callees));
            } else {
                roots.push((node, 0));
                work += data::work(graph, node);
            }
            if let Some(reason) = self.roots.linking[node].and_then(|linking| linking.reason()) {
                reasons.push((node, reason));
            }
        }
        roots.sort_by_key(|&(root, work)| (!is_code(graph, root), Reverse(work), root));
        let first_home = batch.at_home.iter().map(|&node| graph.nodes[node].module).min();
        Some(Unit {
            position: first_home.or(modules.first().copied())?,
            roots,
            linking: batch.linking,
            reasons,
            recipe: Recipe { symbols: table.symbols, structors, has_printf_formats: self.has_printf_formats },
            entries: table.entries,
            modules,
            debug_info: held.iter().copied().filter(|&node| graph.kind(node) == Kind::DebugInfo).collect(),
            described: Default::default(),
            work,
        })
    }

    fn structors(&self, batch: &Batch, table: &mut SymbolTable) -> Vec<UnitStructor> {
        let mut structors = Vec::new();
        for entry in &self.survey.live.structors {
            let referent = self.graph.nodes[entry.function].referent;
            let used = Use { reference: Default::default(), own: entry.function, referent };
            let function = self.bind(batch, table, used).callee;
            structors.push(UnitStructor {
                is_destructor: entry.is_destructor,
                priority: entry.priority,
                function,
            });
        }
        structors
    }

    fn bind(&self, batch: &Batch, table: &mut SymbolTable, used: Use) -> Binding {
        let Some((node, &position)) =
            used.referent.node().and_then(|node| table.definitions.get_key_value(&node))
        else {
            let position = self.declare(table, used);
            return Binding { address: position, callee: position };
        };
        let is_clone = batch.members.get(node) == Some(&Holding::Clone);
        if is_clone && !sharing::is_served_by_clone(self.graph, batch, used, *node) {
            return Binding { address: self.declare(table, used), callee: position };
        }
        Binding { address: position, callee: position }
    }

    /// Gives the position of the declaration of what a use refers to.
    fn declare(&self, table: &mut SymbolTable, used: Use) -> u32 {
        if let Some(&position) = table.declarations.get(&used.referent) {
            // A symbol that nothing defines is weak only if all its uses are.
            let entry = &mut table.entries[position as usize];
            if used.referent.node().is_none() && self.graph.nodes[entry.node].symbol.linkage == Linkage::Weak
            {
                entry.node = used.own;
            }
            return position;
        }
        let graph = self.graph;
        let (name, visibility) = match used.referent {
            Referent::Node(node) if graph.kind(node) == Kind::Assembly => {
                (self.graph.name_from_outside(node), None)
            }
            Referent::Node(node) => (self.graph.name_from_outside(node), Some(self.visibility(node))),
            Referent::Outside(outside) => (graph.outside[outside].name.clone(), None),
        };
        // The definition says more than the user's declaration: a variable's true address space, size and alignment,
        // and what its compiler has found out about a callee, such as that it never returns.
        let says_more = |&node: &NodeId| match graph.kind(node) {
            Kind::Variable | Kind::Constant => true,
            Kind::Function => used.reference.calls != 0 && !graph.is_interposable(node),
            _ => false,
        };
        let position = table.symbols.len() as u32;
        let role = Role::Declared(visibility);
        table.symbols.push(UnitSymbol::new(name, role));
        table
            .entries
            .push(Entry { node: used.referent.node().filter(says_more).unwrap_or(used.own), bindings: None });
        table.declarations.insert(used.referent, position);
        position
    }

    fn definition(&self, batch: &Batch, id: NodeId) -> UnitSymbol {
        let graph = self.graph;
        let node = &graph.nodes[id];
        let kind = graph.kind(id);
        let holding = batch.members.get(&id);
        let is_used_elsewhere = holding.is_none() && self.sharing[id].is_used_elsewhere;
        let role = match holding {
            Some(Holding::Import) => Role::Imported(self.visibility(id)),
            _ if kind == Kind::Lds && batch.linking.is_open() => self.role_of_open_lds(batch, id),
            None if self.keeps_its_linkage(id) => Role::Original { is_in_comdat: node.symbol.is_in_comdat },
            _ if is_used_elsewhere => Role::Hidden,
            _ => Role::Private,
        };
        let keep = match holding {
            None if node.demand.contains(Demand::RETAINED) => Some(Keep::Linker),
            None if node.demand.contains(Demand::USED) => Some(Keep::Compiler),
            None if kind == Kind::Kernel && role == Role::Private => Some(Keep::Compiler),
            _ => None,
        };
        let is_nameless = node.symbol.linkage == Linkage::Private && keep.is_none() && kind != Kind::Lds;
        let name = match role {
            Role::Private if is_nameless => Vec::new(),
            Role::Private | Role::Lds { .. } => graph.portable_name(id),
            Role::Imported(_) => self.graph.name_from_outside(id),
            _ => graph.unique_name(id),
        };
        let has_callers_elsewhere = kind == Kind::Function && role == Role::Hidden;
        let bounds = self.bounds[id].filter(|bounds| has_callers_elsewhere && *bounds != Bounds::default());
        let is_taken_elsewhere =
            is_used_elsewhere && self.roots.is_address_taken[id] && batch.linking == Linking::Merged;
        UnitSymbol {
            name,
            role,
            keep,
            is_taken_elsewhere,
            is_external_in_clang: node.is_external_in_clang,
            bounds,
            alignment: node.common_alignment,
        }
    }

    fn role_of_open_lds(&self, batch: &Batch, variable: NodeId) -> Role {
        let graph = self.graph;
        if graph.is_partial && graph.nodes[variable].prevails {
            return Role::Original { is_in_comdat: false };
        }
        let sharing = self.sharing[variable].of_lds(graph.nodes[variable].demand);
        let mut unique_name = graph.unique_name(variable);
        if sharing == LdsSharing::CopyForEachUnit {
            let kernel = batch.at_home[0];
            unique_name.extend(format!(".{:016x}", stable_hash(&[&graph.unique_name(kernel)])).bytes());
        }
        Role::Lds { unique_name, is_shared: sharing == LdsSharing::OneAddress }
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
