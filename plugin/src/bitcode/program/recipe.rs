//! What the planner tells a worker about a unit's symbols. It holds no path and no position among the inputs,
//! since it is part of a cache key.

use super::summary::{Bounds, Keep, Visibility};
use serde::{Deserialize, Serialize};

/// What is to become of the symbols in a unit's text.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Recipe {
    /// The text calls each by `text_name` of its position.
    pub symbols: Vec<UnitSymbol>,
    pub structors: Vec<UnitStructor>,
    /// Whether the kernels need a printf buffer, although the formats may be in another unit.
    pub has_printf_formats: bool,
}

/// In a unit's text, the list of its private variables that need a name for other units' debug information.
pub const DESCRIBED_ELSEWHERE: &str = "!wild_amdgpu.described_elsewhere";

/// Any other global in a unit's text is only mentioned by metadata, or is an intrinsic.
pub fn text_name(position: usize) -> String {
    format!("unit.{position}")
}

#[derive(Clone, Serialize, Deserialize)]
pub struct UnitSymbol {
    #[serde(with = "serde_bytes")]
    pub name: Vec<u8>,
    pub role: Role,
    pub keep: Option<Keep>,
    /// It is a function whose address another unit may take, and pass to this one.
    pub is_taken_elsewhere: bool,
    /// LLVM is to assume no more of it than its module's linkage allows, whatever its role.
    pub is_external_in_clang: bool,
    /// What all the kernels that reach it have in common, if some are in other units.
    pub bounds: Option<Bounds>,
    /// For a common symbol, the largest that any module gives it.
    pub alignment: Option<u64>,
}

/// The linkage that a symbol ends up with.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// Only this unit sees it, under its name in the source.
    Private,
    /// Other objects of the link see it.
    Hidden,
    /// It keeps its binding and visibility.
    Original { is_in_comdat: bool },
    /// It keeps its binding and visibility, but goes if no optimised unit refers to it.
    ExportedIfUsed,
    /// It is here to be inlined or folded, and another unit defines it.
    Imported(Visibility),
    /// Private if the unit is closed, and otherwise known to the linker by a name that is unique in the link.
    /// Unless it is shared, the optimiser sees all its uses.
    Lds { unique_name: Vec<u8>, is_shared: bool },
    /// With the visibility of its definition, if that is bitcode.
    Declared(Option<Visibility>),
    /// Another unit's variable, of which only debug information has the address. It may be gone by the end.
    Described(Visibility),
}

impl Role {
    /// Whether only the uses in this link's units keep the symbol alive.
    pub fn goes_if_unused(&self) -> bool {
        matches!(self, Self::Hidden | Self::ExportedIfUsed)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct UnitStructor {
    pub is_destructor: bool,
    pub priority: u32,
    /// A position among the recipe's symbols.
    pub function: u32,
}

impl UnitSymbol {
    pub fn new(name: Vec<u8>, role: Role) -> Self {
        Self {
            name,
            role,
            keep: None,
            is_taken_elsewhere: false,
            is_external_in_clang: false,
            bounds: None,
            alignment: None,
        }
    }
}
