//! Describes chains of calls, for messages and for the report.

use super::call_graph::CallGraph;
use crate::model::Node;
use crate::model::routes::LONGEST_SHOWN;
use crate::model::walk::{self, Reached};
use crate::schema::{Chain, Function};
use hashbrown::HashMap;

/// Turns paths of nodes into chains of named functions.
pub struct Explainer<'a, 'data> {
    graph: &'a CallGraph<'a, 'data>,
    /// Demangling is slow, and helpers turn up in many chains. A junction has `None`.
    described: HashMap<Node, Option<Function>>,
}

/// The shortest paths that one search has found. Describing one takes constant time, however long it is.
pub struct Paths {
    reached: Reached<Node>,
    /// For each node: the root of its path, and the number of functions on that.
    outlines: HashMap<Node, (Node, u32)>,
}

impl Paths {
    pub fn new(graph: &CallGraph, reached: Reached<Node>) -> Self {
        let mut outlines = HashMap::with_capacity(reached.nodes.len());
        for &node in &reached.nodes {
            let (root, length) = reached.predecessor(node).map_or((node, 0), |caller| outlines[&caller]);
            outlines.insert(node, (root, length + u32::from(graph.program.definitions.is_function(node))));
        }
        Self { reached, outlines }
    }
}

/// Gives the chain to any reached node from its nearest kernel. It searches only when it is first called.
pub fn chains_from_kernels(graph: &CallGraph) -> impl FnMut(Node) -> Chain {
    let mut explainer = Explainer::new(graph);
    let mut paths = None;
    move |node| {
        let paths = paths.get_or_insert_with(|| {
            let kernels = graph.kernel_nodes().map(|(_, kernel)| kernel);
            Paths::new(graph, walk::reachable(kernels, |caller| graph.callees_of(caller)))
        });
        explainer.chain_to(paths, node)
    }
}

impl<'a, 'data> Explainer<'a, 'data> {
    pub fn new(graph: &'a CallGraph<'a, 'data>) -> Self {
        Self { graph, described: HashMap::new() }
    }

    /// `path` is not empty.
    pub fn chain(&mut self, path: &[Node]) -> Chain {
        let definitions = &self.graph.program.definitions;
        let length = path.iter().filter(|&&node| definitions.is_function(node)).count();
        self.chain_ending(path[0], length as u32, path)
    }

    /// `node` is one that the search has reached.
    pub fn chain_to(&mut self, paths: &Paths, node: Node) -> Chain {
        let (root, length) = paths.outlines[&node];
        let backwards = std::iter::successors(Some(node), |&callee| paths.reached.predecessor(callee));
        self.abridge(root, length, backwards)
    }

    /// For a path of `length` functions from `first`. `end` is at least as much of its end as is shown.
    pub fn chain_ending(&mut self, first: Node, length: u32, end: &[Node]) -> Chain {
        self.abridge(first, length, end.iter().copied().rev())
    }

    /// Keeps the first function and the last few.
    fn abridge(&mut self, first: Node, length: u32, backwards: impl Iterator<Item = Node>) -> Chain {
        let mut functions: Vec<Function> = Vec::new();
        for node in backwards {
            let Some(function) = self.describe(node) else {
                if let Some(callee) = functions.last_mut() {
                    callee.indirect = true;
                }
                continue;
            };
            if functions.len() == LONGEST_SHOWN as usize - 1 {
                functions.extend(self.describe(first));
                break;
            }
            functions.push(function);
        }
        functions.reverse();
        Chain { omitted: length - functions.len() as u32, functions }
    }

    fn describe(&mut self, node: Node) -> Option<Function> {
        let graph = self.graph;
        let describe = || {
            let (name, object) = graph.program.describe(node)?;
            Some(Function { name, object, indirect: false, frame_bytes: graph.own_needs[node].stack })
        };
        self.described.entry(node).or_insert_with(describe).clone()
    }
}
