//! Units in words: their names for messages, and the whole plan for `--save-temps`.

use super::live::is_code;
use super::unit::{Linking, Reason, Unit};
use crate::base::options::Options;
use crate::base::text::printable;
use crate::bitcode::program::graph::{Graph, NodeId};
use crate::bitcode::program::recipe::Role;
use crate::bitcode::program::summary::Kind;
use std::collections::BTreeSet;

fn name(graph: &Graph, node: NodeId, options: &Options) -> String {
    options.short_name(&graph.nodes[node].symbol.name)
}

impl Unit {
    /// The source file that it is known by.
    pub fn source<'a>(&self, graph: &Graph<'a>) -> &'a str {
        self.roots
            .first()
            .map_or_else(|| graph.modules[self.position].source(), |(root, _)| graph.source(*root))
    }

    /// Such as `a.hip (solve and 2 more)`.
    pub fn label(&self, graph: &Graph, options: &Options) -> String {
        let functions = self.roots.iter().filter(|(root, work)| is_code(graph, *root) && *work != 0).count();
        let contents = match self.roots.first() {
            Some(&(root, _)) if functions == 1 => name(graph, root, options),
            Some(&(root, _)) if functions > 1 => {
                format!("{} and {} more", name(graph, root, options), functions - 1)
            }
            _ => {
                let is_debug_info = |(root, _): &(NodeId, u64)| graph.kind(*root) == Kind::DebugInfo;
                let what = if self.roots.iter().all(is_debug_info) {
                    "debug information"
                } else {
                    "global variables"
                };
                let modules: BTreeSet<_> =
                    self.roots.iter().map(|(root, _)| graph.nodes[*root].module).collect();
                match modules.len().max(1) {
                    1 => what.into(),
                    files => format!("{what} of {files} files"),
                }
            }
        };
        format!("{} ({contents})", self.source(graph))
    }
}

impl Reason {
    /// A clause about the unit.
    pub fn describe(self, graph: &Graph, options: &Options) -> String {
        let name = |node| name(graph, node, options);
        match self {
            Self::IsCalled(node) => format!("other units call '{}'", name(node)),
            Self::IsCalledByObject(node) => format!("an object can call '{}'", name(node)),
            Self::IsPointedTo(node) => format!("'{}' can be called through a pointer", name(node)),
            Self::Calls(node) => format!("it calls '{}', which may not be imported", name(node)),
            Self::CallsByPointer(node) => format!("'{}' calls through a pointer", name(node)),
            Self::UsesObject(node) => format!("it shares '{}' with an object", name(node)),
            Self::UsesDynamicLds(node) => {
                format!("this LLVM may not find the dynamic LDS of '{}'", name(node))
            }
            Self::LargeCallees(node) => {
                format!("'{}' calls large functions that take seconds to compile", name(node))
            }
        }
    }
}

pub fn dump(graph: &Graph, units: &[Unit], options: &Options) -> String {
    let mut lines = Vec::new();
    for (number, unit) in units.iter().enumerate() {
        lines.push(format!("unit {number}: {}", unit.label(graph, options)));
        lines.push(match unit.linking {
            Linking::Closed | Linking::Merged | Linking::Trial => "  closed".into(),
            Linking::Open(reason) => format!("  open, because {}", reason.describe(graph, options)),
        });
        lines.push(format!("  about {} instructions", unit.work));
        for (entry, symbol) in unit.entries.iter().zip(&unit.recipe.symbols) {
            let role = match symbol.role {
                Role::Private => "private",
                Role::Hidden => "shared",
                Role::Original { .. } | Role::ExportedIfUsed => "exported",
                Role::Imported(_) => "imported",
                Role::Lds { .. } => "LDS",
                Role::Declared(_) | Role::Described(_) => "declared",
            };
            let node = &graph.nodes[entry.node];
            lines.push(format!(
                "  {role:9}{} ({})",
                options.readable(&node.symbol.name),
                graph.source(entry.node)
            ));
        }
    }
    lines.iter().map(|line| format!("{}\n", printable(line))).collect()
}
