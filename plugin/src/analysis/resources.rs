//! A kernel's final resources. The descriptor, the metadata and the report are all made from these.

use super::kernels::Kernel;
use super::objects::Objects;
use crate::elf::arguments;
use crate::elf::descriptor::{self as kd, Descriptor};
use crate::elf::metadata::{Entry, Key};
use crate::gpu::{Agprs, Mode, Target, occupancy};
use crate::model::needs::{Needs, Traits};

const SGPRS_WITH_INIT_BUG: u32 = 96;

pub struct Resources {
    pub mode: Mode,
    /// What the call graph adds up to. Absent if the compiler's registers and LDS stand.
    pub needs: Option<Needs>,
    pub lds: u64,
    pub uses_dynamic_lds: bool,
    pub scratch: u64,
    pub dynamic_stack: bool,
    /// The total, with the AGPRs where they share a register file.
    pub vgprs: u32,
    pub agprs: u32,
    /// The total, with the extra ones that the hardware takes for VCC, XNACK and flat scratch.
    pub sgprs: u32,
    pub highest_barrier: u64,
    /// What the metadata allowed, and what the VGPRs leave of that.
    pub stated_workgroup_size: Option<u32>,
    pub max_workgroup_size: u32,
    pub required_workgroup_size: Option<u32>,
}

impl Resources {
    /// What a descriptor and its metadata say, with nothing added.
    pub fn as_stated(target: &Target, incoming: &Descriptor, entry: Option<&Entry>) -> Self {
        let mode = incoming.mode(target);
        let stated = |key: Key| entry?.number(key);
        let barrier_blocks = if target.gpu.named_barriers { incoming.get(kd::BARRIER_BLOCKS) } else { 0 };
        Self {
            mode,
            needs: None,
            lds: incoming.get(kd::LDS_BYTES).into(),
            uses_dynamic_lds: false,
            scratch: incoming.get(kd::SCRATCH_BYTES).into(),
            dynamic_stack: incoming.get(kd::DYNAMIC_STACK) == 1,
            vgprs: stated(Key::Vgprs).unwrap_or(claimed_vgprs(incoming, &mode)),
            agprs: stated(Key::Agprs).unwrap_or(0),
            sgprs: stated(Key::Sgprs).unwrap_or(claimed_sgprs(incoming)),
            highest_barrier: (barrier_blocks * kd::BARRIERS_PER_BLOCK).into(),
            stated_workgroup_size: stated(Key::MaxWorkgroupSize),
            max_workgroup_size: stated(Key::MaxWorkgroupSize).unwrap_or(occupancy::MAX_WORKGROUP_SIZE),
            required_workgroup_size: entry
                .map(|entry| entry.required_workgroup_size)
                .filter(|&size| size != 0),
        }
    }

    pub fn set_registers(&mut self, target: &Target, needs: Needs) {
        self.needs = Some(needs);
        self.vgprs = total_vgprs(target, &needs);
        self.agprs = needs.agprs;
        self.sgprs = total_sgprs(target, &needs);
    }

    /// The kernel's list of arguments, if it lacks a hidden one that it needs.
    pub fn added_arguments(&self, entry: Option<&Entry>) -> Option<Vec<u8>> {
        let prints = self.needs?.traits.contains(Traits::PRINTF);
        let mut list: Option<Vec<u8>> = None;
        for (is_needed, hidden) in
            [(prints, arguments::PRINTF_BUFFER), (self.uses_dynamic_lds, arguments::DYNAMIC_LDS_SIZE)]
        {
            if is_needed {
                list = arguments::with_added(list.as_deref().or(entry?.arguments())?, &hidden).or(list);
            }
        }
        list
    }

    pub fn is_workgroup_size_lowered(&self) -> bool {
        self.stated_workgroup_size.is_some_and(|stated| self.max_workgroup_size < stated)
    }
}

/// What the compiler states that a kernel without records needs, as if it were one function.
pub fn stated_needs(objects: &Objects, kernel: &Kernel) -> Needs {
    let target = &objects.target;
    let incoming = kernel.descriptor(objects);
    let Resources { vgprs, agprs, sgprs, .. } =
        Resources::as_stated(target, &incoming, kernel.metadata(objects));
    let mut traits = Traits::VCC | Traits::FLAT_SCRATCH;
    traits.set(Traits::DYNAMIC_STACK, incoming.get(kd::DYNAMIC_STACK) == 1);
    let extra_sgprs =
        if target.gpu.sgpr_init_bug { 0 } else { total_sgprs(target, &Needs { traits, ..Needs::default() }) };
    Needs {
        sgprs: sgprs.saturating_sub(extra_sgprs).min(target.gpu.addressable_sgprs),
        vgprs: if target.gpu.agprs == Agprs::Unified && agprs != 0 {
            (incoming.get(kd::ACCUM_OFFSET) + 1) * 4
        } else {
            vgprs
        },
        agprs,
        traits,
        stack: incoming.get(kd::SCRATCH_BYTES).into(),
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

pub fn total_sgprs(target: &Target, needs: &Needs) -> u32 {
    if target.gpu.sgpr_init_bug {
        return SGPRS_WITH_INIT_BUG;
    }
    let extra = target.gpu.extra_sgprs;
    let mut most = extra.always;
    if needs.traits.contains(Traits::FLAT_SCRATCH) {
        most = most.max(extra.flat_scratch);
    }
    if target.may_use_xnack() {
        most = most.max(extra.xnack);
    }
    if needs.traits.contains(Traits::VCC) {
        most = most.max(extra.vcc);
    }
    needs.sgprs.saturating_add(most)
}
