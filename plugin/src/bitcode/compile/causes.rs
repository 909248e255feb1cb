//! Tells the report what only the source knows of a unit's kernels: what was inlined, and whose the LDS is
//! that LLVM has laid out. This follows the source's calls, since those name the functions that a user can
//! change. The pass explains registers and stacks.

use super::Built;
use super::reach;
use crate::analysis::facts::FunctionFacts;
use crate::analysis::input::UnitKernel;
use crate::base::options::Options;
use crate::base::text::text;
use crate::bitcode::plan::Unit;
use crate::bitcode::program::graph::{Graph, NodeId};
use crate::bitcode::program::summary::Kind;
use crate::model::routes::LONGEST_SHOWN;
use crate::model::walk::Reached;
use crate::schema::{Chain, Declaration, Definition, Function, Inlined, Variable};
use hashbrown::{HashMap, HashSet};
use std::cmp::Reverse;

const INLINED_SHOWN: usize = 5;

struct Explainer<'a> {
    graph: &'a Graph<'a>,
    options: &'a Options,
    /// The names of the functions that are still there after optimisation.
    remaining: HashSet<&'a [u8]>,
}

pub fn of_kernels(
    graph: &Graph,
    unit: &Unit,
    built: &Built,
    options: &Options,
) -> HashMap<Vec<u8>, UnitKernel> {
    let mut kernels = HashMap::new();
    if !options.report.is_wanted() || !built.functions.iter().any(|facts| facts.is_kernel) {
        return kernels;
    }
    let compiled: HashMap<_, _> = built.functions.iter().map(|facts| (&facts.name[..], facts)).collect();
    let explainer = Explainer { graph, options, remaining: compiled.keys().copied().collect() };
    let pointer_targets =
        if built.is_open { all_pointer_targets(graph) } else { reach::pointer_targets(graph, unit) };
    for node in unit.definitions().filter(|&node| graph.kind(node) == Kind::Kernel) {
        let Some(facts) = compiled.get(&graph.nodes[node].symbol.name[..]) else { continue };
        let reached = reach::from_kernel(graph, node, &pointer_targets);
        let (body, callees) = explainer.body_and_callees(&reached);
        let mut kernel = UnitKernel {
            body_definitions: body.iter().map(|&function| explainer.definition(function)).collect(),
            callee_definitions: callees.iter().map(|&function| explainer.definition(function)).collect(),
            inlined: explainer.largest(&body[1..]),
            ..UnitKernel::default()
        };
        if !built.is_open {
            kernel.declared_lds = explainer.declared_lds(&reached);
            kernel.lds_variables = explainer.placed_lds(facts, &reached);
        }
        kernels.insert(facts.name.clone(), kernel);
    }
    kernels
}

/// A pointer in an open unit can lead to a function of any other.
fn all_pointer_targets(graph: &Graph) -> Vec<NodeId> {
    let mut targets = Vec::new();
    for user in graph.nodes.ids().filter(|&node| graph.nodes[node].symbol.body.is_some()) {
        for (used, node) in graph.used_nodes(user) {
            if used.reference.takes_address && graph.kind(node) == Kind::Function {
                targets.push(node);
            }
        }
    }
    targets
}

fn abridged(mut functions: Vec<Function>) -> Chain {
    let omitted = functions.len().saturating_sub(LONGEST_SHOWN as usize);
    functions.drain(1..1 + omitted);
    Chain { functions, omitted: omitted as u32 }
}

