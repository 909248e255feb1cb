//! What the link knows of debug information: enough to decide which unit describes which variable and type.

use super::graph::ModuleId;
use super::summary::{Digest, SymbolIndex};
use serde::{Deserialize, Serialize};

/// Part of a module's summary.
#[derive(Default, Serialize, Deserialize)]
pub struct DebugSummary {
    pub variables: Vec<DebugVariable>,
    /// The C++ classes that it defines, and that a debugger can find by name.
    pub classes: Vec<DebugClass>,
    pub types: Vec<ScopedType>,
    /// Covers what goes with any of its functions: its `using` directives and its macros.
    pub scope_hash: Digest,
}

/// A global or static variable.
#[derive(Default, Serialize, Deserialize)]
pub struct DebugVariable {
    /// Covers its whole description.
    pub hash: Digest,
    /// A hash of its qualified name. A literal has none, and nor has a static local.
    pub name: Option<Digest>,
    /// The symbols that store it or its parts.
    pub storage: Vec<SymbolIndex>,
    /// A hash of its type and its value, if that cannot change.
    pub constant_value: Option<Digest>,
    pub is_in_function: bool,
    /// Other files can have another variable of its name.
    pub is_static: bool,
    /// A `using` declaration names it, or it is in an anonymous namespace.
    pub goes_with_code: bool,
}

#[derive(Serialize, Deserialize)]
pub struct DebugClass {
    /// A hash of its mangled name.
    pub name: Digest,
    /// Covers its definition.
    pub hash: Digest,
}

/// A type whose names mean something only in one function, or can mean something else in another file.
#[derive(Default, Serialize, Deserialize)]
pub struct ScopedType {
    /// Covers its whole description.
    pub hash: Digest,
    /// Hashes of its qualified name and of its enumerators'. A function's own type has none.
    pub names: Vec<Digest>,
    /// Is the same for the copies that several files have of one header's type.
    pub meaning: Digest,
    /// It is in an anonymous namespace.
    pub goes_with_code: bool,
}

/// What a unit describes, besides its functions.
#[derive(Default)]
pub struct Described {
    /// The modules of which it has some function, in order.
    pub scopes: Vec<ModuleId>,
    pub variables: Vec<DescribedVariable>,
    /// Each is a position among its module's classes.
    pub classes: Vec<(ModuleId, u32)>,
    /// Each is a position among its module's scoped types.
    pub types: Vec<(ModuleId, u32)>,
    /// Its private variables that other units describe: a position among its symbols, and the name by which
    /// those know the address.
    pub aliases: Vec<(u32, Vec<u8>)>,
}

pub struct DescribedVariable {
    pub module: ModuleId,
    /// A position among the module's variables.
    pub index: u32,
    /// For each symbol that stores it, a position among the unit's symbols. `None` if no address would be right.
    pub storage: Vec<Option<u32>>,
}
