//! Everything that steers a link. The command line and the library API both fill this in.

use crate::base::codegen::Codegen;
use crate::base::text::text;
use bstr::ByteSlice as _;
use libwild::embed::InputMode;
use libwild::settings::Settings;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt as _, OsStringExt as _};
use std::path::{Path, PathBuf};

#[derive(Debug, Clone)]
pub enum InputName {
    Path(PathBuf),
    /// What follows `-l`.
    Library(String),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OutputKind {
    #[default]
    Executable,
    Shared,
    Relocatable,
}

/// What to do about an undefined symbol that the loader could supply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unresolved {
    Error,
    Warn,
    /// Nothing was said, which for a shared output means that it is left for the loader, with a warning.
    Unstated,
    Allow,
}

/// How LDS variables and named barriers are placed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LdsLayout {
    /// Each variable takes the lowest gap that is free in all of its kernels, and all of a
    /// kernel's dynamic arrays start at one address.
    #[default]
    Packed,
    /// The allocator of LLVM PR 206787, which never reuses a gap.
    Frontier,
}

/// Which functions a call through a pointer is taken to reach.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum IndirectCalls {
    /// Every function whose address is taken, as in whole-program compilation.
    #[default]
    All,
    /// Those of them that have the call's type id, or none. This is unsound: a cast or an
    /// incomplete parameter type changes a function's id.
    Typed,
}

/// What is wanted of the kernel report.
#[derive(Debug, Clone, Default)]
pub struct ReportOptions {
    /// Each gets the form that its extension asks for.
    pub files: Vec<PathBuf>,
    /// The kernels to explain on standard output.
    pub why: Vec<glob::Pattern>,
    pub baseline: Option<PathBuf>,
    pub fails_on_regression: bool,
    /// The caller gets the report as a value.
    pub is_returned: bool,
    /// That value has the kernels' causes.
    pub returns_causes: bool,
    /// The link leaves its report for `--run`, which makes one of the whole build.
    pub is_gathered: bool,
}

impl ReportOptions {
    pub fn is_wanted(&self) -> bool {
        self.is_returned || self.needs_causes()
    }

    pub fn needs_causes(&self) -> bool {
        let is_written = !self.files.is_empty() || !self.why.is_empty();
        self.returns_causes || is_written || self.baseline.is_some() || self.is_gathered
    }
}

/// What the link is to tell of its own work.
#[derive(Debug, Clone, Default)]
pub struct Listings {
    pub map: bool,
    pub collected_sections: bool,
    /// `--trace`
    pub inputs: bool,
    /// `--trace-symbol`
    pub symbols: Vec<String>,
    /// `--why-extract`
    pub extractions: bool,
    /// `--cref`
    pub cross_references: bool,
    /// The files that it reads.
    pub files: bool,
}