impl Explainer<'_> {
    fn name_and_file(&self, node: NodeId) -> (String, String) {
        (self.options.readable(&self.graph.nodes[node].symbol.name), self.graph.source(node).to_owned())
    }

    fn remains(&self, function: NodeId) -> bool {
        let names = [&self.graph.nodes[function].symbol.name, &self.graph.unique_name(function)];
        names.iter().any(|name| self.remaining.contains(&name[..]))
    }

    /// Divides the functions that a kernel reaches. Its body is itself and what is no longer a call from there.
    fn body_and_callees(&self, reached: &Reached<NodeId>) -> (Vec<NodeId>, Vec<NodeId>) {
        let mut body = vec![reached.nodes[0]];
        let mut callees = Vec::new();
        let mut in_body = HashSet::<NodeId>::from([reached.nodes[0]]);
        for &node in &reached.nodes[1..] {
            if self.graph.kind(node) != Kind::Function || self.graph.nodes[node].symbol.body.is_none() {
                continue;
            }
            let is_from_body = reached.predecessor(node).is_some_and(|user| in_body.contains(&user));
            if is_from_body && !self.remains(node) && !reach::is_reached_by_pointer(self.graph, reached, node)
            {
                in_body.insert(node);
                body.push(node);
            } else {
                callees.push(node);
            }
        }
        (body, callees)
    }

    fn definition(&self, function: NodeId) -> Definition {
        let body = self.graph.body(function);
        Definition {
            name: text(&self.graph.nodes[function].symbol.name).into_owned(),
            object: self.graph.source(function).to_owned(),
            hash: format!("{:016x}", u128::from_le_bytes(body.hash) as u64),
            instructions: body.size,
            local_bytes: body.local_bytes,
        }
    }

    fn largest(&self, inlined: &[NodeId]) -> Vec<Inlined> {
        let mut functions = inlined.to_vec();
        functions.sort_by_key(|&function| Reverse(self.graph.body(function).size));
        let mut largest = Vec::new();
        for &function in functions.iter().take(INLINED_SHOWN) {
            let (name, object) = self.name_and_file(function);
            largest.push(Inlined { name, object, instructions: self.graph.body(function).size });
        }
        largest
    }

    /// Each with its size, which is 0 for a dynamic array.
    fn variables(&self, reached: &Reached<NodeId>) -> Vec<(NodeId, u64)> {
        let lds = reached.nodes.iter().filter(|&&it| self.graph.kind(it) == Kind::Lds);
        lds.map(|&it| (it, self.graph.nodes[it].symbol.body.as_ref().map_or(0, |it| it.size))).collect()
    }

    fn declared_lds(&self, reached: &Reached<NodeId>) -> Vec<Declaration> {
        let declare = |(node, size)| {
            let (name, object) = self.name_and_file(node);
            Declaration { name, object, size }
        };
        let mut declared: Vec<_> =
            self.variables(reached).into_iter().filter(|it| it.1 != 0).map(declare).collect();
        declared.sort_by(|a, b| (b.size, &a.name).cmp(&(a.size, &b.name)));
        declared
    }

    /// LLVM's fields have no names, but it lays out variables of one size in the order of their names. A
    /// variable that the optimiser has removed or split matches no field, and is left out.
    fn placed_lds(&self, kernel: &FunctionFacts, reached: &Reached<NodeId>) -> Vec<Variable> {
        let mut unplaced = self.variables(reached);
        unplaced.sort_by_key(|(node, _)| &self.graph.nodes[*node].symbol.name);
        let is_used_in_callee =
            |node| reached.path_to(node)[1..].iter().any(|&it| it != node && self.remains(it));
        let mut placed = Vec::new();
        for field in &kernel.lds_fields {
            let fits = |&(node, size): &(NodeId, u64)| {
                size == field.size && (!field.is_shared || is_used_in_callee(node))
            };
            if let Some(position) = unplaced.iter().position(fits) {
                placed.push((unplaced.remove(position), field.address));
            }
        }
        // The report gives dynamic arrays their address, since it knows where the kernel's LDS ends.
        placed.extend(unplaced.into_iter().filter(|(_, size)| *size == 0).map(|it| (it, 0)));
        let describe = |((node, size), address): ((NodeId, u64), u64)| {
            let step = |&function: &NodeId| {
                let (name, object) = self.name_and_file(function);
                let indirect = reach::is_reached_by_pointer(self.graph, reached, function);
                Function { name, object, indirect, frame_bytes: 0 }
            };
            let path = reached.path_to(node);
            let chain = abridged(path[..path.len() - 1].iter().map(step).collect());
            let (name, object) = self.name_and_file(node);
            Variable { name, object, address, size, chain: Some(chain) }
        };
        placed.into_iter().map(describe).collect()
    }
}
