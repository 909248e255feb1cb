//! Finds the definitions that have to stay although no bitcode refers to them.

use super::{Origin, Resolver};
use crate::analysis::summary::{Class, Edge, Explained, Mention, Summary};
use crate::base::options::{Options, OutputKind};
use crate::bitcode::program::graph::{Demand, NodeId, ObjectTraits};
use crate::bitcode::program::summary::{Keep, Visibility};
use crate::elf::descriptor::DYNAMIC_STACK;
use crate::elf::symbol::STRUCTOR_BOUNDS;
use hashbrown::HashSet;
use libwild::hook::SymbolRef;
use object::{LittleEndian as LE, elf};

impl Resolver<'_, '_, '_> {
    /// Whether the output has to have a prevailing definition, for the loader or for a later link.
    pub(super) fn demand_of_output(&self, entry: SymbolRef, id: NodeId, options: &Options) -> Demand {
        let node = &self.graph.nodes[id];
        let is_visible = match options.kind {
            OutputKind::Relocatable => return Demand::EXPORTED | Demand::BY_OBJECT,
            OutputKind::Shared => self.link.is_exported(entry),
            OutputKind::Executable => node.symbol.visibility != Visibility::Hidden,
        };
        if !is_visible || node.symbol.is_omittable() {
            return Demand::empty();
        }
        let used = &self.graph.modules[node.module].summary.used;
        let is_internalized = options.codegen.internalizes
            && self.graph.is_function(id)
            && !used.iter().any(|(index, _)| *index == node.index);
        if is_internalized { Demand::empty() } else { Demand::EXPORTED }
    }

    /// Those of objects and options.
    pub(super) fn note_demands_from_outside(&mut self) {
        let mut demands = Vec::new();
        for symbol in self.link.named_by_options() {
            demands.push((symbol, Demand::BY_OPTION));
        }
        for (object, origin) in self.origins.with_ids() {
            let Origin::Object(summary) = origin else { continue };
            add_traits(summary, &mut self.graph.objects);
            for (index, _) in summary.file.all_symbols() {
                let symbol = SymbolRef { object, index };
                let assigned = self.link.assigned(symbol).map(|(target, _)| target);
                if let Some(definition) = assigned.or(self.link.winner(symbol)) {
                    demands.push((definition, Demand::BY_OBJECT));
                }
            }
        }
        for (symbol, demand) in demands {
            let Some(node) = self.node_of(symbol).filter(|&node| self.graph.nodes[node].prevails) else {
                continue;
            };
            self.graph.nodes[node].demand |= demand;
            // An object that names a function may pass its address back.
            if demand == Demand::BY_OBJECT && self.graph.is_function(node) {
                self.graph.objects.take_addresses = true;
            }
        }

        let bounded = self.bounded_sections();
        for node in self.graph.nodes.iter_mut().filter(|node| node.prevails) {
            if node.symbol.section.as_ref().is_some_and(|section| bounded.contains(section.as_bytes())) {
                node.demand |= Demand::BY_OPTION;
            }
        }
    }

    /// The sections whose `__start_` or `__stop_` symbol some input names.
    fn bounded_sections(&self) -> HashSet<Vec<u8>> {
        let mut names: Vec<_> = self.graph.nodes.iter().map(|node| &node.symbol.name[..]).collect();
        for origin in self.origins.iter() {
            if let Origin::Object(Summary { file, .. }) = origin {
                names.extend(file.all_symbols().map(|(index, _)| file.symbol_name(index)));
            }
        }
        let section =
            |name: &[u8]| Some(name.strip_prefix(b"__start_").or(name.strip_prefix(b"__stop_"))?.to_vec());
        names.into_iter().filter_map(section).collect()
    }

    /// Those of `llvm.used` and `llvm.compiler.used`.
    pub(super) fn note_used(&mut self) {
        for (module, contents) in self.graph.modules.clone().with_ids() {
            for &(index, keep) in &contents.summary.used {
                let own = self.graph.node(module, index);
                let node = &self.graph.nodes[own];
                let leader = node.symbol.comdat_leader.map(|leader| self.graph.node(module, leader));
                if leader.is_some_and(|leader| !self.graph.nodes[leader].prevails) {
                    continue;
                }
                let kept =
                    if node.prevails || node.symbol.is_local() { Some(own) } else { node.referent.node() };
                let Some(kept) = kept else { continue };
                self.graph.nodes[kept].demand |= match keep {
                    Keep::Compiler => Demand::USED,
                    Keep::Linker => Demand::RETAINED,
                };
            }
        }
    }
}

fn add_traits(object: &Summary, traits: &mut ObjectTraits) {
    for edge in &object.edges {
        traits.take_addresses |= matches!(edge, Edge::AddressTaken { .. });
        traits.call_by_pointer |= matches!(edge, Edge::CallsIndirectly { .. });
    }

    // A relocation can take an address that no record speaks of.
    let may_be_function = |mention: &Mention| {
        let symbol = &object.symbols[mention.symbol];
        mention.local_target.is_some()
            || symbol.function.is_some()
            || !mention.is_in_code && symbol.class == Class::Undefined
    };
    for mention in object.mentions.iter().filter(|mention| mention.explained == Explained::No) {
        traits.take_addresses |= may_be_function(mention) && !mention.is_called(object);
    }

    // A kernel without records shows its indirect calls only by its dynamic stack.
    let mut descriptors = object.descriptors.iter().filter_map(|descriptor| descriptor.contents);
    let has_dynamic_stack = descriptors.any(|descriptor| descriptor.get(DYNAMIC_STACK) == 1);
    let lacks_records = object.functions.iter().any(|function| function.is_kernel && !function.has_records);
    traits.call_by_pointer |= has_dynamic_stack && lacks_records;

    // What -r makes of bitcode has `.ctors` and `.dtors`, of no special type. An object can also just call those of others.
    let file = &object.file;
    for (id, section) in file.all_sections() {
        traits.have_structors |= matches!(section.sh_type.get(LE), elf::SHT_INIT_ARRAY | elf::SHT_FINI_ARRAY)
            || matches!(file.section_name(id).get(..6), Some(b".ctors" | b".dtors"));
    }
    for (symbol, _) in file.all_symbols() {
        traits.have_structors |= STRUCTOR_BOUNDS.contains(&file.symbol_name(symbol));
    }
}
