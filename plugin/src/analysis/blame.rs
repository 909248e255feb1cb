//! Finds the functions and variables behind a kernel's figures.
//!
//! The routes to the functions that set the registers and the stack are found once for all kernels.
//! Only the way to each LDS variable needs a search from the kernel. That enters just the functions that
//! lead to a variable, and stops at the last one, so its cost follows the size of the answer.

use super::Analysis;
use super::call_graph::CallGraph;
use super::explain::Explainer;
use super::layout::Pool;
use super::program::Program;
use super::resources::{Resources, stated_needs};
use crate::base::ids::{Id as _, IdVec};
use crate::base::options::LdsLayout;
use crate::base::phase;
use crate::model::graph::ComponentId;
use crate::model::needs::{Needs, Traits};
use crate::model::routes::{LONGEST_SHOWN, Routes};
use crate::model::{Callees, KernelId, Node, Slot};
use crate::schema::{Cause, Causes, Chain, DynamicStack, Variable};
use hashbrown::HashMap;
use rayon::prelude::*;

const REGISTERS: [fn(&Needs) -> u32; 3] = [|it| it.vgprs, |it| it.agprs, |it| it.sgprs];

pub struct Blame<'a, 'data> {
    analysis: &'a Analysis<'a, 'data>,
    /// To the function with the most of each of `REGISTERS`.
    to_registers: [Routes; 3],
    to_variable: Routes,
    to_dynamic_stack: Routes,
    /// These two stay within a component: to its largest frame, and to the call that needs the most stack.
    to_largest_frame: Routes,
    to_deepest_call: Routes,
    deepest: IdVec<Node, Option<Descent>>,
}

/// The deepest path from a node.
#[derive(Clone, Copy)]
struct Descent {
    /// Where it enters the next component.
    below: Option<Node>,
    /// As in a `Route`.
    length: u32,
    shortcut: Node,
}

/// Whether a function is part of a cycle.
fn is_recursive(graph: &CallGraph, node: Node) -> bool {
    graph.program.definitions.is_function(node)
        && graph.callees.row(node).iter().any(|&it| graph.components.of(it) == graph.components.of(node))
}

