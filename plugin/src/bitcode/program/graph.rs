//! The linked modules as one graph of symbols, with every reference settled as wild resolved it.

use super::summary::{Body, Kind, Linkage, ModuleSummary, Reference, Symbol, SymbolIndex};
use super::{placeholders, tags};
use crate::base::ids::{Id as _, IdVec, InputId, ids};
use bstr::ByteSlice as _;

/// What flang gives as the source of every module.
const FLANGS_NAME: &str = "FIRModule";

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
    /// The LLVM that wrote it, such as `LLVM22.1.8`.
    pub producer: String,
    /// A copy, so that what is compiled is what was hashed, whatever happens to the file.
    pub bitcode: Vec<u8>,
    pub hash: blake3::Hash,
    pub summary: ModuleSummary,
}

/// What a use of a symbol means.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Referent {
    Node(NodeId),
    Outside(OutsideId),
}

impl Referent {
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
        /// `-u`, `-e`, `--defsym` or a script names it, or `__start_` or `__stop_` names its section.
        const BY_OPTION = 4;
        /// It is in `llvm.compiler.used`, or inline assembly names it.
        const USED = 8;
        /// It is in `llvm.used`.
        const RETAINED = 16;
    }
}

pub struct SymbolNode<'a> {
    pub module: ModuleId,
    pub index: SymbolIndex,
    pub symbol: &'a Symbol,
    pub referent: Referent,
    /// Whether it is the definition that its global name stands for.
    pub prevails: bool,
    /// `--wrap` redirects its name, so another object must call it `__real_NAME`.
    pub is_wrapped: bool,
    pub demand: Demand,
    /// The link stands in for clang, whose passes would not see it as internal.
    pub is_external_in_clang: bool,
    /// For a common symbol that prevails: the largest alignment that any module gives it.
    pub common_alignment: Option<u64>,
}

/// One of a definition's references.
#[derive(Clone, Copy)]
pub struct Use {
    pub reference: Reference,
    /// The user's own module's symbol.
    pub own: NodeId,
    pub referent: Referent,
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
    pub nodes: IdVec<NodeId, SymbolNode<'a>>,
    pub outside: IdVec<OutsideId, Outside>,
    pub objects: ObjectTraits,
    /// Whether this is a link with `-r`, after which a weak definition can still be overridden.
    pub is_partial: bool,
    /// Why the program has to be one unit, as a clause such as "a.c uses AddressSanitizer".
    pub needs_whole_program: Option<String>,
    /// What a module has that cannot be split safely, as a clause such as "a.c has the metadata !a".
    pub unknown_ir: Option<String>,
    /// Whether units have placeholders for `cuid`s. Bitcode that is written out cannot.
    pub has_placeholders: bool,
    first_nodes: IdVec<ModuleId, NodeId>,
    tags: IdVec<ModuleId, u64>,
}

impl Module {
    /// The name that users know it by. Some tools leave none of their own in a module.
    pub fn source(&self) -> &str {
        match self.lasting_source() {
            "" | "-" | "<stdin>" | "llvm-link" | "ld-temp.o" | FLANGS_NAME => &self.input,
            source => source,
        }
    }

    /// Never a temporary name. The linker wrapper names its temporary files `OBJECT-TRIPLE-GPU-RANDOM.o`.
    pub(super) fn lasting_source(&self) -> &str {
        let file_name = self.input.rsplit('/').next().unwrap_or_default();
        match file_name.rsplit_once("-amdgcn-amd-amdhsa-") {
            Some((object, _)) if self.summary.source == FLANGS_NAME => object,
            _ => &self.summary.source,
        }
    }
}

/// The same on every machine and in every release, unlike the hashes of hash tables.
pub fn stable_hash(parts: &[&[u8]]) -> u64 {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(part).update(b"\0");
    }
    u64::from_le_bytes(*hasher.finalize().as_bytes().first_chunk().expect("a hash has 32 bytes"))
}