#[derive(Debug, Clone)]
pub struct Options {
    pub inputs: Vec<(InputName, InputMode)>,
    pub output: PathBuf,
    pub kind: OutputKind,
    /// What wild itself acts on. The driver fills in what follows from the other fields.
    pub wild: Settings,
    pub library_paths: Vec<PathBuf>,
    pub sysroot: Option<PathBuf>,
    /// Those of `inputs` that `-T` names.
    pub linker_scripts: Vec<PathBuf>,
    pub version_scripts: Vec<PathBuf>,
    /// The files of `--dynamic-list` and `--export-dynamic-symbol-list`.
    pub export_lists: Vec<PathBuf>,
    /// The patterns of `--export-dynamic-symbol`.
    pub exported: Vec<String>,
    /// For replaying `--reproduce`: where the root of the file system is, and the working folder in it.
    pub chroot: Option<(PathBuf, PathBuf)>,
    pub unresolved: Unresolved,
    /// Clang's old HIP driver passes an empty file for each object that has no device code.
    /// From anyone else, an empty file is one that was cut short.
    pub allows_empty_inputs: bool,
    pub lds_layout: LdsLayout,
    pub indirect_calls: IndirectCalls,
    pub lds_limit: Option<u64>,
    /// A length without a name is for all barriers. The last that matches wins.
    pub barrier_slots: Vec<(Option<String>, u32)>,
    pub codegen: Codegen,
    pub threads: Option<usize>,
    pub jobserver: Option<jobserver::Client>,
    pub fatal_warnings: bool,
    /// Zero for no limit.
    pub error_limit: usize,
    pub report: ReportOptions,
    pub listings: Listings,
    /// The process ends after this link, so nothing need be freed.
    pub is_last_link: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            inputs: Vec::new(),
            output: "a.out".into(),
            kind: OutputKind::default(),
            wild: Settings::default(),
            library_paths: Vec::new(),
            sysroot: None,
            linker_scripts: Vec::new(),
            version_scripts: Vec::new(),
            export_lists: Vec::new(),
            exported: Vec::new(),
            chroot: None,
            unresolved: Unresolved::Error,
            allows_empty_inputs: false,
            lds_layout: LdsLayout::default(),
            indirect_calls: IndirectCalls::default(),
            lds_limit: None,
            barrier_slots: Vec::new(),
            codegen: Codegen::default(),
            threads: None,
            jobserver: None,
            fatal_warnings: false,
            error_limit: 20,
            report: ReportOptions::default(),
            listings: Listings::default(),
            is_last_link: false,
        }
    }
}

impl Options {
    /// A path with `{gpu}` and `{output}` filled in, so that the links of one build can share an option.
    pub fn expand(&self, path: &Path, target: &str) -> PathBuf {
        expand(path, target, &self.output_name())
    }

    /// What `{output}` stands for. It is the same in the next build.
    pub fn output_name(&self) -> String {
        without_random_part(&self.output.file_name().unwrap_or_default().to_string_lossy())
    }

    /// Freeing takes time, which the last link of a process can save.
    pub fn leak_if_last<T>(&self, value: T) {
        if self.is_last_link {
            std::mem::forget(value);
        }
    }

    /// A symbol's name as users wrote it.
    pub fn readable(&self, name: &[u8]) -> String {
        let name = text(name);
        if self.wild.no_demangle { name.into_owned() } else { super::names::demangle(&name) }
    }

    /// The same, but short enough for one line.
    pub fn short_name(&self, name: &[u8]) -> String {
        super::names::shorten(&self.readable(name))
    }

    /// Describes the first `error_limit` problems, and counts the rest.
    pub fn describe<T>(
        &self,
        problems: impl IntoIterator<Item = T>,
        describe: impl FnMut(T) -> String,
    ) -> Vec<String> {
        let limit = if self.error_limit == 0 { usize::MAX } else { self.error_limit };
        let mut problems = problems.into_iter().fuse();
        let mut messages: Vec<_> = problems.by_ref().take(limit).map(describe).collect();
        match problems.count() {
            0 => {}
            more => messages.push(format!("{more} more of these; --error-limit=0 shows them all")),
        }
        messages
    }
}

/// A path with `{gpu}` and `{output}` filled in.
pub fn expand(path: &Path, gpu: &str, output: &str) -> PathBuf {
    let parts = path.as_os_str().as_bytes().split_str("{gpu}");
    let parts: Vec<Vec<u8>> = parts.map(|part| part.replace("{output}", output)).collect();
    OsString::from_vec(parts.join(gpu.as_bytes())).into()
}

/// Clang's drivers link to a temporary file, such as `a-gfx942-3f09c1.out` or `app.amdgcn.gfx942-3f09c1.img`,
/// whose name has six random digits before its extension. It can be made from another such name.
pub fn without_random_part(file_name: &str) -> String {
    let Some((stem, extension @ ("out" | "img"))) = file_name.rsplit_once('.') else {
        return file_name.into();
    };
    let is_random = |digits: &str| digits.len() == 6 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    let mut name = String::new();
    for part in stem.split('.') {
        name += part.rsplit_once('-').filter(|(_, end)| is_random(end)).map_or(part, |(start, _)| start);
        name += ".";
    }
    name + extension
}
