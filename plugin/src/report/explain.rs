//! Finds the functions and calls behind a kernel's figures, for the report and for messages.

use super::{Cause, Causes, Chain, DynamicStack, Function, Variable};
use crate::model::Node;
use crate::model::needs::{Needs, Traits};
use crate::model::place::LdsLayout;
use crate::model::walk::Walk;
use crate::pass::memory::{Memory, Pool};
use crate::pass::program::{KernelId, Program};
use hashbrown::HashMap;

const LONGEST_CHAIN: usize = 32;

pub struct Explainer<'a, 'data> {
    program: &'a Program<'a, 'data>,
    walk: Walk,
    /// Demangling is slow, and helpers turn up in many chains.
    described: std::cell::RefCell<HashMap<Node, Function>>,
}

impl<'a, 'data> Explainer<'a, 'data> {
    pub fn new(program: &'a Program<'a, 'data>) -> Self {
        Self { program, walk: Walk::new(program.callees.len()), described: Default::default() }
    }

    /// Its chains start at whichever kernel is nearest.
    pub fn from_all_kernels(program: &'a Program<'a, 'data>) -> Self {
        let mut explainer = Self::new(program);
        explainer.search(program.roots.iter().flatten().copied(), |_| true);
        explainer
    }

    pub fn search_from(&mut self, root: Node) {
        self.search([root], |_| true);
    }

    fn search(&mut self, roots: impl IntoIterator<Item = Node>, may_enter: impl Fn(Node) -> bool) {
        let functions = self.program.directory.function_count();
        self.walk.search(&self.program.callees, roots, |node| {
            may_enter(node).then_some((node < functions).into())
        });
    }

    pub fn nearest(&self, is_wanted: impl Fn(Node) -> bool) -> Option<Node> {
        self.walk.visited.iter().copied().find(|&node| is_wanted(node))
    }

    /// Nearest first, back to the root of the search.
    pub fn callers_of(&self, node: Node) -> impl Iterator<Item = Node> + '_ {
        std::iter::successors(self.walk.caller(node), |&node| self.walk.caller(node))
    }

    /// From the root of the last search to a node that it reached.
    pub fn chain(&self, node: Node) -> Chain {
        let backwards = std::iter::once(node).chain(self.callers_of(node));
        self.abridge(self.walk.root(node), self.walk.depth(node) + 1, backwards)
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
        let length = path.iter().filter(|&&node| node < self.program.directory.function_count()).count();
        self.abridge(path[0], length as u32, path.iter().rev().copied())
    }

    fn describe(&self, node: Node) -> Option<Function> {
        let (object, function) = self.program.directory.function(node)?;
        let mut described = self.described.borrow_mut();
        let description = described.entry(node).or_insert_with(|| Function {
            name: self.program.function_name(object, function),
            object: self.program.inputs.file_name(object),
            indirect: false,
            frame_bytes: function.needs.stack,
        });
        Some(description.clone())
    }

    pub fn causes(&mut self, memory: &Memory, kernel: KernelId) -> Causes {
        let Some(root) = self.program.roots[kernel as usize] else {
            return Causes::default();
        };
        self.search_from(root);
        let total = *self.program.total(root);
        let register = |count: fn(&Needs) -> u32| {
            let function =
                self.nearest(|node| count(&self.program.own_needs[node as usize]) == count(&total))?;
            (count(&total) != 0).then(|| Cause { count: count(&total), chain: self.chain(function) })
        };
        // The last two start searches of their own.
        Causes {
            vgprs: register(|needs| needs.vgprs),
            agprs: register(|needs| needs.agprs),
            sgprs: register(|needs| needs.sgprs),
            lds_variables: self.variables(&memory.lds, kernel),
            named_barriers: self.variables(&memory.barriers, kernel),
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
        let inputs = self.program.inputs;
        let mut users: HashMap<u32, Option<Node>> =
            pool.used_by(kernel).map(|number| (number, None)).collect();
        for &node in self.walk.visited.iter().rev() {
            users.extend(uses.row(node).iter().map(|&number| (number, Some(node))));
        }
        let mut users: Vec<_> = users.into_iter().collect();
        users.sort_unstable();
        let mut variables: Vec<_> = (users.into_iter())
            .map(|(number, user)| {
                let shape = &pool.shapes[number as usize];
                let symbol =
                    self.program.directory.variables[pool.variables[number as usize] as usize].symbol;
                let is_at_base = shape.size == 0 && inputs.options.lds_layout == LdsLayout::Packed;
                Variable {
                    name: inputs.readable(symbol),
                    object: inputs.file_name(symbol.object),
                    address: if is_at_base {
                        pool.placement.ends[kernel as usize]
                    } else {
                        pool.placement.addresses[number as usize]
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
        let program = self.program;
        let is_recursive = |node: Node| {
            node < program.directory.function_count()
                && program
                    .callees
                    .row(node)
                    .iter()
                    .any(|&callee| program.components.of(callee) == program.components.of(node))
        };
        let function = self.nearest(|node| {
            is_recursive(node) || program.own_needs[node as usize].traits.contains(Traits::DYNAMIC_STACK)
        })?;
        let chain = self.chain(function);
        let cycle = is_recursive(function).then(|| {
            let mut path = vec![function];
            self.extend_within_component(&mut path, |node| program.callees.row(node).contains(&function));
            path.push(function);
            self.chain_along(&path)
        });
        Some(DynamicStack { chain, cycle })
    }

    fn deepest_stack(&mut self, root: Node) -> Chain {
        let program = self.program;
        let frame = |node: Node| program.own_needs[node as usize].stack;
        let mut path = vec![root];
        loop {
            let component = program.components.of(path[path.len() - 1]);
            let largest =
                program.components.members.row(component).iter().map(|&node| frame(node)).max().unwrap_or(0);
            self.extend_within_component(&mut path, |node| frame(node) == largest);
            let below = program.total_needs[component as usize].stack - largest;
            if below == 0 {
                return self.chain_along(&path);
            }
            let way_down = |node: Node| {
                let mut callees = program.callees.row(node).iter().copied();
                callees.find(|&callee| {
                    program.components.of(callee) != component && program.total(callee).stack == below
                })
            };
            self.extend_within_component(&mut path, |node| way_down(node).is_some());
            path.extend(way_down(path[path.len() - 1]));
        }
    }

    /// Continues a path, by the shortest way, to a node of the same component.
    fn extend_within_component(&mut self, path: &mut Vec<Node>, is_wanted: impl Fn(Node) -> bool) {
        let (components, start) = (&self.program.components, path[path.len() - 1]);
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
