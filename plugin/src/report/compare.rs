//! Compares the kernels of some links with those of a baseline.
//!
//! A baseline can hold many code objects, and an incremental build makes only some of them again. So each link
//! is first given the code object that it replaces, and only the kernels of those can count as removed. A kernel
//! that has no counterpart there is looked for in the others, since it may have moved.

use super::baseline::{Baseline, Form};
use super::culprits::{Culprits, Side};
use super::link::LinkReport;
use super::matching::{self, Traits};
use super::{Change, Comparison, ExecutionMode, Kernel, KernelChange};
use hashbrown::HashSet;
use std::cmp::Reverse;

/// HIP's runtime gives a kernel with a dynamic stack this much scratch by default, unless it states more.
const DEFAULT_DYNAMIC_STACK_BYTES: u64 = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The user has named the baseline for this very link, whatever its output was called then.
    OneLink,
    Build,
}

/// A kernel of the baseline: the position of its code object, and its own in that.
type Place = (usize, usize);

/// Gives each link its comparison, and returns the baseline's code objects that no link replaces.
pub fn compare(links: &mut [&mut LinkReport], baseline: Baseline, scope: Scope) -> Vec<LinkReport> {
    let replaced = find_replaced(links, &baseline.links, scope);
    let counterparts = find_counterparts(links, &baseline.links, &replaced);
    let taken: HashSet<Place> = counterparts.iter().flatten().flatten().copied().collect();
    let left_over = |code_object: usize| {
        let kernels = baseline.links[code_object].kernels.iter().enumerate();
        kernels
            .filter(|(position, _)| !taken.contains(&(code_object, *position)))
            .map(|(_, kernel)| kernel)
            .collect::<Vec<_>>()
    };
    let mut not_linked: Vec<usize> =
        (0..baseline.links.len()).map(|position| left_over(position).len()).collect();
    for &code_object in replaced.iter().flatten() {
        not_linked[code_object] = 0;
    }

    for (position, link) in links.iter_mut().enumerate() {
        let mut comparison = compare_link(link, &counterparts[position], &baseline);
        for kernel in replaced[position].into_iter().flat_map(left_over) {
            comparison.removed.push(kernel.demangled_name.clone());
        }
        if position == 0 {
            comparison.not_linked = not_linked.iter().sum();
        }
        link.comparison = Some(comparison);
    }
    baseline
        .links
        .into_iter()
        .zip(not_linked)
        .filter(|(_, kernels)| *kernels != 0)
        .map(|(old, _)| old)
        .collect()
}

/// For each link, the position of the code object that it replaces.
fn find_replaced(links: &[&mut LinkReport], baseline: &[LinkReport], scope: Scope) -> Vec<Option<usize>> {
    let mut candidates = Vec::new();
    for (position, link) in links.iter().enumerate() {
        let ids: HashSet<&String> = link.code_object.compile_ids.iter().collect();
        let stems: HashSet<&str> = link.kernels.iter().map(|kernel| matching::stem(&kernel.name)).collect();
        let sources: HashSet<&str> = link.kernels.iter().map(|kernel| kernel.object.as_str()).collect();
        let for_gpu: Vec<usize> =
            (0..baseline.len()).filter(|&old| baseline[old].gpu() == link.gpu()).collect();
        let is_only_choice = scope == Scope::OneLink && for_gpu.len() == 1;
        for old_position in for_gpu {
            let LinkReport { code_object: old, kernels, .. } = &baseline[old_position];
            // A code object that comes out of a program has no name.
            if !is_only_choice && !old.output.is_empty() && old.output != link.code_object.output {
                continue;
            }
            // The name is not enough, since clang takes it from the source's, without the folder.
            let has_same_id = old.compile_ids.iter().any(|id| ids.contains(id));
            let has_same_source = kernels.iter().any(|kernel| sources.contains(kernel.object.as_str()));
            let shared = kernels.iter().filter(|kernel| stems.contains(matching::stem(&kernel.name))).count();
            if is_only_choice || has_same_id || has_same_source || 2 * shared > kernels.len() {
                let has_same_target = old.target == link.code_object.target;
                let likeness =
                    (has_same_target, has_same_id, has_same_source, shared, Reverse(kernels.len()));
                candidates.push((Reverse(likeness), position, old_position));
            }
        }
    }

    // The most alike are paired first.
    candidates.sort_unstable();
    let mut replaced = vec![None; links.len()];
    let mut taken = HashSet::new();
    for (_, position, old_position) in candidates {
        if replaced[position].is_none() && taken.insert(old_position) {
            replaced[position] = Some(old_position);
        }
    }
    replaced
}

