//! A Rust kernel that calls a HIP function, whose shared memory rustc knows nothing of.

#![no_std]
#![feature(abi_gpu_kernel, stdarch_amdgpu)]

use core::arch::amdgpu::{workgroup_id_x, workitem_id_x};

unsafe extern "C" {
    fn block_sum(value: f32) -> f32;
}

/// # Safety
/// Launch it in blocks of 256 threads, with one input for each thread and one output for each block.
#[unsafe(no_mangle)]
pub unsafe extern "gpu-kernel" fn sum_of_squares(input: *const f32, output: *mut f32) {
    let (block, thread) = (workgroup_id_x() as usize, workitem_id_x() as usize);
    unsafe {
        let value = *input.add(block * 256 + thread);
        *output.add(block) = block_sum(value * value);
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    core::arch::amdgpu::endpgm()
}
