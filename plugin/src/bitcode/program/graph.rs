//! The linked modules as one graph of symbols, with every reference settled as wild resolved it.

use super::summary::{Body, Kind, Linkage, Reference, Summary, Symbol, SymbolIndex};
use crate::base::ids::{Id as _, IdVec, InputId, ids};
use hashbrown::HashMap;

ids! {
    /// A module that is part of the link. An archive member that nothing needs has none.
    pub struct ModuleId;
    /// A symbol of one module, defined or not.
    pub struct NodeId;
    /// A name that no module defines.
    pub struct OutsideId;
}

/// A bitcode input.
pub struct Module {
    /// As the command line or an archive names it.
    pub input: String,
    pub id: InputId,
    pub bitcode: Vec<u8>,
    pub hash: blake3::Hash,
    pub summary: Summary,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Node(NodeId),
    Outside(OutsideId),
}

impl Target {
    pub fn node(self) -> Option<NodeId> {
        match self {
            Self::Node(node) => Some(node),
            Self::Outside(_) => None,
        }
    }
}

pub struct Outside {
    pub name: Vec<u8>,
    /// Whether a kernel that uses it needs resources that only the final pass can add: it is code
    /// or LDS in an object.
    pub needs_object_linking: bool,
}

bitflags::bitflags! {
    /// The reasons to keep a definition that no bitcode refers to.
    #[derive(Clone, Copy, Default, PartialEq, Eq)]
    pub struct Demand: u8 {
        const EXPORTED = 1;
        /// An object refers to it, or under `-r` may do so later.
        const BY_OBJECT = 2;
        /// `-u`, `-e`, `--defsym` or a script names it.
        const BY_OPTION = 4;
        /// It is in `llvm.used` or `llvm.compiler.used`.
        const USED = 8;
    }
}

pub struct Node<'a> {
    pub module: ModuleId,
    pub index: SymbolIndex,
    pub symbol: &'a Symbol,
    /// What the module's uses of the symbol mean.
    pub target: Target,
    /// Whether it is the definition that its global name stands for.
    pub prevails: bool,
    /// `--wrap` redirects its name, so another object must call it `__real_NAME`.
    pub is_wrapped: bool,
    pub demand: Demand,
}

/// What the link's ELF objects may do that a call graph of the bitcode alone would miss.
#[derive(Default, Clone, Copy)]
pub struct ObjectTraits {
    pub take_addresses: bool,
    pub call_by_pointer: bool,
    pub have_structors: bool,
}

pub struct Graph<'a> {
    pub modules: IdVec<ModuleId, &'a Module>,
    pub nodes: IdVec<NodeId, Node<'a>>,
    pub outside: IdVec<OutsideId, Outside>,
    pub objects: ObjectTraits,
    /// Whether this is a link with `-r`, after which a weak definition can still be overridden.
    pub is_partial: bool,
    first_nodes: IdVec<ModuleId, NodeId>,
    tags: IdVec<ModuleId, u64>,
}

impl Module {
    /// The name that users know it by. Some tools leave none of their own in a module.
    pub fn source(&self) -> &str {
        match self.summary.source.as_str() {
            "" | "-" | "<stdin>" | "llvm-link" | "ld-temp.o" => &self.input,
            source => source,
        }
    }
}

/// The same on every machine and in every release, unlike the hashes of hash tables.
pub fn stable_hash(parts: &[&[u8]]) -> u64 {
    let mut hasher = blake3::Hasher::new();
    parts.iter().for_each(|part| _ = hasher.update(part).update(b"\0"));
    u64::from_le_bytes(*hasher.finalize().as_bytes().first_chunk().expect("a hash has 32 bytes"))
}

impl<'a> Graph<'a> {
    /// In the new graph, every symbol resolves to itself.
    pub fn new(modules: IdVec<ModuleId, &'a Module>, is_partial: bool) -> Self {
        let (mut nodes, mut first_nodes) = (IdVec::default(), IdVec::default());
        for (module, contents) in modules.with_ids() {
            first_nodes.push(nodes.next_id());
            for (index, symbol) in (0..).zip(&contents.summary.symbols) {
                let target = Target::Node(nodes.next_id());
                nodes.push(Node {
                    module,
                    index,
                    symbol,
                    target,
                    prevails: false,
                    is_wrapped: false,
                    demand: Demand::empty(),
                });
            }
        }
        let tags = tags(&modules, is_partial);
        Self {
            modules,
            nodes,
            outside: IdVec::default(),
            objects: ObjectTraits::default(),
            is_partial,
            first_nodes,
            tags,
        }
    }

