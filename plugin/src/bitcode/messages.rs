//! Sorts what LLVM has printed into warnings and remarks.

use crate::base::codegen::{Codegen, LlvmWarnings};
use crate::base::diagnostics::{Diagnostics, Kind};

/// The words of the warnings that clang puts under `-Wpass-failed`. The C API doesn't give a warning's kind.
const FAILED_PASSES: [&str; 2] = ["the optimizer was unable to perform", "failed to meet occupancy target"];

/// `source` names the unit. A warning goes on for as long as its lines are indented.
pub fn add_from_llvm(diagnostics: &Diagnostics, source: &str, printed: &str, wanted: LlvmWarnings) {
    let mut lines = printed.lines().filter(|line| !line.trim().is_empty()).peekable();
    while let Some(line) = lines.next() {
        if let Some(remark) = line.strip_prefix("remark: ") {
            diagnostics.add(Kind::Remark, remark);
        } else if is_warning(line) {
            let mut warning = format!("{source}: {}", line.replacen("warning: ", "", 1));
            while let Some(indented) = lines.next_if(|next| next.starts_with([' ', '\t'])) {
                warning += &format!("\n{indented}");
            }
            let is_wanted = match wanted {
                LlvmWarnings::All => true,
                LlvmWarnings::NotOfFailedPasses => !FAILED_PASSES.iter().any(|words| line.contains(words)),
                LlvmWarnings::None => false,
            };
            if is_wanted {
                diagnostics.warn(warning);
            }
        } else {
            diagnostics.add(Kind::Remark, line);
        }
    }
}

fn is_warning(line: &str) -> bool {
    line.contains("warning: ")
        || line.ends_with("(ignoring feature)")
        || line.ends_with("(ignoring processor)")
}

pub fn warn_of_unsupported_options(diagnostics: &Diagnostics, codegen: &Codegen) {
    if !codegen.unsupported.is_empty() {
        let options = codegen.unsupported.join(", ");
        diagnostics.warn(format!(
            "the link goes on without {options}, which LLVM's C API does not offer; link with ld.lld to get that"
        ));
    }
}
