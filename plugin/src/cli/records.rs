//! The files that record what a link read: `--dependency-file` and `--reproduce`.

use super::parse::Command;
use crate::base::error::{Error, Result};
use crate::base::{files, words};
use crate::driver::VERSION;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// A rule for make, and an empty one for each input so that deleting it breaks nothing.
pub fn dependency_rule(output: &Path, inputs: &[PathBuf]) -> Vec<u8> {
    let escaped = |path: &Path| -> Vec<u8> {
        let escape = |byte: u8| match byte {
            b' ' | b'#' => Some(b'\\'),
            b'$' => Some(b'$'),
            _ => None,
        };
        path.as_os_str()
            .as_encoded_bytes()
            .iter()
            .flat_map(|&byte| escape(byte).into_iter().chain([byte]))
            .collect()
    };
    let mut rule = [escaped(output), b":".into()].concat();
    inputs.iter().for_each(|input| rule.extend([b" ", &*escaped(input)].concat()));
    rule.push(b'\n');
    inputs.iter().for_each(|input| rule.extend([b"\n", &*escaped(input), b":\n"].concat()));
    rule
}

/// Writes a tar file with the inputs under their full paths, and a `response.txt` that links them there.
pub fn reproduce(
    path: &Path,
    command: &Command,
    arguments: &[OsString],
    output: &Path,
    inputs: &[PathBuf],
) -> Result {
    let (top, here) =
        (Path::new(path.file_stem().unwrap_or_default()), std::env::current_dir().unwrap_or_default());
    let added: [OsString; 6] = [
        "--chroot".into(),
        ".".into(),
        "--chroot-folder".into(),
        here.clone().into(),
        "-o".into(),
        output.file_name().unwrap_or("a.out".as_ref()).into(),
    ];
    let kept = arguments
        .iter()
        .enumerate()
        .filter(|(position, _)| !command.output_arguments.iter().any(|range| range.contains(position)));
    let replay: Vec<_> = added.iter().chain(kept.map(|(_, argument)| argument)).collect();

    let mut archive = tar::Builder::new(Vec::new());
    let mut add = |name: &Path, contents: &[u8]| {
        let mut header = tar::Header::new_gnu();
        header.set_size(contents.len() as u64);
        header.set_mode(0o644);
        archive
            .append_data(&mut header, top.join(name), contents)
            .map_err(|cause| Error::io("write", path, cause))
    };
    add("response.txt".as_ref(), &words::join(&replay))?;
    add("version.txt".as_ref(), format!("{VERSION}\n").as_bytes())?;
    // What came from a pipe is gone.
    for input in inputs.iter().filter(|input| input.is_file()) {
        add(
            &files::below_root(&here.join(input)),
            &std::fs::read(input).map_err(|cause| Error::io("read", input, cause))?,
        )?;
    }
    files::write_whole(path, &archive.into_inner().map_err(|cause| Error::io("write", path, cause))?)
}
