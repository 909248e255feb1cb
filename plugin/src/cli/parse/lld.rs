//! The options that mean what they do to ld.lld. Each method returns whether it knew the name.

use super::{Action, Parser, Value, names};
use crate::base::error::Result;
use crate::base::options::InputName;
use crate::cli::usage;
use libwild::embed::InputMode;
use libwild::settings::{BuildId, Compression, HashStyle, Symbolic};

const MAX_THREADS: u64 = 1024;
const PAGE_SIZES: std::ops::RangeInclusive<u64> = 1..=1 << 16;

impl Parser {
    pub(super) fn general_option(&mut self, name: &str, value: &mut Value) -> Result<bool> {
        let (command, options, is_on) = (&mut self.command, &mut self.options, !name.starts_with("no-"));
        match name {
            "help" => command.action = Action::Help,
            "version" => (command.action, command.announces_version) = (Action::Nothing, true),
            "v" => command.announces_version = true,
            "flavor" => value.choice(&[("gnu", ())])?,
            "m" => value
                .choice(&[("elf64_amdgpu", ())])
                .map_err(|error| usage(format!("{error}, and give host code to ld.lld")))?,
            "rsp-quoting" => value.choice(&[("posix", ())])?,
            "output" => self.options.output = self.output(value)?,
            "shared" => self.is_shared = true,
            "relocatable" => self.is_relocatable = true,
            "pie" | "no-pie" => options.wild.pie = is_on,
            "demangle" | "no-demangle" => options.wild.no_demangle = !is_on,
            "fatal-warnings" | "no-fatal-warnings" => options.fatal_warnings = is_on,
            "no-warnings" => command.hides_warnings = true,
            "error-limit" => options.error_limit = value.number(0..=u32::MAX.into())? as usize,
            "threads" | "thread-count" => options.threads = Some(value.number(1..=MAX_THREADS)? as usize),
            "no-threads" => options.threads = Some(1),
            "z" => self.keyword(value)?,
            "emit-relocs" => {
                return Err(usage(
                    "--emit-relocs is not supported; remove it, or use -r for an object that keeps its relocations",
                ));
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub(super) fn input_option(&mut self, name: &str, value: &mut Value) -> Result<bool> {
        let (options, mode, is_on) = (&mut self.options, &mut self.mode, !name.starts_with("no-"));
        match name {
            "library" => options.inputs.push((InputName::Library(value.text()?), *mode)),
            "library-path" => options.library_paths.push(value.path()?),
            "sysroot" => options.sysroot = Some(value.path()?),
            "script" => {
                let path = value.path()?;
                options.inputs.push((InputName::Path(path.clone()), InputMode::default()));
                options.linker_scripts.push(path);
            }
            "format" | "b" => value.choice(&[("elf", ()), ("default", ())])?,
            "whole-archive" | "no-whole-archive" => mode.whole_archive = is_on,
            "as-needed" | "no-as-needed" => mode.as_needed = is_on,
            "start-lib" | "end-lib" => mode.lazy = name == "start-lib",
            "Bstatic" | "Bdynamic" => mode.static_only = name == "Bstatic",
            "push-state" => self.saved_modes.push(*mode),
            "pop-state" => {
                *mode = self.saved_modes.pop().ok_or_else(|| usage("--pop-state has no --push-state"))?
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub(super) fn symbol_option(&mut self, name: &str, value: &mut Value) -> Result<bool> {
        let (options, is_on) = (&mut self.options, !name.starts_with("no-"));
        let wild = &mut options.wild;
        match name {
            "entry" => wild.entry = Some(value.text()?),
            "undefined" => wild.undefined.push(value.text()?),
            "wrap" => wild.wrap.push(value.text()?),
            "defsym" => wild.defsym.push(value.pair()?),
            "allow-multiple-definition" | "no-allow-multiple-definition" => {
                wild.allow_multiple_definition = is_on
            }
            "allow-shlib-undefined" | "no-allow-shlib-undefined" => wild.allow_shlib_undefined = is_on,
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

            "version-script" => options.version_scripts.push(value.path()?),
            "dynamic-list" => {
                options.export_lists.push(value.path()?);
                wild.symbolic = Symbolic::All;
            }
            "export-dynamic-symbol-list" => options.export_lists.push(value.path()?),
            "export-dynamic-symbol" => options.exported.push(value.text()?),
            "export-dynamic" | "no-export-dynamic" => wild.export_dynamic = is_on,
            "exclude-libs" => wild
                .exclude_libs
                .extend(value.text()?.split([',', ':']).filter(|part| !part.is_empty()).map(str::to_owned)),
            "Bsymbolic" => wild.symbolic = Symbolic::All,
            "Bsymbolic-functions" => wild.symbolic = Symbolic::Functions,
            "Bsymbolic-non-weak" => wild.symbolic = Symbolic::NonWeak,
            "Bsymbolic-non-weak-functions" => wild.symbolic = Symbolic::NonWeakFunctions,
            "Bno-symbolic" => wild.symbolic = Symbolic::None,
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub(super) fn layout_option(&mut self, name: &str, value: &mut Value) -> Result<bool> {
        let (wild, is_on) = (&mut self.options.wild, !name.starts_with("no-"));
        let address = |value: &Value, text: &str| {
            value.parse_number(
                &format!("0x{}", text.trim_start_matches("0x").trim_start_matches("0X")),
                0..=u64::MAX,
            )
        };
        match name {
            "gc-sections" | "no-gc-sections" => wild.gc_sections = is_on,
            "strip-all" => wild.strip_all = true,
            "strip-debug" => wild.strip_debug = true,
            "soname" => wild.soname = Some(value.text()?),
            "rpath" => {
                let folder = value.text()?;
                wild.rpath.extend((!wild.rpath.contains(&folder)).then_some(folder));
            }
            "enable-new-dtags" | "disable-new-dtags" => wild.disable_new_dtags = name.starts_with("disable"),
            "eh-frame-hdr" | "no-eh-frame-hdr" => wild.eh_frame_hdr = is_on,
            "gdb-index" | "no-gdb-index" => wild.gdb_index = is_on,
            "rosegment" | "no-rosegment" => wild.no_rosegment = !is_on,
            "section-start" => {
                let (section, start) = value.pair()?;
                wild.section_start.push((section, address(value, &start)?));
            }
            "Ttext" => {
                let start = value.text()?;
                wild.section_start.push((
                    format!(".{}", &value.option.trim_start_matches('-')[1..]),
                    address(value, &start)?,
                ));
            }
            "hash-style" => {
                wild.hash_style = value.choice(&[
                    ("gnu", HashStyle::Gnu),
                    ("sysv", HashStyle::Sysv),
                    ("both", HashStyle::Both),
                ])?
            }
            "compress-debug-sections" => {
                let (zlib, zstd) = (Some(Compression::Zlib), Some(Compression::Zstd));
                wild.compress_debug_sections =
                    value.choice(&[("none", None), ("zlib", zlib), ("zlib-gabi", zlib), ("zstd", zstd)])?;
            }
            "build-id" => {
                wild.build_id =
                    if value.attached.is_some() { build_id(&value.text()?)? } else { build_id("sha1")? }
            }
            // Not folding and not packing give the same program.
            "icf" => value.choice(&[("none", ()), ("safe", ()), ("all", ())])?,
            "pack-dyn-relocs" => value.choice(&[("none", ())])?,
            "oformat" => value.choice(&[("elf", ()), ("elf64-amdgpu", ())])?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub(super) fn listing_option(&mut self, name: &str, value: &mut Value) -> Result<bool> {
        match name {
            "Map" => self.command.map = Some(self.output(value)?),
            "print-map" => self.command.map = Some("-".into()),
            "cref" | "no-cref" => self.options.listings.cross_references = name == "cref",
            "trace" => self.options.listings.inputs = true,
            "trace-symbol" => self.options.listings.symbols.push(value.text()?),
            "why-extract" => self.command.why_extract = Some(self.output(value)?),
            "print-gc-sections" => {
                (self.command.collected_sections, self.is_output) =
                    (Some(value.optional_path()?.unwrap_or("-".into())), true)
            }
            "no-print-gc-sections" => self.command.collected_sections = None,
            "dependency-file" => self.command.dependency_file = Some(self.output(value)?),
            "reproduce" => self.command.reproduce = Some(self.output(value)?),
            "time-trace" => {
                (self.command.time_trace, self.wants_time_trace, self.is_output) =
                    (value.optional_path()?.or(self.command.time_trace.take()), true, true)
            }
            "time-trace-file" => self.command.time_trace = Some(self.output(value)?),
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// `-z KEYWORD`
    fn keyword(&mut self, value: &mut Value) -> Result {
        let (text, wild) = (value.text()?, &mut self.options.wild);
        let (keyword, number) = text.split_once('=').unwrap_or((&text, ""));
        match keyword {
            "defs" | "undefs" => self.forbids_undefined = Some(keyword == "defs"),
            "muldefs" => wild.allow_multiple_definition = true,
            "relro" | "norelro" => wild.norelro = keyword == "norelro",
            "execstack" | "noexecstack" => wild.execstack = keyword == "execstack",
            "copyreloc" | "nocopyreloc" => wild.nocopyreloc = keyword == "nocopyreloc",
            "max-page-size" => {
                let size =
                    Some(value.parse_number(number, PAGE_SIZES)?).filter(|size| size.is_power_of_two());
                wild.max_page_size =
                    Some(size.ok_or_else(|| usage(format!("-z {text}: the size is not a power of two")))?);
            }
            "nosectionheader" => {
                return Err(usage(
                    "-z nosectionheader is not supported, since AMD's loader needs them; remove it",
                ));
            }
            _ if names::IGNORED_KEYWORDS.contains(&keyword) => {}
            _ => self.command.diagnostics.warn(format!("unknown keyword in -z {text}, which is ignored")),
        }
        Ok(())
    }
}

/// Each of ld.lld's hashes gives ours, cut to the same length.
fn build_id(style: &str) -> Result<BuildId> {
    let given = || {
        let digits = style
            .strip_prefix("0x")
            .or(style.strip_prefix("0X"))
            .filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()))?;
        (0..digits.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok())
            .collect::<Option<Vec<_>>>()
    };
    match style {
        "none" => Ok(BuildId::None),
        "fast" => Ok(BuildId::Hash(8)),
        "md5" => Ok(BuildId::Hash(16)),
        "sha1" | "tree" => Ok(BuildId::Hash(20)),
        "uuid" => Ok(BuildId::Uuid),
        _ => given().map(BuildId::Given).ok_or_else(|| usage(format!("--build-id: '{style}' is not supported; use none, fast, md5, sha1, tree, uuid or 0x and pairs of digits"))),
    }
}
