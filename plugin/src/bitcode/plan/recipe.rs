//! Turns each unit's members into a recipe for a worker. A recipe holds no path and no position,
//! since it is a cache key, and drivers pass temporary names.

use super::Unit;
use super::homes::{Homes, Scope, UnitId};
use super::members::{Member, Members};
use super::profile::Profile;
use crate::base::ids::{Id as _, IdVec};
use crate::bitcode::llvm::protocol::{Binding, Definition, Part, Recipe, Role};
use crate::bitcode::program::graph::{Demand, Graph, ModuleId, NodeId, Target};
use crate::bitcode::program::summary::{Bounds, Kind, Visibility};
use hashbrown::HashSet;
use rayon::prelude::*;
use std::collections::BTreeMap;

struct Writer<'a> {
    graph: &'a Graph<'a>,
    profile: &'a Profile,
    homes: &'a Homes,
    /// The definitions that a unit other than their home refers to.
    shared: HashSet<NodeId>,
    /// What every recipe starts from.
    common: Recipe,
}

pub fn write_all(
    graph: &Graph,
    profile: &Profile,
    homes: &Homes,
    members: &IdVec<UnitId, Members>,
    opened_by: IdVec<UnitId, Option<Vec<u8>>>,
) -> Vec<Unit> {
    let summaries = || graph.modules.iter().map(|it| &it.summary);
    // Device libraries state no code object version, and would otherwise get LLVM's default.
    let mut flags: Vec<_> = summaries().flat_map(|it| it.abi_flags.iter().cloned()).collect();
    flags.sort_unstable();
    flags.dedup_by(|a, b| a.0 == b.0);
    let common = Recipe {
        abi_flags: flags,
        has_printf_formats: summaries().any(|it| it.has_printf_formats),
        ..Recipe::default()
    };
    let shared = members.iter().flat_map(|it| &it.needed).copied().collect();
    let writer = Writer { graph, profile, homes, shared, common };

    let units =
        opened_by.raw.into_par_iter().enumerate().map(|(unit, opened_by)| (UnitId::new(unit), opened_by));
    (units.filter(|(unit, _)| !members[*unit].own.is_empty() || homes.is_for_structors(*unit)))
        .map(|(unit, opened_by)| writer.unit(unit, &members[unit], opened_by))
        .collect()
}

