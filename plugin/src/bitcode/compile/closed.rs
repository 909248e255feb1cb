//! The call graph of a closed unit, as LLVM has compiled it.
//!
//! LLVM adds up a kernel's stack along direct calls, but counts nothing for a call through a pointer. It
//! leaves that to the runtime's dynamic stack, which is 1 KiB by default. A closed unit has every possible
//! callee, so the stacks are added up again here, by the rules of the pass.

use crate::base::ids::{Id as _, IdVec};
use crate::bitcode::llvm::protocol::FunctionFacts;
use crate::model::graph::{ComponentId, Components};
use crate::model::needs::{self, Needs};
use crate::model::{Callees, Node};

pub struct ClosedGraph<'a> {
    /// The nodes are these, and then a junction that stands for any call through a pointer.
    functions: &'a [FunctionFacts],
    callees: Callees,
    components: Components<Node>,
    totals: IdVec<ComponentId, Needs>,
}

impl<'a> ClosedGraph<'a> {
    pub fn new(functions: &'a [FunctionFacts]) -> Self {
        let (junction, mut callees) = (Node::new(functions.len()), Callees::default());
        for function in functions {
            let direct = function.callees.iter().map(|&it| Node::new(it as usize));
            callees.push(direct.chain(function.calls_by_pointer.then_some(junction)));
        }
        // Constructors are only listed, and so is a function whose address inline assembly takes.
        let is_target = |it: &FunctionFacts| {
            it.is_defined && !it.is_kernel && (it.is_address_taken || it.is_listed || !it.is_local)
        };
        callees.push((0..functions.len()).filter(|&it| is_target(&functions[it])).map(Node::new));
        let frames = functions.iter().map(|it| it.frame_bytes + it.frame_padding).chain([0]);
        let own: IdVec<Node, _> = frames.map(|stack| Needs { stack, ..Needs::default() }).collect();
        let components = Components::find(&callees, own.ids());
        let totals = needs::propagate(&own, &callees, &components);
        Self { functions, callees, components, totals }
    }

    pub fn kernels(&self) -> impl Iterator<Item = (Node, &'a FunctionFacts)> + use<'a> {
        Node::up_to(self.functions.len()).zip(self.functions).filter(|(_, it)| it.is_kernel && it.is_defined)
    }

    /// `None` for the junction.
    pub fn function(&self, node: Node) -> Option<&'a FunctionFacts> {
        self.functions.get(node.index())
    }

    pub fn stack(&self, node: Node) -> u64 {
        self.totals[self.components.of(node)].stack
    }

    pub fn reached_from(&self, kernel: Node) -> Vec<Node> {
        let mut reached = Vec::new();
        self.path_to(kernel, |node| {
            reached.push(node);
            false
        });
        reached
    }

    pub fn is_recursive(&self, node: Node) -> bool {
        self.callees.row(node).iter().any(|&it| self.components.of(it) == self.components.of(node))
    }

    /// The shortest way from a function back to itself.
    pub fn cycle_through(&self, node: Node) -> Option<Vec<Node>> {
        let mut path = self.path_to(node, |it| self.callees.row(it).contains(&node))?;
        path.push(node);
        Some(path)
    }

    /// The shortest path from a kernel to a node that is wanted.
    pub fn path_to(&self, kernel: Node, mut is_wanted: impl FnMut(Node) -> bool) -> Option<Vec<Node>> {
        let mut callers: hashbrown::HashMap<Node, Option<Node>> = [(kernel, None)].into();
        let (mut queue, mut next) = (vec![kernel], 0);
        while let Some(&node) = queue.get(next) {
            if is_wanted(node) {
                let mut path: Vec<_> = std::iter::successors(Some(node), |it| callers[it]).collect();
                path.reverse();
                return Some(path);
            }
            next += 1;
            for &callee in self.callees.row(node) {
                callers.entry(callee).or_insert_with(|| {
                    queue.push(callee);
                    Some(node)
                });
            }
        }
        None
    }

    /// The path that needs the most stack. Of a cycle, it has the way to the largest frame.
    pub fn deepest_path(&self, kernel: Node) -> Vec<Node> {
        let frame = |node: Node| self.function(node).map_or(0, |it| it.frame_bytes);
        let mut path = vec![kernel];
        loop {
            let component = self.components.of(path[path.len() - 1]);
            let members = self.components.members.row(component);
            let largest = members.iter().copied().max_by_key(|&it| frame(it));
            let below = members
                .iter()
                .flat_map(|&it| self.callees.row(it))
                .copied()
                .filter(|&it| self.components.of(it) != component);
            let deepest = below.max_by_key(|&it| self.stack(it)).filter(|&it| self.stack(it) != 0);
            for goal in largest.into_iter().chain(deepest) {
                let way = self.path_to(path[path.len() - 1], |it| it == goal);
                path.extend(way.into_iter().flatten().skip(1));
            }
            if deepest.is_none() {
                return path;
            }
        }
    }
}
