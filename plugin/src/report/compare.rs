//! Compares the kernels with a baseline, and says who is behind each change for the worse.

use super::baseline::Before;
use super::{Causes, Chain, Change, Comparison, Kernel, KernelChange, Limit};
use hashbrown::HashMap;
use std::cmp::Reverse;
use std::collections::VecDeque;

const VARIABLES_NAMED: usize = 3;

/// `causes_of` is asked only about kernels that have changed, by their position.
pub fn compare(
    baseline: String,
    before: &[Before],
    kernels: &[Kernel],
    mut causes_of: impl FnMut(usize) -> Option<Causes>,
) -> Comparison {
    // Local kernels can share a name, and are then matched in order.
    let mut unmatched = HashMap::<&str, VecDeque<usize>>::new();
    (0..).zip(before).for_each(|(position, it)| unmatched.entry(&it.name).or_default().push_back(position));
    let mut comparison =
        Comparison { baseline, changed: Vec::new(), added: Vec::new(), removed: Vec::new(), unchanged: 0 };
    for (position, kernel) in kernels.iter().enumerate() {
        match unmatched.get_mut(kernel.name.as_str()).and_then(VecDeque::pop_front) {
            Some(old) => match differences(&before[old], position, kernel, &mut causes_of) {
                Some(change) => comparison.changed.push(change),
                None => comparison.unchanged += 1,
            },
            None => comparison.added.push(kernel.demangled_name.clone()),
        }
    }
    let mut removed: Vec<_> = unmatched.into_values().flatten().collect();
    removed.sort_unstable();
    comparison.removed = removed.into_iter().map(|it| before[it].demangled_name.clone()).collect();
    comparison.changed.sort_by_cached_key(|it| Reverse(severity(it)));
    comparison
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
    let figures: [(&str, u64, u64, bool); 8] = [
        ("waves_per_eu", old.waves_per_eu.into(), new.waves_per_eu.into(), true),
        ("workgroup_size", old.workgroup_size.into(), new.workgroup_size.into(), true),
        ("vgprs", old.vgprs.into(), new.vgprs.into(), false),
        ("agprs", old.agprs.into(), new.agprs.into(), false),
        ("sgprs", old.sgprs.into(), new.sgprs.into(), false),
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
                change.cause = cause(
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

fn cause(resource: &str, old: &Before, new: &Kernel, causes: &Causes) -> Option<String> {
    let last_of = |chain: &Chain| chain.functions.last().map(|it| format!("{} ({})", it.name, it.object));
    let register = |cause: &Option<super::Cause>, kind: &str| {
        cause.as_ref().and_then(|it| Some(format!("{} uses {} {kind}", last_of(&it.chain)?, it.count)))
    };
    match resource {
        "waves_per_eu" => new.limited_by.iter().find_map(|limit| match limit {
            Limit::Vgprs | Limit::WorkgroupSize if new.vgprs > old.vgprs => cause("vgprs", old, new, causes),
            Limit::Lds if new.lds_bytes > old.lds_bytes => cause("lds_bytes", old, new, causes),
            Limit::Sgprs if new.sgprs > old.sgprs => cause("sgprs", old, new, causes),
            _ => None,
        }),
        "workgroup_size" if new.vgprs > old.vgprs => cause("vgprs", old, new, causes),
        "vgprs" if new.agprs.saturating_sub(old.agprs) > (new.vgprs - old.vgprs) / 2 => {
            register(&causes.agprs, "AGPRs")
        }
        "vgprs" => register(&causes.vgprs, "VGPRs"),
        "agprs" => register(&causes.agprs, "AGPRs"),
        "sgprs" => register(&causes.sgprs, "SGPRs"),
        "lds_bytes" => grown_variables(old, new, causes),
        "scratch_bytes" => {
            let largest = causes.deepest_stack.as_ref()?.functions.iter().max_by_key(|it| it.frame_bytes)?;
            Some(format!(
                "{} ({}) has a frame of {} bytes",
                largest.name, largest.object, largest.frame_bytes
            ))
        }
        "dynamic_stack" => {
            let reason = causes.dynamic_stack.as_ref()?;
            Some(format!(
                "{} {}",
                last_of(&reason.chain)?,
                if reason.cycle.is_some() { "can call itself" } else { "sizes its frame at run time" }
            ))
        }
        _ => None,
    }
}

/// The variables that grew the most. If the baseline lists none, those are simply the largest.
fn grown_variables(old: &Before, new: &Kernel, causes: &Causes) -> Option<String> {
    let earlier = old.variables();
    let placed = causes.lds_variables.iter().map(|it| (&it.name, &it.object, it.size));
    let all = placed.chain(new.declared_lds.iter().map(|it| (&it.name, &it.object, it.size)));
    let mut grown: Vec<_> = all
        .map(|it| (it, earlier.get(it.0.as_str()).copied()))
        .filter(|(it, before)| it.2 > before.unwrap_or(0))
        .collect();
    grown.sort_by_key(|(it, before)| Reverse(it.2 - before.unwrap_or(0)));
    let named = grown.iter().take(VARIABLES_NAMED).map(|((name, object, size), before)| match before {
        Some(before) => format!("'{name}' ({object}) grew from {before} to {size} bytes"),
        None => format!("'{name}' ({object}) has {size} bytes"),
    });
    let gaps = || {
        (new.lds_gap_bytes != 0)
            .then(|| format!("{} bytes are lost to gaps, for other kernels' variables", new.lds_gap_bytes))
    };
    if grown.is_empty() { gaps() } else { Some(named.collect::<Vec<_>>().join(", ")) }
}
