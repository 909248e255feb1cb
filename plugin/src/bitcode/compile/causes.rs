//! Tells the report what only the source knows of a unit's kernels: what was inlined, and whose the LDS is
//! that LLVM has laid out. This follows the source's calls, since those name the functions that a user can
//! change. The pass explains registers and stacks.

use super::Built;
use super::reach;
use crate::analysis::facts::{LdsField, LdsOwner};
use crate::analysis::input::UnitKernel;
use crate::base::options::Options;
use crate::base::text::text;
use crate::bitcode::plan::Unit;
use crate::bitcode::program::graph::{Graph, NodeId};
use crate::bitcode::program::summary::{Kind, Symbol};
use crate::bitcode::text::restore::RealValues;
use crate::model::routes::LONGEST_SHOWN;
use crate::model::walk::{Reached, reachable};
use crate::schema::{Chain, Declaration, Definition, Function, Inlined, Variable};
use hashbrown::{HashMap, HashSet};
use std::cmp::Reverse;

const INLINED_SHOWN: usize = 5;
const PRIVATE_ARRAYS: &str = "private arrays that LLVM moved to LDS";

struct Explainer<'a> {
    graph: &'a Graph<'a>,
    real: &'a RealValues<'a>,
    options: &'a Options,
    /// The LDS variables of all the unit's kernels.
    unit_variables: Vec<NodeId>,
}

pub fn of_kernels(
    graph: &Graph,
    unit: &Unit,
    built: &Built,
    real: &RealValues,
    options: &Options,
) -> HashMap<Vec<u8>, UnitKernel> {
    let mut kernels = HashMap::new();
    if !options.report.is_wanted() || !built.functions.iter().any(|facts| facts.is_kernel) {
        return kernels;
    }
    let positions: HashMap<&[u8], u32> =
        built.functions.iter().map(|facts| &facts.name[..]).zip(0..).collect();
    let unit_variables = unit.definitions().filter(|&node| graph.kind(node) == Kind::Lds).collect();
    let explainer = Explainer { graph, real, options, unit_variables };
    let pointer_targets =
        if built.is_open { all_pointer_targets(graph) } else { reach::pointer_targets(graph, unit) };
    for node in unit.definitions().filter(|&node| graph.kind(node) == Kind::Kernel) {
        let Some(&position) = positions.get(&graph.nodes[node].symbol.name[..]) else { continue };
        let facts = &built.functions[position as usize];
        let reached = reach::from_kernel(graph, node, &pointer_targets);
        let (body, callees) = explainer.body_and_callees(&reached, &still_called(built, position));
        let mut kernel = UnitKernel {
            body_definitions: body.iter().map(|&function| explainer.definition(function)).collect(),
            callee_definitions: callees.iter().map(|&function| explainer.definition(function)).collect(),
            inlined: explainer.largest(&body[1..]),
            ..UnitKernel::default()
        };
        if built.is_open {
            let own_reason = unit.reasons.iter().find(|(root, _)| *root == node);
            kernel.open_reason = own_reason.map(|(_, reason)| reason.describe(graph, options));
        } else {
            explainer.describe_lds(&facts.lds_fields, &reached, &mut kernel);
        }
        kernels.insert(facts.name.clone(), kernel);
    }
    kernels
}

