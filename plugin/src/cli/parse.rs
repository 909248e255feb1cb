//! The command line, which follows ld.lld's. A long option can have one dash or two.

use super::{llvm, usage};
use crate::base::codegen::{Cache, Emit, Imports};
use crate::base::error::Result;
use crate::base::options::LdsLayout;
use crate::base::options::{Explain, IndirectCalls, Options, OutputKind, Unresolved};
use libwild::embed::{InputMode, InputName};
use std::path::{Path, PathBuf};

const MAX_THREADS: u64 = 1024;

/// Options that go to wild as they are.
const WILD_FLAGS: &[&str] = &[
    "Bno-symbolic",
    "Bsymbolic",
    "Bsymbolic-functions",
    "Bsymbolic-non-weak",
    "Bsymbolic-non-weak-functions",
    "allow-multiple-definition",
    "allow-shlib-undefined",
    "disable-new-dtags",
    "eh-frame-hdr",
    "enable-new-dtags",
    "export-dynamic",
    "gdb-index",
    "no-allow-shlib-undefined",
    "no-dynamic-linker",
    "no-eh-frame-hdr",
    "no-export-dynamic",
    "no-gdb-index",
    "no-pie",
    "no-rosegment",
    "pie",
    "rosegment",
    "trace",
];
const WILD_OPTIONS: &[&str] = &[
    "compress-debug-sections",
    "defsym",
    "dependency-file",
    "dynamic-list",
    "entry",
    "exclude-libs",
    "export-dynamic-symbol",
    "export-dynamic-symbol-list",
    "hash-style",
    "rpath",
    "section-start",
    "soname",
    "sysroot",
    "undefined",
    "version-script",
    "wrap",
];
const WILD_KEYWORDS: &[&str] = &[
    "execstack",
    "lazy",
    "max-page-size",
    "muldefs",
    "nocopyreloc",
    "noexecstack",
    "norelro",
    "now",
    "relro",
];

/// Options that cannot change the output.
const IGNORED_FLAGS: &[&str] = &[
    "(",
    ")",
    "EL",
    "X",
    "color-diagnostics",
    "discard-locals",
    "end-group",
    "g",
    "lto-whole-program-visibility",
    "mmap-output-file",
    "no-color-diagnostics",
    "no-mmap-output-file",
    "no-relax",
    "no-undefined-version",
    "no-warn-common",
    "nostdlib",
    "relax",
    "start-group",
    "undefined-version",
    "verbose",
    "warn-common",
];
const IGNORED_OPTIONS: &[&str] = &[
    "O",
    "lto-partitions",
    "plugin",
    "rpath-link",
    "thinlto-cache-dir",
    "thinlto-cache-policy",
    "thinlto-jobs",
];

const SYNONYMS: &[(&str, &str)] = &[
    ("Bshareable", "shared"),
    ("E", "export-dynamic"),
    ("L", "library-path"),
    ("M", "print-map"),
    ("S", "strip-debug"),
    ("T", "script"),
    ("V", "v"),
    ("call_shared", "Bdynamic"),
    ("dn", "Bstatic"),
    ("dy", "Bdynamic"),
    ("e", "entry"),
    ("h", "soname"),
    ("l", "library"),
    ("non_shared", "Bstatic"),
    ("o", "output"),
    ("q", "emit-relocs"),
    ("r", "relocatable"),
    ("s", "strip-all"),
    ("static", "Bstatic"),
    ("t", "trace"),
    ("u", "undefined"),
];

/// What the program does besides the link itself.
#[derive(Default)]
pub struct Command {
    pub action: Action,
    pub announces_version: bool,
    pub prints_timings: bool,
    pub may_fork: bool,
    pub map: Option<PathBuf>,
    pub reports: Vec<PathBuf>,
    pub why: Vec<glob::Pattern>,
}

#[derive(Default, PartialEq)]
pub enum Action {
    #[default]
    Link,
    Help,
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
    has_script: bool,
}

/// An option's value: the rest of the argument, or else the next one.
struct Value<'a> {
    option: &'a str,
    attached: Option<&'a str>,
    following: &'a mut std::vec::IntoIter<String>,
}

