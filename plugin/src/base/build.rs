//! The folder in which `--run` and the links of its build leave files for each other. It is empty when the
//! build starts, and is removed when the build ends.

use super::codegen::path_from_environment;
use std::path::PathBuf;

pub const FOLDER_VARIABLE: &str = "WILD_AMDGPU_BUILD_FOLDER";

/// `None` unless this process is part of a build under `--run`.
pub fn folder() -> Option<PathBuf> {
    path_from_environment(FOLDER_VARIABLE)
}
