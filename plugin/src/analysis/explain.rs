//! Finds the functions and calls behind a kernel's figures, for the report and for messages.

use super::call_graph::CallGraph;
use super::layout::{Layout, Pool};
use crate::base::options::LdsLayout;
use crate::base::schema::{Cause, Causes, Chain, DynamicStack, Function, Variable};
use crate::model::needs::{Needs, Traits};
use crate::model::walk::Walk;
use crate::model::{KernelId, Node, Slot};
use hashbrown::HashMap;

const LONGEST_CHAIN: usize = 32;

pub struct Explainer<'a, 'data> {
    graph: &'a CallGraph<'a, 'data>,
    walk: Walk,
    /// Demangling is slow, and helpers turn up in many chains.
    described: std::cell::RefCell<HashMap<Node, Option<Function>>>,
}

impl<'a, 'data> Explainer<'a, 'data> {
    pub fn new(graph: &'a CallGraph<'a, 'data>) -> Self {
        Self { graph, walk: Walk::new(graph.callees.len()), described: Default::default() }
    }

    /// Its chains start at whichever kernel is nearest.
    pub fn from_all_kernels(graph: &'a CallGraph<'a, 'data>) -> Self {
        let mut explainer = Self::new(graph);
        explainer.search(graph.entries.iter().copied(), |_| true);
        explainer
    }

    pub fn search_from(&mut self, root: Node) {
        self.search([root], |_| true);
    }

    fn search(&mut self, roots: impl IntoIterator<Item = Node>, may_enter: impl Fn(Node) -> bool) {
        let definitions = &self.graph.program.definitions;
        self.walk.search(&self.graph.callees, roots, |node| {
            may_enter(node).then_some(definitions.is_function(node).into())
        });
    }

    pub fn nearest(&self, is_wanted: impl Fn(Node) -> bool) -> Option<Node> {
        self.walk.visited.iter().copied().find(|&node| is_wanted(node))
    }

