use wild_amdgpu::Link;

pub const KERNELS: &[u8] = include_bytes!("../../examples/reduce/kernels.o");
pub const BLOCK_SUM: &[u8] = include_bytes!("../../examples/reduce/block_sum.o");

/// The README's example, all in memory.
pub fn example() -> Link {
    Link::new().bytes("kernels.o", KERNELS).bytes("block_sum.o", BLOCK_SUM)
}
