//! Checks on LDS variables and named barriers, apart from their sums.

use crate::analysis::definitions::{Variable, VariableKind};
use crate::analysis::layout::{Layout, given_slots, is_named};
use crate::analysis::program::Program;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::options::LdsLayout;
use crate::elf::text;
use crate::model::Slot;

/// Two barriers on one id would hang a kernel.
pub fn barrier_lengths(program: &Program, layout: &Layout) -> Result {
    let objects = program.objects;
    let options = objects.options;
    let barriers: Vec<&Variable> =
        layout.barriers.variables.iter().map(|&id| &program.definitions.variables[id]).collect();
    let label = |barrier: &Variable| {
        format!("'{}' ({})", text(barrier.name), objects.file_name(barrier.symbol.object))
    };

    // A misspelt name would leave an array with the one id that the rest get.
    for name in options.barrier_slots.iter().filter_map(|(name, _)| name.as_ref()) {
        if !barriers.iter().any(|barrier| is_named(options, barrier, name)) {
            let known = options.describe(barriers.iter().copied(), label).join(", ");
            let way_out = if known.is_empty() {
                "the link has none, so leave the option out".to_owned()
            } else {
                format!("name one of {known}")
            };
            let message = format!("--barrier-slots names '{name}', which is not a named barrier; {way_out}");
            return Err(Error::new(ErrorKind::Usage, message));
        }
    }

    let lacks_length = |barrier: &&Variable| {
        barrier.kind == VariableKind::UnsizedBarrier && given_slots(options, barrier).is_none()
    };
    let names = options.describe(barriers.iter().copied().filter(lacks_length), label);
    if names.is_empty() {
        return Ok(());
    }
    let message = format!(
        "the objects don't record how many ids these named barriers need: {}; \
         give an array's length with --barrier-slots=NAME=N, and say that the rest are single with --barrier-slots=1",
        names.join(", ")
    );
    Err(Error::new(ErrorKind::MissingRecords, message))
}

/// The `frontier` layout can give the dynamic arrays of one kernel different addresses.
pub fn split_dynamic_arrays(program: &Program, layout: &Layout) -> Vec<String> {
    let options = program.objects.options;
    let lds = &layout.lds;
    if options.lds_layout != LdsLayout::Frontier || !layout.has_dynamic_lds {
        return Vec::new();
    }
    let mut problems = Vec::new();
    for kernel in program.definitions.kernels.ids() {
        let is_off_base = |&slot: &Slot| {
            lds.shapes[slot].is_dynamic() && lds.placement.addresses[slot] != layout.lds_bytes(kernel)
        };
        if let Some(array) = lds.used_by(kernel).find(is_off_base) {
            problems.push((kernel, array));
        }
    }
    options.describe(problems, |(kernel, array)| {
        format!(
            "in {}, dynamic LDS array '{}' starts at {}, but the launch's dynamic bytes start at {}; \
                 --lds-layout=packed gives all of a kernel's dynamic arrays one address",
            program.kernel_label(kernel),
            options.readable(lds.shapes[array].name),
            lds.placement.addresses[array],
            layout.lds_bytes(kernel),
        )
    })
}