impl<'a, 'data> Blame<'a, 'data> {
    pub fn new(analysis: &'a Analysis<'a, 'data>) -> Self {
        phase!("Find causes");
        let Analysis { graph, layout, .. } = analysis;
        let (components, own) = (&graph.components, &graph.own_needs);
        let reached = || components.members.iter().flat_map(|(_, members)| members).copied();
        let callers = Callees::from_pairs(
            own.len(),
            reached().flat_map(|caller| graph.callees.row(caller).iter().map(move |&it| (it, caller))),
        );
        let largest: IdVec<ComponentId, _> = components
            .members
            .iter()
            .map(|(_, members)| members.iter().map(|&it| own[it].stack).max().unwrap_or(0))
            .collect();
        let deepest_callee =
            |node: Node| {
                let (component, below) =
                    (components.of(node), graph.total(node).stack - largest[components.of(node)]);
                graph.callees.row(node).iter().copied().find(|&it| {
                    below != 0 && components.of(it) != component && graph.total(it).stack == below
                })
            };

        type Goal<'a> = &'a (dyn Fn(Node) -> bool + Sync);
        type Follow<'a> = &'a (dyn Fn(Node, Node) -> bool + Sync);
        let has_most = REGISTERS
            .map(|count| move |it: Node| count(&own[it]) != 0 && count(&own[it]) == count(graph.total(it)));
        let keeps_most = REGISTERS
            .map(|count| move |from: Node, to: Node| count(graph.total(from)) == count(graph.total(to)));
        let stays_inside = |from: Node, to: Node| components.of(from) == components.of(to);
        let searches: [(Goal, Follow); 7] = [
            (&has_most[0], &keeps_most[0]),
            (&has_most[1], &keeps_most[1]),
            (&has_most[2], &keeps_most[2]),
            (
                &|it| {
                    [&layout.lds.uses, &layout.barriers.uses]
                        .into_iter()
                        .flatten()
                        .any(|uses| !uses.row(it).is_empty())
                },
                &|_, _| true,
            ),
            (&|it| is_recursive(graph, it) || own[it].traits.contains(Traits::DYNAMIC_STACK), &|_, _| true),
            (&|it| own[it].stack == largest[components.of(it)], &stays_inside),
            (&|it| deepest_callee(it).is_some(), &stays_inside),
        ];
        let is_function = |it: Node| graph.program.definitions.is_function(it);
        let find = |&(is_goal, may_follow): &(Goal, Follow)| {
            Routes::new(
                (&graph.callees, &callers),
                reached().filter(|&it| is_goal(it)),
                may_follow,
                is_function,
            )
        };
        let Ok([vgprs, agprs, sgprs, to_variable, to_dynamic_stack, to_largest_frame, to_deepest_call]) =
            <[_; 7]>::try_from(searches.par_iter().map(find).collect::<Vec<_>>())
        else {
            unreachable!("there are seven searches")
        };

        let mut deepest = IdVec::<Node, Option<Descent>>::filled(own.len(), None);
        for (node, to_largest) in reached().filter_map(|it| Some((it, to_largest_frame.from(it)?))) {
            let onward = to_deepest_call.from(to_largest.goal);
            let below = onward.and_then(|it| deepest_callee(it.goal));
            let rest = below.and_then(|it| deepest[it]);
            let inside = to_largest.length
                + onward.map_or(0, |it| it.length - u32::from(is_function(to_largest.goal)));
            let shortcut = rest.filter(|it| it.length >= LONGEST_SHOWN).map_or(node, |it| it.shortcut);
            deepest[node] =
                Some(Descent { below, length: inside + rest.map_or(0, |it| it.length), shortcut });
        }
        Self {
            analysis,
            to_registers: [vgprs, agprs, sgprs],
            to_variable,
            to_dynamic_stack,
            to_largest_frame,
            to_deepest_call,
            deepest,
        }
    }

    /// Absent for a kernel of an object that was compiled whole-program.
    pub fn causes(&self, explainer: &mut Explainer, kernel: KernelId) -> Option<Causes> {
        let Analysis { graph, layout, .. } = self.analysis;
        let known = graph.program.unit_kernel(kernel).map(|it| &it.causes);
        let Some(root) = graph.roots[kernel] else {
            return known
                .map(|it| completed(it.clone(), graph.program, kernel, &self.analysis.resources[kernel]));
        };
        let [vgprs, agprs, sgprs] = [0, 1, 2].map(|kind| {
            Some(Cause {
                count: REGISTERS[kind](graph.total(root)),
                chain: along(&self.to_registers[kind], explainer, root)?,
            })
        });
        Some(Causes {
            vgprs,
            agprs,
            sgprs,
            deepest_stack: self.deepest_stack(explainer, root),
            dynamic_stack: self.dynamic_stack(explainer, root),
            lds_variables: self.variables(explainer, &layout.lds, kernel, root),
            named_barriers: self.variables(explainer, &layout.barriers, kernel, root),
            inlined: known.map(|it| it.inlined.clone()).unwrap_or_default(),
        })
    }

    fn deepest_stack(&self, explainer: &Explainer, root: Node) -> Option<Chain> {
        let descent = self.deepest[root].filter(|_| self.analysis.graph.total(root).stack != 0)?;
        let through_component = |entry: Node| {
            let largest = self.to_largest_frame.from(entry).map_or(entry, |it| it.goal);
            self.to_largest_frame.path(entry).chain(self.to_deepest_call.path(largest).skip(1))
        };
        let entries = std::iter::successors(Some(descent.shortcut), |&it| self.deepest[it]?.below);
        Some(explainer.chain_ending(root, descent.length, entries.flat_map(through_component)))
    }

