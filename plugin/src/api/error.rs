//! The error that the library returns.

use crate::base::error::{self, ErrorKind, Warning};
use crate::report::Report;
use std::fmt;

/// Why a link failed.
#[derive(Debug)]
pub struct Error {
    pub(super) cause: error::Error,
    pub(super) warnings: Vec<Warning>,
    pub(super) report: Option<Box<Report>>,
}

impl Error {
    /// The kind of the first problem.
    pub fn kind(&self) -> ErrorKind {
        self.cause.kind()
    }

    /// One message for each problem. A message can have several lines.
    pub fn messages(&self) -> &[String] {
        self.cause.messages()
    }

    /// The warnings given before the link failed.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// The kernels' resources, if the link got far enough to know them, as it has after
    /// [`ErrorKind::ResourceLimit`].
    pub fn report(&self) -> Option<&Report> {
        self.report.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl std::error::Error for Error {}
