//! An ELF object among the inputs, with all that is known of it before symbols are resolved.

use super::facts::FunctionFacts;
use super::summary::Summary;
use crate::base::options::Options;
use crate::elf::Parsed;
use crate::elf::file::ObjectFile;
use crate::schema::{Declaration, Definition, Inlined, Variable};
use hashbrown::HashMap;
use std::sync::OnceLock;

pub struct Object<'data> {
    data: &'data [u8],
    summary: OnceLock<Parsed<Box<Summary<'data>>>>,
    /// Present if the linker compiled the object from bitcode.
    pub unit: Option<Box<CompiledUnit>>,
}

/// What the pass and the report need to know of a unit, and cannot read from its object.
#[derive(Default)]
pub struct CompiledUnit {
    /// Its code calls nothing outside, not even through a pointer, and nothing outside calls it. So it
    /// has no records, and LLVM has laid out its LDS.
    pub is_closed: bool,
    /// If it is open: why, as a clause that can follow "because".
    pub open_reason: Option<String>,
    /// It has something of `llvm.used`. For AMDGPU, LLVM doesn't mark the section as one to retain.
    pub is_retained: bool,
    /// What it defines and declares.
    pub functions: Vec<FunctionFacts>,
    /// By name. It is empty unless a report is wanted.
    pub kernels: HashMap<Vec<u8>, UnitKernel>,
    /// By symbol name: the source file of each definition that comes from another than the unit's own.
    pub sources: HashMap<Vec<u8>, String>,
}

/// What only a kernel's source can tell the report. No descriptor depends on it.
#[derive(Debug, Default)]
pub struct UnitKernel {
    /// Why this very kernel is open, which can be more telling than its unit's reason.
    pub open_reason: Option<String>,
    /// The kernel, and the functions that were inlined into it or removed.
    pub body_definitions: Vec<Definition>,
    /// The functions that stay calls, and all that those reach.
    pub callee_definitions: Vec<Definition>,
    pub inlined: Vec<Inlined>,
    /// In a closed unit: the LDS that its source reaches, and where LLVM has put it. A dynamic array has no
    /// address yet.
    pub declared_lds: Vec<Declaration>,
    pub lds_variables: Vec<Variable>,
}

impl<'data> Object<'data> {
    /// `file` must have passed `screen`.
    pub fn read(file: ObjectFile<'data>, options: &Options) -> Self {
        Self { data: file.data, summary: Summary::read(file, None, options).map(Box::new).into(), unit: None }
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
            Summary::read(file, self.unit.as_deref(), options).map(Box::new)
        };
        self.summary.get_or_init(read).as_deref().map_err(String::clone)
    }
}
