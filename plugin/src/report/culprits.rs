//! Says what is behind a change for the worse, as a clause that can follow "since".
//!
//! Variables and frames are compared with the baseline's, and what has grown most is blamed. Code that was
//! inlined leaves no trace of its own, so there the blame goes to the functions whose bitcode has changed.
//! Where the baseline doesn't tell what has changed, the clause says so.

use super::baseline::Form;
use super::matching::{self, Traits};
use super::{Cause, Causes, Chain, CodeObject, Definition, Kernel, Limit};
use crate::base::names::{demangle, shorten};
use crate::base::text::some_of;
use crate::gpu::{self, Gpu, Mode, Target, occupancy};
use std::cmp::Reverse;

const MOST_NAMED: usize = 3;
/// Something that grew by less than this share of the greatest growth is not named.
const SMALLEST_SHARE: u64 = 10;

/// A kernel in the baseline, or now.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub kernel: &'a Kernel,
    pub code_object: &'a CodeObject,
}

pub struct Culprits<'a> {
    pub old: Side<'a>,
    pub new: Side<'a>,
    pub form: Form,
}

/// A variable, or a function with its frame.
struct Item<'a> {
    name: &'a str,
    object: &'a str,
    bytes: u64,
}

/// A function of the kernel whose bitcode differs from the baseline's.
struct Edit<'a> {
    now: &'a Definition,
    /// Absent if the kernel did not reach it then.
    before: Option<&'a Definition>,
    is_in_body: bool,
}

impl Edit<'_> {
    /// The growth of its local variables and of its instructions.
    fn growth(&self) -> (i128, i128) {
        let growth = |size: fn(&Definition) -> u64| {
            i128::from(size(self.now)) - i128::from(self.before.map_or(0, size))
        };
        (growth(|function| function.local_bytes), growth(|function| function.instructions))
    }

    fn label(&self) -> String {
        label(&demangle(&self.now.name), &self.now.object)
    }
}

fn label(name: &str, object: &str) -> String {
    format!("{} ({object})", shorten(name))
}

