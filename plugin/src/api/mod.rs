//! The library's entry point.

mod error;

pub use error::Error;

use crate::base::codegen::Codegen;
use crate::base::diagnostics::{Diagnostics, Kind};
use crate::base::error::Warning;
use crate::base::options::InputName;
use crate::base::options::LdsLayout;
use crate::base::options::{IndirectCalls, Options, OutputKind, ReportOptions, Unresolved};
use crate::driver::{self, Destination, Finished, InMemory};
use crate::report::Report;
use libwild::embed::InputMode;
use std::path::PathBuf;
use std::sync::Arc;

/// A link to be run: its inputs, in order, and its options.
///
/// It makes a loadable code object, like `wild-amdgpu -shared --no-undefined`. It never prints or
/// exits, and touches no file unless it is given a path or bitcode. Any number of links can run at
/// once, each on its own threads.
///
/// # Bitcode
///
/// LLVM runs in worker processes, so that it cannot crash or exit your program. A worker is your own
/// executable, started again with the one argument `--wild-amdgpu-worker`. A constructor in this crate
/// sees that and takes over before `main`, so there is nothing to set up. Constructors of other
/// libraries may run first. If this crate is part of a shared library, such as a Python extension, the
/// worker is the `wild-amdgpu` program on `PATH`, which must be of the same version. Modules and
/// objects travel over pipes, and with [`Cache::Off`](crate::Cache::Off) no file is written.
#[derive(Debug, Clone)]
#[must_use]
pub struct Link {
    options: Options,
    in_memory: InMemory,
    whole_archive: bool,
}

/// The result of a link.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Linked {
    /// The ELF file, ready for `hipModuleLoadData`.
    pub code_object: Vec<u8>,
    /// Each kernel's resources.
    pub report: Report,
    /// Empty if all is well.
    pub warnings: Vec<Warning>,
    /// Advice on compiling bitcode, and whatever LLVM was asked to print.
    pub remarks: Vec<String>,
}

impl Default for Link {
    fn default() -> Self {
        Self::new()
    }
}

impl Link {
    /// A link with no inputs yet.
    pub fn new() -> Self {
        let report = ReportOptions { is_returned: true, returns_causes: true, ..ReportOptions::default() };
        let options = Options { kind: OutputKind::Shared, report, ..Options::default() };
        Self { options, in_memory: InMemory::default(), whole_archive: false }
    }

    /// Adds an object, an archive or a bitcode module that is in memory. Messages and the report
    /// call it `name`, with a number added if that is taken.
    pub fn bytes(mut self, name: &str, contents: impl Into<Arc<[u8]>>) -> Self {
        let position = self.options.inputs.len();
        self.in_memory.push((position, contents.into()));
        self.path(name)
    }

    /// Adds an object, an archive or a bitcode module that is in a file.
    pub fn path(mut self, path: impl Into<PathBuf>) -> Self {
        let mode = InputMode { whole_archive: self.whole_archive, ..InputMode::default() };
        self.options.inputs.push((InputName::Path(path.into()), mode));
        self
    }

    /// Whether all members of the archives added after this are linked, needed or not.
    pub fn whole_archive(mut self, enabled: bool) -> Self {
        self.whole_archive = enabled;
        self
    }

    /// How LDS is laid out. The default is [`LdsLayout::Packed`].
    pub fn lds_layout(mut self, layout: LdsLayout) -> Self {
        self.options.lds_layout = layout;
        self
    }

    /// Which functions a call through a pointer is taken to reach. The default is
    /// [`IndirectCalls::All`].
    pub fn indirect_calls(mut self, targets: IndirectCalls) -> Self {
        self.options.indirect_calls = targets;
        self
    }

    /// Allows a workgroup less LDS than the GPU has.
    pub fn lds_limit(mut self, bytes: std::num::NonZeroU32) -> Self {
        self.options.lds_limit = Some(bytes.get().into());
        self
    }

    /// The length of a named barrier array, or without a name, of all the others.
    pub fn barrier_slots(mut self, name: Option<&str>, slots: std::num::NonZeroU32) -> Self {
        self.options.barrier_slots.push((name.map(str::to_owned), slots.get()));
        self
    }

    /// Whether sections that nothing refers to are left out. Kernels always stay.
    pub fn gc_sections(mut self, enabled: bool) -> Self {
        self.options.wild.gc_sections = enabled;
        self
    }

    /// Whether undefined symbols of default visibility are left for the loader to supply.
    pub fn allow_undefined(mut self, enabled: bool) -> Self {
        self.options.unresolved = if enabled { Unresolved::Allow } else { Unresolved::Error };
        self
    }

    /// Whether a warning fails the link.
    pub fn fatal_warnings(mut self, enabled: bool) -> Self {
        self.options.fatal_warnings = enabled;
        self
    }

    /// Whether the report has [causes](crate::report::Kernel::causes). It does by default.
    pub fn explain(mut self, enabled: bool) -> Self {
        self.options.report.returns_causes = enabled;
        self
    }

    /// Has the report [compare](crate::report::Report::comparison) the kernels with those of an earlier
    /// JSON report, or of any file with device code in it.
    pub fn baseline(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.report.baseline = Some(path.into());
        self
    }

    /// The number of threads. By default a small link uses one, and a large link all cores.
    pub fn threads(mut self, count: std::num::NonZeroUsize) -> Self {
        self.options.threads = Some(count.get());
        self
    }

    /// How bitcode inputs are compiled.
    pub fn codegen(mut self, codegen: Codegen) -> Self {
        self.options.codegen = codegen;
        self
    }

    /// Links.
    pub fn run(&self) -> Result<Linked, Error> {
        let diagnostics = Diagnostics::default();
        let Finished { output, report, .. } =
            driver::link(&mut self.options.clone(), &self.in_memory, Destination::default(), &diagnostics);
        let warnings = diagnostics.messages(Kind::Warning).into_iter().map(Warning).collect();
        let mut report = report.expect("the options ask for a report").link.into_report();
        if !self.options.report.returns_causes {
            report.kernels.iter_mut().for_each(|kernel| kernel.causes = None);
        }
        match output {
            Ok(output) => Ok(Linked {
                code_object: output.expect("the options ask for a code object").into_bytes(),
                report,
                warnings,
                remarks: [diagnostics.messages(Kind::Note), diagnostics.messages(Kind::Remark)].concat(),
            }),
            Err(cause) => {
                let report = (!report.kernels.is_empty()).then(|| Box::new(report));
                Err(Error { cause, warnings, report })
            }
        }
    }
}