impl Writer<'_> {
    fn unit(&self, unit: UnitId, members: &Members, opened_by: Option<Vec<u8>>) -> Unit {
        let graph = self.graph;
        let defined: HashSet<_> = members.all.iter().filter(|it| !it.is_imported).map(|it| it.node).collect();
        let name = |target: Target| match target {
            Target::Outside(outside) => graph.outside[outside].name.clone(),
            Target::Node(node) if graph.nodes[node].is_wrapped && !defined.contains(&node) => {
                [b"__real_", &*graph.unique_name(node)].concat()
            }
            Target::Node(node) => graph.unique_name(node),
        };
        let structors = if self.homes.is_for_structors(unit) { &self.profile.structors[..] } else { &[] };

        let order = |module: ModuleId| (&graph.modules[module].summary.source, graph.tag(module), module);
        let mut by_module: BTreeMap<_, Vec<Member>> =
            structors.iter().map(|it| (order(graph.nodes[it.2].module), Vec::new())).collect();
        members
            .all
            .iter()
            .for_each(|it| by_module.entry(order(graph.nodes[it.source].module)).or_default().push(*it));
        let (mut recipe, mut parts) = (self.common.clone(), Vec::new());
        for ((.., module), mut taken) in by_module {
            taken.retain(|it| graph.kind(it.node) != Kind::Assembly);
            taken.sort_unstable_by_key(|it| it.source);
            let definitions = taken
                .iter()
                .map(|it| self.definition(unit, *it, name(Target::Node(it.node)), opened_by.is_some()));
            // An alias is tied to its body, and not to the body's name.
            let users = taken.iter().filter(|it| graph.base(it.source) == it.source);
            let used: BTreeMap<_, _> = users
                .flat_map(|it| graph.edges(it.source))
                .map(|(it, _, target)| (it.symbol, target))
                .collect();
            let bind = |(symbol, target)| Binding {
                symbol,
                name: name(target),
                visibility: self.visibility(target),
            };
            recipe.parts.push(Part {
                definitions: definitions.collect(),
                references: used.into_iter().map(bind).collect(),
            });
            parts.push((module, taken.iter().map(|it| it.source).collect()));
        }
        for &(is_destructor, priority, function) in structors {
            recipe.structors[usize::from(is_destructor)].push((priority, name(graph.nodes[function].target)));
        }

        let homed =
            || members.own.iter().chain(structors.iter().map(|it| &it.2)).map(|&it| graph.nodes[it].module);
        let kernels = members.own.iter().filter(|&&it| graph.kind(it) == Kind::Kernel);
        let kernel_files: HashSet<_> = kernels.map(|&it| graph.nodes[it].module).collect();
        let namesake =
            kernel_files.iter().copied().min_by_key(|&it| order(it)).or(homed().min_by_key(|&it| order(it)));
        let counted = members.all.iter().map(|it| &self.profile.nodes[it.node]).filter(|it| !it.is_inlined);
        Unit {
            source: graph.modules[namesake.expect("the unit is not empty")].source().to_owned(),
            detail: self.detail(unit, kernel_files.len()),
            position: homed().min().expect("the unit is not empty"),
            recipe,
            parts,
            opened_by,
            kernel_files: kernel_files.len(),
            work: counted.map(|it| it.own_work).sum(),
        }
    }

    fn detail(&self, unit: UnitId, kernel_files: usize) -> String {
        let branch = self.homes.units[unit];
        let path: String =
            (0..branch.depth).map(|bit| if branch.bits >> bit & 1 == 0 { 'a' } else { 'b' }).collect();
        match branch.scope {
            _ if kernel_files > 1 => "merged with other files".into(),
            Scope::Data => "data, with that of other files".into(),
            Scope::Structors => "constructors".into(),
            Scope::File(_) if branch.depth != 0 => format!("part {path}"),
            Scope::Alone(node) => crate::base::text::text(&self.graph.nodes[node].symbol.name).into_owned(),
            Scope::File(_) | Scope::Whole => String::new(),
        }
    }

    fn definition(&self, unit: UnitId, member: Member, name: Vec<u8>, is_open: bool) -> Definition {
        let (node, kind) = (member.node, self.graph.kind(member.node));
        let is_at_home = self.homes.of(node) == Some(unit);
        let role = match kind {
            _ if member.is_imported => Role::Imported,
            Kind::Lds if is_open && self.graph.is_partial && self.graph.nodes[node].prevails => {
                Role::Original
            }
            Kind::Lds if is_open => Role::Hidden,
            _ if is_at_home && self.keeps_its_linkage(node) => Role::Original,
            _ if is_at_home && self.shared.contains(&node) => Role::Hidden,
            _ => Role::Private,
        };
        let is_used = is_at_home
            && (self.graph.nodes[node].demand.contains(Demand::USED)
                || kind == Kind::Kernel && role == Role::Private);
        let bounds = self.profile.nodes[node]
            .bounds
            .filter(|it| kind == Kind::Function && role == Role::Hidden && *it != Bounds::default());
        Definition { symbol: self.graph.nodes[member.source].index, name, role, is_used, bounds }
    }

    fn keeps_its_linkage(&self, node: NodeId) -> bool {
        let node = &self.graph.nodes[node];
        node.prevails && (!node.demand.is_empty() || node.symbol.kind == Kind::Kernel)
    }

    fn visibility(&self, target: Target) -> Option<Visibility> {
        match target {
            Target::Node(node) if self.graph.kind(node) == Kind::Assembly => None,
            Target::Node(node) if self.keeps_its_linkage(node) => {
                Some(self.graph.nodes[node].symbol.visibility)
            }
            Target::Node(_) => Some(Visibility::Hidden),
            Target::Outside(_) => None,
        }
    }
}