impl Culprits<'_> {
    pub fn of(&self, resource: &str) -> Option<String> {
        let old = self.old.kernel;
        let new = self.new.kernel;
        let causes = new.causes.as_ref();
        let registers = |cause: fn(&Causes) -> &Option<Cause>, kind: &str| {
            let Cause { count, chain } = cause(causes?).as_ref()?;
            let effect = format!("{} uses {count} {kind}", last_of(chain)?);
            self.with_edits(Some(effect), chain.functions.len() == 1, resource)
        };
        match resource {
            "waves_per_eu" => self.lost_waves(),
            "workgroup_size" if self.new.is_bound_by_registers() => self.of("vgprs"),
            "workgroup_size" => self.launch_bound(),
            "vgprs" if new.agprs.saturating_sub(old.agprs) > new.vgprs.saturating_sub(old.vgprs) / 2 => {
                registers(|causes| &causes.agprs, "AGPRs")
            }
            "vgprs" => registers(|causes| &causes.vgprs, "VGPRs"),
            "agprs" => registers(|causes| &causes.agprs, "AGPRs"),
            "sgprs" => registers(|causes| &causes.sgprs, "SGPRs"),
            "lds_bytes" => self.grown_variables(),
            "scratch_bytes" => self.grown_frames(),
            "dynamic_stack" => {
                let reason = causes?.dynamic_stack.as_ref()?;
                let what =
                    if reason.cycle.is_some() { "can call itself" } else { "sizes its frame at run time" };
                self.with_edits(Some(format!("{} {what}", last_of(&reason.chain)?)), false, resource)
            }
            _ => self.with_edits(None, true, resource),
        }
    }

    fn launch_bound(&self) -> Option<String> {
        let before = self.old.kernel.workgroup_size;
        let after = self.new.kernel.workgroup_size;
        let is_users = !self.old.is_bound_by_registers() && !self.new.is_bound_by_registers();
        (before != after && is_users)
            .then(|| format!("its launch bound went from {before} to {after} work-items"))
    }

    fn lost_waves(&self) -> Option<String> {
        let old = self.old.kernel;
        let new = self.new.kernel;
        let mut clauses = Vec::new();
        for limit in &new.limited_by {
            clauses.extend(match limit {
                Limit::Vgprs if new.vgprs > old.vgprs => self.of("vgprs"),
                Limit::Sgprs if new.sgprs > old.sgprs => self.of("sgprs"),
                Limit::Lds => self.waves_lost_to_lds(),
                Limit::WavesPerEuAttribute => Some("amdgpu-waves-per-eu allows no more".into()),
                _ => None,
            });
        }
        clauses.into_iter().next().or_else(|| self.launch_bound())
    }

    /// The waves that fit depend on both the LDS and the launch bound, so each change is tried by itself.
    fn waves_lost_to_lds(&self) -> Option<String> {
        let old = self.old.kernel;
        let new = self.new.kernel;
        let (gpu, mode) = self.new.gpu_and_mode()?;
        let costs_waves = |lds_bytes, workgroup_size| {
            occupancy::waves_by_lds(gpu, &mode, lds_bytes, workgroup_size) < old.waves_per_eu
        };
        let variables = (new.lds_bytes > old.lds_bytes).then(|| self.grown_variables()).flatten();
        let (Some(variables), Some(launch_bound)) = (&variables, self.launch_bound()) else {
            return variables;
        };
        match (costs_waves(new.lds_bytes, old.workgroup_size), costs_waves(old.lds_bytes, new.workgroup_size))
        {
            (true, false) => Some(variables.clone()),
            (false, true) => Some(launch_bound),
            _ => Some(format!("{launch_bound}, and {variables}")),
        }
    }

    /// `None` unless both sides come from bitcode, and list their functions.
    fn edits(&self) -> Option<Vec<Edit<'_>>> {
        let old = self.old.definitions();
        let new = self.new.definitions();
        if old.is_empty() || new.is_empty() {
            return None;
        }
        fn traits<'a>(functions: &[&'a Definition]) -> Vec<Traits<'a>> {
            let figures =
                |function: &Definition| [u64::from_str_radix(&function.hash, 16).unwrap_or(0), 0, 0, 0];
            functions
                .iter()
                .map(|function| Traits::new(&function.name, &function.object, figures(function)))
                .collect()
        }
        // The kernels themselves come first, and have been matched already.
        let old_callees = &old[1..];
        let callees = &new[1..];
        let pairs = matching::pair(&traits(old_callees), &traits(callees));
        let earlier = pairs.into_iter().map(|pair| pair.map(|position| old_callees[position]));
        let mut edits = Vec::new();
        for (position, before) in std::iter::once(Some(old[0])).chain(earlier).enumerate() {
            let now = new[position];
            if before.is_none_or(|before| before.hash != now.hash) {
                edits.push(Edit {
                    now,
                    before,
                    is_in_body: position < self.new.kernel.body_definitions.len(),
                });
            }
        }
        Some(edits)
    }

    /// Puts the edits behind an effect before it. `is_in_body` says whether the effect is in the kernel's own
    /// code, or in a callee's.
    fn with_edits(&self, effect: Option<String>, is_in_body: bool, resource: &str) -> Option<String> {
        let Some(mut edits) = self.edits() else { return effect.or_else(|| self.launch_bound()) };
        // A launch bound is an attribute of the kernel, so it changes the hash too.
        let mut clauses = Vec::from_iter(self.launch_bound());
        edits.retain(|edit| clauses.is_empty() || edit.growth() != (0, 0));
        if edits.is_empty() {
            let unedited = "no function in its bitcode has changed";
            let unexplained = effect.map_or(unedited.into(), |effect| format!("{effect}, though {unedited}"));
            return clauses.pop().or(Some(unexplained));
        }
        // Keep the likeliest. Moving an `assert` changes a function too, and so can an edit to its callee.
        narrow(&mut edits, |edit| edit.growth() != (0, 0));
        if effect.as_ref().is_some_and(|effect| edits.iter().any(|edit| effect.contains(&edit.label()))) {
            return effect;
        }
        narrow(&mut edits, |edit| edit.is_in_body == is_in_body);
        if resource == "scratch_bytes" {
            narrow(&mut edits, |edit| edit.growth().0 > 0);
        }
        edits.sort_by_key(|edit| Reverse(edit.growth().1));

        let labels = |is_new: bool| -> Vec<String> {
            edits.iter().filter(|edit| edit.before.is_none() == is_new).map(Edit::label).collect()
        };
        let changed = labels(false);
        let reached = labels(true);
        if !changed.is_empty() {
            clauses.push(format!("{} changed", some_of(&changed)));
        }
        if !reached.is_empty() {
            clauses.push(format!("it now reaches {}", some_of(&reached)));
        }
        clauses.extend(effect);
        Some(clauses.join(", and "))
    }

    fn grown_variables(&self) -> Option<String> {
        let old = self.old.kernel;
        let new = self.new.kernel;
        let old_variables = self.old.variables();
        let variables = self.new.variables();
        let gaps = format!("{} bytes are lost to gaps, for other kernels' variables", new.lds_gap_bytes);
        if old_variables.is_empty() && old.lds_bytes != 0 {
            // The gaps are to blame if the variables alone would not explain half of the growth.
            if new.lds_used_bytes.saturating_sub(old.lds_bytes) * 2 < new.lds_bytes - old.lds_bytes {
                return Some(gaps);
            }
            let Item { name, object, bytes } = variables.iter().max_by_key(|variable| variable.bytes)?;
            return Some(format!(
                "its variables now take {} bytes (the baseline doesn't list its own; the largest is '{}' in {object}, with {bytes})",
                new.lds_used_bytes,
                shorten(name)
            ));
        }
        let mut clauses = vec![(new.lds_gap_bytes.saturating_sub(old.lds_gap_bytes), gaps)];
        let old_unowned = self.old.unowned_bytes();
        let unowned = self.new.unowned_bytes();
        for (Item { name, object, bytes }, before) in
            variables.iter().zip(earlier_sizes(&old_variables, &variables))
        {
            let clause = match before {
                Some(before) => format!("'{}' ({object}) grew from {before} to {bytes} bytes", shorten(name)),
                // It may have been there without a name.
                None if *bytes <= old_unowned.saturating_sub(unowned) => continue,
                None => format!("'{}' ({object}) has {bytes} bytes", shorten(name)),
            };
            clauses.push((bytes.saturating_sub(before.unwrap_or(0)), clause));
        }
        // The rest can be other kernels' variables, for which no edit to this one is to blame.
        let explained = clauses.iter().fold(old.lds_bytes, |sum, (growth, _)| sum.saturating_add(*growth));
        let rest = new.lds_bytes.saturating_sub(explained).min(unowned.saturating_sub(old_unowned));
        clauses
            .push((rest, format!("the part with no known owner grew from {old_unowned} to {unowned} bytes")));
        greatest(clauses).or_else(|| self.with_edits(None, true, "lds_bytes"))
    }

    fn grown_frames(&self) -> Option<String> {
        let old_frames = self.old.frames();
        let frames = self.new.frames();
        if old_frames.is_empty() && self.old.kernel.scratch_bytes != 0 {
            let Item { name, object, bytes } = frames.iter().max_by_key(|frame| frame.bytes)?;
            return Some(format!(
                "its deepest stack has grown (the baseline doesn't list its frames; the largest is that of {} in {object}, with {bytes} bytes)",
                shorten(name)
            ));
        }
        let mut clauses = Vec::new();
        for (frame, before) in frames.iter().zip(earlier_sizes(&old_frames, &frames)) {
            let owner =
                if clauses.is_empty() { "the kernel's body".into() } else { label(frame.name, frame.object) };
            let clause = match before {
                Some(before) => format!("the frame of {owner} grew from {before} to {} bytes", frame.bytes),
                None => format!("{owner} has a frame of {} bytes", frame.bytes),
            };
            clauses.push((frame.bytes.saturating_sub(before.unwrap_or(0)), clause));
        }
        let is_in_body = clauses.iter().all(|(growth, _)| *growth <= clauses[0].0);
        self.with_edits(greatest(clauses), is_in_body, "scratch_bytes")
    }
}

