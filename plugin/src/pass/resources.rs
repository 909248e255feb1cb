//! A kernel's final resources. The descriptor, the metadata and the report are all made from these.

use super::memory::Memory;
use super::phase;
use super::program::{KernelId, Program};
use crate::elf::descriptor::{self as kd, Descriptor};
use crate::elf::metadata::{Key, Values};
use crate::gpu::{Agprs, Mode, Target, occupancy};
use crate::model::needs::{Needs, Traits};
use rayon::prelude::*;

const SGPRS_WITH_INIT_BUG: u32 = 96;

pub struct Resources {
    pub mode: Mode,
    /// What the records add up to. A whole-program kernel has none, and is not changed.
    pub needs: Option<Needs>,
    pub lds: u64,
    pub scratch: u64,
    pub dynamic_stack: bool,
    /// With the AGPRs.
    pub vgprs: u32,
    pub agprs: u32,
    /// With those that the hardware takes.
    pub sgprs: u32,
    pub highest_barrier: u64,
    /// What the metadata allowed, and what the VGPRs leave of that.
    pub stated_workgroup_size: Option<u32>,
    pub max_workgroup_size: u32,
    pub required_workgroup_size: Option<u32>,
}

pub fn add_up(program: &Program, memory: &Memory) -> Vec<Resources> {
    phase!("Add up kernels");
    program
        .kernel_ids()
        .into_par_iter()
        .with_min_len(256)
        .map(|id| Resources::of(program, memory, id))
        .collect()
}

impl Resources {
    fn of(program: &Program, memory: &Memory, id: KernelId) -> Self {
        let (target, kernel, entry) = (&program.inputs.target, program.kernel(id), program.entry(id));
        let (incoming, mode) = (kernel.descriptor(), kernel.mode(program.inputs));
        let stated = |key: Key| entry.and_then(|entry| entry.number(key));
        let stated_workgroup_size = stated(Key::MaxWorkgroupSize);
        let max_workgroup_size = stated_workgroup_size.unwrap_or(occupancy::MAX_WORKGROUP_SIZE);
        let required_workgroup_size = entry.map(|it| it.required_workgroup_size).filter(|&size| size != 0);

        let Some(root) = program.roots[id as usize] else {
            let barrier_blocks = if target.gpu.named_barriers { incoming.get(kd::BARRIER_BLOCKS) } else { 0 };
            return Self {
                mode,
                needs: None,
                lds: incoming.get(kd::LDS_BYTES).into(),
                scratch: incoming.get(kd::SCRATCH_BYTES).into(),
                dynamic_stack: incoming.get(kd::DYNAMIC_STACK) == 1,
                vgprs: stated(Key::Vgprs).unwrap_or(claimed_vgprs(&incoming, &mode)),
                agprs: stated(Key::Agprs).unwrap_or(0),
                sgprs: stated(Key::Sgprs).unwrap_or(claimed_sgprs(&incoming)),
                highest_barrier: (barrier_blocks * kd::BARRIERS_PER_BLOCK).into(),
                stated_workgroup_size,
                max_workgroup_size,
                required_workgroup_size,
            };
        };
        let needs = *program.total(root);
        let vgprs = total_vgprs(target, &needs);
        Self {
            mode,
            needs: Some(needs),
            lds: memory.lds_bytes(id),
            scratch: needs.stack,
            dynamic_stack: needs.traits.contains(Traits::DYNAMIC_STACK),
            vgprs,
            agprs: needs.agprs,
            sgprs: total_sgprs(target, &needs),
            highest_barrier: memory.highest_barrier(id),
            stated_workgroup_size,
            max_workgroup_size: max_workgroup_size.min(occupancy::largest_workgroup(&mode, vgprs)),
            required_workgroup_size,
        }
    }

    pub fn is_workgroup_size_lowered(&self) -> bool {
        self.stated_workgroup_size.is_some_and(|stated| self.max_workgroup_size < stated)
    }

    /// The resources must have passed the checks.
    pub fn patch(&self, mut descriptor: Descriptor, target: &Target) -> Descriptor {
        let Some(needs) = self.needs else { return descriptor };
        let blocks = |count: u32, granule: u32| count.max(1).div_ceil(granule) - 1;
        descriptor.set(kd::LDS_BYTES, self.lds);
        descriptor.set(kd::SCRATCH_BYTES, self.scratch);
        descriptor.set(kd::SCRATCH_ENABLED, (self.scratch > 0 || self.dynamic_stack).into());
        // The compiler pads these two to enforce amdgpu-waves-per-eu, so they only ever go up.
        descriptor.raise(kd::VGPR_BLOCKS, blocks(self.vgprs, self.mode.vgprs.encoding_granule));
        if target.gpu.major < 10 {
            descriptor.raise(kd::SGPR_BLOCKS, blocks(self.sgprs, kd::SGPRS_PER_BLOCK));
        }
        if target.gpu.agprs == Agprs::Unified {
            descriptor.set(kd::ACCUM_OFFSET, blocks(needs.vgprs, 4).into());
        }
        if self.highest_barrier != 0 {
            descriptor.set(kd::BARRIER_BLOCKS, self.highest_barrier.div_ceil(kd::BARRIERS_PER_BLOCK.into()));
        }
        if target.can_state_dynamic_stack() {
            descriptor.set(kd::DYNAMIC_STACK, self.dynamic_stack.into());
        }
        descriptor
    }

    pub fn metadata(&self, target: &Target) -> Values {
        let mut values = Values::default();
        if self.needs.is_some() {
            values[Key::Lds as usize] = Some(self.lds);
            values[Key::Scratch as usize] = Some(self.scratch);
            values[Key::Vgprs as usize] = Some(self.vgprs.into());
            values[Key::Sgprs as usize] = Some(self.sgprs.into());
            values[Key::Agprs as usize] = (target.gpu.agprs != Agprs::None).then_some(self.agprs.into());
            values[Key::DynamicStack as usize] =
                target.can_state_dynamic_stack().then_some(self.dynamic_stack.into());
            values[Key::MaxWorkgroupSize as usize] =
                self.is_workgroup_size_lowered().then_some(self.max_workgroup_size.into());
        }
        values
    }
}

/// The VGPRs that a descriptor asks the hardware for.
pub fn claimed_vgprs(descriptor: &Descriptor, mode: &Mode) -> u32 {
    (descriptor.get(kd::VGPR_BLOCKS) + 1) * mode.vgprs.encoding_granule
}

pub fn claimed_sgprs(descriptor: &Descriptor) -> u32 {
    (descriptor.get(kd::SGPR_BLOCKS) + 1) * kd::SGPRS_PER_BLOCK
}

fn total_vgprs(target: &Target, needs: &Needs) -> u32 {
    if target.gpu.agprs == Agprs::Unified && needs.agprs != 0 {
        needs.vgprs.div_ceil(4).saturating_mul(4).saturating_add(needs.agprs)
    } else {
        needs.vgprs.max(needs.agprs)
    }
}

fn total_sgprs(target: &Target, needs: &Needs) -> u32 {
    if target.gpu.sgpr_init_bug {
        return SGPRS_WITH_INIT_BUG;
    }
    let extra = target.gpu.extra_sgprs;
    let applicable = [
        (needs.traits.contains(Traits::FLAT_SCRATCH), extra.flat_scratch),
        (target.may_use_xnack(), extra.xnack),
        (needs.traits.contains(Traits::VCC), extra.vcc),
    ];
    let extra = applicable
        .iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, count)| *count)
        .fold(extra.always, u32::max);
    needs.sgprs.saturating_add(extra)
}
