//! Reads wild's resolution of the stubs and the real objects into a [`Graph`].
//!
//! This file finds which definition each symbol stands for. `demands` then finds what has to stay although no
//! bitcode refers to it, and `whole_program` what keeps the program in one piece.

mod demands;
mod whole_program;

use super::graph::{Demand, Graph, Module, ModuleId, NodeId, Outside, OutsideId, Referent};
use super::summary::{Kind, Linkage, Symbol};
use crate::analysis::input::Object;
use crate::analysis::summary::Summary;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::{Id as _, IdVec, InputId, ObjectId, SymbolId};
use crate::base::options::{Options, OutputKind};
use crate::elf::symbol::SymbolExt as _;
use hashbrown::HashMap;
use libwild::hook::{Definition, Link, SymbolRef};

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
    superseded_lds: HashMap<&'a [u8], NodeId>,
}

/// `input` gives each object of the link that is not a module's stub.
pub fn run<'a, 'o, 'data: 'o>(
    link: &Link,
    modules: &'a [Module],
    input: impl Fn(InputId) -> &'o Object<'data>,
    options: &Options,
) -> Result<Graph<'a>> {
    let module_of = |object| {
        let position = modules.binary_search_by_key(&link.input(object), |module| module.id).ok()?;
        Some(&modules[position])
    };
    let linked_modules = link.objects().filter_map(module_of).collect();
    let graph = Graph::new(linked_modules, options.kind == OutputKind::Relocatable);

    // The stubs come in the order of the graph's modules.
    let mut origins = IdVec::default();
    let mut stubs = 0;
    for object in link.objects() {
        if module_of(object).is_some() {
            origins.push(Origin::Stub(global_nodes(&graph, ModuleId::new(stubs))));
            stubs += 1;
            continue;
        }
        let summary = input(link.input(object)).summary(options).map_err(|problem| {
            Error::new(ErrorKind::InvalidInput, format!("{}: {problem}", link.object_name(object)))
        })?;
        origins.push(Origin::Object(summary));
    }

    let mut resolver =
        Resolver { link, origins, graph, outside_ids: HashMap::new(), superseded_lds: HashMap::new() };
    resolver.find_referents(options);
    resolver.note_common_alignments();
    resolver.note_demands_from_outside();
    resolver.note_used();
    if options.codegen.stands_in_for_clang {
        resolver.note_clangs_linkage(options.codegen.opt_level != Some(0));
    }
    resolver.note_whole_program();
    Ok(resolver.graph)
}

fn global_nodes(graph: &Graph, module: ModuleId) -> Vec<NodeId> {
    let symbols = (0..).zip(&graph.modules[module].summary.symbols);
    symbols.filter(|(_, symbol)| !symbol.is_local()).map(|(index, _)| graph.node(module, index)).collect()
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

    fn find_referents(&mut self, options: &Options) {
        let mut globals = Vec::new();
        for (object, origin) in self.origins.with_ids() {
            let Origin::Stub(nodes) = origin else { continue };
            for (index, &node) in (1..).zip(nodes) {
                globals.push((SymbolRef { object, index: SymbolId::new(index) }, node));
            }
        }

        // A referent can depend on which definitions prevail.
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
            return *self.superseded_lds.entry(&symbol.name).or_insert(node) == node;
        }
        winner == entry
    }

    fn referent(&mut self, entry: SymbolRef, node: NodeId) -> Referent {
        let symbol = self.graph.nodes[node].symbol;
        let is_function = symbol.kind == Kind::Function;
        let (name, needs_object_linking) = match self.definition(self.after_wrapping(entry, symbol)) {
            Definition::Object(winner) => {
                let Origin::Object(summary) = &self.origins[winner.object] else {
                    return Referent::Node(self.node_of(winner).expect("the object is a stub"));
                };
                let name = summary.file.symbol_name(winner.index);
                let defined = self.link.symbol(winner);
                if let Some(&own) = self.superseded_lds.get(name) {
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

    /// Unlike LTO, clang makes no variable internal that has a use, and no function unless it optimises.
    fn note_clangs_linkage(&mut self, optimises: bool) {
        for node in self.graph.nodes.iter_mut().filter(|node| node.prevails) {
            match node.symbol.kind {
                Kind::Variable => node.demand |= Demand::BY_OPTION,
                Kind::Lds => node.is_external_in_clang = true,
                Kind::Function => node.is_external_in_clang = !optimises,
                _ => {}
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
}
