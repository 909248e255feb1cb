fn main() {
    let module = concat!(env!("CARGO_MANIFEST_DIR"), "/../reduce/block_sum.bc");
    println!("cargo::rustc-link-arg={module}");
    println!("cargo::rerun-if-changed={module}");
}