/// Where a kernel is looked for, in this order.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Search {
    InReplaced,
    Elsewhere,
    WithOtherParameters,
}

/// For each kernel of each link, its place in the baseline.
fn find_counterparts(
    links: &[&mut LinkReport],
    baseline: &[LinkReport],
    replaced: &[Option<usize>],
) -> Vec<Vec<Option<Place>>> {
    let old_traits: Vec<Vec<Traits>> = baseline.iter().map(|old| Traits::of_kernels(&old.kernels)).collect();
    let all_replaced: HashSet<usize> = replaced.iter().flatten().copied().collect();
    let mut counterparts: Vec<_> = links.iter().map(|link| vec![None; link.kernels.len()]).collect();
    let mut taken = HashSet::<Place>::new();
    for search in [Search::InReplaced, Search::Elsewhere, Search::WithOtherParameters] {
        for ((link, &replaced), counterparts) in links.iter().zip(replaced).zip(&mut counterparts) {
            let unpaired: Vec<usize> =
                (0..counterparts.len()).filter(|&kernel| counterparts[kernel].is_none()).collect();
            if unpaired.is_empty() {
                continue;
            }
            // A kernel cannot have moved out of a code object that is still as it was.
            let is_searched = |old: usize| match (search, replaced) {
                (Search::Elsewhere, Some(_)) => {
                    baseline[old].gpu() == link.gpu() && all_replaced.contains(&old)
                }
                (Search::Elsewhere, None) => baseline[old].gpu() == link.gpu(),
                _ => replaced == Some(old),
            };
            let mut places = Vec::new();
            for old in (0..baseline.len()).filter(|&old| is_searched(old)) {
                places.extend(
                    (0..old_traits[old].len())
                        .map(|kernel| (old, kernel))
                        .filter(|place| !taken.contains(place)),
                );
            }
            let new_traits = Traits::of_kernels(&link.kernels);
            let mut old: Vec<Traits> =
                places.iter().map(|&(old, kernel)| old_traits[old][kernel].clone()).collect();
            let mut new: Vec<Traits> = unpaired.iter().map(|&kernel| new_traits[kernel].clone()).collect();
            if search == Search::WithOtherParameters {
                for (traits, &(code_object, kernel)) in old.iter_mut().zip(&places) {
                    traits.ignore_parameters(&baseline[code_object].kernels[kernel]);
                }
                for (traits, &kernel) in new.iter_mut().zip(&unpaired) {
                    traits.ignore_parameters(&link.kernels[kernel]);
                }
            }
            for (kernel, pair) in unpaired.into_iter().zip(matching::pair(&old, &new)) {
                counterparts[kernel] = pair.map(|position| places[position]);
                taken.extend(counterparts[kernel]);
            }
        }
    }
    counterparts
}

fn compare_link(link: &LinkReport, counterparts: &[Option<Place>], baseline: &Baseline) -> Comparison {
    let mut comparison = Comparison { baseline: baseline.path.clone(), ..Comparison::default() };
    let mut same_code = Vec::new();
    for (position, (kernel, &counterpart)) in link.kernels.iter().zip(counterparts).enumerate() {
        let Some((code_object, old_position)) = counterpart else {
            comparison.added.push(kernel.demangled_name.clone());
            continue;
        };
        let old_link = &baseline.links[code_object];
        let old = Side { kernel: &old_link.kernels[old_position], code_object: &old_link.code_object };
        let new = Side { kernel, code_object: &link.code_object };
        match differences(&Culprits { old, new, form: baseline.form }, position) {
            Some(change) => comparison.changed.push(change),
            None => comparison.unchanged += 1,
        }
        match (&old_link.code_hashes, &link.code_hashes) {
            (None, _) => comparison.baseline_is_stripped |= baseline.has_code(),
            (Some(old), Some(new)) if new[position].is_some() && new[position] == old[old_position] => {
                same_code.push(position)
            }
            _ => {}
        }
    }
    if baseline.has_code() && !comparison.baseline_is_stripped && link.code_hashes.is_some() {
        comparison.same_code = Some(same_code);
    }
    comparison
}

/// When a change for the worse is a regression.
#[derive(Clone, Copy)]
enum Regresses {
    Never,
    Always,
    /// That includes any growth from nothing.
    ByOverAQuarter,
    /// The same, but the kernel had this much already, whatever its figure was.
    ByOverAQuarterOf(u64),
}

