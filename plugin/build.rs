//! Hashes our source code. The hash is in every cache key, so a change to what a worker does, or to how an
//! entry is encoded, cannot meet an old entry.
//!
//! Also builds the plugin for clang that the program carries.

use std::hash::{DefaultHasher, Hash as _, Hasher as _};
use std::path::Path;
use std::{fs, io};

fn add(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if path.is_file() {
        fs::read(path)?.hash(hasher);
        return Ok(());
    }
    let mut entries = fs::read_dir(path)?.map(|it| Ok(it?.path())).collect::<io::Result<Vec<_>>>()?;
    entries.sort();
    entries.iter().try_for_each(|it| add(it, hasher))
}

#[cfg(feature = "cli")]
fn build_plugin() -> io::Result<()> {
    const SOURCE: &str = "tools/cache-kernels.c";
    println!("cargo::rerun-if-changed={SOURCE}");
    let output = Path::new(&std::env::var_os("OUT_DIR").expect("cargo sets it")).join("cache-kernels.so");
    // Zig prints an error when `cc` asks which compiler it is. The compile's own messages still show.
    let mut compiler = cc::Build::new()
        .debug(false)
        .inherit_rustflags(false)
        .cargo_warnings(false)
        .get_compiler()
        .to_command();
    compiler.args(["-shared", "-fPIC", "-s", SOURCE, "-o"]).arg(output);
    if compiler.status()?.success() {
        Ok(())
    } else {
        Err(io::Error::other(format!("cannot compile {SOURCE}")))
    }
}

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    add(Path::new("src"), &mut hasher)?;
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-env=SOURCE_HASH={:016x}", hasher.finish());
    #[cfg(feature = "cli")]
    build_plugin()?;
    Ok(())
}
