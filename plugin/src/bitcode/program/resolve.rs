//! Reads wild's resolution of the stubs and the real objects into a [`Graph`].

use super::graph::{Demand, Graph, Module, ModuleId, NodeId, ObjectTraits, Outside, OutsideId, Target};
use super::summary::{Kind, Linkage, Visibility};
use crate::analysis::input::Object;
use crate::analysis::summary::{Class, Edge, Explained, Mention, Summary};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::{Id as _, IdVec, InputId, ObjectId, SymbolId};
use crate::base::options::{Options, OutputKind};
use crate::elf::descriptor::DYNAMIC_STACK;
use crate::elf::symbol::SymbolExt as _;
use hashbrown::HashMap;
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
        None => input(link.input(object)).summary(options).map(|it| Origin::Object(it)).map_err(|problem| {
            Error::new(ErrorKind::InvalidInput, format!("{}: {problem}", link.object_name(object)))
        }),
    };
    let origins = objects.map(&mut origin).collect::<Result<_>>()?;
    let mut resolver =
        Resolver { link, origins, graph, outside_ids: HashMap::new(), outvoted_lds: HashMap::new() };
    resolver.settle_targets(options);
    resolver.note_demands();
    Ok(resolver.graph)
}

fn global_nodes(graph: &Graph, module: ModuleId) -> Vec<NodeId> {
    let symbols = (0..).zip(&graph.modules[module].summary.symbols);
    symbols
        .filter(|(_, it)| it.linkage != Linkage::Local)
        .map(|(index, _)| graph.node(module, index))
        .collect()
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

    fn settle_targets(&mut self, options: &Options) {
        let mut globals = Vec::new();
        for (object, origin) in self.origins.with_ids() {
            if let Origin::Stub(nodes) = origin {
                globals.extend(
                    (1..)
                        .zip(nodes)
                        .map(|(index, &node)| (SymbolRef { object, index: SymbolId::new(index) }, node)),
                );
            }
        }
        for &(entry, id) in &globals {
            let (node, definition) = (&self.graph.nodes[id], self.link.definition(entry));
            let symbol = node.symbol;
            let is_outvoted = symbol.kind == Kind::Lds
                && symbol.is_defined()
                && matches!(definition, Definition::Object(winner) if self.node_of(winner).is_none())
                && *self.outvoted_lds.entry(&symbol.name).or_insert(id) == id;
            if definition != Definition::Object(entry) && !is_outvoted {
                continue;
            }
            let is_internalized =
                options.codegen.internalizes && self.graph.kind(self.graph.base(id)) == Kind::Function;
            let is_visible = match options.kind {
                OutputKind::Shared => self.link.is_exported(entry),
                _ => symbol.visibility != Visibility::Hidden,
            };
            let is_used = || self.graph.modules[node.module].summary.used.contains(&node.index);
            let demand = match options.kind {
                OutputKind::Relocatable => Demand::EXPORTED | Demand::BY_OBJECT,
                _ if is_visible && !symbol.is_omittable() && (!is_internalized || is_used()) => {
                    Demand::EXPORTED
                }
                _ => Demand::empty(),
            };
            let node = &mut self.graph.nodes[id];
            (node.prevails, node.is_wrapped, node.demand) =
                (true, self.link.is_wrapped(&symbol.name), demand);
        }
        for (entry, node) in globals {
            self.graph.nodes[node].target = self.target(entry, node);
        }
        // A use of a plain alias is a use of its body, whatever became of the body's own name.
        for node in self.graph.nodes.ids() {
            if let Target::Node(target) = self.graph.nodes[node].target
                && self.graph.kind(target) == (Kind::Alias { is_plain: true })
                && !self.graph.is_interposable(target)
            {
                self.graph.nodes[node].target = Target::Node(self.graph.base(target));
            }
        }
    }

    fn target(&mut self, entry: SymbolRef, node: NodeId) -> Target {
        let symbol = self.graph.nodes[node].symbol;
        let is_function = symbol.kind == Kind::Function;
        let (name, needs_object_linking) = match self.definition(entry) {
            Definition::Object(winner) => {
                let Origin::Object(summary) = &self.origins[winner.object] else {
                    return Target::Node(self.node_of(winner).expect("the object is a stub"));
                };
                let (name, defined) = (summary.file.symbol_name(winner.index), self.link.symbol(winner));
                if let Some(&own) = self.outvoted_lds.get(name) {
                    return Target::Node(own);
                }
                let prefix: &[u8] = if self.link.is_wrapped(name) { b"__real_" } else { b"" };
                ([prefix, name].concat(), is_function || defined.is_lds() && defined.size() != 0)
            }
            // Nothing has the definition that this body was only to be inlined in place of.
            Definition::Undefined(_) if symbol.body.is_some() && !self.graph.is_partial => {
                return Target::Node(node);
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
        Target::Outside(id)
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
                    demand == Demand::BY_OBJECT && self.graph.kind(self.graph.base(node)) == Kind::Function;
                self.graph.nodes[node].demand |= demand;
            }
        }
        // LLVM turns OpenCL's printf into calls of this only as it generates code.
        if self.graph.outside.iter().any(|it| it.name == b"printf") {
            let allocators = self
                .graph
                .nodes
                .raw
                .iter_mut()
                .filter(|it| it.prevails && it.symbol.name == b"__printf_alloc");
            allocators.for_each(|it| it.demand |= Demand::USED);
        }
        for (module, contents) in self.graph.modules.clone().with_ids() {
            for &index in &contents.summary.used {
                let own = self.graph.node(module, index);
                let node = &self.graph.nodes[own];
                match node.target {
                    _ if node.prevails || node.symbol.linkage == Linkage::Local => {
                        self.graph.nodes[own].demand |= Demand::USED
                    }
                    Target::Node(winner) => self.graph.nodes[winner].demand |= Demand::USED,
                    Target::Outside(_) => {}
                }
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
