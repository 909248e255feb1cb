//! Checks that the runtime can find each kernel by its name.

use crate::analysis::program::Program;
use crate::base::ids::SymbolRef;
use crate::elf::descriptor;
use hashbrown::HashMap;
use rayon::prelude::*;

/// Local kernels can share a name, but the runtime finds a kernel's metadata by its name.
pub fn ambiguous_kernels(program: &Program) -> Vec<String> {
    let kernels = &program.definitions.kernels;
    if !kernels.iter().any(|kernel| kernel.is_local) {
        return Vec::new();
    }
    let mut by_name = HashMap::new();
    let mut repeats = Vec::new();
    for (id, kernel) in kernels.with_ids() {
        if let Some(earlier) = by_name.insert(kernel.symbol(program.objects).full_name, id) {
            repeats.push((earlier, id));
        }
    }
    program.objects.options.describe(repeats, |(first, second)| {
        format!(
            "{} and {} have the same name, so the runtime cannot tell them apart; rename one",
            program.kernel_label(first),
            program.kernel_label(second)
        )
    })
}

/// LLVM gives the alias of a kernel no descriptor and no metadata, so it looks exported but cannot be launched.
pub fn aliases_without_descriptor(program: &Program) -> Vec<String> {
    let objects = program.objects;
    let by_kernel =
        program.definitions.kernels.par_with_ids().with_min_len(1024).filter_map(|(id, kernel)| {
            if !kernel.has_aliases {
                return None;
            }
            let object = kernel.code_symbol?.object;
            let summary = &objects.summaries[object];
            let lacks_descriptor = |alias: &SymbolRef| {
                let name = [objects.symbol_name(*alias), descriptor::SUFFIX].concat();
                summary.descriptors.iter().all(|candidate| candidate.full_name != name)
                    && objects.link.lookup(&name).is_none()
            };
            let globals = summary.names(kernel.function?).filter(|&name| !summary.symbols[name].is_local);
            let alias = globals.map(|index| SymbolRef { object, index }).find(lacks_descriptor)?;
            Some((id, alias))
        });
    objects.options.describe(by_kernel.collect::<Vec<_>>(), |(kernel, alias)| {
        format!(
            "'{}' is only an alias of {}, with no descriptor, so the runtime finds no kernel of that name; \
             give the kernel itself that name, and external linkage",
            objects.readable(alias),
            program.kernel_label(kernel)
        )
    })
}
