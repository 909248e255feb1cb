//! Writes what no definition leads to: named metadata, flags, the lists of each compile unit, and the
//! descriptions of variables.

use super::{Identity, Origin, TextWriter, append};
use crate::bitcode::program::debug::DescribedVariable;
use crate::bitcode::program::recipe::{DESCRIBED_ELSEWHERE, text_name};
use crate::bitcode::text::{Flag, Listed, Place, VariableText};
use hashbrown::{HashMap, HashSet};
use std::collections::BTreeMap;
use std::io::Write as _;

// `ModFlagBehavior`
const OVERRIDE: u64 = 4;
const MAX: u64 = 7;
const MIN: u64 = 8;

/// By name: the numbers of the nodes in each list.
type Lists<'a> = BTreeMap<&'a str, Vec<usize>>;

impl<'a> TextWriter<'a> {
    fn variable_text(&self, variable: &DescribedVariable) -> (usize, &'a VariableText) {
        let part = self.part(variable.module);
        (part, &self.texts[part].variables[variable.index as usize])
    }

    /// By position among the unit's symbols: the text that attaches the descriptions to it.
    pub(super) fn attach_descriptions(&mut self) -> HashMap<usize, Vec<u8>> {
        let mut attachments = HashMap::<usize, Vec<u8>>::new();
        let mut lifetime_parts = HashMap::new();
        for variable in &self.unit.described.variables {
            let (part, text) = self.variable_text(variable);
            for (&fragment, position) in text.attached.iter().zip(&variable.storage) {
                let Some(position) = position.map(|position| position as usize) else { continue };
                let origin = Origin { part, fragment };
                self.attached_to.insert(origin, position);
                let attachment = attachments.entry(position).or_default();
                if !self.texts[part].bytes(fragment).ends_with(b"!DIFragment()") {
                    append!(attachment, ", !dbg !{}", self.number(origin));
                } else if let Some(&shared) = lifetime_parts.get(&position) {
                    // A symbol can have only one of these, so all files' lifetimes share it.
                    self.numbers.insert(Identity::Origin(origin), shared);
                } else {
                    let number = self.number(origin);
                    lifetime_parts.insert(position, number);
                    append!(attachment, ", !dbg.def !{number}");
                }
            }
        }
        attachments
    }

    /// Also writes all the fragments that are pending, since any of those can lead to another compile unit.
    pub(super) fn write_lists(&mut self, out: &mut Vec<u8>) {
        let mut lists = self.named_metadata();
        lists.insert("!llvm.module.flags", self.flags());

        let homes = self.unit.debug_info.iter().map(|&node| self.graph.nodes[node].module);
        for part in homes.map(|module| self.part(module)).collect::<Vec<_>>() {
            for unit in &self.texts[part].compile_units {
                self.number(Origin { part, fragment: unit.node });
            }
        }
        for variable in &self.unit.described.variables {
            let (part, text) = self.variable_text(variable);
            if let Some(unit) = self.texts[part].compile_units.get(text.compile_unit.unwrap_or(0)) {
                self.number(Origin { part, fragment: unit.node });
            }
            for &fragment in text.listed.iter().filter(|_| text.compile_unit.is_none()) {
                lists
                    .entry("!llvm.dbg.retainedNodes")
                    .or_default()
                    .push(self.number(Origin { part, fragment }));
            }
        }
        self.write_pending();
        if !self.compile_units.is_empty() {
            lists.insert("!llvm.dbg.cu", std::mem::take(&mut self.compile_units));
        }

        // The operands of named metadata cannot be in line.
        for (number, (position, name)) in (self.numbers.len()..).zip(&self.unit.described.aliases) {
            let position = *position as usize;
            let space = self.symbol_text(self.unit.entries[position].node).address_space;
            let name: String = name.iter().map(|byte| format!("\\{byte:02X}")).collect();
            append!(out, "!{number} = !{{ptr addrspace({space}) @{}, !\"{name}\"}}\n", text_name(position));
            lists.entry(DESCRIBED_ELSEWHERE).or_default().push(number);
        }
        for (name, nodes) in lists {
            append!(out, "{name} = {}\n", tuple(&nodes));
        }
    }

