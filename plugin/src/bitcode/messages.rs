//! What compiling bitcode has to tell the user, besides errors.

use crate::base::codegen::Codegen;

#[derive(Default)]
pub struct Messages {
    pub warnings: Vec<String>,
    /// Advice that is no cause for doubt, so `--fatal-warnings` lets it pass.
    pub notes: Vec<String>,
    /// What LLVM was asked to print, such as the remarks of `-Rpass`.
    pub remarks: Vec<String>,
    /// A line for each unit that was compiled, with the reason.
    pub compiled: Vec<String>,
    /// The number of units that came from the cache.
    pub cached: usize,
}

impl Messages {
    /// A warning goes on for as long as its lines are indented.
    pub fn add_from_llvm(&mut self, source: &str, diagnostics: &str) {
        let mut is_in_warning = false;
        for line in diagnostics.lines().filter(|it| !it.trim().is_empty()) {
            let continued =
                self.warnings.last_mut().filter(|_| is_in_warning && line.starts_with([' ', '\t']));
            if let Some(warning) = continued {
                *warning += &format!("\n{line}");
            } else if let Some(remark) = line.strip_prefix("remark: ") {
                is_in_warning = false;
                self.remarks.push(remark.to_owned());
            } else {
                is_in_warning = line.contains("warning: ")
                    || line.ends_with("(ignoring feature)")
                    || line.ends_with("(ignoring processor)");
                match is_in_warning {
                    true => self.warnings.push(format!("{source}: {}", line.replacen("warning: ", "", 1))),
                    false => self.remarks.push(line.to_owned()),
                }
            }
        }
    }

    pub fn warn_of_unsupported_options(&mut self, codegen: &Codegen) {
        if !codegen.unsupported.is_empty() {
            let options = codegen.unsupported.join(", ");
            self.warnings.push(format!("the link goes on without {options}, which LLVM's C API does not offer; link with ld.lld to get that"));
        }
    }
}
