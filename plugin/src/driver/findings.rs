//! What a link has to tell, whether or not it succeeds.

use super::listings::Listed;
use crate::bitcode::Messages;
use crate::report::Report;

#[derive(Default)]
pub struct Findings {
    pub warnings: Vec<String>,
    pub report: Option<Report>,
    /// What compiling bitcode had to say.
    pub messages: Messages,
    pub listed: Listed,
}
