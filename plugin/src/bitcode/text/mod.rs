//! A module as LLVM prints it, cut into fragments from which any unit can be put together.
//!
//! A fragment is one definition, declaration, type, attribute group or metadata node. Wherever it names
//! another fragment or a symbol, it has a hole. A unit's text is its definitions and all that their holes
//! lead to, so a worker reads nothing else of a file, and a hash of just that text can be the unit's key.

mod hash;
pub mod key;
pub mod restore;
mod split;
pub mod write;

pub use split::{Prepared, declaration_name, split, symbol_name};

use super::program::summary::{Digest, FileId, SymbolIndex};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// A position in [`ModuleText::fragments`].
pub type FragmentIndex = u32;

#[derive(Default, Serialize, Deserialize)]
pub struct ModuleText {
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    /// Each with the position in `bytes` at which it is.
    holes: Vec<(usize, Hole)>,
    pub fragments: Vec<Fragment>,
    /// By symbol.
    pub symbols: Vec<SymbolText>,
    /// The lines that give the triple and the data layout.
    pub target_lines: String,
    #[serde(with = "serde_bytes")]
    pub assembly: Vec<u8>,
    pub flags: Vec<Flag>,
    /// Names and operands, other than the flags and the compile units.
    pub named_metadata: Vec<(String, Vec<FragmentIndex>)>,
    pub compile_units: Vec<CompileUnit>,
}

#[derive(Serialize, Deserialize)]
pub struct Fragment {
    pub kind: FragmentKind,
    bytes: Range<usize>,
    holes: Range<usize>,
    /// Covers all that its holes lead to, apart from symbols.
    pub hash: Digest,
    /// For a C++ type with linkage: a hash of the name under which all files' copies are one type.
    pub odr_name: Option<Digest>,
}

/// Except for the last two, a fragment leaves out its own name and the `=`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FragmentKind {
    Type,
    Attributes,
    Metadata,
    /// It lacks its lists and its closing parenthesis, since each unit lists what it holds.
    CompileUnit,
    Intrinsic,
    Symbol,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Hole {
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
    /// The MD5 of a file, with the hash of the file's name.
    Checksum(FileId),
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct SymbolText {
    pub definition: Option<FragmentIndex>,
    /// Absent for a symbol that is not an LLVM value.
    pub declaration: Option<FragmentIndex>,
    pub address_space: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Flag {
    pub node: FragmentIndex,
    /// LLVM's `ModFlagBehavior`.
    pub behaviour: u64,
    pub key: String,
    pub number: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct CompileUnit {
    pub node: FragmentIndex,
    /// Its lists other than `globals`, each as the field's name and the tuple.
    pub lists: Vec<(String, FragmentIndex)>,
    /// Its `globals`, each with the variable that it describes, if the module has that.
    pub variables: Vec<(FragmentIndex, Option<SymbolIndex>)>,
}

impl ModuleText {
    /// A fragment's runs of text, each with the hole after it. The last has none.
    pub fn pieces(&self, fragment: FragmentIndex) -> impl Iterator<Item = (&[u8], Option<Hole>)> {
        let Fragment { bytes, holes, .. } = &self.fragments[fragment as usize];
        let holes = self.holes[holes.clone()].iter().map(|&(end, hole)| (end, Some(hole)));
        holes.chain([(bytes.end, None)]).scan(bytes.start, |start, (end, hole)| {
            Some((&self.bytes[std::mem::replace(start, end)..end], hole))
        })
    }

    fn children(&self, fragment: FragmentIndex) -> impl Iterator<Item = FragmentIndex> {
        self.pieces(fragment).filter_map(|(_, hole)| match hole {
            Some(Hole::Fragment(child)) => Some(child),
            _ => None,
        })
    }

    /// The text before the first hole.
    fn start(&self, fragment: FragmentIndex) -> &[u8] {
        self.pieces(fragment).next().map_or(&[], |(text, _)| text)
    }

    /// What a metadata node has in one of its fields, such as `scope: `.
    fn field(&self, fragment: FragmentIndex, label: &[u8]) -> Option<FragmentIndex> {
        self.pieces(fragment).find_map(|(text, hole)| match hole {
            Some(Hole::Fragment(child)) if text.ends_with(label) => Some(child),
            _ => None,
        })
    }

    /// A metadata node's class, such as `DILocation`. It is empty for a tuple.
    fn class(&self, fragment: FragmentIndex) -> &[u8] {
        let after_mark = self.start(fragment).splitn(2, |&byte| byte == b'!').nth(1).unwrap_or_default();
        after_mark.split(|byte| !byte.is_ascii_alphabetic()).next().unwrap_or_default()
    }

    pub fn intrinsic_name(&self, declaration: FragmentIndex) -> &[u8] {
        split::first_global(&self.bytes[self.fragments[declaration as usize].bytes.clone()])
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&self.holes[..]) + size_of_val(&self.fragments[..])
    }
}
