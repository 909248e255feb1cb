//! The object-linking pass, which wild calls between symbol resolution and layout.

mod calls;
mod comdat;
pub mod directory;
mod edits;
pub mod functions;
pub mod inputs;
pub mod kernels;
mod limits;
pub mod memory;
pub mod merged_note;
pub mod program;
mod references;
pub mod resources;
mod roles;
mod undefined;

use crate::error::Result;
use crate::report::{self, Report};
use directory::Directory;
use inputs::Inputs;
use libwild::hook::Edits;
use memory::Memory;
use program::Program;

/// Opens a span that `--time` prints. It ends with the enclosing block.
macro_rules! phase {
    ($name:literal) => {
        let _phase = tracing::info_span!($name).entered();
    };
}
pub(crate) use phase;

/// What the pass has to tell, whether or not it succeeds.
#[derive(Default)]
pub struct Findings {
    pub warnings: Vec<String>,
    pub report: Option<Report>,
}

/// `before_serial_part` gets the size of the code and data that are linked.
pub fn run<'data>(
    inputs: &Inputs<'_, 'data>,
    findings: &mut Findings,
    before_serial_part: impl FnOnce(u64),
) -> Result<Edits<'data>> {
    let warnings = &mut findings.warnings;
    let directory = Directory::read(inputs)?;
    let references = references::follow(inputs, &directory)?;
    before_serial_part(references.iter().map(|it| it.linked_bytes).sum());
    let program = Program::build(inputs, directory, references, warnings);
    undefined::check(&program, warnings)?;
    calls::check(&program, warnings)?;
    let memory = Memory::place(&program, warnings)?;
    let resources = resources::add_up(&program, &memory);
    findings.report = report::build(&program, &memory, &resources);
    limits::check(&program, &memory, &resources, warnings)?;
    let edits = edits::make(&program, &memory, &resources)?;
    if inputs.options.is_last_link {
        std::mem::forget((program, memory, resources));
    }
    Ok(edits)
}