    /// Whether an item of a module's list belongs in this unit.
    fn has_place_for(&self, part: usize, item: &Listed) -> bool {
        let module = self.unit.modules[part];
        match item.place {
            Place::Everywhere => true,
            Place::WithCode => self.unit.described.scopes.binary_search(&module).is_ok(),
            Place::AtHome => self.unit.debug_info.iter().any(|&node| self.graph.nodes[node].module == module),
            Place::WithSymbol(symbol) => self.positions.contains_key(&self.graph.node(module, symbol)),
        }
    }

    fn named_metadata(&mut self) -> Lists<'a> {
        let mut lists = Lists::new();
        let mut seen = HashSet::new();
        for (part, text) in self.texts.iter().enumerate() {
            for item in &text.listed {
                // Most files have the same `llvm.ident`.
                let is_repeated = item.place == Place::Everywhere
                    && !seen.insert((&item.list, text.fragment(item.node).hash));
                if !is_repeated && self.has_place_for(part, item) {
                    lists
                        .entry(&item.list)
                        .or_default()
                        .push(self.number(Origin { part, fragment: item.node }));
                }
            }
        }
        lists
    }

    fn flags(&mut self) -> Vec<usize> {
        let mut winners = Vec::<(usize, &Flag)>::new();
        for (part, text) in self.texts.iter().enumerate() {
            for flag in &text.flags {
                match winners.iter_mut().find(|(_, earlier)| earlier.key == flag.key) {
                    None => winners.push((part, flag)),
                    Some(earlier) if replaces(flag, earlier.1) => *earlier = (part, flag),
                    Some(_) => {}
                }
            }
        }
        winners.into_iter().map(|(part, flag)| self.number(Origin { part, fragment: flag.node })).collect()
    }

    /// Adds its lists, and its closing parenthesis.
    pub(super) fn finish_compile_unit(&mut self, line: &mut Vec<u8>, origin: Origin) {
        let part = origin.part;
        let module = self.unit.modules[part];
        let all = &self.texts[part].compile_units;
        let position = all.iter().position(|unit| unit.node == origin.fragment).expect("each one is listed");

        let mut lists = Lists::new();
        for item in &all[position].listed {
            if self.has_place_for(part, item) {
                lists.entry(&item.list).or_default().push(self.number(Origin { part, fragment: item.node }));
            }
        }
        for variable in self.unit.described.variables.iter().filter(|variable| variable.module == module) {
            let (_, text) = self.variable_text(variable);
            for &fragment in text.listed.iter().filter(|_| text.compile_unit == Some(position)) {
                lists.entry("globals").or_default().push(self.number(Origin { part, fragment }));
            }
        }
        if all.iter().position(|unit| unit.has_types) == Some(position) {
            for &(_, index) in self.unit.described.classes.iter().filter(|(owner, _)| *owner == module) {
                lists.entry("retainedTypes").or_default().push(self.number(self.class(module, index)));
            }
            for &(_, index) in self.unit.described.types.iter().filter(|(owner, _)| *owner == module) {
                let fragment = self.texts[part].types[index as usize];
                lists.entry("retainedTypes").or_default().push(self.number(Origin { part, fragment }));
            }
        }

        for (label, nodes) in lists {
            append!(line, ", {label}: {}", tuple(&nodes));
        }
        line.push(b')');
    }
}

fn tuple(nodes: &[usize]) -> String {
    let names: Vec<_> = nodes.iter().map(|number| format!("!{number}")).collect();
    format!("!{{{}}}", names.join(", "))
}

/// Whether a later module's flag takes the place of an earlier one with its key.
fn replaces(flag: &Flag, earlier: &Flag) -> bool {
    match flag.behaviour {
        _ if earlier.behaviour == OVERRIDE => false,
        OVERRIDE => true,
        MAX => flag.number > earlier.number,
        MIN => flag.number < earlier.number,
        _ => false,
    }
}
