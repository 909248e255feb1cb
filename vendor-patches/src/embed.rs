//! Runs one link on the current rayon pool. Wild's `Linker` is generic over its file system; using
//! it with just one type, here, keeps the whole linker from being compiled again in each user.

use crate::args::{self, Args, Experiment, InputSpec, Modifiers};
use crate::error::Result;
use crate::hook::{Hook, Installed, Stop};
use crate::settings::Settings;
use crate::{FileSystem, FileType, InputFileData, Linker, OutputFileData, OutputOptions};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Wild shares out the inputs in groups. Its own minimum, 150, costs a link of 200 files a tenth of its time.
const FEWEST_GROUPS: u64 = 32;

#[derive(Debug, Clone)]
pub enum InputName {
    Path(PathBuf),
    /// What follows `-l`.
    Library(String),
}

/// The options that apply to the inputs after them.
#[derive(Debug, Clone, Copy, Default)]
pub struct InputMode {
    pub whole_archive: bool,
    pub lazy: bool,
    pub static_only: bool,
    pub as_needed: bool,
}

/// Everything that wild reads or writes goes through this.
pub trait Files: Send + Sync {
    fn open(&self, path: &Path) -> Result<Box<dyn Input>, Stop>;
    fn exists(&self, path: &Path) -> bool;
    fn create_output(&self, size: u64) -> Result<Box<dyn Output>, Stop>;
}

pub trait Input: Send + Sync {
    fn bytes(&self) -> &[u8];
    /// Asked after the output is written.
    fn is_unchanged(&self) -> bool;
}

pub trait Output: Send {
    fn bytes(&self) -> &[u8];
    fn bytes_mut(&mut self) -> &mut [u8];
    /// Called only if all of the output was written.
    fn finish(self: Box<Self>);
}

pub struct Job<'job> {
    pub settings: &'job Settings,
    pub inputs: &'job [(InputName, InputMode)],
    pub output: &'job Path,
    /// Names the linker in the output's `.comment`.
    pub version: &'static str,
    pub hook: Arc<dyn Hook>,
    pub files: Arc<dyn Files>,
    pub on_warning: Box<dyn Fn(&str) + Send + Sync>,
    /// Skips freeing memory and unmapping inputs, for a process that is about to exit.
    pub leak: bool,
}

/// Prints the time that each phase takes, from now on, to standard output.
pub fn print_timings() {
    // The only failure is having been called already.
    let _ = crate::timing::init_tracing(&[]);
}

/// One reason why wild could not link.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub cause: Cause,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    BadInput,
    DuplicateSymbol,
    UndefinedSymbol,
    Other,
}

/// The problems are sorted, since threads find them in any order.
pub fn link(job: Job) -> Result<(), Vec<Problem>> {
    run(job).map_err(|error| {
        let mut problems = error.into_problems();
        problems.sort();
        problems.dedup();
        problems
    })
}

fn run(job: Job) -> Result {
    let mut args = job.settings.to_args();
    args.common.warning_callback = Box::new(move |warning| (job.on_warning)(warning.warning()));

    let common = &mut args.common;
    common.output = job.output.into();
    common.inputs = job.inputs.iter().map(to_wild).collect();
    common.version = job.version.into();
    common.numeric_experiments = vec![None; Experiment::MinGroups as usize];
    common.numeric_experiments.push(Some(FEWEST_GROUPS));
    common.hook = Some(Installed::new(job.hook));
    common.available_threads = NonZeroUsize::new(rayon::current_num_threads()).unwrap_or(NonZeroUsize::MIN);

    let args = Args::Elf(args);
    let mut linker = Linker::with_file_system(Adapter(job.files));
    let layout = linker.run(&args)?;
    if job.leak {
        std::mem::forget(layout);
        // These end wild's last timed phases.
        linker.shutdown_scope.take();
        linker._link_scope.clear();
        std::mem::forget(linker);
        std::mem::forget(args);
    }
    Ok(())
}

fn to_wild((name, mode): &(InputName, InputMode)) -> args::Input {
    args::Input {
        spec: match name {
            InputName::Path(path) => InputSpec::File(path.as_path().into()),
            InputName::Library(name) => match name.strip_prefix(':') {
                Some(file) => InputSpec::Search(file.into()),
                None => InputSpec::Lib(name.as_str().into()),
            },
        },
        search_first: None,
        modifiers: Modifiers {
            as_needed: mode.as_needed,
            allow_shared: !mode.static_only,
            whole_archive: mode.whole_archive,
            archive_semantics: mode.lazy,
            temporary: false,
        },
    }
}

struct Adapter(Arc<dyn Files>);

impl FileSystem for Adapter {
    type Input = Box<dyn Input>;
    type Output = Box<dyn Output>;

    fn open_input(&self, path: &Path, _: bool) -> Result<(Self::Input, Option<Arc<std::fs::File>>)> {
        Ok((self.0.open(path)?, None))
    }

    fn file_type(&self, path: &Path) -> Result<FileType> {
        crate::ensure!(self.0.exists(path), "{} not found", path.display());
        Ok(FileType::File)
    }

    fn canonicalize(&self, path: &Path) -> Result<PathBuf> {
        Ok(std::path::absolute(path)?)
    }

    // Wild calls these two to clear away the previous output. `Files` replaces it in one step.
    fn remove_file(&self, _: &Path) -> Result {
        Ok(())
    }

    fn rename_file(&self, _: &Path, _: &Path) -> Result {
        Ok(())
    }

    fn create_output(&self, _: Arc<Path>, options: OutputOptions) -> Result<Self::Output> {
        Ok(self.0.create_output(options.size)?)
    }

    fn write_auxiliary(&self, path: &Path, _: &[u8]) -> Result {
        crate::bail!("no setting asks for {}", path.display())
    }
}

impl std::fmt::Debug for dyn Input {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.bytes().len())
    }
}

impl InputFileData for Box<dyn Input> {
    fn bytes(&self) -> &[u8] {
        Input::bytes(self.as_ref())
    }

    fn verify_unchanged(&self) -> std::io::Result<bool> {
        Ok(self.is_unchanged())
    }
}

impl OutputFileData for Box<dyn Output> {
    fn bytes(&self) -> &[u8] {
        Output::bytes(self.as_ref())
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        Output::bytes_mut(self.as_mut())
    }

    fn finish(self) -> Result {
        Output::finish(self);
        Ok(())
    }
}
