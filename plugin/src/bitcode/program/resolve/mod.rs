//! Reads wild's resolution of the stubs and the real objects into a [`Graph`].

use super::graph::{Demand, Graph, Module, ModuleId, NodeId, ObjectTraits, Outside, OutsideId, Referent};
use super::summary::{Keep, Kind, Linkage, Symbol, Visibility};
use crate::analysis::input::Object;
use crate::analysis::summary::{Class, Edge, Explained, Mention, Summary};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::{Id as _, IdVec, InputId, ObjectId, SymbolId};
use crate::base::options::{Options, OutputKind};
use crate::base::text::text;
use crate::elf::descriptor::DYNAMIC_STACK;
use crate::elf::symbol::SymbolExt as _;
use hashbrown::{HashMap, HashSet};
use libwild::hook::{Definition, Link, SymbolRef};
use object::{LittleEndian as LE, elf};

/// What an object of the link with stubs stands for.
enum Origin<'data> {
    /// The node of each of the stub's symbols after the null one.
    Stub(Vec<NodeId>),
    Object(&'data Summary<'data>),
}

struct Resolver<'a, 'link, 'data> {
    link: &'link Link<'link, 'data>,
    origins: IdVec<ObjectId, Origin<'link>>,
    graph: Graph<'a>,
    outside_ids: HashMap<Vec<u8>, OutsideId>,
    /// LDS variables that an object declares with more bytes. A closed unit still needs a definition.
    outvoted_lds: HashMap<&'a [u8], NodeId>,
}

/// `input` gives each object of the link that is not a module's stub.
pub fn run<'a, 'o, 'data: 'o>(
    link: &Link,
    modules: &'a [Module],
    input: impl Fn(InputId) -> &'o Object<'data>,
    options: &Options,
) -> Result<Graph<'a>> {
    let module_of =
        |object| Some(&modules[modules.binary_search_by_key(&link.input(object), |it| it.id).ok()?]);
    let objects = link.objects();
    let graph =
        Graph::new(objects.clone().filter_map(&module_of).collect(), options.kind == OutputKind::Relocatable);
    let mut modules = graph.modules.ids();
    let mut origin = |object: ObjectId| match module_of(object).and_then(|_| modules.next()) {
        Some(module) => Ok(Origin::Stub(global_nodes(&graph, module))),
        None => input(link.input(object)).summary(options).map(Origin::Object).map_err(|problem| {
            Error::new(ErrorKind::InvalidInput, format!("{}: {problem}", link.object_name(object)))
        }),
    };
    let origins = objects.map(&mut origin).collect::<Result<_>>()?;
    let mut resolver =
        Resolver { link, origins, graph, outside_ids: HashMap::new(), outvoted_lds: HashMap::new() };
    resolver.settle_referents(options);
    resolver.note_demands();
    resolver.note_used();
    resolver.note_common_alignments();
    resolver.note_whole_program();
    Ok(resolver.graph)
}

fn global_nodes(graph: &Graph, module: ModuleId) -> Vec<NodeId> {
    let symbols = (0..).zip(&graph.modules[module].summary.symbols);
    symbols.filter(|(_, it)| !it.is_local()).map(|(index, _)| graph.node(module, index)).collect()
}

