//! Writes a kernel's resources into its descriptor and its metadata entry. The resources must have
//! passed the checks, so every value fits its field.

use crate::analysis::resources::Resources;
use crate::elf::descriptor::{self as kd, Descriptor};
use crate::elf::metadata::{Entry, Key, Value, Values};
use crate::gpu::{Agprs, Target};

pub fn patch_descriptor(mut descriptor: Descriptor, resources: &Resources, target: &Target) -> Descriptor {
    descriptor.set(kd::SCRATCH_BYTES, resources.scratch);
    let Some(needs) = resources.needs else {
        descriptor.raise(kd::SCRATCH_ENABLED, (resources.scratch > 0 || resources.dynamic_stack).into());
        if target.can_state_dynamic_stack() {
            descriptor.raise(kd::DYNAMIC_STACK, resources.dynamic_stack.into());
        }
        return descriptor;
    };
    let blocks = |count: u32, granule: u32| count.max(1).div_ceil(granule) - 1;
    descriptor.set(kd::LDS_BYTES, resources.lds);
    descriptor.set(kd::SCRATCH_ENABLED, (resources.scratch > 0 || resources.dynamic_stack).into());
    // The compiler pads these two to enforce amdgpu-waves-per-eu, so they only ever go up.
    descriptor.raise(kd::VGPR_BLOCKS, blocks(resources.vgprs, resources.mode.vgprs.encoding_granule));
    if target.gpu.major < 10 {
        descriptor.raise(kd::SGPR_BLOCKS, blocks(resources.sgprs, kd::SGPRS_PER_BLOCK));
    }
    if target.gpu.agprs == Agprs::Unified {
        descriptor.set(kd::ACCUM_OFFSET, blocks(needs.vgprs, 4).into());
    }
    // A kernel can have barriers with fixed ids, which no symbol shows.
    if resources.highest_barrier != 0 {
        descriptor
            .raise(kd::BARRIER_BLOCKS, (resources.highest_barrier as u32).div_ceil(kd::BARRIERS_PER_BLOCK));
    }
    if target.can_state_dynamic_stack() {
        descriptor.set(kd::DYNAMIC_STACK, resources.dynamic_stack.into());
    }
    descriptor
}

pub fn metadata(entry: &Entry, resources: &Resources, target: &Target) -> Values {
    let mut values = Values::default();
    if resources.is_workgroup_size_lowered() {
        values.set(Key::MaxWorkgroupSize, Value::Number(resources.max_workgroup_size.into()));
    }
    if resources.needs.is_none() {
        if entry.number(Key::Scratch).is_some_and(|stated| resources.scratch > stated.into()) {
            values.set(Key::Scratch, Value::Number(resources.scratch));
        }
        if resources.dynamic_stack && target.can_state_dynamic_stack() && entry.has(Key::DynamicStack) {
            values.set(Key::DynamicStack, Value::Boolean(true));
        }
        return values;
    }
    values.set(Key::Lds, Value::Number(resources.lds));
    values.set(Key::Scratch, Value::Number(resources.scratch));
    values.set(Key::Vgprs, Value::Number(resources.vgprs.into()));
    values.set(Key::Sgprs, Value::Number(resources.sgprs.into()));
    if target.gpu.agprs != Agprs::None {
        values.set(Key::Agprs, Value::Number(resources.agprs.into()));
    }
    if target.can_state_dynamic_stack() {
        values.set(Key::DynamicStack, Value::Boolean(resources.dynamic_stack));
    }
    if let Some(encoded) = resources.added_arguments(Some(entry)) {
        values.set(Key::Arguments, Value::Encoded(encoded));
    }
    values
}
