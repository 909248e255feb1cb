//! LLVM's options hold for the whole process, and open units need others than closed ones do. Each job
//! states what it needs, so that nothing is left over from the job before.

use super::ffi::set_options;
use super::printed::Printed;
use crate::bitcode::llvm::options::{name_of, switch};
use crate::bitcode::llvm::protocol::ObjectLinking;

const NO_PROMOTION_TO_LDS: &str = "disable-promote-alloca-to-lds";
const LOWER_LDS: &str = "amdgpu-enable-lower-module-lds";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Optimise,
    Generate,
}

pub struct Switches {
    /// The user's.
    options: Vec<String>,
    current: Vec<String>,
}

impl Switches {
    pub fn new(options: Vec<String>) -> Self {
        Self { options, current: Vec::new() }
    }

    pub fn select(&mut self, object_linking: ObjectLinking, step: Step) {
        let users = |name| switch(&self.options, name);
        let is_native = object_linking == ObjectLinking::Native;
        let (promotes_to_lds, lowers_lds) = match object_linking {
            ObjectLinking::Off => (users(NO_PROMOTION_TO_LDS) != Some(true), users(LOWER_LDS) != Some(false)),
            // Promoting private arrays would spend LDS that a callee in another unit needs. Lowering waits
            // until the variables that the optimiser had to itself have their names in the link.
            ObjectLinking::Native | ObjectLinking::Retrofit => (false, is_native && step == Step::Generate),
        };
        let wanted = vec![
            format!("-amdgpu-enable-object-linking={is_native}"),
            format!("-{NO_PROMOTION_TO_LDS}={}", !promotes_to_lds),
            format!("-{LOWER_LDS}={lowers_lds}"),
        ];
        if wanted != self.current {
            // An LLVM that lacks one of them must still get the others.
            for option in &wanted {
                set_options(&[option]);
            }
            self.current = wanted;
        }
    }

    /// LLVM ignores an unknown option in silence. It complains of one that it knows, either when that has no
    /// value or when it has one that makes no sense.
    pub fn find_unknown(&self, printed: &mut Printed) -> Vec<String> {
        let mut is_known = |option: &String| {
            let name = name_of(option);
            [format!("-{name}"), format!("-{name}=?")].into_iter().any(|trial| {
                set_options(&[trial]);
                !printed.take().is_empty()
            })
        };
        self.options.iter().filter(|option| !is_known(option)).cloned().collect()
    }
}
