#[global_allocator]
static HEAP: wild_amdgpu::cli::Heap = wild_amdgpu::cli::Heap;

fn main() {
    wild_amdgpu::cli::main()
}
