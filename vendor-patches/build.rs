//! Copies libwild's source into `OUT_DIR` and applies `patches/` to the copy.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result {
    println!("cargo::rerun-if-changed=patches");
    println!("cargo::rerun-if-env-changed=LIBWILD_SRC");
    println!(
        r#"cargo::rustc-check-cfg=cfg(feature, values("fork", "macho", "perfetto", "plugins", "wasm", "wip"))"#
    );

    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    let pristine = match env::var_os("LIBWILD_SRC") {
        Some(directory) => directory.into(),
        None => match vendored_libwild() {
            Some(directory) => directory,
            None => locate_libwild(&out_dir)?,
        },
    };
    let patched = out_dir.join("libwild");
    copy_tree(&pristine.join("src"), &patched.join("src"))?;

    let mut patches = fs::read_dir("patches")?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    patches.sort();
    for patch in patches {
        apply(&patch, &patched).map_err(|error| format!("{}: {error}", patch.display()))?;
    }
    Ok(())
}

/// `cargo vendor` puts libwild beside this crate, where cargo runs this script. A folder's name has the
/// version only if several are vendored, or after `--versioned-dirs`.
fn vendored_libwild() -> Option<PathBuf> {
    for folder in ["../libwild-0.10.0", "../libwild"].map(Path::new) {
        let manifest = fs::read_to_string(folder.join("Cargo.toml")).unwrap_or_default();
        if manifest.contains("name = \"libwild\"\nversion = \"0.10.0\"\n") {
            return Some(folder.into());
        }
    }
    None
}

/// Asks cargo where it unpacked libwild. The question is put about a copy of our manifest's one
/// relevant line, because our own folder may be read-only or belong to somebody else's workspace.
fn locate_libwild(out_dir: &Path) -> Result<PathBuf> {
    let manifest = out_dir.join("locate/Cargo.toml");
    fs::create_dir_all(out_dir.join("locate"))?;
    fs::write(
        &manifest,
        r#"package = { name = "locate", edition = "2024" }
lib = { path = "none.rs" }
workspace = {}
dependencies = { libwild = { version = "=0.10.0", default-features = false } }
"#,
    )?;
    let mut messages = String::new();
    // Cargo doesn't tell a build script whether it may use the network.
    for network in [&["--offline"][..], &[]] {
        let output = Command::new(env::var("CARGO")?)
            .args(["metadata", "--format-version=1", "--filter-platform"])
            .arg(env::var("TARGET")?)
            .arg("--manifest-path")
            .arg(&manifest)
            .args(network)
            .output()?;
        if output.status.success() {
            let metadata: serde_json::Value = serde_json::from_slice(&output.stdout)?;
            let found = (metadata["packages"].as_array().into_iter().flatten())
                .find(|package| package["name"] == "libwild")
                .and_then(|package| Path::new(package["manifest_path"].as_str()?).parent());
            return Ok(found.ok_or("cargo metadata does not list libwild")?.into());
        }
        messages += &String::from_utf8_lossy(&output.stderr);
    }
    eprintln!("{messages}");
    Err("cannot find libwild 0.10.0: run `cargo fetch`, or set LIBWILD_SRC to its folder".into())
}

fn copy_tree(from: &Path, to: &Path) -> Result {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let destination = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_tree(&entry.path(), &destination)?;
        } else {
            // `fs::copy` would carry over a read-only mode.
            fs::write(destination, fs::read(entry.path())?)?;
        }
    }
    Ok(())
}

fn apply(patch: &Path, root: &Path) -> Result {
    let text = fs::read_to_string(patch)?;
    // diffy takes one file's changes at a time. What precedes the first is the description.
    for changes in text.trim_end_matches('\n').split("\ndiff --git ").skip(1) {
        let changes = format!("{changes}\n");
        let changes = diffy::Patch::from_str(&changes)?;
        let name = changes.modified().and_then(|name| name.strip_prefix("b/"));
        let file = root.join(name.ok_or("a change names no file")?);
        let patched = diffy::apply(&fs::read_to_string(&file)?, &changes)
            .map_err(|error| format!("{}: {error}", file.display()))?;
        fs::write(file, patched)?;
    }
    Ok(())
}
