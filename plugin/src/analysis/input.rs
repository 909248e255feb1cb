//! An ELF object among the inputs, with all that is known of it before symbols are resolved.

use super::summary::Summary;
use crate::base::options::Options;
use crate::elf::Parsed;
use crate::elf::file::ObjectFile;
use crate::schema::{Causes, Declaration};
use hashbrown::HashMap;
use std::sync::OnceLock;

pub struct Object<'data> {
    data: &'data [u8],
    summary: OnceLock<Parsed<Box<Summary<'data>>>>,
    /// Present if the linker compiled the object from bitcode.
    pub unit: Option<Box<CompiledUnit>>,
}

/// What the pass and the report need to know of a unit, and cannot read from its object.
#[derive(Debug, Default)]
pub struct CompiledUnit {
    /// Its code calls nothing outside, not even through a pointer, and nothing outside calls it.
    pub is_closed: bool,
    /// If it is open: why, as a clause that can follow "because".
    pub open_reason: Option<String>,
    /// It has something of `llvm.used`. For AMDGPU, LLVM doesn't mark the section as one to retain.
    pub is_retained: bool,
    /// The variables that it refers to and no module defines. Any other undefined symbol is a function.
    pub outside_variables: Vec<Vec<u8>>,
    /// By name. A kernel of which there is nothing to say is absent.
    pub kernels: HashMap<Vec<u8>, UnitKernel>,
    /// By symbol name: the source file of each definition that comes from another than the unit's own.
    pub sources: HashMap<Vec<u8>, String>,
}

#[derive(Debug, Default)]
pub struct UnitKernel {
    /// In a closed unit, if it calls through a pointer: the stack that it needs, which LLVM has not counted.
    pub stack_through_pointers: u64,
    /// In a closed unit, if a report is wanted: the LDS that its source reaches.
    pub declared_lds: Vec<Declaration>,
    /// In an open unit it has only what was inlined, since the pass finds the rest.
    pub causes: Causes,
}

impl<'data> Object<'data> {
    /// `file` must have passed `screen`.
    pub fn read(file: ObjectFile<'data>, options: &Options) -> Self {
        Self { data: file.data, summary: Summary::read(file, options).map(Box::new).into(), unit: None }
    }

    /// It is summarised when the summary is first wanted. `data` must have passed `screen`.
    pub fn unread(data: &'data [u8]) -> Self {
        Self { data, summary: OnceLock::new(), unit: None }
    }

    pub fn of_unit(data: &'data [u8], unit: CompiledUnit) -> Self {
        Self { unit: Some(unit.into()), ..Self::unread(data) }
    }

    pub fn summary(&self, options: &Options) -> Parsed<&Summary<'data>> {
        let read = || {
            let file = ObjectFile::open(self.data).map_err(|error| error.to_string())?;
            Summary::read(file, options).map(Box::new)
        };
        self.summary.get_or_init(read).as_deref().map_err(String::clone)
    }
}
