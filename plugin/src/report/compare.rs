//! Compares the kernels' figures with those of a baseline.

use super::baseline::Before;
use super::{Causes, Change, Comparison, Kernel, KernelChange, culprits};
use std::cmp::Reverse;

/// `pairs` has each kernel's position in `before`. `causes_of` is asked only about kernels that have changed.
pub fn compare(
    baseline: String,
    before: &[Before],
    kernels: &[Kernel],
    pairs: &[Option<usize>],
    mut causes_of: impl FnMut(usize) -> Option<Causes>,
) -> Comparison {
    let (mut changed, mut added, mut unchanged) = (Vec::new(), Vec::new(), 0);
    let mut unmatched: Vec<_> = before.iter().map(Some).collect();
    for (position, (kernel, pair)) in kernels.iter().zip(pairs).enumerate() {
        match pair.and_then(|it| unmatched[it].take()) {
            Some(old) => match differences(old, position, kernel, &mut causes_of) {
                Some(change) => changed.push(change),
                None => unchanged += 1,
            },
            None => added.push(kernel.demangled_name.clone()),
        }
    }
    changed.sort_by_cached_key(|it| Reverse(severity(it)));
    let removed = unmatched.into_iter().flatten().map(|it| it.demangled_name.clone()).collect();
    Comparison { baseline, changed, added, removed, unchanged, same_code: None }
}

fn is_worse(change: &Change) -> bool {
    let is_more_better = matches!(change.resource.as_str(), "waves_per_eu" | "workgroup_size");
    (change.after < change.before) == is_more_better
}

/// Regressions come first, then the share of waves and of the workgroup that is lost, then the
/// largest growth of anything else.
fn severity(kernel: &KernelChange) -> (bool, [i64; 2], bool, i64) {
    let permille = |it: &Change| {
        (it.before.abs_diff(it.after) as u128 * 1000 / it.before.max(it.after) as u128) as i64
            * if is_worse(it) { 1 } else { -1 }
    };
    let lost = |resource: &str| kernel.changes.iter().find(|it| it.resource == resource).map_or(0, permille);
    let growth = kernel.changes.iter().map(permille).max().unwrap_or(0);
    (
        kernel.is_regression,
        [lost("waves_per_eu"), lost("workgroup_size")],
        !kernel.hidden_arguments_added.is_empty(),
        growth,
    )
}

fn differences(
    old: &Before,
    position: usize,
    new: &Kernel,
    causes_of: &mut impl FnMut(usize) -> Option<Causes>,
) -> Option<KernelChange> {
    let had_no_scratch = old.scratch_bytes == 0 && !old.dynamic_stack;
    let old_spills = [old.vgpr_spills.unwrap_or(new.vgpr_spills), old.sgpr_spills.unwrap_or(new.sgpr_spills)];
    let figures: [(&str, u64, u64, bool); 10] = [
        ("waves_per_eu", old.waves_per_eu.into(), new.waves_per_eu.into(), true),
        ("workgroup_size", old.workgroup_size.into(), new.workgroup_size.into(), true),
        ("vgprs", old.vgprs.into(), new.vgprs.into(), false),
        ("agprs", old.agprs.into(), new.agprs.into(), false),
        ("sgprs", old.sgprs.into(), new.sgprs.into(), false),
        ("vgpr_spills", old_spills[0].into(), new.vgpr_spills.into(), old_spills[0] == 0),
        ("sgpr_spills", old_spills[1].into(), new.sgpr_spills.into(), false),
        ("lds_bytes", old.lds_bytes, new.lds_bytes, false),
        ("scratch_bytes", old.scratch_bytes, new.scratch_bytes, had_no_scratch),
        ("dynamic_stack", old.dynamic_stack.into(), new.dynamic_stack.into(), had_no_scratch),
    ];
    let mut causes = None;
    let changes = figures.into_iter().filter(|(_, before, after, _)| before != after).map(
        |(resource, before, after, can_regress)| {
            let mut change =
                Change { resource: resource.into(), before, after, is_regression: false, cause: None };
            if is_worse(&change) {
                change.is_regression = can_regress;
                change.cause = culprits::of_change(
                    resource,
                    old,
                    new,
                    causes.get_or_insert_with(|| causes_of(position).unwrap_or_default()),
                );
            }
            change
        },
    );
    let changes: Vec<_> = changes.collect();
    let only_in = |these: &[String], others: &[String]| {
        these.iter().filter(|it| !others.contains(it)).cloned().collect::<Vec<_>>()
    };
    let old_arguments = old.hidden_arguments.as_ref().unwrap_or(&new.hidden_arguments);
    let (added, removed) =
        (only_in(&new.hidden_arguments, old_arguments), only_in(old_arguments, &new.hidden_arguments));
    (!changes.is_empty() || !added.is_empty() || !removed.is_empty()).then(|| KernelChange {
        kernel: position,
        name: new.name.clone(),
        demangled_name: new.demangled_name.clone(),
        is_regression: changes.iter().any(|it| it.is_regression),
        changes,
        hidden_arguments_added: added,
        hidden_arguments_removed: removed,
    })
}