impl<'a> Graph<'a> {
    /// In the new graph, every symbol resolves to itself.
    pub fn new(modules: IdVec<ModuleId, &'a Module>, is_partial: bool) -> Self {
        let mut nodes = IdVec::default();
        let mut first_nodes = IdVec::default();
        for (module, contents) in modules.with_ids() {
            first_nodes.push(nodes.next_id());
            for (index, symbol) in (0..).zip(&contents.summary.symbols) {
                let referent = Referent::Node(nodes.next_id());
                nodes.push(SymbolNode {
                    module,
                    index,
                    symbol,
                    referent,
                    prevails: false,
                    is_wrapped: false,
                    demand: Demand::empty(),
                    is_external_in_clang: false,
                    common_alignment: None,
                });
            }
        }
        let tags = tags::of_modules(&modules, is_partial);
        Self {
            modules,
            nodes,
            outside: IdVec::default(),
            objects: ObjectTraits::default(),
            is_partial,
            needs_whole_program: None,
            unknown_ir: None,
            has_placeholders: true,
            first_nodes,
            tags,
        }
    }

    pub fn node(&self, module: ModuleId, index: SymbolIndex) -> NodeId {
        self.first_nodes[module].plus(index as usize)
    }

    pub fn uses_openmp(&self) -> bool {
        self.modules.iter().any(|module| module.summary.uses_openmp)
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

    /// A symbol's name, with a placeholder for what depends on the folder of the build.
    pub fn portable_name(&self, node: NodeId) -> Vec<u8> {
        let SymbolNode { module, symbol, .. } = self.nodes[node];
        match &self.modules[module].summary.cuid {
            Some(cuid) => symbol.name.replace(cuid, self.cuid_in_units(module)),
            None => symbol.name.clone(),
        }
    }

    pub fn cuid_in_units(&self, module: ModuleId) -> Vec<u8> {
        let cuid = self.modules[module].summary.cuid.as_deref().unwrap_or_default();
        if self.has_placeholders { placeholders::for_cuid(self.tag(module)) } else { cuid.into() }
    }

    /// A name that no other definition of the link has, and that edits to other definitions leave alone.
    pub fn unique_name(&self, node: NodeId) -> Vec<u8> {
        let SymbolNode { module, prevails, .. } = self.nodes[node];
        let mut name = self.portable_name(node);
        // The assembler would keep it out of the symbol table.
        if name.starts_with(b".L") {
            name.insert(0, b'_');
        }
        if !prevails {
            name.extend(format!(".{:016x}", self.tag(module)).bytes());
        }
        name
    }

    /// The name by which other objects reach a definition.
    pub fn name_from_outside(&self, node: NodeId) -> Vec<u8> {
        let prefix: &[u8] = if self.nodes[node].is_wrapped { b"__real_" } else { b"" };
        [prefix, &self.unique_name(node)].concat()
    }

    pub fn is_function(&self, node: NodeId) -> bool {
        self.kind(self.base(node)) == Kind::Function
    }

    /// The definition behind an alias, in the alias's own module. Any other node is its own base.
    pub fn base(&self, node: NodeId) -> NodeId {
        let SymbolNode { module, symbol, .. } = self.nodes[node];
        let first_reference = symbol.body.as_ref().and_then(|body| body.references.first());
        match first_reference {
            Some(aliasee) if matches!(symbol.kind, Kind::Alias { .. }) => self.node(module, aliasee.symbol),
            _ => node,
        }
    }

    /// A definition's references, in order. An alias is tied to its own module's body, whatever became
    /// of that body's name.
    pub fn uses(&self, node: NodeId) -> impl Iterator<Item = Use> + Clone + '_ {
        let module = self.nodes[node].module;
        let is_alias = self.base(node) != node;
        self.body(node).references.iter().map(move |&reference| {
            let own = self.node(module, reference.symbol);
            Use {
                reference,
                own,
                referent: if is_alias { Referent::Node(own) } else { self.nodes[own].referent },
            }
        })
    }

    /// Those of a definition's references that lead to bitcode, each with the definition there.
    pub fn used_nodes(&self, node: NodeId) -> impl Iterator<Item = (Use, NodeId)> + Clone + '_ {
        self.uses(node).filter_map(|used| Some((used, used.referent.node()?)))
    }

    /// Whether a later link could replace the definition with a different one.
    pub fn is_interposable(&self, node: NodeId) -> bool {
        let SymbolNode { symbol, prevails, .. } = self.nodes[node];
        self.is_partial && prevails && matches!(symbol.linkage, Linkage::Weak | Linkage::Common)
    }
}
