//! Finds the first reason, if there is one, why the program has to be compiled as one unit.

use super::Resolver;
use crate::base::text::text;
use crate::bitcode::program::graph::{Demand, ModuleId, NodeId};
use crate::bitcode::program::summary::{Kind, SymbolIndex};
use libwild::hook::Definition;

impl Resolver<'_, '_, '_> {
    /// Also keeps the definitions that inline assembly or the code generator will ask for by name.
    pub(super) fn note_whole_program(&mut self) {
        for (module, contents) in self.graph.modules.clone().with_ids() {
            let source = contents.source();
            if let Some(what) = &contents.summary.unknown_ir {
                self.graph.unknown_ir.get_or_insert(format!("{source} has {what}"));
            }
            let mut reason = contents.summary.needs_whole_program.clone();
            for name in &contents.summary.names_in_assembly {
                if let Some(node) = self.named_in(module, name) {
                    self.graph.nodes[node].demand |= Demand::USED;
                    reason = Some(format!("names '{}' in inline assembly", text(name)));
                }
            }
            if let Some(reason) = reason {
                self.graph.needs_whole_program.get_or_insert(format!("{source} {reason}"));
            }
        }
        self.note_opencl_printf();
    }

    /// The definition in bitcode that a name means in a module.
    fn named_in(&self, module: ModuleId, name: &[u8]) -> Option<NodeId> {
        let symbols = &self.graph.modules[module].summary.symbols;
        if let Some(index) = symbols.iter().position(|symbol| symbol.name == name && symbol.is_local()) {
            return Some(self.graph.node(module, index as SymbolIndex));
        }
        let Definition::Object(global) = self.link.lookup(name)? else { return None };
        self.node_of(global)
    }

    /// LLVM turns OpenCL's printf into calls of `__printf_alloc` only as it generates code, and numbers the formats
    /// from 1 in each module.
    fn note_opencl_printf(&mut self) {
        let is_undefined_printf = |&id: &NodeId| {
            let node = &self.graph.nodes[id];
            node.symbol.name == b"printf"
                && node.symbol.kind == Kind::Function
                && node.referent.node().is_none()
        };
        let Some(printf) = self.graph.nodes.ids().find(is_undefined_printf) else { return };
        let reason = format!("{} uses OpenCL's printf", self.graph.source(printf));
        self.graph.needs_whole_program.get_or_insert(reason);
        for node in self.graph.nodes.iter_mut() {
            if node.prevails && node.symbol.name == b"__printf_alloc" {
                node.demand |= Demand::USED;
            }
        }
    }
}
