//! Finds the functions and variables behind a kernel's figures.
//!
//! The routes to the functions that set the registers and the stack are found once for all kernels.
//! Only the way to each LDS variable needs a search from the kernel. That enters just the functions that
//! lead to a variable, and stops at the last one, so its cost follows the size of the answer.

use super::Analysis;
use super::call_graph::CallGraph;
use super::deepest_stack::DeepestStacks;
use super::explain::{Explainer, Paths};
use super::layout::Pool;
use crate::base::options::LdsLayout;
use crate::base::phase;
use crate::model::needs::{Needs, Traits};
use crate::model::routes::{Routes, TwoWayGraph};
use crate::model::{Callees, KernelId, Node, Slot, walk};
use crate::schema::{Cause, Causes, Chain, DynamicStack, Variable};
use hashbrown::HashMap;

pub struct Blame<'a, 'data> {
    analysis: &'a Analysis<'a, 'data>,
    vgprs: MostRegisters,
    agprs: MostRegisters,
    sgprs: MostRegisters,
    to_variable: Routes,
    to_dynamic_stack: Routes,
    deepest_stacks: DeepestStacks<'a, 'data>,
}

impl<'a, 'data> Blame<'a, 'data> {
    pub fn new(analysis: &'a Analysis<'a, 'data>) -> Self {
        phase!("Find causes");
        let Analysis { graph, layout, .. } = analysis;
        let reversed_calls = graph
            .reached_nodes()
            .flat_map(|caller| graph.callees.row(caller).iter().map(move |&callee| (callee, caller)));
        let two_way = &TwoWayGraph {
            callees: &graph.callees,
            callers: Callees::from_pairs(graph.callees.len(), reversed_calls),
            first_junction: graph.program.definitions.function_nodes.end(),
        };

        let most = |count| MostRegisters::new(graph, two_way, count);
        let find_registers = || {
            let (vgprs, sgprs) = rayon::join(|| most(|needs| needs.vgprs), || most(|needs| needs.sgprs));
            (vgprs, most(|needs| needs.agprs), sgprs)
        };
        let routes_to = |is_goal: &dyn Fn(Node) -> bool| {
            Routes::new(two_way, graph.reached_nodes().filter(|&node| is_goal(node)), |_, _| true)
        };
        let find_others = || {
            let to_variable =
                routes_to(&|node| layout.lds.is_used_by(node) || layout.barriers.is_used_by(node));
            let to_dynamic_stack = routes_to(&|node| {
                is_recursive(graph, node) || graph.own_needs[node].traits.contains(Traits::DYNAMIC_STACK)
            });
            (to_variable, to_dynamic_stack, DeepestStacks::new(graph, two_way))
        };
        let ((vgprs, agprs, sgprs), (to_variable, to_dynamic_stack, deepest_stacks)) =
            rayon::join(find_registers, find_others);
        Self { analysis, vgprs, agprs, sgprs, to_variable, to_dynamic_stack, deepest_stacks }
    }

    /// Absent for a kernel of an object that was compiled whole-program.
    pub fn causes(&self, explainer: &mut Explainer, kernel: KernelId) -> Option<Causes> {
        let Analysis { graph, layout, resources } = self.analysis;
        let (node, function) = graph.program.kernel_function(graph.program.kernel(kernel))?;
        if !function.has_facts && graph.object_linked[kernel].is_none() {
            return None;
        }
        let mut causes = Causes {
            vgprs: self.vgprs.cause(graph, explainer, node),
            agprs: self.agprs.cause(graph, explainer, node),
            sgprs: self.sgprs.cause(graph, explainer, node),
            deepest_stack: self.deepest_stacks.chain(explainer, node),
            dynamic_stack: self.dynamic_stack(explainer, node),
            lds_variables: self.variables(explainer, &layout.lds, kernel, node),
            named_barriers: self.variables(explainer, &layout.barriers, kernel, node),
            inlined: Vec::new(),
        };

        // Only the source knows what was inlined, and which variables the compiler has laid out.
        if let Some(source) = graph.program.unit_kernel(kernel) {
            causes.inlined.clone_from(&source.inlined);
            let end = resources[kernel].lds;
            for variable in &source.lds_variables {
                let address = if variable.size == 0 { end } else { variable.address };
                // Code generation allocates nothing for an array whose last use it has removed.
                if address + variable.size <= end {
                    causes.lds_variables.push(Variable { address, ..variable.clone() });
                }
            }
        }
        Some(causes)
    }

