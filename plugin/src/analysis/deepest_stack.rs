//! Finds the chain of calls behind each kernel's stack size, for all kernels at once.
//!
//! The chain goes from one component of the call graph to the next. In each it takes three legs: to the
//! frames that the component counts for, through them, and on to the call that needs the most stack. Unless
//! the component is a cycle, all three are the same node.

use super::call_graph::CallGraph;
use super::explain::Explainer;
use crate::base::ids::IdVec;
use crate::model::graph::ComponentId;
use crate::model::routes::{LONGEST_SHOWN, Routes, TwoWayGraph};
use crate::model::{Node, walk};
use crate::schema::Chain;
use hashbrown::HashMap;

pub struct DeepestStacks<'a, 'data> {
    graph: &'a CallGraph<'a, 'data>,
    /// These two stay within a component.
    to_counted_frames: Routes,
    to_deepest_call: Routes,
    /// For each cycle that counts for more than one frame: the path through them.
    through_counted_frames: HashMap<ComponentId, Vec<Node>>,
    descents: IdVec<Node, Option<Descent>>,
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

impl<'a, 'data> DeepestStacks<'a, 'data> {
    pub fn new(graph: &'a CallGraph<'a, 'data>, two_way: &TwoWayGraph) -> Self {
        let components = &graph.components;
        let count_functions =
            |path: &[Node]| path.iter().filter(|&&node| node < two_way.first_junction).count() as u32;

        // Find what each component counts for.
        let mut counted_bytes = IdVec::<ComponentId, u64>::default();
        let mut through_counted_frames = HashMap::new();
        let mut lengths_through = HashMap::new();
        for (component, _) in components.members.iter() {
            let counted = graph.counted_frames(component);
            counted_bytes.push(counted.bytes);
            if counted.nodes.len() > 1 {
                let path = connect(graph, &counted.nodes);
                lengths_through.insert(component, count_functions(&path[1..]));
                through_counted_frames.insert(component, path);
            }
        }

        // Find the ways within each component.
        let starts_counted_frames = |node: Node| match through_counted_frames.get(&components.of(node)) {
            Some(path) => path[0] == node,
            None => graph.own_needs[node].stack == counted_bytes[components.of(node)],
        };
        let deepest_callee = |node: Node| {
            let below = graph.total(node).stack - counted_bytes[components.of(node)];
            graph.callees_of(node).find(|&callee| {
                below != 0 && graph.total(callee).stack == below && !graph.are_in_one_component(node, callee)
            })
        };
        let routes_to = |is_goal: &(dyn Fn(Node) -> bool + Sync)| {
            let goals = graph.reached_nodes().filter(|&node| is_goal(node));
            Routes::new(two_way, goals, |caller, callee| graph.are_in_one_component(caller, callee))
        };
        let (to_counted_frames, to_deepest_call) = rayon::join(
            || routes_to(&starts_counted_frames),
            || routes_to(&|node| deepest_callee(node).is_some()),
        );

        // Join them, callees first.
        let mut descents = IdVec::<Node, Option<Descent>>::filled(graph.callees.len(), None);
        for node in graph.reached_nodes() {
            let Some(first_leg) = to_counted_frames.from(node) else { continue };
            let mut length = first_leg.length;
            let mut last_counted = first_leg.goal;
            if let Some(path) = through_counted_frames.get(&components.of(node)) {
                length += lengths_through[&components.of(node)];
                last_counted = path[path.len() - 1];
            }
            let mut descent = Descent { below: None, length, shortcut: node };
            if let Some(last_leg) = to_deepest_call.from(last_counted) {
                descent.length += last_leg.length - count_functions(&[last_counted]);
                descent.below = deepest_callee(last_leg.goal);
            }
            if let Some(rest) = descent.below.and_then(|callee| descents[callee]) {
                descent.length += rest.length;
                if rest.length >= LONGEST_SHOWN {
                    descent.shortcut = rest.shortcut;
                }
            }
            descents[node] = Some(descent);
        }
        Self { graph, to_counted_frames, to_deepest_call, through_counted_frames, descents }
    }

    /// Absent if the kernel needs no stack.
    pub fn chain(&self, explainer: &mut Explainer, kernel: Node) -> Option<Chain> {
        if self.graph.total(kernel).stack == 0 {
            return None;
        }
        let descent = self.descents[kernel]?;
        let mut end = Vec::new();
        let mut next = Some(descent.shortcut);
        while let Some(entry) = next {
            end.extend(self.to_counted_frames.path(entry));
            if let Some(path) = self.through_counted_frames.get(&self.graph.components.of(entry)) {
                end.extend(&path[1..]);
            }
            end.extend(self.to_deepest_call.path(end[end.len() - 1]).skip(1));
            next = self.descents[entry]?.below;
        }
        Some(explainer.chain_ending(kernel, descent.length, &end))
    }
}

/// A path that visits some nodes of one component in their order.
fn connect(graph: &CallGraph, waypoints: &[Node]) -> Vec<Node> {
    let mut path = vec![waypoints[0]];
    for leg in waypoints.windows(2) {
        let inside = |caller| {
            graph.callees_of(caller).filter(move |&callee| graph.are_in_one_component(caller, callee))
        };
        let steps = walk::shortest_path([leg[0]], inside, |node| node == leg[1]);
        path.extend(steps.into_iter().flatten().skip(1));
    }
    path
}
