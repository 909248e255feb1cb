//! Runs a link that fails and one that succeeds, then prints the report. For watching under strace.

use embedding::{KERNELS, example};
use wild_amdgpu::Link;

fn main() {
    println!("start");
    Link::new().bytes("kernels.o", KERNELS).run().expect_err("block_sum is undefined");
    println!("{}", example().run().expect("the example links").report.to_json());
}
