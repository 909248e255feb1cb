//! How many waves fit on an execution unit (EU), counted the way LLVM counts them.

use super::{Gpu, Mode};

pub const MAX_WORKGROUP_SIZE: u32 = 1024;

/// HSA kernels leave this many SGPRs to the trap handler.
const TRAP_HANDLER_SGPRS: u32 = 16;

pub fn waves_by_vgprs(gpu: &Gpu, mode: &Mode, vgprs: u32) -> u32 {
    resident_waves(mode, vgprs).clamp(1, gpu.max_waves_per_eu)
}

pub fn waves_by_sgprs(gpu: &Gpu, sgprs: u32) -> u32 {
    let (file, granule): (u32, u64) = match gpu.major {
        10.. => return gpu.max_waves_per_eu,
        8.. => (800, 16),
        _ => (512, 8),
    };
    let per_wave = u64::from(sgprs.max(1)).next_multiple_of(granule) + u64::from(TRAP_HANDLER_SGPRS);
    ((u64::from(file) / per_wave) as u32).clamp(1, gpu.max_waves_per_eu)
}

/// Whole workgroups come and go, so their size matters even without LDS.
pub fn waves_by_lds(gpu: &Gpu, mode: &Mode, lds: u64, workgroup_size: u32) -> u32 {
    let waves_per_group = workgroup_size.max(1).div_ceil(mode.wave_size);
    let by_slots = gpu.max_waves_per_eu * mode.unit.eus / waves_per_group;
    let by_barriers = match waves_per_group {
        1 => u32::MAX,
        _ if gpu.major >= 10 && mode.unit.eus == 4 => 32,
        _ => 16,
    };
    let by_lds = mode.unit.lds_total / lds.next_multiple_of(gpu.lds_occupancy_granule).max(1);
    let groups = by_lds.min(by_slots.min(by_barriers).into()) as u32;
    match (groups * waves_per_group).div_ceil(mode.unit.eus).clamp(1, gpu.max_waves_per_eu) {
        // LLVM holds a kernel to this figure by padding its SGPRs, and no count of them gives 9 here.
        9 if matches!(gpu.major, 8 | 9) => 8,
        waves => waves,
    }
}

/// The largest workgroup whose waves all get their VGPRs at once.
pub fn largest_workgroup(mode: &Mode, vgprs: u32) -> u32 {
    resident_waves(mode, vgprs) * mode.unit.eus * mode.wave_size
}

/// The LDS that a kernel may have if it is to keep the occupancy that its ABI promises.
pub fn lds_budget(gpu: &Gpu, mode: &Mode, occupancy: u32) -> u64 {
    let waves = u64::from(occupancy) * u64::from(mode.unit.eus);
    let groups = waves.div_ceil((MAX_WORKGROUP_SIZE / mode.wave_size).into()).max(1);
    mode.unit.lds_total / groups / gpu.lds_granule * gpu.lds_granule
}

fn resident_waves(mode: &Mode, vgprs: u32) -> u32 {
    let granule = mode.vgprs.allocation_granule;
    mode.vgprs.per_simd / granule / vgprs.max(1).div_ceil(granule)
}
