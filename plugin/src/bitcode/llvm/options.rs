//! What the linker has to know of the options that it passes on to LLVM.

/// With these, a pass takes its module to be the whole program.
const WHOLE_PROGRAM_SWITCHES: [&str; 4] = [
    "amdgpu-enable-hipstdpar",
    "amdgpu-link-time-closed-world",
    "attributor-assume-closed-world",
    "whole-program-visibility",
];

pub fn name_of(option: &str) -> &str {
    option.trim_start_matches('-').split('=').next().unwrap_or_default()
}

/// Whether the last option of this name turns it on.
pub fn switch(options: &[String], name: &str) -> Option<bool> {
    let last = options.iter().rfind(|option| name_of(option) == name)?;
    Some(!last.split_once('=').is_some_and(|(_, value)| value == "0" || value.eq_ignore_ascii_case("false")))
}

pub fn whole_program_switch(options: &[String]) -> Option<&'static str> {
    WHOLE_PROGRAM_SWITCHES.into_iter().find(|name| switch(options, name) == Some(true))
}

/// Covers the contents of each file that a value could name, such as a profile.
pub fn hash_of_files(options: &[String]) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    for (_, value) in options.iter().filter_map(|option| option.split_once('=')) {
        for path in std::iter::once(value).chain(value.split(',')) {
            if std::path::Path::new(path).is_file() {
                hasher.update(blake3::hash(&std::fs::read(path).unwrap_or_default()).as_bytes());
            }
        }
    }
    hasher.finalize()
}