    fn dynamic_stack(&self, explainer: &mut Explainer, kernel: Node) -> Option<DynamicStack> {
        let graph = &self.analysis.graph;
        let function = self.to_dynamic_stack.from(kernel)?.goal;
        let chain = along(&self.to_dynamic_stack, explainer, kernel)?;

        // Look for the shortest way back to the function.
        let inside =
            |caller| graph.callees_of(caller).filter(|&callee| graph.are_in_one_component(function, callee));
        let way_back =
            walk::shortest_path([function], inside, |node| graph.callees.row(node).contains(&function));
        let cycle = way_back.map(|path| explainer.chain(&[path, vec![function]].concat()));
        Some(DynamicStack { chain, cycle })
    }

    /// In address order.
    fn variables(
        &self,
        explainer: &mut Explainer,
        pool: &Pool,
        kernel: KernelId,
        node: Node,
    ) -> Vec<Variable> {
        let graph = &self.analysis.graph;
        let program = graph.program;
        let Some(uses) = &pool.uses else { return Vec::new() };

        // Find the nearest user of each variable.
        let mut users: HashMap<Slot, Option<Node>> = pool.used_by(kernel).map(|slot| (slot, None)).collect();
        let mut unfound = users.len();
        let toward_variables =
            |caller| graph.callees_of(caller).filter(|&callee| self.to_variable.from(callee).is_some());
        let (reached, _) = walk::search([node], toward_variables, |function| {
            for slot in uses.row(function) {
                if let Some(user @ None) = users.get_mut(slot) {
                    *user = Some(function);
                    unfound -= 1;
                }
            }
            unfound == 0
        });
        let paths = Paths::new(graph, reached);

        let address_of = |slot: Slot| {
            let is_at_base =
                pool.shapes[slot].size == 0 && program.objects.options.lds_layout == LdsLayout::Packed;
            if is_at_base { pool.placement.ends[kernel] } else { pool.placement.addresses[slot] }
        };
        let mut users = Vec::from_iter(users);
        users.sort_unstable_by_key(|&(slot, _)| (address_of(slot), slot));
        let mut variables = Vec::with_capacity(users.len());
        for (slot, user) in users {
            let shape = &pool.shapes[slot];
            let symbol = program.definitions.variables[pool.variables[slot]].symbol;
            variables.push(Variable {
                name: program.objects.options.readable(shape.name),
                object: program.objects.origin(symbol.object, shape.name),
                address: address_of(slot),
                size: shape.size,
                chain: user.map(|user| explainer.chain_to(&paths, user)),
            });
        }
        variables
    }
}

/// The way from each node to the function with the most registers of one kind that it reaches.
struct MostRegisters {
    count: fn(&Needs) -> u32,
    routes: Routes,
}

impl MostRegisters {
    fn new(graph: &CallGraph, two_way: &TwoWayGraph, count: fn(&Needs) -> u32) -> Self {
        let total = |node: Node| count(graph.total(node));
        let goals = graph
            .reached_nodes()
            .filter(|&node| total(node) != 0 && count(&graph.own_needs[node]) == total(node));
        Self { count, routes: Routes::new(two_way, goals, |caller, callee| total(caller) == total(callee)) }
    }

    fn cause(&self, graph: &CallGraph, explainer: &mut Explainer, kernel: Node) -> Option<Cause> {
        Some(Cause {
            count: (self.count)(graph.total(kernel)),
            chain: along(&self.routes, explainer, kernel)?,
        })
    }
}

fn is_recursive(graph: &CallGraph, node: Node) -> bool {
    graph.program.definitions.is_function(node)
        && graph.callees_of(node).any(|callee| graph.are_in_one_component(node, callee))
}

fn along(routes: &Routes, explainer: &mut Explainer, kernel: Node) -> Option<Chain> {
    let route = routes.from(kernel)?;
    let end: Vec<Node> = routes.path(route.shortcut).collect();
    Some(explainer.chain_ending(kernel, route.length, &end))
}
