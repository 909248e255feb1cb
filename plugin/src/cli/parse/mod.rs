//! The command line, which follows ld.lld's. A long option can have one dash or two.

mod lld;
mod llvm;
mod names;
mod own;
mod value;

pub use llvm::backend_option;

use super::usage;
use crate::base::diagnostics::Diagnostics;
use crate::base::error::Result;
use crate::base::options::InputName;
use crate::base::options::{Options, OutputKind, Unresolved};
use crate::base::text::text;
use libwild::embed::InputMode;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};
use value::Value;

/// What the program does besides the link itself.
#[derive(Default)]
pub struct Command {
    pub action: Action,
    pub announces_version: bool,
    pub prints_timings: bool,
    pub may_fork: bool,
    pub caches_kernels: bool,
    pub hides_warnings: bool,
    /// Those that the command line itself gave rise to.
    pub diagnostics: Diagnostics,
    pub map: Option<PathBuf>,
    pub why_extract: Option<PathBuf>,
    pub collected_sections: Option<PathBuf>,
    pub dependency_file: Option<PathBuf>,
    pub reproduce: Option<PathBuf>,
    pub time_trace: Option<PathBuf>,
    /// The positions of the arguments that name something to write, which `--reproduce` leaves out.
    pub output_arguments: Vec<std::ops::Range<usize>>,
    /// The options' values that are paths.
    pub path_arguments: Vec<PathArgument>,
}

/// The last `length` bytes of the argument at `position`.
pub struct PathArgument {
    pub position: usize,
    pub length: usize,
}

#[derive(Default, PartialEq)]
pub enum Action {
    #[default]
    Link,
    Help,
    Doctor,
    InstallAliases(PathBuf),
    Nothing,
}

#[derive(Default)]
struct Parser {
    command: Command,
    options: Options,
    mode: InputMode,
    saved_modes: Vec<InputMode>,
    is_shared: bool,
    is_relocatable: bool,
    forbids_undefined: Option<bool>,
    only_warns_of_undefined: bool,
    wants_time_trace: bool,
    /// The option just parsed names something to write.
    is_output: bool,
    /// The length of its value, if that is a path.
    path_length: Option<usize>,
}

pub fn parse(arguments: Vec<OsString>) -> Result<(Command, Options)> {
    let mut parser = Parser::default();
    parser.command.may_fork = true;
    parser.options.inputs.reserve(arguments.len());
    let (count, mut following) = (arguments.len(), arguments.into_iter());
    while let Some(argument) = following.next() {
        let start = count - following.len() - 1;
        match argument.as_bytes() {
            [b'-', b'-', bare @ ..] | [b'-', bare @ ..] => {
                parser.argument(argument.as_bytes(), bare, &mut following)?
            }
            // As an unset shell variable in quotes gives.
            [] => {}
            _ => parser.options.inputs.push((InputName::Path(argument.into()), parser.mode)),
        }
        if std::mem::take(&mut parser.is_output) {
            parser.command.output_arguments.push(start..count - following.len());
        }
        if let Some(length) = parser.path_length.take() {
            parser
                .command
                .path_arguments
                .push(PathArgument { position: count - following.len() - 1, length });
        }
    }
    parser.finish()
}

impl Parser {
    fn argument(
        &mut self,
        argument: &[u8],
        bare: &[u8],
        following: &mut std::vec::IntoIter<OsString>,
    ) -> Result {
        let equals = bare.iter().position(|&byte| byte == b'=');
        let (long, attached) =
            (text(&bare[..equals.unwrap_or(bare.len())]), equals.map(|position| &bare[position + 1..]));
        let spelling = text(&argument[..argument.len() - bare.len()]) + &*long;
        if self.option(&long, attached, &spelling, following)? {
            return Ok(());
        }
        // A value can follow a short name directly, unless that looks like a mistyped long one.
        let nearest = || names::nearest(&long).filter(|(name, distance)| *distance <= name.len().div_ceil(2));
        let is_mistyped = |short: &str| {
            !["L", "lto-CGO", "lto-O", "z"].contains(&short)
                && nearest().is_some_and(|(name, distance)| {
                    name.starts_with(short) && distance * 5 < name.len().min(15)
                })
        };
        let joined =
            names::JOINED.iter().find_map(|short| Some((short, bare.strip_prefix(short.as_bytes())?)));
        if let Some((short, value)) = joined
            .filter(|(short, _)| (short.len() > 1 || !argument.starts_with(b"--")) && !is_mistyped(short))
            && self.option(short, Some(value), &format!("-{short}"), following)?
        {
            return Ok(());
        }
        let advice = nearest()
            .map_or_else(|| "--help lists the options".into(), |(name, _)| format!("did you mean --{name}?"));
        Err(usage(format!("unknown option {}; {advice}", text(argument))))
    }

