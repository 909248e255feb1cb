fn main() {
    let object = concat!(env!("CARGO_MANIFEST_DIR"), "/../reduce/block_sum.o");
    println!("cargo::rustc-link-arg={object}");
    println!("cargo::rerun-if-changed={object}");
}