/// The names of the functions that a kernel calls after optimisation, at any depth.
fn still_called(built: &Built, kernel: u32) -> HashSet<&[u8]> {
    let called = reachable([kernel], |caller| built.functions[caller as usize].callees.iter().copied());
    called.nodes.iter().map(|&function| &built.functions[function as usize].name[..]).collect()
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

impl Explainer<'_> {
    fn name_and_file(&self, node: NodeId) -> (String, String) {
        (self.options.readable(&self.graph.nodes[node].symbol.name), self.graph.source(node).to_owned())
    }

    fn is_among(&self, names: &HashSet<&[u8]>, function: NodeId) -> bool {
        let mut unique_name = self.graph.unique_name(function);
        self.real.restore_text(&mut unique_name);
        [&self.graph.nodes[function].symbol.name, &unique_name].iter().any(|name| names.contains(&name[..]))
    }

    /// Divides the functions that a kernel reaches. Its body is itself and what is no longer a call from there.
    fn body_and_callees(
        &self,
        reached: &Reached<NodeId>,
        still_called: &HashSet<&[u8]>,
    ) -> (Vec<NodeId>, Vec<NodeId>) {
        let mut body = vec![reached.nodes[0]];
        let mut callees = Vec::new();
        let mut in_body = HashSet::<NodeId>::from([reached.nodes[0]]);
        for &node in &reached.nodes[1..] {
            if self.graph.kind(node) != Kind::Function || self.graph.nodes[node].symbol.body.is_none() {
                continue;
            }
            let is_from_body = reached.predecessor(node).is_some_and(|user| in_body.contains(&user));
            if is_from_body
                && !self.is_among(still_called, node)
                && !reach::is_reached_by_pointer(self.graph, reached, node)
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
            hash: format!("{:016x}", body.code_hash),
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

    /// It is 0 for a dynamic array.
    fn size_of(&self, variable: NodeId) -> u64 {
        self.graph.nodes[variable].symbol.body.as_ref().map_or(0, |body| body.size)
    }

    fn describe_lds(&self, fields: &[LdsField], reached: &Reached<NodeId>, kernel: &mut UnitKernel) {
        let mut variables = reached.nodes.clone();
        variables.retain(|&node| self.graph.kind(node) == Kind::Lds);
        let owners = self.owners(fields, &variables);
        for (field, owner) in fields.iter().zip(&owners) {
            let (name, object, user) = match (owner, &field.owner) {
                (Some(variable), _) => {
                    let (name, object) = self.name_and_file(*variable);
                    (name, object, reached.predecessor(*variable))
                }
                (None, LdsOwner::PrivateArrays) => (
                    PRIVATE_ARRAYS.into(),
                    self.graph.source(reached.nodes[0]).into(),
                    Some(reached.nodes[0]),
                ),
                (None, _) => continue,
            };
            let chain = user.map(|user| self.chain_to(user, reached));
            kernel.lds_variables.push(Variable {
                name,
                object,
                address: field.address,
                size: field.size,
                chain,
            });
        }

        for variable in variables {
            // OpenMP's runtime brings much LDS to every kernel, and the optimiser removes most of it.
            if self.is_of_openmp_runtime(variable) && !owners.contains(&Some(variable)) {
                continue;
            }
            let (name, object) = self.name_and_file(variable);
            match self.size_of(variable) {
                // The pass gives a dynamic array its address, since it knows where the kernel's LDS ends.
                0 => {
                    let chain = reached.predecessor(variable).map(|user| self.chain_to(user, reached));
                    kernel.lds_variables.push(Variable { name, object, address: 0, size: 0, chain });
                }
                size => kernel.declared_lds.push(Declaration { name, object, size }),
            }
        }
        kernel.declared_lds.sort_by(|a, b| (b.size, &a.name).cmp(&(a.size, &b.name)));
    }

    /// For each field, the variable that it is or is part of, where that is certain.
    fn owners(&self, fields: &[LdsField], variables: &[NodeId]) -> Vec<Option<NodeId>> {
        let mut owners = Vec::new();
        for field in fields {
            let LdsOwner::Variable(name) = &field.owner else {
                owners.push(None);
                continue;
            };
            let mut name = name.clone();
            self.real.restore_text(&mut name);
            let mut namesakes =
                if field.is_common { self.unit_variables.clone() } else { variables.to_vec() };
            namesakes.retain(|&variable| {
                is_same_name(&name, &self.graph.nodes[variable].symbol.name)
                    && self.size_of(variable) >= field.size
            });
            if namesakes.len() > 1 {
                namesakes.retain(|&variable| self.size_of(variable) == field.size);
            }
            owners.push(only(namesakes).filter(|owner| variables.contains(owner)));
        }

        // OpenMP's optimiser makes variables of its own, so there a field need not be any of the source's.
        if !self.graph.uses_openmp() {
            self.find_last_owners(fields, variables, &mut owners);
        }
        owners
    }

    /// A variable that was only passed to other functions has no tagged access. But a field is a variable or a
    /// piece of one, so its owner is known if just one has that many bytes which are not elsewhere.
    fn find_last_owners(&self, fields: &[LdsField], variables: &[NodeId], owners: &mut [Option<NodeId>]) {
        let mut unplaced_bytes: HashMap<NodeId, u64> =
            variables.iter().map(|&variable| (variable, self.size_of(variable))).collect();
        let mut positions = Vec::from_iter(0..fields.len());
        positions.sort_by_key(|&position| (owners[position].is_none(), Reverse(fields[position].size)));
        for position in positions {
            let LdsField { size, owner, .. } = &fields[position];
            if *owner == LdsOwner::Unknown {
                let has_room = |variable: &NodeId| unplaced_bytes[variable] >= *size;
                owners[position] = only(variables.iter().copied().filter(has_room));
            }
            if let Some(bytes) = owners[position].and_then(|variable| unplaced_bytes.get_mut(&variable)) {
                *bytes = bytes.saturating_sub(*size);
            }
        }
    }

    fn is_of_openmp_runtime(&self, variable: NodeId) -> bool {
        let summary = &self.graph.modules[self.graph.nodes[variable].module].summary;
        let is_entry_point = |symbol: &Symbol| symbol.name == b"__kmpc_target_init" && symbol.body.is_some();
        self.graph.uses_openmp() && summary.symbols.iter().any(is_entry_point)
    }

    fn chain_to(&self, function: NodeId, reached: &Reached<NodeId>) -> Chain {
        let mut path = reached.path_to(function);
        let omitted = path.len().saturating_sub(LONGEST_SHOWN as usize);
        path.drain(1..1 + omitted);
        let mut functions = Vec::new();
        for step in path {
            let (name, object) = self.name_and_file(step);
            let indirect = reach::is_reached_by_pointer(self.graph, reached, step);
            functions.push(Function { name, object, indirect, frame_bytes: 0 });
        }
        Chain { functions, omitted: omitted as u32 }
    }
}

/// In a unit, LLVM adds a number to a private name that is taken.
fn is_same_name(in_unit: &[u8], in_source: &[u8]) -> bool {
    match in_unit.strip_prefix(in_source) {
        Some([]) => true,
        Some([b'.', digits @ ..]) => digits.iter().all(u8::is_ascii_digit),
        _ => false,
    }
}

fn only<T>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let mut items = items.into_iter();
    items.next().filter(|_| items.next().is_none())
}