impl<'a> Side<'a> {
    fn gpu_and_mode(self) -> Option<(&'static Gpu, Mode)> {
        let gpu = gpu::by_name(self.code_object.target.split(':').next()?)?;
        let target = Target { name: "", header: Default::default(), gpu: *gpu };
        Some((gpu, target.mode(self.kernel.wave_size == 32, self.kernel.cu_mode)))
    }

    /// Where the linker adds up the registers, it lowers the workgroup size to what they allow.
    fn is_bound_by_registers(self) -> bool {
        let Kernel { whole_program, workgroup_size, vgprs, .. } = *self.kernel;
        let largest = self.gpu_and_mode().map(|(_, mode)| occupancy::largest_workgroup(&mode, vgprs));
        !whole_program && largest == Some(workgroup_size) && workgroup_size < occupancy::MAX_WORKGROUP_SIZE
    }

    fn unowned_bytes(self) -> u64 {
        self.kernel.unowned_lds().iter().map(|range| range.end - range.start).sum()
    }

    /// Those of its body come first.
    fn definitions(self) -> Vec<&'a Definition> {
        let positions = self.kernel.body_definitions.iter().chain(&self.kernel.callee_definitions);
        positions.map(|&position| &self.code_object.definitions[position]).collect()
    }

    /// Those on the map, and those that can be in the part of it which has no known owner.
    fn variables(self) -> Vec<Item<'a>> {
        let mut items = Vec::new();
        for variable in self.kernel.causes.iter().flat_map(|causes| &causes.lds_variables) {
            items.push(Item { name: &variable.name, object: &variable.object, bytes: variable.size });
        }
        let unowned_bytes = self.unowned_bytes();
        for variable in self.kernel.unplaced_lds().filter(|variable| variable.size <= unowned_bytes) {
            items.push(Item { name: &variable.name, object: &variable.object, bytes: variable.size });
        }
        items
    }

    /// Those of its deepest stack, starting with its own.
    fn frames(self) -> Vec<Item<'a>> {
        let stack = self.kernel.causes.as_ref().and_then(|causes| causes.deepest_stack.as_ref());
        let functions = stack.into_iter().flat_map(|stack| &stack.functions);
        functions
            .map(|function| Item {
                name: &function.name,
                object: &function.object,
                bytes: function.frame_bytes,
            })
            .collect()
    }
}

