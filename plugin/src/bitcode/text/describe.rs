//! Decides which units describe each variable and each type to a debugger.
//!
//! Under LTO a source file has one compile unit. Here it has one in each unit that takes anything from it. A
//! debugger looks a name up in the function that it is in, then in that function's compile unit, and then takes
//! the first that it finds in any other. To give each name the meaning that it has under LTO:
//!
//! - A static local, or a function's own type, is described wherever its function is, inlined or not.
//! - Any other variable is described where it is defined, or at its file's home if it is nowhere.
//! - A static or a type whose name means something else in another file is also described with all its file's code.
//!   So is a variable or an enumeration in an anonymous namespace, for which a debugger searches no further.
//! - A class is described at the home of the first file that defines it. See `split/classes.rs`.
//!
//! A unit can thus describe a variable that it doesn't use. It then gets a weak declaration, and if the variable
//! is private to another unit, that one gives it an alias after optimisation. So none of this changes any code.

use crate::base::ids::IdVec;
use crate::bitcode::plan::{Entry, Unit};
use crate::bitcode::program::debug::{DebugVariable, DescribedVariable};
use crate::bitcode::program::graph::{Graph, ModuleId, NodeId};
use crate::bitcode::program::recipe::{Role, UnitSymbol};
use crate::bitcode::program::summary::{Digest, Keep, Kind, Visibility};
use hashbrown::{HashMap, HashSet};
use std::collections::BTreeSet;

/// A module, and a position among its variables.
type VariableId = (ModuleId, u32);

/// Where a symbol is defined.
#[derive(Clone, Copy)]
struct Home {
    unit: usize,
    position: u32,
}

struct Variables<'a> {
    graph: &'a Graph<'a>,
    homes: HashMap<NodeId, Home>,
    /// The variable that each symbol stores, unless that is a static local.
    stored: HashMap<NodeId, Vec<VariableId>>,
    /// By module: those that go with all its code, and those that no unit defines.
    with_code: IdVec<ModuleId, Vec<VariableId>>,
    homeless: IdVec<ModuleId, Vec<VariableId>>,
}

/// Fills in each unit's `described`, and adds the declarations that this needs.
pub fn add(graph: &Graph, units: &mut [Unit]) {
    add_classes(graph, units);
    let ambiguous = ambiguous_names(graph);
    let variables = Variables::new(graph, units, &ambiguous);
    for unit in 0..units.len() {
        units[unit].described.scopes = modules_with_code(graph, &units[unit]);
        variables.add_to(units, unit);
    }
    add_types(graph, units, &ambiguous);
    for unit in units {
        unit.described.aliases.sort_unstable();
        unit.described.aliases.dedup();
    }
}

fn add_classes(graph: &Graph, units: &mut [Unit]) {
    let mut homes = Vec::new();
    for (position, unit) in units.iter().enumerate() {
        homes.extend(unit.debug_info.iter().map(|&node| (graph.nodes[node].module, position)));
    }
    homes.sort_unstable();

    let mut names = HashSet::new();
    for (module, unit) in homes {
        for (index, class) in (0..).zip(&graph.modules[module].summary.debug.classes) {
            if names.insert(class.name) {
                units[unit].described.classes.push((module, index));
            }
        }
    }
}

fn add_types(graph: &Graph, units: &mut [Unit], ambiguous: &HashSet<Digest>) {
    let mut with_code = IdVec::<ModuleId, Vec<_>>::filled(graph.modules.len(), Vec::new());
    for (module, contents) in graph.modules.with_ids() {
        for (index, scoped) in (0..).zip(&contents.summary.debug.types) {
            if scoped.goes_with_code || scoped.names.iter().any(|name| ambiguous.contains(name)) {
                with_code[module].push((module, index));
            }
        }
    }
    for unit in units {
        let mut types = BTreeSet::new();
        for node in unit.definitions() {
            let module = graph.nodes[node].module;
            types.extend(graph.body(node).local_types.iter().map(|&index| (module, index)));
        }
        for &module in &unit.described.scopes {
            types.extend(&with_code[module]);
        }
        unit.described.types = types.into_iter().collect();
    }
}

fn modules_with_code(graph: &Graph, unit: &Unit) -> Vec<ModuleId> {
    let functions =
        unit.definitions().filter(|&node| matches!(graph.kind(node), Kind::Function | Kind::Kernel));
    let modules: BTreeSet<_> = functions.map(|function| graph.nodes[function].module).collect();
    modules.into_iter().collect()
}

/// The names that mean different things in different files. A constant or a type from a header is the same in all.
fn ambiguous_names(graph: &Graph) -> HashSet<Digest> {
    let mut meanings = HashMap::new();
    let mut ambiguous = HashSet::new();
    let mut note = |name: Digest, meaning: Option<Digest>| {
        if meanings.insert(name, meaning).is_some_and(|earlier| earlier.is_none() || earlier != meaning) {
            ambiguous.insert(name);
        }
    };
    for module in graph.modules.iter() {
        for variable in &module.summary.debug.variables {
            if let Some(name) = variable.name {
                note(name, variable.constant_value);
            }
        }
        for scoped in &module.summary.debug.types {
            for &name in &scoped.names {
                note(name, Some(scoped.meaning));
            }
        }
    }
    ambiguous
}

