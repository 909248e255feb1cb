//! Gathers the description of each global or static variable, so that any unit can be given it.
//!
//! A description is a `DIGlobalVariable`, and the nodes that say where it is. Each of those is in a list, or
//! attached to the symbol that stores the variable, or both. A variable that the optimiser has split up has
//! several such symbols, and one that it has removed has none. There are two forms:
//!
//! | form        | place                        | list                     | attachment                   |
//! |-------------|------------------------------|--------------------------|------------------------------|
//! | LLVM's      | `DIGlobalVariableExpression` | a compile unit's globals | `!dbg`: the place itself     |
//! | AMD's older | `DILifetime`                 | `llvm.dbg.retainedNodes` | `!dbg.def`: one of its parts |

use super::Splitter;
use crate::bitcode::program::debug::DebugVariable;
use crate::bitcode::text::hash::LocalsByFunction;
use crate::bitcode::text::{FragmentIndex, Place, VariableText};
use hashbrown::{HashMap, HashSet};

impl Splitter<'_> {
    pub(super) fn add_variables(&mut self, locals: &mut LocalsByFunction) {
        let outline = self.outline;
        let imported = self.imported_with_code();

        // Find the variables. `owners` gives the variable for each node that can be listed or attached.
        let mut positions = HashMap::new();
        let mut owners = HashMap::new();
        for (place, node) in outline.all_nodes() {
            let variable = match node.class {
                b"DIGlobalVariableExpression" => outline.child(place, "var"),
                b"DILifetime" => outline.child(place, "object"),
                _ => None,
            };
            let Some(variable) = variable.filter(|&node| outline.node(node).class == b"DIGlobalVariable")
            else {
                continue;
            };
            let position = *positions.entry(variable).or_insert_with(|| {
                let position = self.module.variables.len();
                self.add_variable(variable, imported.contains(&variable));
                if let Some(function) = outline.enclosing_function(variable) {
                    locals.entry(function).or_default().variables.push(position as u32);
                }
                position
            });
            owners.insert(place, position);
            let parts = self.module.children(place).filter(|&part| outline.node(part).class == b"DIFragment");
            owners.extend(parts.map(|part| (part, position)));
        }

        // Note which of their nodes are in which list.
        let mut lists = Vec::new();
        for (position, unit) in self.module.compile_units.iter().enumerate() {
            lists.extend(
                outline.child(unit.node, "globals").map(|tuple| (Some(position), outline.node(tuple))),
            );
        }
        let lifetimes = outline.named_metadata.iter().filter(|(name, _)| *name == b"!llvm.dbg.retainedNodes");
        lists.extend(lifetimes.map(|&(_, tuple)| (None, tuple)));
        for (compile_unit, tuple) in lists {
            for place in outline.operands(tuple) {
                let Some(&position) = owners.get(&place) else {
                    self.note_unknown("a list of variables with something else in it".into());
                    continue;
                };
                self.module.variables[position].compile_unit = compile_unit;
                self.module.variables[position].listed.push(place);
            }
        }

        for (symbol, node) in &self.attachments {
            // LLVM can remove a lifetime, and leave its part attached.
            let Some(&position) = owners.get(node) else { continue };
            self.summary.debug.variables[position].storage.push(*symbol);
            self.module.variables[position].attached.push(*node);
        }
    }

    fn imported_with_code(&self) -> HashSet<FragmentIndex> {
        let items = self.module.compile_units.iter().flat_map(|unit| &unit.listed);
        let with_code = items.filter(|item| item.place == Place::WithCode);
        with_code.filter_map(|item| self.outline.child(item.node, "entity")).collect()
    }

    fn add_variable(&mut self, variable: FragmentIndex, is_imported: bool) {
        let node = self.outline.node(variable);
        let is_in_function = self.outline.enclosing_function(variable).is_some();
        let name = node.field("name").filter(|_| !is_in_function);
        self.module.variables.push(VariableText { node: variable, ..VariableText::default() });
        self.summary.debug.variables.push(DebugVariable {
            name: name.map(|name| self.outline.qualified_name(name, variable)),
            is_in_function,
            is_static: node.has("isLocal", "true"),
            goes_with_code: is_imported || self.outline.is_in_anonymous_namespace(variable),
            ..DebugVariable::default()
        });
    }
}