impl Value<'_> {
    fn text(&mut self) -> Result<String> {
        let value = self.attached.take().map(str::to_owned).or_else(|| self.following.next());
        value.filter(|it| !it.is_empty()).ok_or_else(|| usage(format!("{} needs a value", self.option)))
    }

    fn number(&mut self, range: std::ops::RangeInclusive<u64>) -> Result<u64> {
        let text = self.text()?;
        self.parse_number(&text, range)
    }

    /// Decimal or hexadecimal, with K, M or G for powers of 1024.
    fn parse_number(&self, text: &str, range: std::ops::RangeInclusive<u64>) -> Result<u64> {
        let lower = text.to_ascii_lowercase();
        let number = if let Some(hex) = lower.strip_prefix("0x") {
            u64::from_str_radix(hex, 16).ok()
        } else {
            let (digits, unit) =
                lower.split_at(lower.find(|it: char| !it.is_ascii_digit()).unwrap_or(lower.len()));
            let power = ["", "k", "m", "g"]
                .iter()
                .position(|it| unit == *it || !it.is_empty() && unit.strip_suffix("ib") == Some(it));
            digits
                .parse::<u64>()
                .ok()
                .zip(power)
                .and_then(|(number, power)| number.checked_mul(1 << (10 * power)))
        };
        let expected = || {
            usage(format!(
                "{}: '{text}' is not a number from {} to {}",
                self.option,
                range.start(),
                range.end()
            ))
        };
        number.filter(|number| range.contains(number)).ok_or_else(expected)
    }

    fn choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Result<T> {
        let text = self.text()?;
        let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" or ");
        let chosen = choices.iter().find(|(name, _)| *name == text);
        chosen
            .map(|(_, it)| *it)
            .ok_or_else(|| usage(format!("{}: '{text}' is not supported; use {}", self.option, names())))
    }
}

pub fn parse(arguments: Vec<String>) -> Result<(Command, Options)> {
    let mut parser = Parser::default();
    parser.command.may_fork = true;
    let mut following = arguments.into_iter();
    while let Some(argument) = following.next() {
        match argument.strip_prefix("--").or(argument.strip_prefix('-')) {
            Some(bare) => parser.argument(&argument, bare, &mut following)?,
            // As an unset shell variable in quotes gives.
            None if argument.is_empty() => {}
            None => parser.options.inputs.push((InputName::Path(argument.into()), parser.mode)),
        }
    }
    parser.finish()
}

impl Parser {
    fn argument(&mut self, argument: &str, bare: &str, following: &mut std::vec::IntoIter<String>) -> Result {
        let long = bare.split_once('=').map_or((bare, None), |(name, value)| (name, Some(value)));
        // A value can also follow a short name directly, unless that looks like a mistyped long one.
        let joined = ["lto-CGO", "lto-O", "L", "O", "T", "e", "h", "l", "m", "o", "u", "z"]
            .into_iter()
            .find_map(|name| {
                let value = bare.strip_prefix(name)?;
                let is_plausible = match name {
                    "lto-CGO" | "lto-O" => return Some((name, Some(value))),
                    "L" | "z" => true,
                    "l" | "o" => !value.contains('='),
                    _ => !value.contains(['=', '-']),
                };
                (is_plausible && !argument.starts_with("--")).then_some((name, Some(value)))
            });
        for (name, attached) in std::iter::once(long).chain(joined) {
            let name = SYNONYMS.iter().find(|(synonym, _)| *synonym == name).map_or(name, |(_, name)| name);
            let mut value =
                Value { option: argument.split('=').next().unwrap_or(argument), attached, following };
            if self.own_option(name, &mut value)?
                || self.lld_option(name, &mut value)?
                || self.listed_option(name, &mut value)?
            {
                return value
                    .attached
                    .map_or(Ok(()), |_| Err(usage(format!("{} takes no value", value.option))));
            }
        }
        Err(usage(format!("unknown option {argument}; --help lists the options")))
    }