impl Resolver<'_, '_, '_> {
    fn node_of(&self, symbol: SymbolRef) -> Option<NodeId> {
        let Origin::Stub(nodes) = &self.origins[symbol.object] else { return None };
        Some(nodes[symbol.index.index() - 1])
    }

    /// Follows `--defsym=NAME=OTHER` too.
    fn definition(&self, symbol: SymbolRef) -> Definition {
        match self.link.assigned(symbol) {
            Some((target, 0)) => Definition::Object(target),
            _ => self.link.definition(symbol),
        }
    }

    /// As in ld.lld, `--wrap` also redirects a module's uses of its own definition.
    fn after_wrapping(&self, entry: SymbolRef, symbol: &Symbol) -> SymbolRef {
        match self.link.is_wrapped(&symbol.name).then(|| self.link.lookup(&symbol.name)) {
            Some(Some(Definition::Object(wrapper))) if symbol.is_defined() => wrapper,
            _ => entry,
        }
    }

    fn settle_referents(&mut self, options: &Options) {
        let mut globals = Vec::new();
        for (object, origin) in self.origins.with_ids() {
            let Origin::Stub(nodes) = origin else { continue };
            for (index, &node) in (1..).zip(nodes) {
                globals.push((SymbolRef { object, index: SymbolId::new(index) }, node));
            }
        }
        for &(entry, id) in &globals {
            if self.prevails(entry, id) {
                let demand = self.demand_of_output(entry, id, options);
                let node = &mut self.graph.nodes[id];
                node.prevails = true;
                node.is_wrapped = self.link.is_wrapped(&node.symbol.name);
                node.demand = demand;
            }
        }
        for (entry, node) in globals {
            self.graph.nodes[node].referent = self.referent(entry, node);
        }
        // A use of a plain alias is a use of its body, whatever became of the body's own name.
        for node in self.graph.nodes.ids() {
            if let Referent::Node(alias) = self.graph.nodes[node].referent
                && self.graph.kind(alias) == (Kind::Alias { is_plain: true })
                && !self.graph.is_interposable(alias)
            {
                self.graph.nodes[node].referent = Referent::Node(self.graph.base(alias));
            }
        }
    }

    fn prevails(&mut self, entry: SymbolRef, node: NodeId) -> bool {
        let Definition::Object(winner) = self.link.definition(entry) else { return false };
        let symbol = self.graph.nodes[node].symbol;
        let has_lost_to_an_object = symbol.is_defined() && self.node_of(winner).is_none();
        if symbol.kind == Kind::Lds && has_lost_to_an_object {
            return *self.outvoted_lds.entry(&symbol.name).or_insert(node) == node;
        }
        winner == entry
    }

    /// Whether the output has to have a prevailing definition, for the loader or for a later link.
    fn demand_of_output(&self, entry: SymbolRef, id: NodeId, options: &Options) -> Demand {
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

    fn referent(&mut self, entry: SymbolRef, node: NodeId) -> Referent {
        let symbol = self.graph.nodes[node].symbol;
        let is_function = symbol.kind == Kind::Function;
        let (name, needs_object_linking) = match self.definition(self.after_wrapping(entry, symbol)) {
            Definition::Object(winner) => {
                let Origin::Object(summary) = &self.origins[winner.object] else {
                    return Referent::Node(self.node_of(winner).expect("the object is a stub"));
                };
                let (name, defined) = (summary.file.symbol_name(winner.index), self.link.symbol(winner));
                if let Some(&own) = self.outvoted_lds.get(name) {
                    return Referent::Node(own);
                }
                let prefix: &[u8] = if self.link.is_wrapped(name) { b"__real_" } else { b"" };
                ([prefix, name].concat(), is_function || defined.is_lds() && defined.size() != 0)
            }
            // An `available_externally` body has no other definition, so use it.
            Definition::Undefined(_) if symbol.body.is_some() && !self.graph.is_partial => {
                return Referent::Node(node);
            }
            Definition::Undefined(_) => (
                symbol.name.clone(),
                self.graph.is_partial && matches!(symbol.kind, Kind::Function | Kind::Lds),
            ),
            Definition::Elsewhere => {
                (symbol.name.clone(), is_function && self.link.assigned(entry).is_some())
            }
        };
        let outside = &mut self.graph.outside;
        let id = *(self.outside_ids.entry(name))
            .or_insert_with_key(|name| outside.push(Outside { name: name.clone(), needs_object_linking }));
        outside[id].needs_object_linking |= needs_object_linking;
        Referent::Outside(id)
    }

    fn note_demands(&mut self) {
        let mut demands: Vec<_> =
            self.link.named_by_options().into_iter().map(|it| (it, Demand::BY_OPTION)).collect();
        for (object, origin) in self.origins.with_ids() {
            let Origin::Object(summary) = origin else { continue };
            add_traits(summary, &mut self.graph.objects);
            for symbol in summary.file.all_symbols().map(|(index, _)| SymbolRef { object, index }) {
                let winner = self.link.assigned(symbol).map(|it| it.0).or(self.link.winner(symbol));
                demands.extend(winner.map(|it| (it, Demand::BY_OBJECT)));
            }
        }
        for (symbol, demand) in demands {
            if let Some(node) = self.node_of(symbol).filter(|&it| self.graph.nodes[it].prevails) {
                // An object that names a function may pass its address back.
                self.graph.objects.take_addresses |=
                    demand == Demand::BY_OBJECT && self.graph.is_function(node);
                self.graph.nodes[node].demand |= demand;
            }
        }
        let bounded = self.bounded_sections();
        for node in self.graph.nodes.iter_mut() {
            if node.prevails && node.symbol.section.as_ref().is_some_and(|it| bounded.contains(it.as_bytes()))
            {
                node.demand |= Demand::BY_OPTION;
            }
        }
    }

    /// The sections whose `__start_` or `__stop_` symbol some input names.
    fn bounded_sections(&self) -> HashSet<Vec<u8>> {
        let mut names: Vec<_> = self.graph.nodes.iter().map(|it| &it.symbol.name[..]).collect();
        for origin in self.origins.iter() {
            if let Origin::Object(Summary { file, .. }) = origin {
                names.extend(file.all_symbols().map(|(index, _)| file.symbol_name(index)));
            }
        }
        let section =
            |name: &[u8]| Some(name.strip_prefix(b"__start_").or(name.strip_prefix(b"__stop_"))?.to_vec());
        names.into_iter().filter_map(section).collect()
    }

    fn note_used(&mut self) {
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
                if let Some(kept) = kept {
                    self.graph.nodes[kept].demand |= match keep {
                        Keep::Compiler => Demand::USED,
                        Keep::Linker => Demand::RETAINED,
                    };
                }
            }
        }
    }

    fn note_common_alignments(&mut self) {
        let is_common = |graph: &Graph, node: NodeId| graph.nodes[node].symbol.linkage == Linkage::Common;
        for node in self.graph.nodes.ids() {
            if is_common(&self.graph, node)
                && let Some(winner) = self.graph.nodes[node].referent.node()
                && is_common(&self.graph, winner)
            {
                let alignment = Some(self.graph.body(node).alignment);
                let largest = &mut self.graph.nodes[winner].common_alignment;
                *largest = alignment.max(*largest);
            }
        }
    }

    /// Finds what ties the whole program together. Inline assembly also keeps what it names.
    fn note_whole_program(&mut self) {
        for (module, contents) in self.graph.modules.clone().with_ids() {
            if let Some(what) = &contents.summary.unknown_ir {
                self.graph.unknown_ir.get_or_insert(format!("{} has {what}", contents.source()));
            }
            let mut reason = contents.summary.needs_whole_program.clone();
            for name in &contents.summary.names_in_assembly {
                let own = contents.summary.symbols.iter().position(|it| it.name == *name && it.is_local());
                let global = match self.link.lookup(name) {
                    Some(Definition::Object(symbol)) => self.node_of(symbol),
                    _ => None,
                };
                if let Some(node) = own.map(|it| self.graph.node(module, it as u32)).or(global) {
                    self.graph.nodes[node].demand |= Demand::USED;
                    reason = Some(format!("names '{}' in inline assembly", text(name)));
                }
            }
            if let Some(reason) = reason {
                self.graph.needs_whole_program.get_or_insert(format!("{} {reason}", contents.source()));
            }
        }
        // LLVM turns OpenCL's printf into calls of `__printf_alloc` only as it generates code, and numbers
        // the formats from 1 in each module.
        let is_printf = |node: &NodeId| {
            let node = &self.graph.nodes[*node];
            node.symbol.name == b"printf"
                && node.symbol.kind == Kind::Function
                && node.referent.node().is_none()
        };
        if let Some(printf) = self.graph.nodes.ids().find(is_printf) {
            let reason = format!("{} uses OpenCL's printf", self.graph.source(printf));
            self.graph.needs_whole_program.get_or_insert(reason);
            for node in
                self.graph.nodes.iter_mut().filter(|it| it.prevails && it.symbol.name == b"__printf_alloc")
            {
                node.demand |= Demand::USED;
            }
        }
    }
}

fn add_traits(summary: &Summary, traits: &mut ObjectTraits) {
    for edge in &summary.edges {
        traits.take_addresses |= matches!(edge, Edge::AddressTaken { .. });
        traits.call_by_pointer |= matches!(edge, Edge::CallsIndirectly { .. });
    }
    let may_be_function = |it: &Mention| {
        it.local_target.is_some()
            || summary.symbols[it.symbol].function.is_some()
            || !it.is_in_code && summary.symbols[it.symbol].class == Class::Undefined
    };
    traits.take_addresses |= summary
        .mentions
        .iter()
        .any(|it| it.explained == Explained::No && may_be_function(it) && !it.is_called(summary));
    // A kernel without records shows its indirect calls only by its dynamic stack.
    let has_dynamic_stack =
        summary.descriptors.iter().filter_map(|it| it.contents).any(|it| it.get(DYNAMIC_STACK) == 1);
    traits.call_by_pointer |=
        has_dynamic_stack && summary.functions.iter().any(|it| it.is_kernel && !it.has_records);
    traits.have_structors |= summary
        .file
        .sections
        .iter()
        .any(|it| matches!(it.sh_type.get(LE), elf::SHT_INIT_ARRAY | elf::SHT_FINI_ARRAY));
}
