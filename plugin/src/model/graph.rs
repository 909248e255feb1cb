//! The strongly connected components of the part of a call graph that kernels reach.

use super::rows::Rows;
use super::{NONE, Node};

pub struct Components {
    /// Callees come before their callers.
    pub members: Rows,
    of_node: Vec<u32>,
}

impl Components {
    /// Tarjan's algorithm, with an explicit stack.
    pub fn find(callees: &Rows, roots: impl Iterator<Item = Node>) -> Self {
        struct Frame {
            node: Node,
            next_callee: u32,
            /// The lowest position in `open` that this node's subtree calls back to.
            lowest: u32,
        }
        let mut members = Rows::default();
        let mut of_node = vec![NONE; callees.len()];
        let mut position = vec![NONE; callees.len()];
        let mut open: Vec<Node> = Vec::new();
        let mut frames: Vec<Frame> = Vec::new();

        for root in roots {
            let mut entering = (position[root as usize] == NONE).then_some(root);
            loop {
                if let Some(node) = entering.take() {
                    let lowest = open.len() as u32;
                    position[node as usize] = lowest;
                    open.push(node);
                    frames.push(Frame { node, next_callee: 0, lowest });
                }
                let Some(frame) = frames.last_mut() else { break };
                if let Some(&callee) = callees.row(frame.node).get(frame.next_callee as usize) {
                    frame.next_callee += 1;
                    if position[callee as usize] == NONE {
                        entering = Some(callee);
                    } else if of_node[callee as usize] == NONE {
                        frame.lowest = frame.lowest.min(position[callee as usize]);
                    }
                    continue;
                }
                let (node, lowest) = (frame.node, frame.lowest);
                frames.pop();
                if lowest == position[node as usize] {
                    let component = members.push(open.drain(lowest as usize..));
                    for &member in members.row(component) {
                        of_node[member as usize] = component;
                    }
                } else if let Some(caller) = frames.last_mut() {
                    caller.lowest = caller.lowest.min(lowest);
                }
            }
        }
        Self { members, of_node }
    }

    /// The component of a node that a kernel reaches.
    #[inline]
    pub fn of(&self, node: Node) -> u32 {
        self.of_node[node as usize]
    }

    pub fn is_reached(&self, node: Node) -> bool {
        self.of(node) != NONE
    }

    /// The component at the end of each call that starts in this one. That may be itself.
    #[inline]
    pub fn called_by<'a>(&'a self, component: u32, callees: &'a Rows) -> impl Iterator<Item = u32> + 'a {
        (self.members.row(component).iter())
            .flat_map(|&member| callees.row(member))
            .map(|&callee| self.of(callee))
    }
}
