//! What a link has to tell, whether or not it succeeds.

use super::listings::Listed;
use crate::base::diagnostics::Diagnostics;
use crate::report::Published;

#[derive(Default)]
pub struct Findings {
    pub diagnostics: Diagnostics,
    pub report: Option<Published>,
    /// The GPU with its features, as far as the link has got to know it.
    pub target: Option<String>,
    /// No input was bitcode or had records, so there was nothing to compile or to add up.
    pub has_only_finished_objects: bool,
    pub listed: Listed,
}
