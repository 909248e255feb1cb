//! Says what is behind a change for the worse. It blames what has changed most, and where the baseline
//! doesn't tell what has changed, it says so.

use super::baseline::Before;
use super::matching::stem;
use super::{Cause, Causes, Chain, Kernel, Limit};
use crate::base::names::shorten;
use hashbrown::HashMap;
use std::cmp::Reverse;

const MOST_NAMED: usize = 3;
/// Something that grew by less than this share of the greatest growth is not named.
const SMALLEST_SHARE: u64 = 10;

/// A clause that can follow "since".
pub fn of_change(resource: &str, old: &Before, new: &Kernel, causes: &Causes) -> Option<String> {
    let because_of = |resource| of_change(resource, old, new, causes);
    let registers = |cause: &Option<Cause>, kind: &str| {
        cause.as_ref().and_then(|it| Some(format!("{} uses {} {kind}", last_of(&it.chain)?, it.count)))
    };
    let launch_bound = || {
        let (before, after) = (old.workgroup_size, new.workgroup_size);
        (before != after).then(|| format!("its launch bound went from {before} to {after} work-items"))
    };
    match resource {
        "waves_per_eu" => {
            let grown = new.limited_by.iter().find_map(|limit| match limit {
                Limit::Vgprs if new.vgprs > old.vgprs => because_of("vgprs"),
                Limit::Lds if new.lds_bytes > old.lds_bytes => because_of("lds_bytes"),
                Limit::Sgprs if new.sgprs > old.sgprs => because_of("sgprs"),
                Limit::WavesPerEuAttribute => Some("amdgpu-waves-per-eu allows no more".into()),
                _ => None,
            });
            grown.or_else(|| {
                if new.workgroup_size < old.workgroup_size {
                    because_of("workgroup_size")
                } else {
                    launch_bound()
                }
            })
        }
        // The linker lowers the limit to what the registers allow, and then they limit the waves too.
        "workgroup_size" if new.vgprs > old.vgprs && new.limited_by.contains(&Limit::Vgprs) => {
            Some(format!("{}, and {}", launch_bound()?, because_of("vgprs")?))
        }
        "workgroup_size" => launch_bound(),
        "vgpr_spills" | "sgpr_spills" if new.workgroup_size > old.workgroup_size => launch_bound(),
        "vgprs" if new.agprs.saturating_sub(old.agprs) > (new.vgprs - old.vgprs) / 2 => {
            registers(&causes.agprs, "AGPRs")
        }
        "vgprs" => registers(&causes.vgprs, "VGPRs"),
        "agprs" => registers(&causes.agprs, "AGPRs"),
        "sgprs" => registers(&causes.sgprs, "SGPRs"),
        "lds_bytes" => grown_variables(old, new, causes),
        "scratch_bytes" => grown_frames(old, causes),
        "dynamic_stack" => {
            let reason = causes.dynamic_stack.as_ref()?;
            let what = if reason.cycle.is_some() { "can call itself" } else { "sizes its frame at run time" };
            Some(format!("{} {what}", last_of(&reason.chain)?))
        }
        _ => None,
    }
}

fn last_of(chain: &Chain) -> Option<String> {
    match &chain.functions[..] {
        [_kernel] => Some("its own body".into()),
        functions => functions.last().map(|it| format!("{} ({})", shorten(&it.name), it.object)),
    }
}

fn by_stem(sizes: HashMap<&str, u64>) -> HashMap<&str, u64> {
    sizes.into_iter().map(|(name, size)| (stem(name), size)).collect()
}

/// Each clause comes with the bytes that it accounts for.
fn greatest(mut clauses: Vec<(u64, String)>) -> Option<String> {
    clauses.sort_by_key(|(growth, _)| Reverse(*growth));
    clauses.dedup();
    let most = clauses.first().map(|(growth, _)| *growth).filter(|&it| it != 0)?;
    let named =
        clauses.into_iter().take_while(|(growth, _)| growth * SMALLEST_SHARE >= most).take(MOST_NAMED);
    Some(named.map(|(_, clause)| clause).collect::<Vec<_>>().join(", "))
}

fn grown_variables(old: &Before, new: &Kernel, causes: &Causes) -> Option<String> {
    let placed = causes.lds_variables.iter().map(|it| (&it.name, &it.object, it.size));
    let variables = placed.chain(new.declared_lds.iter().map(|it| (&it.name, &it.object, it.size)));
    let gaps = format!("{} bytes are lost to gaps, for other kernels' variables", new.lds_gap_bytes);
    let Some(earlier) = old.variables().map(by_stem) else {
        // The gaps are to blame if the variables alone would not explain half of the growth.
        if new.lds_used_bytes.saturating_sub(old.lds_bytes) * 2 < new.lds_bytes - old.lds_bytes {
            return Some(gaps);
        }
        let (name, object, size) = variables.max_by_key(|(.., size)| *size)?;
        return Some(format!(
            "its variables now take {} bytes (the baseline doesn't list its own; the largest is '{}' in {object}, with {size})",
            new.lds_used_bytes,
            shorten(name)
        ));
    };
    let describe = |(name, object, size): (&String, &String, u64)| match earlier.get(stem(name)) {
        Some(&before) => (
            size.saturating_sub(before),
            format!("'{}' ({object}) grew from {before} to {size} bytes", shorten(name)),
        ),
        None => (size, format!("'{}' ({object}) has {size} bytes", shorten(name))),
    };
    let more_gaps = new.lds_gap_bytes.saturating_sub(old.lds_gap_bytes.unwrap_or(0));
    greatest(variables.map(describe).chain([(more_gaps, gaps)]).collect())
}

fn grown_frames(old: &Before, causes: &Causes) -> Option<String> {
    let functions = &causes.deepest_stack.as_ref()?.functions;
    let Some(earlier) = old.frames().map(by_stem) else {
        let largest = functions.iter().max_by_key(|it| it.frame_bytes)?;
        return Some(format!(
            "its deepest stack has grown (the baseline doesn't list its frames; the largest is that of {} in {}, with {} bytes)",
            shorten(&largest.name),
            largest.object,
            largest.frame_bytes
        ));
    };
    let describe = |function: &super::Function| {
        let (who, bytes) =
            (format!("{} ({})", shorten(&function.name), function.object), function.frame_bytes);
        match earlier.get(stem(&function.name)) {
            Some(&before) => (
                bytes.saturating_sub(before),
                format!("the frame of {who} grew from {before} to {bytes} bytes"),
            ),
            None => (bytes, format!("{who} has a frame of {bytes} bytes")),
        }
    };
    greatest(functions.iter().map(describe).collect())
}
