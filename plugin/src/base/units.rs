//! What the pass needs to know about the objects that the linker compiled itself.

use super::schema::Declaration;
use hashbrown::HashMap;

/// An object that was compiled from the bitcode of this link.
#[derive(Debug, Default)]
pub struct CompiledUnit {
    /// Its code calls nothing outside, not even through a pointer, and nothing outside calls it.
    pub is_closed: bool,
    /// The variables that it refers to and no module defines. Any other undefined symbol is a function.
    pub outside_variables: Vec<Vec<u8>>,
    /// By kernel name, if it is closed and a report is wanted: the LDS that the kernel's source reaches.
    pub declared_lds: HashMap<Vec<u8>, Vec<Declaration>>,
    /// By symbol name: the source file of each definition that comes from another than the unit's own.
    pub sources: HashMap<Vec<u8>, String>,
}

/// By the address of the object's bytes.
pub type CompiledUnits = HashMap<usize, CompiledUnit>;
