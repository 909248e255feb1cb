//! The strongly connected components of the part of a graph that some roots reach.
//!
//! If `a` calls `b`, and `b` and `c` call each other, the components are `{b, c}` and then `{a}`.
//! With callees first, anything that adds up along calls takes one pass. This is Tarjan's algorithm
//! with an explicit stack, in time linear in the nodes and edges that are reached.

use super::rows::Rows;
use crate::base::ids::{Id, IdVec, ids};

ids! {
    pub struct ComponentId;
}

pub struct Components<Node> {
    /// Callees come before their callers.
    pub members: Rows<ComponentId, Node>,
    of_node: IdVec<Node, Option<ComponentId>>,
}

impl<Node: Id> Components<Node> {
    pub fn find(callees: &Rows<Node, Node>, roots: impl Iterator<Item = Node>) -> Self {
        struct Frame<Node> {
            node: Node,
            next_callee: u32,
            /// The lowest position in `open` that this node's subtree calls back to.
            lowest: u32,
        }
        let mut members = Rows::default();
        let mut of_node = IdVec::filled(callees.len(), None);
        // Positions count from one, and zero marks a node that has not been entered.
        let mut position = IdVec::<Node, u32>::filled(callees.len(), 0);
        let mut open: Vec<Node> = Vec::new();
        let mut frames: Vec<Frame<Node>> = Vec::new();

        for root in roots {
            let mut entering = (position[root] == 0).then_some(root);
            loop {
                // Enter a node, or go on with the next callee of the innermost one.
                if let Some(node) = entering.take() {
                    open.push(node);
                    position[node] = open.len() as u32;
                    frames.push(Frame { node, next_callee: 0, lowest: position[node] });
                }
                let Some(frame) = frames.last_mut() else { break };
                if let Some(&callee) = callees.row(frame.node).get(frame.next_callee as usize) {
                    frame.next_callee += 1;
                    if position[callee] == 0 {
                        entering = Some(callee);
                    } else if of_node[callee].is_none() {
                        frame.lowest = frame.lowest.min(position[callee]);
                    }
                    continue;
                }

                // Leave the node. If nothing below it calls back above it, it closes a component.
                let node = frame.node;
                let lowest = frame.lowest;
                frames.pop();
                if lowest == position[node] {
                    let component = members.push(open.drain(lowest as usize - 1..));
                    for &member in members.row(component) {
                        of_node[member] = Some(component);
                    }
                } else if let Some(caller) = frames.last_mut() {
                    caller.lowest = caller.lowest.min(lowest);
                }
            }
        }
        Self { members, of_node }
    }

    /// The component of a node that a root reaches.
    #[inline]
    pub fn of(&self, node: Node) -> ComponentId {
        self.of_node[node].expect("a root reaches the node")
    }

    pub fn is_reached(&self, node: Node) -> bool {
        self.of_node[node].is_some()
    }

    /// The component at the end of each call that starts in this one. That may be itself.
    #[inline]
    pub fn called_by<'a>(
        &'a self,
        component: ComponentId,
        callees: &'a Rows<Node, Node>,
    ) -> impl Iterator<Item = ComponentId> + 'a {
        self.members
            .row(component)
            .iter()
            .flat_map(|&member| callees.row(member))
            .map(|&callee| self.of(callee))
    }
}
