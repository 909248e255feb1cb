//! What each kernel costs, and why. These types are the JSON format, field for field.

mod build;
pub(crate) mod html;
pub(crate) mod text;

pub use crate::base::schema::*;
pub(crate) use build::build;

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