/// Keeps the edits that pass a test, unless none does.
fn narrow(edits: &mut Vec<Edit>, is_likely: impl Fn(&Edit) -> bool) {
    if edits.iter().any(&is_likely) {
        edits.retain(is_likely);
    }
}

/// For each of `new`, the size of its counterpart.
fn earlier_sizes(old: &[Item], new: &[Item]) -> Vec<Option<u64>> {
    fn traits<'a>(items: &[Item<'a>]) -> Vec<Traits<'a>> {
        items.iter().map(|item| Traits::new(item.name, item.object, [item.bytes, 0, 0, 0])).collect()
    }
    matching::pair(&traits(old), &traits(new)).into_iter().map(|pair| Some(old[pair?].bytes)).collect()
}

fn last_of(chain: &Chain) -> Option<String> {
    match &chain.functions[..] {
        [_kernel] => Some("the kernel's body".into()),
        functions => functions.last().map(|function| label(&function.name, &function.object)),
    }
}

/// Each clause comes with the bytes that it accounts for.
fn greatest(mut clauses: Vec<(u64, String)>) -> Option<String> {
    clauses.sort_by_key(|(growth, _)| Reverse(*growth));
    clauses.dedup();
    let most = clauses.first().map(|(growth, _)| *growth).filter(|&growth| growth != 0)?;
    clauses.retain(|(growth, _)| growth.saturating_mul(SMALLEST_SHARE) >= most);
    let named: Vec<String> = clauses.into_iter().take(MOST_NAMED).map(|(_, clause)| clause).collect();
    Some(named.join(", "))
}