    pub fn node(&self, module: ModuleId, index: SymbolIndex) -> NodeId {
        self.first_nodes[module].plus(index as usize)
    }

    pub fn kind(&self, node: NodeId) -> Kind {
        self.nodes[node].symbol.kind
    }

    /// Of a node that is some symbol's target.
    pub fn body(&self, node: NodeId) -> &'a Body {
        self.nodes[node].symbol.body.as_ref().expect("a target is defined")
    }

    pub fn source(&self, node: NodeId) -> &'a str {
        self.modules[self.nodes[node].module].source()
    }

    /// Identifies a module in a way that survives edits, and doesn't depend on the input's path or position.
    pub fn tag(&self, module: ModuleId) -> u64 {
        self.tags[module]
    }

    /// A name that no other definition of the link has.
    pub fn unique_name(&self, node: NodeId) -> Vec<u8> {
        let Node { module, index, symbol, prevails, .. } = self.nodes[node];
        match symbol.name.as_slice() {
            name if prevails => name.to_vec(),
            [] => format!("anon.{index}.{:016x}", self.tag(module)).into(),
            name => [name, format!(".{:016x}", self.tag(module)).as_bytes()].concat(),
        }
    }

    /// The definition behind an alias, in the alias's own module. Any other node is its own base.
    pub fn base(&self, node: NodeId) -> NodeId {
        match (self.kind(node), self.nodes[node].symbol.body.as_ref().and_then(|it| it.references.first())) {
            (Kind::Alias { .. }, Some(reference)) => self.node(self.nodes[node].module, reference.symbol),
            _ => node,
        }
    }

    /// A definition's references: each with the module's own symbol, and what that resolved to.
    pub fn edges(&self, node: NodeId) -> impl Iterator<Item = (Reference, NodeId, Target)> + Clone + '_ {
        let (module, is_alias) = (self.nodes[node].module, self.base(node) != node);
        self.body(node).references.iter().map(move |&reference| {
            let own = self.node(module, reference.symbol);
            (reference, own, if is_alias { Target::Node(own) } else { self.nodes[own].target })
        })
    }

    /// Whether a later link could replace the definition with a different one.
    pub fn is_interposable(&self, node: NodeId) -> bool {
        let Node { symbol, prevails, .. } = self.nodes[node];
        self.is_partial && prevails && matches!(symbol.linkage, Linkage::Weak | Linkage::Common)
    }

    /// Whether a module's own copy of an inline function can stand in for the one that prevails.
    pub fn is_twin(&self, own: NodeId, winner: NodeId) -> bool {
        let outline = |node: NodeId| {
            let symbol = self.nodes[node].symbol;
            let body = symbol.body.as_ref().filter(|_| symbol.kind == Kind::Function && symbol.is_odr())?;
            Some((&symbol.name, body.size, body.fingerprint, body.inlining, body.calls_by_pointer))
        };
        let uses = |node| {
            self.edges(node).map(|(reference, _, target)| (reference.calls, reference.takes_address, target))
        };
        outline(own).is_some() && outline(own) == outline(winner) && uses(own).eq(uses(winner))
    }
}

/// A tag is the hash of the source file's name. Where that is not enough, it takes in the module's
/// first strong symbol, and then its contents. The output of `-r` will meet modules that this link
/// cannot see, so there it always takes in the contents.
fn tags(modules: &IdVec<ModuleId, &Module>, is_partial: bool) -> IdVec<ModuleId, u64> {
    let mut tags: IdVec<_, _> =
        modules.iter().map(|it| stable_hash(&[it.summary.source.as_bytes()])).collect();
    let strong_symbol = |module: &Module| {
        let strong =
            module.summary.symbols.iter().filter(|it| it.is_defined() && it.linkage == Linkage::External);
        strong.map(|it| it.name.clone()).min().unwrap_or_default()
    };
    let contents = |module: &Module| module.hash.as_bytes().to_vec();
    let position = |module: &Module| module.id.index().to_le_bytes().to_vec();
    type Detail = fn(&Module) -> Vec<u8>;
    let steps: [(Detail, bool); 3] = [(strong_symbol, false), (contents, is_partial), (position, false)];
    for (detail, is_for_all) in steps {
        let mut counts = HashMap::<u64, u32>::new();
        tags.iter().for_each(|&tag| *counts.entry(tag).or_default() += 1);
        for (tag, module) in
            tags.iter_mut().zip(modules.iter()).filter(|(tag, _)| is_for_all || counts[*tag as &u64] > 1)
        {
            *tag = stable_hash(&[&tag.to_le_bytes(), &detail(module)]);
        }
    }
    tags
}