    /// False if there is no option of that name.
    fn option(
        &mut self,
        name: &str,
        attached: Option<&[u8]>,
        option: &str,
        following: &mut std::vec::IntoIter<OsString>,
    ) -> Result<bool> {
        let (name, value) = (
            names::canonical(name),
            &mut Value { option, attached: attached.map(OsStr::from_bytes), following, path_length: None },
        );
        let groups = [
            Self::own_option,
            Self::general_option,
            Self::input_option,
            Self::symbol_option,
            Self::layout_option,
            Self::listing_option,
            Self::lto_option,
            Self::ignored_option,
        ];
        for group in groups {
            if group(self, name, value)? {
                self.path_length = value.path_length;
                return value.attached.map_or(Ok(true), |_| Err(usage(format!("{option} takes no value"))));
            }
        }
        Ok(false)
    }

    fn ignored_option(&mut self, name: &str, value: &mut Value) -> Result<bool> {
        if names::is_ignored_option(name) {
            return value.path().map(|_| true);
        }
        Ok(names::is_ignored_flag(name) && value.optional_path().is_ok())
    }

    /// The value of an option that names a file to write.
    fn output(&mut self, value: &mut Value) -> Result<PathBuf> {
        self.is_output = true;
        value.path()
    }

    fn finish(mut self) -> Result<(Command, Options)> {
        if self.is_relocatable {
            self.check_partial_link()?;
        }
        let (command, options) = (&mut self.command, &mut self.options);
        options.kind = match (self.is_relocatable, self.is_shared) {
            (true, _) => OutputKind::Relocatable,
            (false, true) => OutputKind::Shared,
            (false, false) => OutputKind::Executable,
        };
        options.unresolved =
            match (self.forbids_undefined.unwrap_or(!self.is_shared), self.only_warns_of_undefined) {
                (false, _) if self.forbids_undefined.is_none() => Unresolved::Unstated,
                (false, _) => Unresolved::Allow,
                (true, true) => Unresolved::Warn,
                (true, false) => Unresolved::Error,
            };
        options.listings.map = command.map.is_some();
        options.listings.extractions = command.why_extract.is_some();
        options.listings.collected_sections =
            command.collected_sections.is_some() && options.wild.gc_sections;
        options.listings.files = command.dependency_file.is_some() || command.reproduce.is_some();
        options.fatal_warnings &= !command.hides_warnings;
        if self.wants_time_trace {
            command.time_trace.get_or_insert_with(|| options.output.with_added_extension("time-trace"));
        }
        if options.report.fails_on_regression && options.report.baseline.is_none() {
            return Err(usage(
                "--fail-on-regression needs something to compare with; add --kernel-baseline=FILE",
            ));
        }
        if command.action == Action::Link && command.announces_version && options.inputs.is_empty() {
            command.action = Action::Nothing;
        }

        // `--kernel-report a.o b.o` is an easy way to lose an object.
        let is_input = |path: &Path| {
            options.inputs.iter().any(|(name, _)| matches!(name, InputName::Path(input) if input == path))
        };
        let is_code = |path: &Path| {
            *path == options.output
                || is_input(path)
                || path
                    .extension()
                    .is_some_and(|extension| extension == "o" || extension == "a" || extension == "bc")
        };
        let listings = [
            &command.map,
            &command.why_extract,
            &command.collected_sections,
            &command.dependency_file,
            &command.reproduce,
            &command.time_trace,
        ];
        let clash =
            options.report.files.iter().chain(listings.into_iter().flatten()).find(|path| is_code(path));
        match clash {
            Some(path) => Err(usage(format!(
                "{} would be overwritten with a report or a listing; give that a name of its own",
                path.display()
            ))),
            None => Ok((self.command, self.options)),
        }
    }

    fn check_partial_link(&self) -> Result {
        let (command, options, wild) = (&self.command, &self.options, &self.options.wild);
        let conflicts = [
            ("-shared", self.is_shared),
            ("--gc-sections", wild.gc_sections),
            ("--strip-all", wild.strip_all),
            ("--script", !options.linker_scripts.is_empty()),
            ("-Map", command.map.is_some()),
            ("--kernel-report", !options.report.files.is_empty()),
            ("--kernel-baseline", options.report.baseline.is_some()),
            ("--why-kernel", !options.report.why.is_empty()),
            ("--defsym", !wild.defsym.is_empty()),
            ("--wrap", !wild.wrap.is_empty()),
            ("--compress-debug-sections", wild.compress_debug_sections.is_some()),
        ];
        match conflicts.into_iter().find(|(_, conflicts)| *conflicts) {
            Some((name, _)) => {
                Err(usage(format!("-r and {name} cannot be used together; give {name} to the final link")))
            }
            None => Ok(()),
        }
    }
}