    /// Nearest first, back to the root of the search.
    pub fn callers_of(&self, node: Node) -> impl Iterator<Item = Node> + '_ {
        std::iter::successors(self.walk.step(node).caller, |&node| self.walk.step(node).caller)
    }

    /// From the root of the last search to a node that it reached.
    pub fn chain(&self, node: Node) -> Chain {
        let backwards = std::iter::once(node).chain(self.callers_of(node));
        self.abridge(self.walk.step(node).root, self.walk.step(node).depth + 1, backwards)
    }

    /// `backwards` ends with `first`, and has `length` functions among its nodes.
    fn abridge(&self, first: Node, length: u32, backwards: impl Iterator<Item = Node>) -> Chain {
        let mut functions: Vec<Function> = Vec::new();
        for node in backwards {
            match self.describe(node) {
                Some(_) if functions.len() == LONGEST_CHAIN - 1 => {
                    functions.extend(self.describe(first));
                    break;
                }
                Some(function) => functions.push(function),
                None => functions.last_mut().into_iter().for_each(|callee| callee.indirect = true),
            }
        }
        functions.reverse();
        Chain { omitted: length - functions.len() as u32, functions }
    }

    fn chain_along(&self, path: &[Node]) -> Chain {
        let length = path.iter().filter(|&&node| self.graph.program.definitions.is_function(node)).count();
        self.abridge(path[0], length as u32, path.iter().rev().copied())
    }

    fn describe(&self, node: Node) -> Option<Function> {
        let frame_bytes = self.graph.own_needs[node].stack;
        let describe = || {
            self.graph.program.describe(node).map(|(name, object)| Function {
                name,
                object,
                indirect: false,
                frame_bytes,
            })
        };
        self.described.borrow_mut().entry(node).or_insert_with(describe).clone()
    }

    pub fn causes(&mut self, layout: &Layout, kernel: KernelId) -> Causes {
        let Some(root) = self.graph.roots[kernel] else {
            return Causes::default();
        };
        self.search_from(root);
        let total = *self.graph.total(root);
        let register = |count: fn(&Needs) -> u32| {
            let function = self.nearest(|node| count(&self.graph.own_needs[node]) == count(&total))?;
            (count(&total) != 0).then(|| Cause { count: count(&total), chain: self.chain(function) })
        };
        // The last two start searches of their own.
        Causes {
            vgprs: register(|needs| needs.vgprs),
            agprs: register(|needs| needs.agprs),
            sgprs: register(|needs| needs.sgprs),
            lds_variables: self.variables(&layout.lds, kernel),
            named_barriers: self.variables(&layout.barriers, kernel),
            dynamic_stack: total
                .traits
                .contains(Traits::DYNAMIC_STACK)
                .then(|| self.dynamic_stack())
                .flatten(),
            deepest_stack: (total.stack != 0).then(|| self.deepest_stack(root)),
        }
    }

    fn variables(&self, pool: &Pool, kernel: KernelId) -> Vec<Variable> {
        let Some(uses) = &pool.uses else { return Vec::new() };
        let objects = self.graph.program.objects;
        let mut users: HashMap<Slot, Option<Node>> = pool.used_by(kernel).map(|slot| (slot, None)).collect();
        for &node in self.walk.visited.iter().rev() {
            users.extend(uses.row(node).iter().map(|&slot| (slot, Some(node))));
        }
        let mut users: Vec<_> = users.into_iter().collect();
        users.sort_unstable();
        let mut variables: Vec<_> = (users.into_iter())
            .map(|(slot, user)| {
                let shape = &pool.shapes[slot];
                let symbol = self.graph.program.definitions.variables[pool.variables[slot]].symbol;
                let is_at_base = shape.size == 0 && objects.options.lds_layout == LdsLayout::Packed;
                Variable {
                    name: objects.readable(symbol),
                    object: objects.origin(symbol.object, shape.name),
                    address: if is_at_base {
                        pool.placement.ends[kernel]
                    } else {
                        pool.placement.addresses[slot]
                    },
                    size: shape.size,
                    chain: user.map(|user| self.chain(user)),
                }
            })
            .collect();
        variables.sort_by_key(|variable| variable.address);
        variables
    }

    fn dynamic_stack(&mut self) -> Option<DynamicStack> {
        let graph = self.graph;
        let is_recursive = |node: Node| {
            graph.program.definitions.is_function(node)
                && graph
                    .callees
                    .row(node)
                    .iter()
                    .any(|&callee| graph.components.of(callee) == graph.components.of(node))
        };
        let function = self.nearest(|node| {
            is_recursive(node) || graph.own_needs[node].traits.contains(Traits::DYNAMIC_STACK)
        })?;
        let chain = self.chain(function);
        let cycle = is_recursive(function).then(|| {
            let mut path = vec![function];
            self.extend_within_component(&mut path, |node| graph.callees.row(node).contains(&function));
            path.push(function);
            self.chain_along(&path)
        });
        Some(DynamicStack { chain, cycle })
    }

    fn deepest_stack(&mut self, root: Node) -> Chain {
        let graph = self.graph;
        let frame = |node: Node| graph.own_needs[node].stack;
        let mut path = vec![root];
        loop {
            let component = graph.components.of(path[path.len() - 1]);
            let largest =
                graph.components.members.row(component).iter().map(|&node| frame(node)).max().unwrap_or(0);
            self.extend_within_component(&mut path, |node| frame(node) == largest);
            let below = graph.total_needs[component].stack - largest;
            if below == 0 {
                return self.chain_along(&path);
            }
            let way_down = |node: Node| {
                let mut callees = graph.callees.row(node).iter().copied();
                callees.find(|&callee| {
                    graph.components.of(callee) != component && graph.total(callee).stack == below
                })
            };
            self.extend_within_component(&mut path, |node| way_down(node).is_some());
            path.extend(way_down(path[path.len() - 1]));
        }
    }

    /// Continues a path, by the shortest way, to a node of the same component.
    fn extend_within_component(&mut self, path: &mut Vec<Node>, is_wanted: impl Fn(Node) -> bool) {
        let (components, start) = (&self.graph.components, path[path.len() - 1]);
        if is_wanted(start) {
            return;
        }
        self.search([start], |node| components.of(node) == components.of(start));
        let end = self.nearest(is_wanted).unwrap_or(start);
        path.pop();
        let mark = path.len();
        path.extend(std::iter::once(end).chain(self.callers_of(end)));
        path[mark..].reverse();
    }
}
