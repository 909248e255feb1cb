//! The two calls into wild: one that only resolves symbols, and one that links.

use super::findings::Findings;
use super::inputs::Inputs;
use super::output::Draft;
use super::pass::Pass;
use super::{build_id, listings};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::InputId;
use crate::base::options::Options;
use libwild::embed::{self, Cause, Job, Problem};
use libwild::hook::Link;
use libwild::settings::{BuildId, Settings};
use std::sync::mpsc::{self, Receiver};

pub struct Wild<'a> {
    options: &'a Options,
    settings: Settings,
}

impl<'a> Wild<'a> {
    pub fn new(options: &'a Options, settings: Settings) -> Self {
        Self { options, settings }
    }

    /// Resolves symbols, with each stub in the place of its module, and gives the result to `read`.
    pub fn resolve<T>(
        &self,
        inputs: &Inputs,
        stubs: &[(InputId, Vec<u8>)],
        findings: &mut Findings,
        read: impl FnOnce(&Link) -> Result<T>,
    ) -> Result<T> {
        let (mut job, warnings) = self.job(inputs);
        for (input, stub) in stubs {
            job.inputs[*input].data = stub;
        }
        job.leak = false;
        let outcome = embed::resolve(job, |link| {
            listings::after_resolution(link, self.options, &mut findings.listed);
            read(link)
        });
        findings.diagnostics.warn_all(sorted(warnings));
        outcome.map_err(|problems| self.describe(problems))?
    }

    pub fn link(&self, mut pass: Pass) -> Result<Draft> {
        let (job, warnings) = self.job(pass.inputs);
        let destination = pass.destination.clone();
        let linked = embed::link(job, &mut pass, destination.clone());
        pass.findings.diagnostics.warn_all(sorted(warnings));
        let prelinked = pass.outcome?;
        linked.map_err(|problems| self.describe(problems))?;
        if let Some(prelinked) = prelinked {
            return Ok(prelinked);
        }
        let mut output = destination.take_finished()?;
        if matches!(self.settings.build_id, BuildId::Hash(_)) {
            build_id::fill_in(output.bytes_mut());
        }
        Ok(output)
    }

    /// The receiver gets wild's warnings.
    fn job<'input>(&self, inputs: &Inputs<'input>) -> (Job<'_, 'input>, Receiver<String>) {
        let (sender, warnings) = mpsc::channel();
        let job = Job {
            settings: &self.settings,
            inputs: inputs.files(),
            scripts: inputs.scripts.iter().map(|script| script.for_wild).collect(),
            output: &self.options.output,
            version: concat!("0.10.0, in wild-amdgpu ", env!("CARGO_PKG_VERSION")),
            on_warning: Box::new(move |warning| _ = sender.send(warning.to_owned())),
            leak: self.options.is_last_link,
        };
        (job, warnings)
    }

    fn describe(&self, problems: Vec<Problem>) -> Error {
        let kind = match problems[0].cause {
            Cause::Output => ErrorKind::Io,
            Cause::DuplicateSymbol => ErrorKind::DuplicateSymbol,
            Cause::UndefinedSymbol => ErrorKind::UndefinedSymbol,
            Cause::Other => ErrorKind::Link,
        };
        let describe = |Problem { cause, message }| match (cause, message.trim_end()) {
            (Cause::DuplicateSymbol, symbol) if has_cuid(symbol) => format!(
                "duplicate symbol: {symbol}; clang makes this name from a file's path and command line, and it has to \
                 differ for each file. If one object is in the link twice, remove it. Otherwise compile each with its \
                 own -cuid=ID, and check that no compiler cache has given one file's object for another"
            ),
            (Cause::DuplicateSymbol, symbol) => {
                format!("duplicate symbol: {symbol}; remove one, or make them static or inline")
            }
            (Cause::UndefinedSymbol, message) => {
                format!("{message}\n  add the object or library that defines it to the link")
            }
            (_, message) => message.to_owned(),
        };
        Error::several(kind, self.options.describe(problems, describe))
    }
}

/// Whether a message is about a symbol that clang has named after the id of its compilation unit.
fn has_cuid(message: &str) -> bool {
    let name = message.split(", defined in").next().unwrap_or_default();
    ["__hip_cuid_", ".intern.", ".static."].iter().any(|part| name.contains(part))
}

/// Wild's warnings arrive from many threads, in any order.
fn sorted(warnings: Receiver<String>) -> Vec<String> {
    let mut warnings: Vec<_> = warnings.try_iter().collect();
    warnings.sort();
    warnings
}
