//! Refuses a profile that ld.lld would apply to the kernels, which LLVM's C API cannot do.
//!
//! With `-fprofile-use`, the compiler has applied the profile already. Its driver passes the path to the link all
//! the same, where only context-sensitive counts mean anything.

use crate::base::codegen::Profile;
use crate::base::error::{Error, ErrorKind, Result};
use std::fs::File;
use std::io::Read as _;
use std::path::Path;

/// An indexed profile starts with this, and then with a word of version and flags.
const MAGIC: &[u8] = b"\xfflprofi\x81";
const HAS_CONTEXT_SENSITIVE_COUNTS: u64 = 1 << 57;

pub fn check(profiles: &[Profile]) -> Result {
    let refuse = |what: String, flag: &str| {
        let message = format!(
            "{what} needs more than LLVM's C API offers; keep it from device code with -Xarch_host {flag}, or link with ld.lld"
        );
        Err(Error::new(ErrorKind::Usage, message))
    };
    if profiles.contains(&Profile::Instrument) {
        return refuse("instrumenting for a context-sensitive profile".into(), "-fcs-profile-generate");
    }
    for profile in profiles {
        match profile {
            Profile::Samples(path) => {
                return refuse(format!("the sample profile {}", path.display()), "-fprofile-sample-use");
            }
            Profile::Counts(path) if is_context_sensitive(path)? => {
                return refuse(format!("the context-sensitive profile {}", path.display()), "-fprofile-use");
            }
            _ => {}
        }
    }
    Ok(())
}

fn is_context_sensitive(path: &Path) -> Result<bool> {
    let mut header = Vec::new();
    let read = File::open(path).and_then(|file| file.take(16).read_to_end(&mut header));
    read.map_err(|cause| Error::io("read the profile", path, cause))?;
    let Some(version) = header.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk) else {
        let message =
            format!("{} is not an indexed profile; make one with llvm-profdata merge", path.display());
        return Err(Error::new(ErrorKind::InvalidInput, message));
    };
    Ok(u64::from_le_bytes(*version) & HAS_CONTEXT_SENSITIVE_COUNTS != 0)
}
