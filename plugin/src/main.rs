fn main() {
    wild_amdgpu::cli::main()
}
