//! Explains the figures of a unit's kernels, from what was noted while the unit was compiled.
//!
//! Registers and stacks follow the calls that the optimiser has left. LDS and inlining follow the source's
//! calls, since those name the functions that a user can change.

use super::Built;
use super::closed::ClosedGraph;
use super::reach::{self, Reached};
use crate::analysis::input::UnitKernel;
use crate::base::options::Options;
use crate::bitcode::llvm::protocol::FunctionFacts;
use crate::bitcode::plan::Unit;
use crate::bitcode::program::graph::{Graph, NodeId};
use crate::bitcode::program::summary::Kind;
use crate::model::Node;
use crate::model::routes::LONGEST_SHOWN;
use crate::schema::{Cause, Causes, Chain, Declaration, DynamicStack, Function, Inlined, Variable};
use hashbrown::{HashMap, HashSet};
use std::cmp::Reverse;

const INLINED_SHOWN: usize = 5;

struct Explainer<'a> {
    graph: &'a Graph<'a>,
    unit: &'a Unit,
    sources: &'a HashMap<Vec<u8>, String>,
    options: &'a Options,
    calls: ClosedGraph<'a>,
    /// The names of the functions that are still there after optimisation.
    remaining: HashSet<&'a [u8]>,
}

/// `sources` has the files of the definitions that are not from the unit's own.
pub fn of_kernels(
    graph: &Graph,
    unit: &Unit,
    built: &Built,
    sources: &HashMap<Vec<u8>, String>,
    options: &Options,
) -> HashMap<Vec<u8>, UnitKernel> {
    let (mut kernels, is_wanted) = (HashMap::new(), options.report.is_wanted());
    if !is_wanted && (built.is_open || !built.functions.iter().any(|it| it.calls_by_pointer)) {
        return kernels;
    }
    let remaining = built.functions.iter().map(|it| &it.name[..]).collect();
    let explainer =
        Explainer { graph, unit, sources, options, calls: ClosedGraph::new(&built.functions), remaining };
    let in_source = unit.definitions().filter(|&it| is_wanted && graph.kind(it) == Kind::Kernel);
    let in_source: HashMap<_, _> = in_source.map(|it| (&graph.nodes[it].symbol.name, it)).collect();
    let pointer_targets = reach::pointer_targets(graph, unit);
    for (node, facts) in explainer.calls.kernels() {
        let mut kernel = if built.is_open { UnitKernel::default() } else { explainer.follow_calls(node) };
        if let Some(&source) = in_source.get(&facts.name) {
            let reached = reach::from_kernel(graph, source, &pointer_targets);
            kernel.causes.inlined = explainer.inlined(&reached);
            if !built.is_open {
                kernel.declared_lds = explainer.declared_lds(&reached);
                kernel.causes.lds_variables = explainer.placed_lds(facts, &reached);
            }
        }
        kernels.insert(facts.name.clone(), kernel);
    }
    kernels
}

fn abridged(mut functions: Vec<Function>) -> Chain {
    let omitted = functions.len().saturating_sub(LONGEST_SHOWN as usize);
    functions.drain(1..1 + omitted);
    Chain { functions, omitted: omitted as u32 }
}

impl Explainer<'_> {
    fn follow_calls(&self, kernel: Node) -> UnitKernel {
        let calls = &self.calls;
        let reached = calls.reached_from(kernel);
        let most_registers = |kind: usize| {
            let count_of = |node| calls.function(node).map_or(0, |it| it.registers[kind]);
            let count = reached.iter().map(|&it| count_of(it)).max()?;
            Some(Cause { count, chain: self.chain(&calls.path_to(kernel, |it| count_of(it) == count)?) })
        };
        let is_dynamic =
            |node| calls.function(node).is_some_and(|it| it.has_dynamic_frame || calls.is_recursive(node));
        let dynamic_stack = calls.path_to(kernel, is_dynamic).map(|path| DynamicStack {
            cycle: calls.cycle_through(path[path.len() - 1]).map(|it| self.chain(&it)),
            chain: self.chain(&path),
        });
        let calls_by_pointer = reached.iter().any(|&it| calls.function(it).is_none());
        UnitKernel {
            stack_through_pointers: if calls_by_pointer { calls.stack(kernel) } else { 0 },
            declared_lds: Vec::new(),
            causes: Causes {
                vgprs: most_registers(0),
                agprs: most_registers(1),
                sgprs: most_registers(2),
                deepest_stack: Some(self.chain(&calls.deepest_path(kernel))),
                dynamic_stack,
                ..Causes::default()
            },
        }
    }

    fn chain(&self, path: &[Node]) -> Chain {
        let (mut functions, mut indirect) = (Vec::new(), false);
        for &node in path {
            if let Some(FunctionFacts { name, frame_bytes, .. }) = self.calls.function(node) {
                let object =
                    self.sources.get(name).map_or(self.unit.source(self.graph), String::as_str).to_owned();
                functions.push(Function {
                    name: self.options.readable(name),
                    object,
                    indirect,
                    frame_bytes: *frame_bytes,
                });
            }
            indirect = self.calls.function(node).is_none();
        }
        abridged(functions)
    }

    fn name_and_file(&self, node: NodeId) -> (String, String) {
        (self.options.readable(&self.graph.nodes[node].symbol.name), self.graph.source(node).to_owned())
    }

    fn remains(&self, function: NodeId) -> bool {
        let names = [&self.graph.nodes[function].symbol.name, &self.graph.unique_name(function)];
        names.iter().any(|it| self.remaining.contains(&it[..]))
    }

    /// The largest functions that the kernel's source calls, and that are no longer calls.
    fn inlined(&self, reached: &Reached) -> Vec<Inlined> {
        let (mut in_body, mut found) = (HashSet::<NodeId>::from([reached.nodes[0]]), Vec::new());
        for &node in reached.nodes[1..].iter().filter(|&&it| self.graph.kind(it) == Kind::Function) {
            let (user, is_indirect) = reached.users[&node];
            if !is_indirect && in_body.contains(&user) && !self.remains(node) {
                in_body.insert(node);
                found.push(node);
            }
        }
        found.sort_by_key(|&it| Reverse(self.graph.body(it).size));
        let describe = |&node: &NodeId| {
            let (name, object) = self.name_and_file(node);
            Inlined { name, object, instructions: self.graph.body(node).size }
        };
        found.iter().take(INLINED_SHOWN).map(describe).collect()
    }

    /// Each with its size, which is 0 for a dynamic array.
    fn variables(&self, reached: &Reached) -> Vec<(NodeId, u64)> {
        let lds = reached.nodes.iter().filter(|&&it| self.graph.kind(it) == Kind::Lds);
        lds.map(|&it| (it, self.graph.nodes[it].symbol.body.as_ref().map_or(0, |it| it.size))).collect()
    }

    fn declared_lds(&self, reached: &Reached) -> Vec<Declaration> {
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
    fn placed_lds(&self, kernel: &FunctionFacts, reached: &Reached) -> Vec<Variable> {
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
                let indirect = reached.users.get(&function).is_some_and(|(_, is_indirect)| *is_indirect);
                Function { name, object, indirect, frame_bytes: 0 }
            };
            let chain = abridged(reached.path_to(reached.users[&node].0).iter().map(step).collect());
            let (name, object) = self.name_and_file(node);
            Variable { name, object, address, size, chain: Some(chain) }
        };
        placed.into_iter().map(describe).collect()
    }
}