    fn dynamic_stack(&self, explainer: &mut Explainer, root: Node) -> Option<DynamicStack> {
        let (graph, function) = (&self.analysis.graph, self.to_dynamic_stack.from(root)?.goal);
        let chain = along(&self.to_dynamic_stack, explainer, root)?;
        let is_inside = |it: Node| graph.components.of(it) == graph.components.of(function);
        let last = is_recursive(graph, function)
            .then(|| explainer.search([function], is_inside, |it| graph.callees.row(it).contains(&function)));
        let cycle = last.flatten().map(|last| {
            let mut path: Vec<_> = [function, last].into_iter().chain(explainer.callers_of(last)).collect();
            path.reverse();
            let length = path.iter().filter(|&&it| graph.program.definitions.is_function(it)).count();
            explainer.chain_ending(function, length as u32, path.into_iter())
        });
        Some(DynamicStack { chain, cycle })
    }

    fn variables(
        &self,
        explainer: &mut Explainer,
        pool: &Pool,
        kernel: KernelId,
        root: Node,
    ) -> Vec<Variable> {
        let (program, Some(uses)) = (self.analysis.graph.program, &pool.uses) else { return Vec::new() };
        let mut users: HashMap<Slot, Option<Node>> = pool.used_by(kernel).map(|slot| (slot, None)).collect();
        let mut unfound = users.len();
        explainer.search(
            [root],
            |it| self.to_variable.from(it).is_some(),
            |node| {
                for slot in uses.row(node) {
                    if let Some(user @ None) = users.get_mut(slot) {
                        (*user, unfound) = (Some(node), unfound - 1);
                    }
                }
                unfound == 0
            },
        );
        let describe = |(slot, user): (Slot, Option<Node>)| {
            let (shape, symbol) =
                (&pool.shapes[slot], program.definitions.variables[pool.variables[slot]].symbol);
            let is_at_base = shape.size == 0 && program.objects.options.lds_layout == LdsLayout::Packed;
            let variable = Variable {
                name: program.objects.options.readable(shape.name),
                object: program.objects.origin(symbol.object, shape.name),
                address: if is_at_base {
                    pool.placement.ends[kernel]
                } else {
                    pool.placement.addresses[slot]
                },
                size: shape.size,
                chain: user.map(|it| explainer.chain(it)),
            };
            (slot, variable)
        };
        let mut variables: Vec<_> = users.into_iter().map(describe).collect();
        variables.sort_unstable_by_key(|(slot, it)| (it.address, slot.index()));
        variables.into_iter().map(|(_, it)| it).collect()
    }
}

fn along(routes: &Routes, explainer: &Explainer, root: Node) -> Option<Chain> {
    let route = routes.from(root)?;
    Some(explainer.chain_ending(root, route.length, routes.path(route.shortcut)))
}

/// Adds to the causes of a closed unit's kernel what only its descriptor and its metadata say.
fn completed(mut causes: Causes, program: &Program, kernel: KernelId, resources: &Resources) -> Causes {
    let stated = stated_needs(program.objects, program.kernel(kernel));
    for (cause, count) in [&mut causes.vgprs, &mut causes.agprs, &mut causes.sgprs].into_iter().zip(REGISTERS)
    {
        // A kernel that calls nothing has not been counted function by function.
        cause.iter_mut().filter(|it| it.count == 0).for_each(|it| it.count = count(&stated));
        cause.take_if(|it| it.count == 0);
    }
    if let Some(Chain { functions, .. }) = &mut causes.deepest_stack
        && let [only] = &mut functions[..]
    {
        only.frame_bytes = resources.scratch;
    }
    causes.deepest_stack.take_if(|_| resources.scratch == 0);
    causes.lds_variables.iter_mut().filter(|it| it.size == 0).for_each(|it| it.address = resources.lds);
    causes
}
