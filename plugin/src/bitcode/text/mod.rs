//! A module as LLVM prints it, cut into fragments from which any unit can be put together.
//!
//! A fragment is one definition, declaration, type, attribute group or metadata node. Wherever it names
//! another fragment or a symbol, it has a hole. A unit's text is its definitions and all that their holes
//! lead to, so a worker reads nothing else of a file, and a hash of just that text can be the unit's key.
//!
//! ```text
//! split/     the reader: from a printed module to fragments, and the IR that it knows
//! hash       each fragment's hash, and from those the summary's
//! describe   which debug information goes into which unit
//! key        a unit's key, from those hashes
//! write      a unit's text, from those fragments
//! restore    the real values of placeholders, in what a unit was compiled to
//! ```

pub mod describe;
mod hash;
pub mod key;
mod regions;
pub mod restore;
mod split;
pub mod write;

pub use split::{Prepared, declaration_name, reads_files, split, symbol_name};

use super::program::summary::{Digest, FileId, SymbolIndex};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::collections::BTreeMap;
use std::ops::Range;

/// A position in [`ModuleText::fragments`].
pub type FragmentIndex = u32;

#[derive(Default, Serialize, Deserialize)]
pub struct ModuleText {
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    /// Each with the position in `bytes` at which it is.
    holes: Vec<(usize, Hole)>,
    fragments: Vec<Fragment>,
    /// By symbol.
    symbols: Vec<SymbolText>,
    /// The initialisers of large variables, each as the bitcode of a module that has nothing else.
    tables: BTreeMap<SymbolIndex, ByteBuf>,
    /// The lines that give the triple and the data layout.
    target_lines: String,
    flags: Vec<Flag>,
    /// The operands of named metadata, other than the flags and the debug information.
    listed: Vec<Listed>,
    compile_units: Vec<CompileUnit>,
    /// These three are in the order of the summary's.
    variables: Vec<VariableText>,
    classes: Vec<FragmentIndex>,
    types: Vec<FragmentIndex>,
}

#[derive(Serialize, Deserialize)]
struct Fragment {
    kind: FragmentKind,
    bytes: Range<usize>,
    holes: Range<usize>,
    /// Covers all that its holes lead to, apart from symbols.
    hash: Digest,
    /// For a type with linkage: a hash of the name under which all files' copies are one type.
    odr_name: Option<Digest>,
}

/// Except for the last two, a fragment leaves out its own name and the `=`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum FragmentKind {
    Type,
    Attributes,
    /// A metadata node of none of the next three kinds.
    Metadata,
    DebugType,
    /// What stands for a C++ class in all units but the one that describes it.
    ClassDeclaration,
    /// It lacks its lists and its closing parenthesis, since each unit lists what it holds.
    CompileUnit,
    Intrinsic,
    Symbol,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Hole {
    /// The symbol that the fragment defines or declares.
    OwnName,
    /// A position in the definition's references.
    Reference {
        position: u32,
        is_callee: bool,
    },
    /// A symbol that only metadata names, which keeps nothing alive.
    Mention(SymbolIndex),
    Fragment(FragmentIndex),
    Cuid,
    /// The MD5 of a file.
    Checksum(FileId),
    /// The end of the expression for an LDS variable's place, in either of AMD's forms, with the variable's
    /// type before it. See `placeholders::for_lds_address`.
    LdsOffset,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct SymbolText {
    definition: Option<FragmentIndex>,
    /// Absent for a symbol that is not an LLVM value.
    declaration: Option<FragmentIndex>,
    address_space: u32,
}

#[derive(Serialize, Deserialize)]
struct Flag {
    node: FragmentIndex,
    /// LLVM's `ModFlagBehavior`.
    behaviour: u64,
    key: String,
    number: Option<u64>,
}

/// An operand of named metadata.
#[derive(Serialize, Deserialize)]
struct Listed {
    list: String,
    node: FragmentIndex,
    place: Place,
}

/// Which of the units that take anything from a module get some piece of it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Place {
    Everywhere,
    /// Those that have any of its functions.
    WithCode,
    /// The one that is home to its `Kind::DebugInfo` symbol.
    AtHome,
    /// Those that define this symbol.
    WithSymbol(SymbolIndex),
}

#[derive(Serialize, Deserialize)]
struct CompileUnit {
    node: FragmentIndex,
    /// It has more than line tables.
    has_types: bool,
    /// The items of its lists, other than `globals`.
    listed: Vec<Listed>,
}

/// The nodes that describe a global or static variable.
#[derive(Default, Serialize, Deserialize)]
struct VariableText {
    /// The `DIGlobalVariable`.
    node: FragmentIndex,
    /// The nodes for its places that a list has to name. From LLVM 23 on, a static local's function names them itself.
    listed: Vec<FragmentIndex>,
    /// A position among the compile units. `None` stands for `llvm.dbg.retainedNodes`, in AMD's older form.
    compile_unit: Option<usize>,
    /// For each of the symbols that store it, the node that is attached to that.
    attached: Vec<FragmentIndex>,
}

impl FragmentKind {
    fn is_metadata(self) -> bool {
        matches!(self, Self::Metadata | Self::DebugType | Self::ClassDeclaration | Self::CompileUnit)
    }
}

impl ModuleText {
    fn fragment(&self, index: FragmentIndex) -> &Fragment {
        &self.fragments[index as usize]
    }

    fn holes(&self, fragment: FragmentIndex) -> &[(usize, Hole)] {
        &self.holes[self.fragment(fragment).holes.clone()]
    }

    /// A fragment's text, with nothing in its holes.
    fn bytes(&self, fragment: FragmentIndex) -> &[u8] {
        &self.bytes[self.fragment(fragment).bytes.clone()]
    }

    /// A fragment's runs of text, each with the hole after it. The last has none.
    fn pieces(&self, fragment: FragmentIndex) -> impl Iterator<Item = (&[u8], Option<Hole>)> {
        let Range { mut start, end } = self.fragment(fragment).bytes;
        let ends = self.holes(fragment).iter().map(|&(position, hole)| (position, Some(hole)));
        ends.chain([(end, None)]).map(move |(end, hole)| {
            let piece = &self.bytes[start..end];
            start = end;
            (piece, hole)
        })
    }

    fn children(&self, fragment: FragmentIndex) -> impl Iterator<Item = FragmentIndex> {
        self.holes(fragment).iter().filter_map(|(_, hole)| match hole {
            Hole::Fragment(child) => Some(*child),
            _ => None,
        })
    }

    pub fn memory_bytes(&self) -> usize {
        let tables: usize = self.tables.values().map(|table| table.len()).sum();
        tables + self.bytes.len() + size_of_val(&self.holes[..]) + size_of_val(&self.fragments[..])
    }
}