fn differences(culprits: &Culprits, position: usize) -> Option<KernelChange> {
    let old = culprits.old.kernel;
    let new = culprits.new.kernel;
    // What the baseline doesn't state is taken to be as it is now.
    let stated = if culprits.form == Form::FirstReport { new } else { old };
    let is_generic =
        |kernel: &Kernel| kernel.execution_mode.map(|mode| u64::from(mode == ExecutionMode::Generic));
    let (was_generic, is_generic) = is_generic(old).zip(is_generic(new)).unwrap_or_default();
    let (old_code_bytes, code_bytes) = old.code_bytes.zip(new.code_bytes).unwrap_or_default();
    // ld.lld leaves the frames behind a function pointer to a dynamic stack, where we add them up. A closed
    // kernel still has LLVM's flag then, so only the causes tell whether its stack can really grow.
    let can_grow = new.causes.as_ref().map_or(new.dynamic_stack, |causes| causes.dynamic_stack.is_some());
    let scratch_regresses = if old.dynamic_stack && !can_grow {
        Regresses::ByOverAQuarterOf(old.scratch_bytes.max(DEFAULT_DYNAMIC_STACK_BYTES))
    } else {
        Regresses::ByOverAQuarter
    };
    let figures = [
        ("execution_mode", was_generic, is_generic, Regresses::Always),
        ("waves_per_eu", old.waves_per_eu.into(), new.waves_per_eu.into(), Regresses::Always),
        ("workgroup_size", old.workgroup_size.into(), new.workgroup_size.into(), Regresses::Always),
        ("vgprs", old.vgprs.into(), new.vgprs.into(), Regresses::Never),
        ("agprs", old.agprs.into(), new.agprs.into(), Regresses::Never),
        ("sgprs", old.sgprs.into(), new.sgprs.into(), Regresses::Never),
        ("vgpr_spills", stated.vgpr_spills.into(), new.vgpr_spills.into(), Regresses::ByOverAQuarter),
        ("sgpr_spills", stated.sgpr_spills.into(), new.sgpr_spills.into(), Regresses::ByOverAQuarter),
        ("lds_bytes", old.lds_bytes, new.lds_bytes, Regresses::Never),
        ("scratch_bytes", old.scratch_bytes, new.scratch_bytes, scratch_regresses),
        ("dynamic_stack", old.dynamic_stack.into(), new.dynamic_stack.into(), Regresses::Always),
        ("code_bytes", old_code_bytes, code_bytes, Regresses::Never),
    ];
    let mut changes = Vec::new();
    for (resource, before, after, regresses) in figures {
        if before == after {
            continue;
        }
        let mut change =
            Change { resource: resource.into(), before, after, is_regression: false, cause: None };
        if is_worse(&change) {
            change.cause = culprits.of(resource);
            change.is_regression = match regresses {
                Regresses::Never => false,
                Regresses::Always => true,
                Regresses::ByOverAQuarter => after - before > before / 4,
                Regresses::ByOverAQuarterOf(had) => after.saturating_sub(had) > had / 4,
            };
        }
        changes.push(change);
    }

    let only_in = |this: &Kernel, other: &Kernel| -> Vec<String> {
        this.hidden_arguments.iter().filter(|name| !other.hidden_arguments.contains(name)).cloned().collect()
    };
    let added = only_in(new, stated);
    let removed = only_in(stated, new);
    if changes.is_empty() && added.is_empty() && removed.is_empty() {
        return None;
    }
    Some(KernelChange {
        kernel: position,
        name: new.name.clone(),
        demangled_name: new.demangled_name.clone(),
        is_regression: changes.iter().any(|change| change.is_regression),
        changes,
        hidden_arguments_added: added,
        hidden_arguments_removed: removed,
    })
}

fn is_worse(change: &Change) -> bool {
    let is_more_better = matches!(change.resource.as_str(), "waves_per_eu" | "workgroup_size");
    (change.after < change.before) == is_more_better
}

/// Regressions come first. Then the order is by the loss of SPMD mode, of waves and of the workgroup, and at
/// last by the largest growth of anything else.
pub fn sort_worst_first(kernels: &mut [KernelChange]) {
    let permille_worse = |change: &Change| {
        let difference = u128::from(change.before.abs_diff(change.after));
        let share = (difference * 1000 / u128::from(change.before.max(change.after))) as i64;
        if is_worse(change) { share } else { -share }
    };
    kernels.sort_by_cached_key(|kernel| {
        let loss_of = |resource: &str| {
            kernel.changes.iter().find(|change| change.resource == resource).map_or(0, permille_worse)
        };
        let losses = ["execution_mode", "waves_per_eu", "workgroup_size"].map(loss_of);
        let growth = kernel.changes.iter().map(permille_worse).max().unwrap_or(0);
        Reverse((kernel.is_regression, losses, !kernel.hidden_arguments_added.is_empty(), growth))
    });
}
