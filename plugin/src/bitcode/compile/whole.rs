//! The whole program as one unit that LLVM's own linker joins, with none of our text in between.
//!
//! That is `--split=none`, and the route of any program that cannot be cut. LLVM's linker would choose among
//! definitions by rules of its own, and knows nothing of objects and options. So this tells a worker, for each
//! symbol, what wild has resolved, as ld.lld tells its LTO. Only symbol tables are read here, and no references.

use crate::bitcode::llvm::protocol::{LinkedModule, Resolved, Scope};
use crate::bitcode::program::graph::{Demand, Graph, ModuleId, NodeId, Referent};
use crate::bitcode::program::summary::Kind;
use hashbrown::HashMap;
use serde::Serialize;

/// The modules of the link in order, each with what is to become of its symbols.
pub fn modules<'a>(graph: &'a Graph, is_open: bool) -> Vec<LinkedModule<'a>> {
    let resolver = Resolver::new(graph, is_open);
    let mut modules = Vec::new();
    for (id, module) in graph.modules.with_ids() {
        modules.push(LinkedModule { bitcode: &module.bitcode, symbols: resolver.symbols_of(id) });
    }
    modules
}

/// Covers all that `modules` gives.
pub fn key(graph: &Graph, is_open: bool) -> impl Serialize + use<> {
    let resolver = Resolver::new(graph, is_open);
    let mut modules = Vec::new();
    for (id, module) in graph.modules.with_ids() {
        modules.push((*module.hash.as_bytes(), resolver.symbols_of(id)));
    }
    modules
}

struct Resolver<'a> {
    graph: &'a Graph<'a>,
    is_open: bool,
    prevailing: HashMap<&'a [u8], NodeId>,
}

impl<'a> Resolver<'a> {
    fn new(graph: &'a Graph, is_open: bool) -> Self {
        let mut prevailing = HashMap::new();
        for (id, node) in graph.nodes.with_ids().filter(|(_, node)| node.prevails) {
            prevailing.insert(&node.symbol.name[..], id);
        }
        Self { graph, is_open, prevailing }
    }

    fn symbols_of(&self, module: ModuleId) -> Vec<Resolved> {
        let count = self.graph.modules[module].summary.symbols.len() as u32;
        (0..count).map(|index| self.resolve(self.graph.node(module, index))).collect()
    }

    fn resolve(&self, id: NodeId) -> Resolved {
        let node = &self.graph.nodes[id];
        if node.prevails {
            return Resolved::Prevailing {
                scope: self.scope(id),
                used_as: self.other_name(id),
                common_alignment: node.common_alignment,
            };
        }
        // Besides a local symbol, this is an `available_externally` body that has no other definition.
        if node.symbol.body.is_some() && (node.symbol.is_local() || node.referent == Referent::Node(id)) {
            // An open unit's LDS gets a global symbol, which must not meet another file's.
            let needs_unique_name = self.is_open && node.symbol.kind == Kind::Lds;
            return Resolved::Local {
                new_name: needs_unique_name.then(|| self.graph.unique_name(id)),
                is_kept: node.symbol.kind == Kind::Kernel || node.demand.contains(Demand::USED),
            };
        }
        Resolved::Elsewhere { used_as: self.other_name(id) }
    }

    fn scope(&self, id: NodeId) -> Scope {
        let node = &self.graph.nodes[id];
        let original = Scope::Original { is_in_comdat: node.symbol.is_in_comdat };
        match node.symbol.kind {
            Kind::Kernel => original,
            Kind::Lds if self.graph.is_partial => Scope::Original { is_in_comdat: false },
            Kind::Lds if self.is_open && node.demand.contains(Demand::BY_OBJECT) => Scope::Hidden,
            Kind::Lds if self.is_open => Scope::Internal,
            _ if node.demand.is_empty() && !node.is_external_in_clang => Scope::Internal,
            _ => original,
        }
    }

    /// The name that uses of a global symbol mean, where `--wrap` or `--defsym` makes that another than its own.
    fn other_name(&self, id: NodeId) -> Option<Vec<u8>> {
        let node = &self.graph.nodes[id];
        let name = match node.referent {
            Referent::Outside(outside) => &self.graph.outside[outside].name,
            Referent::Node(definition) => {
                // The graph looks through aliases, and what is behind one may have no global name.
                let stands_for_it =
                    |other: NodeId| other == definition || self.graph.base(other) == definition;
                let namesake = self.prevailing.get(&node.symbol.name[..]).copied();
                let named = namesake
                    .filter(|&namesake| stands_for_it(namesake))
                    .or(self.graph.nodes[definition].prevails.then_some(definition))
                    .or_else(|| {
                        self.prevailing.values().copied().filter(|&other| stands_for_it(other)).min()
                    })?;
                &self.graph.nodes[named].symbol.name
            }
        };
        (*name != node.symbol.name).then(|| name.clone())
    }
}
