//! `--install-aliases`: the names that compiler drivers look for.

use crate::base::error::{Error, Result};
use crate::base::files;
use std::path::Path;
use std::{env, fs};

pub const NAMES: [&str; 3] = ["lld", "ld.lld", "ld.wild-amdgpu"];

pub fn install(folder: &Path) -> Result {
    let program = env::current_exe().map_err(|cause| Error::io("find", Path::new("wild-amdgpu"), cause))?;
    let real_folder = (fs::create_dir_all(folder).and_then(|()| folder.canonicalize()))
        .map_err(|cause| Error::io("create", folder, cause))?;
    // Next to the program the links are relative, so that the folder can be moved.
    let target = program.strip_prefix(real_folder).unwrap_or(&program);

    let aliases = NAMES.map(|name| folder.join(name));
    let is_ours = |alias: &Path| fs::read_link(alias).is_ok_and(|old| old.file_name() == program.file_name());
    if let Some(other) = aliases.iter().find(|alias| alias.symlink_metadata().is_ok() && !is_ours(alias)) {
        return Err(super::usage(format!(
            "{} exists and is not wild-amdgpu; choose an empty folder",
            other.display()
        )));
    }
    for alias in aliases.iter().filter(|alias| !fs::read_link(alias).is_ok_and(|old| old == target)) {
        // A rename replaces a link in one step, so that builds can share the folder.
        let linked =
            files::temporary_names().make_in(folder, |name| std::os::unix::fs::symlink(target, name));
        linked
            .and_then(|link| Ok(link.persist(alias)?))
            .map_err(|cause| Error::io("create", alias, cause))?;
    }
    Ok(())
}