/// Whether a unit has the definition itself, and not a copy of another's.
fn is_original(entry: &Entry, symbol: &UnitSymbol) -> bool {
    entry.is_definition() && !matches!(symbol.role, Role::Imported(_))
}

impl<'a> Variables<'a> {
    fn new(graph: &'a Graph<'a>, units: &[Unit], ambiguous: &HashSet<Digest>) -> Self {
        let by_module = || graph.modules.iter().map(|_| Vec::new()).collect();
        let mut variables = Self {
            graph,
            homes: HashMap::new(),
            stored: HashMap::new(),
            with_code: by_module(),
            homeless: by_module(),
        };
        for (index, unit) in units.iter().enumerate() {
            for (position, (entry, symbol)) in (0..).zip(unit.entries.iter().zip(&unit.recipe.symbols)) {
                if is_original(entry, symbol) && !graph.is_function(entry.node) {
                    variables.homes.insert(entry.node, Home { unit: index, position });
                }
            }
        }
        for (module, contents) in graph.modules.with_ids() {
            for (index, variable) in (0..).zip(&contents.summary.debug.variables) {
                if !variable.is_in_function {
                    variables.sort_in((module, index), variable, ambiguous);
                }
            }
        }
        variables
    }

    fn sort_in(&mut self, id: VariableId, variable: &DebugVariable, ambiguous: &HashSet<Digest>) {
        let (module, _) = id;
        let mut is_described = false;
        for &symbol in &variable.storage {
            let own = self.graph.node(module, symbol);
            self.stored.entry(own).or_default().push(id);
            // If another file's copy prevails, so does its description.
            is_described |=
                self.homes.contains_key(&own) || self.graph.nodes[own].referent.node() != Some(own);
        }
        let Some(name) = variable.name else { return };
        if !is_described {
            self.homeless[module].push(id);
        }
        if variable.goes_with_code || variable.is_static && ambiguous.contains(&name) {
            self.with_code[module].push(id);
        }
    }

    fn described_by(&self, unit: &Unit) -> BTreeSet<VariableId> {
        let mut described = BTreeSet::new();
        for (entry, symbol) in unit.entries.iter().zip(&unit.recipe.symbols) {
            if entry.is_definition() {
                let module = self.graph.nodes[entry.node].module;
                described
                    .extend(self.graph.body(entry.node).static_locals.iter().map(|&index| (module, index)));
            }
            if is_original(entry, symbol) {
                described.extend(self.stored.get(&entry.node).into_iter().flatten());
            }
        }
        for &module in &unit.described.scopes {
            described.extend(&self.with_code[module]);
        }
        for &node in &unit.debug_info {
            described.extend(&self.homeless[self.graph.nodes[node].module]);
        }
        described
    }

    fn add_to(&self, units: &mut [Unit], unit: usize) {
        let graph = self.graph;
        let described = self.described_by(&units[unit]);
        if described.is_empty() {
            return;
        }

        // Where each definition of the link is among the unit's symbols.
        let mut positions = HashMap::new();
        for (position, entry) in (0..).zip(&units[unit].entries) {
            let is_definition = entry.is_definition();
            let meant =
                if is_definition { Some(entry.node) } else { graph.nodes[entry.node].referent.node() };
            positions.entry(meant).or_insert(position);
        }

        for (module, index) in described {
            let mut storage = Vec::new();
            for &symbol in &graph.modules[module].summary.debug.variables[index as usize].storage {
                storage.push(self.address_in(units, unit, graph.node(module, symbol), &mut positions));
            }
            units[unit].described.variables.push(DescribedVariable { module, index, storage });
        }
    }

    /// The symbol of a unit that has the address of a variable, which is declared if need be.
    fn address_in(
        &self,
        units: &mut [Unit],
        unit: usize,
        own: NodeId,
        positions: &mut HashMap<Option<NodeId>, u32>,
    ) -> Option<u32> {
        let definition = self.graph.nodes[own].referent.node()?;
        let home = *self.homes.get(&definition)?;
        if let Some(&position) = positions.get(&Some(definition)) {
            let Unit { entries, recipe, .. } = &mut units[unit];
            let symbol = &mut recipe.symbols[position as usize];
            // The optimiser would remove a declaration or a copy, once it has folded the last use.
            if !is_original(&entries[position as usize], symbol) {
                symbol.keep.get_or_insert(Keep::Compiler);
            }
            return Some(position);
        }
        // LDS has an address only in the kernels that use it.
        if !matches!(self.graph.kind(definition), Kind::Variable | Kind::Constant) {
            return None;
        }

        let mut name = self.graph.name_from_outside(definition);
        let mut visibility = Visibility::Hidden;
        match units[home.unit].recipe.symbols[home.position as usize].role {
            Role::Private => {
                name.extend(b".address");
                units[home.unit].described.aliases.push((home.position, name.clone()));
            }
            Role::Original { .. } | Role::ExportedIfUsed => {
                visibility = self.graph.nodes[definition].symbol.visibility
            }
            _ => {}
        }
        let position = units[unit].entries.len() as u32;
        units[unit].entries.push(Entry { node: own, bindings: None });
        units[unit].recipe.symbols.push(UnitSymbol {
            keep: Some(Keep::Compiler),
            ..UnitSymbol::new(name, Role::Described(visibility))
        });
        positions.insert(Some(definition), position);
        Some(position)
    }
}