    fn own_option(&mut self, name: &str, value: &mut Value) -> Result<bool> {
        let (command, options) = (&mut self.command, &mut self.options);
        match name {
            "lds-layout" => {
                options.lds_layout =
                    value.choice(&[("packed", LdsLayout::Packed), ("frontier", LdsLayout::Frontier)])?
            }
            "lds-limit" => options.lds_limit = Some(value.number(1..=u32::MAX.into())?),
            "barrier-slots" => {
                let text = value.text()?;
                let (name, count) = text
                    .rsplit_once('=')
                    .map_or((None, text.as_str()), |(name, count)| (Some(name.to_owned()), count));
                options.barrier_slots.push((name, value.parse_number(count, 1..=u32::MAX.into())? as u32));
            }
            "kernel-report" => command.reports.push(value.text()?.into()),
            "why-kernel" => {
                let text = value.text()?;
                // A C++ signature, such as f(int**), is not a valid pattern but can still match itself.
                let pattern =
                    glob::Pattern::new(&text).or_else(|_| glob::Pattern::new(&glob::Pattern::escape(&text)));
                command.why.push(pattern.map_err(|cause| usage(format!("--why-kernel={text}: {cause}")))?);
            }
            "codegen" => options.codegen.program = Some(value.text()?.into()),
            "llvm" => options.codegen.llvm = Some(value.text()?.into()),
            "imports" => {
                options.codegen.imports = value.choice(&[("auto", Imports::Auto), ("none", Imports::None)])?
            }
            "why-recompiled" => options.codegen.explains_recompiles = true,
            "indirect-calls" => {
                options.indirect_calls =
                    Some(value.choice(&[("all", IndirectCalls::All), ("typed", IndirectCalls::Typed)])?)
            }
            "codegen-cache" => options.codegen.cache = Cache::Folder(value.text()?.into()),
            "no-codegen-cache" => options.codegen.cache = Cache::Off,
            "codegen-cache-size" => options.codegen.cache_bytes = value.number(0..=u64::MAX)?,
            "install-aliases" => command.action = Action::InstallAliases(value.text()?.into()),
            "time" => command.prints_timings = true,
            "fork" | "no-fork" => command.may_fork = name == "fork",
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn lld_option(&mut self, name: &str, value: &mut Value) -> Result<bool> {
        let (command, options, mode) = (&mut self.command, &mut self.options, &mut self.mode);
        let is_on = !name.starts_with("no-");
        match name {
            "help" => command.action = Action::Help,
            "version" => (command.action, command.announces_version) = (Action::Nothing, true),
            "v" => command.announces_version = true,
            "flavor" => value.choice(&[("gnu", ())])?,
            "m" => value
                .choice(&[("elf64_amdgpu", ())])
                .map_err(|error| usage(format!("{error}, and give host code to ld.lld")))?,
            "rsp-quoting" => value.choice(&[("posix", ())])?,
            "icf" | "pack-dyn-relocs" => value.choice(&[("none", ())])?,
            "output" => options.output = value.text()?.into(),
            "shared" => self.is_shared = true,
            "relocatable" => self.is_relocatable = true,
            "Map" => command.map = Some(value.text()?.into()),
            "print-map" => command.map = Some("-".into()),

            "library" => options.inputs.push((InputName::Library(value.text()?), *mode)),
            "library-path" => options.for_wild.extend(["-L".into(), value.text()?]),
            "script" => {
                options.inputs.push((InputName::Path(value.text()?.into()), InputMode::default()));
                self.has_script = true;
            }
            "whole-archive" | "no-whole-archive" => mode.whole_archive = is_on,
            "as-needed" | "no-as-needed" => mode.as_needed = is_on,
            "start-lib" | "end-lib" => mode.lazy = name == "start-lib",
            "Bstatic" | "Bdynamic" => mode.static_only = name == "Bstatic",
            "push-state" => self.saved_modes.push(*mode),
            "pop-state" => {
                *mode = self.saved_modes.pop().ok_or_else(|| usage("--pop-state has no --push-state"))?
            }

            "no-undefined" => self.forbids_undefined = Some(true),
            "unresolved-symbols" => {
                let choices = [
                    ("report-all", true),
                    ("ignore-in-shared-libs", true),
                    ("ignore-all", false),
                    ("ignore-in-object-files", false),
                ];
                self.forbids_undefined = Some(value.choice(&choices)?);
            }
            "warn-unresolved-symbols" | "error-unresolved-symbols" => {
                self.only_warns_of_undefined = name.starts_with("warn")
            }
            "z" => self.keyword(value.text()?)?,
            "gc-sections" | "no-gc-sections" => options.gc_sections = is_on,
            "strip-all" => options.strip_all = true,
            "strip-debug" => options.strip_debug = true,
            "build-id" => {
                options.for_wild.push(format!("--build-id={}", value.attached.take().unwrap_or("fast")))
            }
            "demangle" | "no-demangle" => options.demangle = is_on,
            "fatal-warnings" | "no-fatal-warnings" => options.fatal_warnings = is_on,
            "error-limit" => options.error_limit = value.number(0..=u32::MAX.into())? as usize,
            "threads" | "thread-count" => options.threads = Some(value.number(1..=MAX_THREADS)? as usize),
            "no-threads" => options.threads = Some(1),

            "plugin-opt" => {
                let option = value.text()?;
                options.allows_empty_inputs |= option == llvm::FROM_OLD_HIP_DRIVER;
                llvm::plugin_option(&option, &mut options.codegen)?;
            }
            "mllvm" => llvm::backend_option(&value.text()?, &mut options.codegen),
            "lto-O" => options.codegen.opt_level = Some(llvm::opt_level(&value.text()?)?),
            "lto-CGO" => options.codegen.backend_level = Some(llvm::opt_level(&value.text()?)?),
            "save-temps" => (options.codegen.save_temps, value.attached) = (true, None),
            "lto-emit-asm" => options.codegen.emit = Emit::Assembly,
            "lto-emit-llvm" => options.codegen.emit = Emit::Bitcode,
            "lto-newpm-passes" => options.codegen.passes = Some(value.text()?),
            "lto-debug-pass-manager" | "opt-remarks-with-hotness" => {
                options.codegen.unsupported.push(name.into())
            }
            _ if name.starts_with("opt-remarks-") && llvm::BEYOND_THE_C_API.contains(&name) => {
                options.codegen.unsupported.push(format!("{name}={}", value.text()?));
            }
            "emit-relocs" => {
                return Err(usage(
                    "--emit-relocs is not supported; remove it, or use -r for an object that keeps its relocations",
                ));
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn listed_option(&mut self, name: &str, value: &mut Value) -> Result<bool> {
        if WILD_FLAGS.contains(&name) {
            self.options.for_wild.push(format!("--{name}"));
        } else if WILD_OPTIONS.contains(&name) {
            self.options.for_wild.push(format!("--{name}={}", value.text()?));
        } else if IGNORED_FLAGS.contains(&name) {
            value.attached = None;
        } else if IGNORED_OPTIONS.contains(&name) {
            value.text()?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// `-z KEYWORD`
    fn keyword(&mut self, keyword: String) -> Result {
        match keyword.split('=').next().unwrap_or_default() {
            "defs" | "undefs" => self.forbids_undefined = Some(keyword == "defs"),
            "text" | "nopack-relative-relocs" => {}
            name if WILD_KEYWORDS.contains(&name) => self.options.for_wild.extend(["-z".into(), keyword]),
            _ => {
                return Err(usage(format!(
                    "-z {keyword} is not supported for AMDGPU code objects; remove it"
                )));
            }
        }
        Ok(())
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
                (false, _) => Unresolved::Allow,
                (true, true) => Unresolved::Warn,
                (true, false) => Unresolved::Error,
            };
        options.wants_map = command.map.is_some();
        options.report = match (command.reports.is_empty(), command.why.is_empty()) {
            (false, _) => Some(Explain::All),
            (true, false) => Some(Explain::Matching(command.why.clone())),
            (true, true) => None,
        };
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
                || path.extension().is_some_and(|it| it == "o" || it == "a" || it == "bc")
        };
        match command.reports.iter().chain(&command.map).find(|path| is_code(path)) {
            Some(path) => Err(usage(format!(
                "{} would be overwritten with a report or a map; give that a name of its own",
                path.display()
            ))),
            None => Ok((self.command, self.options)),
        }
    }

    fn check_partial_link(&self) -> Result {
        let (command, options) = (&self.command, &self.options);
        let is_given = |name: &str| options.for_wild.iter().any(|option| option.starts_with(name));
        let conflicts = [
            ("-shared", self.is_shared),
            ("--gc-sections", options.gc_sections),
            ("--strip-all", options.strip_all),
            ("--script", self.has_script),
            ("-Map", command.map.is_some()),
            ("--kernel-report", !command.reports.is_empty()),
            ("--why-kernel", !command.why.is_empty()),
        ];
        let from_wild = ["--defsym", "--wrap", "--compress-debug-sections=z", "--dependency-file"]
            .map(|name| (name.trim_end_matches("=z"), is_given(name)));
        match conflicts.into_iter().chain(from_wild).find(|(_, conflicts)| *conflicts) {
            Some((name, _)) => {
                Err(usage(format!("-r and {name} cannot be used together; give {name} to the final link")))
            }
            None => Ok(()),
        }
    }
}
