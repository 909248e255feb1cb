//! What each kernel costs, and why. These types are the JSON format, field for field.
//!
//! The pass describes the kernels (`figures`), and the finished output adds to that (`code`). The result is
//! compared with a baseline (`baseline`, `matching`, `compare`, `culprits`) and written (`publish`, `text`, `html`).
//! Under `--run` the links leave theirs in a folder, and the last two steps are for all of them at once (`build`).

mod baseline;
#[cfg(feature = "cli")]
pub(crate) mod build;
mod code;
mod compare;
mod culprits;
mod embedded;
mod figures;
mod html;
mod labels;
mod link;
mod matching;
#[cfg(feature = "cli")]
pub(crate) mod publish;
mod remarks;
mod text;

pub use crate::schema::*;
pub(crate) use baseline::Baseline;
pub(crate) use figures::describe;
pub(crate) use link::{LinkReport, Outcome, finish};
pub(crate) use remarks::correct_remarks;

const SCHEMA_VERSION: u32 = 1;

impl Report {
    /// What `--kernel-report=FILE.json` writes.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a report holds only strings, numbers and lists")
    }

    /// What `--kernel-report=FILE.html` writes.
    pub fn to_html(&self) -> String {
        html::page(self)
    }
}
