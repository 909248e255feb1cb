//! The options that ld.lld lacks.

use super::{Action, Parser, Value};
use crate::base::codegen::{Cache, Imports, MAX_JOBS, Split};
use crate::base::error::Result;
use crate::base::options::{IndirectCalls, LdsLayout};
use crate::base::words;
use crate::cli::usage;
use std::num::NonZeroUsize;

impl Parser {
    pub(super) fn own_option(&mut self, name: &str, value: &mut Value) -> Result<bool> {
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
            // `--run` puts this before its own options, and sees to those about the report itself.
            "gather-report" => (options.report.is_gathered, self.is_output) = (true, true),
            "kernel-report" | "kernel-baseline" | "why-kernel" if options.report.is_gathered => {
                value.path()?;
                self.is_output = true;
            }
            "fail-on-regression" if options.report.is_gathered => self.is_output = true,
            "kernel-report" => {
                options.report.files.push(value.path()?);
                self.is_output = true;
            }
            "kernel-baseline" => options.report.baseline = Some(value.path()?),
            "fail-on-regression" => options.report.fails_on_regression = true,
            "why-kernel" => {
                let text = value.text()?;
                // A C++ signature, such as f(int**), is not a valid pattern but can still match itself.
                let pattern =
                    glob::Pattern::new(&text).or_else(|_| glob::Pattern::new(&glob::Pattern::escape(&text)));
                options
                    .report
                    .why
                    .push(pattern.map_err(|cause| usage(format!("--why-kernel={text}: {cause}")))?);
            }
            "codegen" => {
                return Err(usage(
                    "--codegen is gone, since bitcode is compiled only with libLLVM; remove it, or name a library with --llvm=PATH",
                ));
            }
            "llvm" => options.codegen.llvm = Some(value.path()?),
            "split" => {
                let choices = [("auto", Split::Auto), ("kernels", Split::Kernels), ("none", Split::None)];
                options.codegen.split = value.choice(&choices)?
            }
            "imports" => {
                options.codegen.imports = value.choice(&[("auto", Imports::Auto), ("none", Imports::None)])?
            }
            "why-recompiled" => options.codegen.explains_recompiles = true,
            "indirect-calls" => {
                options.indirect_calls =
                    value.choice(&[("all", IndirectCalls::All), ("typed", IndirectCalls::Typed)])?
            }
            "no-imports-from" => {
                let text = value.text()?;
                let pattern = glob::Pattern::new(&text)
                    .map_err(|cause| usage(format!("--no-imports-from={text}: {cause}")))?;
                options.codegen.no_imports_from.push(pattern);
            }
            "cut-everywhere" => options.codegen.cuts_everywhere = true,
            "codegen-cache" => match options.codegen.cache {
                Cache::Folder(_) => options.codegen.read_only_caches.push(value.path()?),
                Cache::User | Cache::Off => options.codegen.cache = Cache::Folder(value.path()?),
            },
            "no-codegen-cache" => {
                options.codegen.cache = Cache::Off;
                options.codegen.read_only_caches.clear();
            }
            "codegen-cache-size" => {
                options.codegen.cache_bytes = value.number(0..=u64::MAX)?;
                options.codegen.has_cache_size_option = true;
            }
            "codegen-launcher" => {
                let command = words::split_text(&value.text()?);
                options.codegen.launcher =
                    command.ok_or_else(|| usage("--codegen-launcher: a quote is never closed"))?;
            }
            "codegen-jobs" => {
                options.codegen.jobs = NonZeroUsize::new(value.number(1..=MAX_JOBS as u64)? as usize)
            }
            "chroot" => options.chroot.get_or_insert_default().0 = value.path()?,
            "chroot-folder" => options.chroot.get_or_insert_default().1 = value.path()?,
            "doctor" => command.action = Action::Doctor,
            "cache-kernels" => command.caches_kernels = true,
            "run" => {
                return Err(usage(
                    "--run must be followed by a command, and works only under the name wild-amdgpu",
                ));
            }
            "install-aliases" => command.action = Action::InstallAliases(value.path()?),
            "time" => (command.prints_timings, options.codegen.prints_slowest_units) = (true, true),
            "fork" | "no-fork" => command.may_fork = name == "fork",
            _ => return Ok(false),
        }
        Ok(true)
    }
}
