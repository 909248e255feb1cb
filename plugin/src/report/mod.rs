//! What each kernel costs, and why. These types are the JSON format, field for field.

mod baseline;
mod compare;
mod culprits;
mod figures;
mod html;
mod matching;
mod publish;
mod same_code;
mod text;
mod write;

pub use crate::schema::*;
pub(crate) use publish::{Published, publish, publish_empty, publish_failure};

const SCHEMA_VERSION: u32 = 1;

impl Report {
    /// What `--kernel-report=FILE.json` writes.
    pub fn to_json(&self) -> String {
        json(self)
    }

    /// What `--kernel-report=FILE.html` writes.
    pub fn to_html(&self) -> String {
        let mut tables = html::Tables::default();
        self.kernels.iter().for_each(|it| tables.add(it, it.causes.as_ref()));
        tables.page(self)
    }
}

fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("a report holds only strings, numbers and lists")
}
