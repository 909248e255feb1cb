//! One `clang -cc1` for a GPU: what it would do after its front end, and how to make it stop there.

use super::pipeline::Pipeline;
use super::{PLUGIN_NAME, Refusal};
use crate::base::codegen::{LlvmWarnings, Tuning};
use crate::cli::callers::{Caller, CommandLine};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

/// With an option that starts like one of these, clang adds passes, sets something that LLVM's C API cannot, or
/// reports on its passes. `emitBackendOutput` in clang's `BackendUtil.cpp` has them all.
const ONLY_IN_CLANG: &[&str] = &[
    "-Rpass",
    "-Reverything",
    "-coverage-data-file",
    "-coverage-notes-file",
    "-falign-loops",
    "-fbasic-block-",
    "-fclangir",
    "-fdebug-info-for-profiling",
    "-fdebug-pass-",
    "-fembed-bitcode",
    "-fexperimental-loop-fusion",
    "-fexperimental-sanitize-",
    "-finstrument-function",
    "-floop-interchange",
    "-fmemory-profile",
    "-fmerge-functions",
    "-fpass-plugin",
    "-fprofile-instrument",
    "-fprofile-sample-use",
    "-fpseudo-probe-",
    "-fsanitize-coverage",
    "-fsanitize=",
    "-fstack-size-section",
    "-ftime-report",
    "-fveclib",
    "-fwhole-program-vtables",
    "-load ",
    "-mdebug-pass",
    "-mlimit-float-precision",
    "-mlink-builtin-bitcode-postopt",
    "-opt-record-file",
    "-pg ",
    "-split-dwarf-",
    "-stack-usage-file",
    "-stats-file",
];
/// The file's code is linked with that of others, or the user has asked for it as it is.
const OTHER_KINDS: [&str; 4] =
    ["-fgpu-rdc", "-fopenmp-is-target-device", "-disable-llvm-passes", "-disable-llvm-optzns"];
/// The old driver asks for the first, and the new one for the second.
const ACTIONS: [&str; 2] = ["-emit-obj", "-emit-llvm-bc"];

/// From this version on, `-Os` and `-Oz` run the passes of `-O2`.
const FIRST_WITHOUT_SIZE_PIPELINES: u32 = 23;

pub struct FrontEnd {
    /// Without the option that loads our plugin.
    command_line: CommandLine,
    /// Its arguments as text.
    words: Vec<String>,
    output: PathBuf,
}

impl FrontEnd {
    pub fn of(compiler: Caller) -> Result<Self, Refusal> {
        let mut command_line = compiler.command_line().ok_or(Refusal::NotOurs)?;
        let arguments = &mut command_line.arguments;
        let loads_us = |pair: &[OsString]| pair[0] == "-load" && Path::new(&pair[1]).ends_with(PLUGIN_NAME);
        while let Some(position) = arguments.windows(2).position(loads_us) {
            arguments.drain(position..position + 2);
        }
        let output =
            arguments.windows(2).rfind(|pair| pair[0] == "-o").ok_or(Refusal::NotOurs)?[1].clone().into();
        let words = arguments.iter().map(|argument| argument.to_string_lossy().into_owned()).collect();
        let front_end = Self { command_line, words, output };

        let is_ours = front_end.words[0] == "-cc1"
            && front_end.values_of("-triple").any(|triple| triple.starts_with("amdg"))
            && front_end.has("-fcuda-is-device")
            && ACTIONS.iter().any(|action| front_end.has(action))
            && !OTHER_KINDS.iter().any(|option| front_end.has(option));
        if is_ours { Ok(front_end) } else { Err(Refusal::NotOurs) }
    }

    pub fn output(&self) -> &Path {
        &self.output
    }

    fn has(&self, option: &str) -> bool {
        self.words.iter().any(|word| word == option)
    }

    fn values_of(&self, option: &str) -> impl Iterator<Item = &str> {
        self.words.windows(2).filter(move |pair| pair[0] == option).map(|pair| pair[1].as_str())
    }

    /// The one of these options that comes last, and so counts.
    fn last_of(&self, options: &[&str]) -> Option<&str> {
        self.words.iter().map(String::as_str).rfind(|word| options.contains(word))
    }

    pub fn pipeline(&self, clang_version: u32) -> Result<Pipeline, Refusal> {
        // The code generator then also fuses what it has made itself, which no flag in the IR can ask for.
        if self
            .words
            .iter()
            .rfind(|word| word.starts_with("-ffp-contract="))
            .is_some_and(|mode| mode.ends_with("=fast"))
        {
            let reason = "only clang itself can carry out -ffp-contract=fast, which -ffast-math implies; \
                add -ffp-contract=fast-honor-pragmas, which fuses a little less";
            return Err(Refusal::Because(reason.into()));
        }
        for word in &self.words {
            // A space at the end of a pattern stands for the end of the option.
            let terminated = format!("{word} ");
            if ONLY_IN_CLANG.iter().any(|start| terminated.starts_with(start)) {
                return Err(Refusal::Because(format!("only clang itself can carry out {word}")));
            }
        }

        let (name, level) =
            match self.last_of(&["-O0", "-O", "-O1", "-Og", "-O2", "-Os", "-Oz", "-O3", "-Ofast"]) {
                None | Some("-O0") => ('0', 0),
                Some("-O" | "-O1" | "-Og") => ('1', 1),
                Some("-O2") => ('2', 2),
                Some("-Os") => ('s', 2),
                Some("-Oz") => ('z', 2),
                Some(_) => ('3', 3),
            };
        let unrolling = self.last_of(&["-funroll-loops", "-fno-unroll-loops"]);
        let tuning = Tuning {
            unrolls_loops: unrolling.map_or(level > 1, |option| option == "-funroll-loops"),
            vectorises_loops: self.has("-vectorize-loops"),
            vectorises_straight_code: self.has("-vectorize-slp"),
        };
        // LLVM's named pipelines choose their own vectorisers, which can be turned off but not on.
        let has_no_vectoriser = level == 1 || name == 'z' && clang_version < FIRST_WITHOUT_SIZE_PIPELINES;
        if has_no_vectoriser && (tuning.vectorises_loops || tuning.vectorises_straight_code) {
            return Err(Refusal::Because(format!("only clang itself can vectorise at -O{name}")));
        }
        let warnings = if self.has("-w") {
            LlvmWarnings::None
        } else if self.last_of(&["-Wpass-failed", "-Wno-pass-failed"]) == Some("-Wno-pass-failed") {
            LlvmWarnings::NotOfFailedPasses
        } else {
            LlvmWarnings::All
        };
        Ok(Pipeline {
            name,
            level,
            tuning,
            warnings,
            features: self.values_of("-target-feature").map(str::to_owned).collect(),
            llvm_options: self.values_of("-mllvm").map(str::to_owned).collect(),
        })
    }

    /// Runs the compile up to where the optimiser would start.
    pub fn write_bitcode(&self) -> io::Result<ExitStatus> {
        let mut arguments = Vec::new();
        for (argument, word) in self.command_line.arguments.iter().zip(&self.words) {
            if ACTIONS.contains(&word.as_str()) {
                arguments.extend(["-emit-llvm-bc", "-disable-llvm-passes"].map(OsString::from));
            } else if !word.starts_with("-flto") && word != "-emit-llvm-uselists" {
                arguments.push(argument.clone());
            }
        }
        self.command_line.program().args(arguments).status()
    }
}
