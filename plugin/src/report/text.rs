//! The report as plain text.

use super::{Causes, Change, Comparison, Inlined, Kernel, KernelChange, Limit, Report};
use crate::base::names::shorten;
use crate::base::text::printable;
use crate::schema::lines::{barrier, cause, dynamic_stack, lds_variable, stack};
use std::fmt::{self, Display, Formatter};

const REGRESSIONS_SHOWN: usize = 20;

impl Display for Limit {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(self.label())
    }
}

impl Limit {
    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Hardware => "the hardware",
            Self::WorkgroupSize => "the workgroup size",
            Self::Lds => "LDS",
            Self::Vgprs => "VGPRs",
            Self::Sgprs => "SGPRs",
            Self::WavesPerEuAttribute => "amdgpu-waves-per-eu",
        }
    }
}

impl Kernel {
    fn occupancy_line(&self) -> String {
        let limits: Vec<_> = self.limited_by.iter().map(Limit::to_string).collect();
        let mut line = format!(
            "waves per EU: {} (wave{}{}, workgroups of {}), limited by {}",
            self.waves_per_eu,
            self.wave_size,
            if self.cu_mode { ", CU mode" } else { "" },
            self.workgroup_size,
            limits.join(" and ")
        );
        if let Some(savings) = self.to_gain_a_wave {
            let amounts = [
                (savings.lds_bytes, "bytes of LDS"),
                (savings.vgprs.into(), "VGPRs"),
                (savings.sgprs.into(), "SGPRs"),
            ];
            let amounts: Vec<_> = amounts
                .iter()
                .filter(|(amount, _)| *amount != 0)
                .map(|(amount, unit)| format!("{amount} {unit}"))
                .collect();
            line += &format!("; to gain a wave, save {}", amounts.join(" and "));
        }
        line
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.write(f, self.causes.as_ref())
    }
}

/// A kernel whose causes are kept apart from it.
pub fn kernel(kernel: &Kernel, causes: Option<&Causes>) -> impl Display {
    fmt::from_fn(move |f| kernel.write(f, causes))
}

impl Kernel {
    fn write(&self, f: &mut Formatter, causes: Option<&Causes>) -> fmt::Result {
        let no_causes = Causes::default();
        let causes = causes.unwrap_or(&no_causes);
        let origin = if self.whole_program { ", compiled whole-program" } else { "" };
        writeln!(f, "kernel {}", printable(&format!("{} ({}){origin}", self.demangled_name, self.object)))?;
        let mut section = |heading: String, lines: Vec<String>| {
            writeln!(f, "  {heading}")?;
            lines.iter().try_for_each(|line| writeln!(f, "    {}", printable(line)))
        };

        section(self.occupancy_line(), Vec::new())?;
        let is_placed = |name: &String| causes.lds_variables.iter().any(|it| it.name == *name);
        let declared = self
            .declared_lds
            .iter()
            .filter(|it| !is_placed(&it.name))
            .map(|it| format!("'{}' ({}), {} bytes in the source", it.name, it.object, it.size));
        let reserved = (self.lds_reserved_bytes != 0)
            .then(|| format!("{} bytes at 0: laid out by the compiler", self.lds_reserved_bytes));
        section(
            format!(
                "LDS: {} bytes ({} used, {} lost to gaps)",
                self.lds_bytes, self.lds_used_bytes, self.lds_gap_bytes
            ),
            reserved
                .into_iter()
                .chain(declared)
                .chain(causes.lds_variables.iter().map(lds_variable))
                .collect(),
        )?;
        for (kind, count, reason) in [
            ("VGPRs", self.vgprs, &causes.vgprs),
            ("AGPRs", self.agprs, &causes.agprs),
            ("SGPRs", self.sgprs, &causes.sgprs),
        ] {
            section(format!("{kind}: {count}"), reason.iter().map(|it| cause(kind, it)).collect())?;
        }
        section(format!("spills: {} VGPRs, {} SGPRs", self.vgpr_spills, self.sgpr_spills), Vec::new())?;
        if !causes.inlined.is_empty() {
            let line = |it: &Inlined| {
                format!("{} ({}), {} instructions", shorten(&it.name), it.object, it.instructions)
            };
            section(
                "largest functions inlined into its body:".into(),
                causes.inlined.iter().map(line).collect(),
            )?;
        }
        section(
            format!("scratch: {} bytes", self.scratch_bytes),
            causes.deepest_stack.iter().map(stack).collect(),
        )?;
        section(
            format!("dynamic stack: {}", if self.dynamic_stack { "yes" } else { "no" }),
            causes.dynamic_stack.iter().map(dynamic_stack).collect(),
        )?;
        section(
            format!("named barriers: {}", self.named_barriers),
            causes.named_barriers.iter().map(barrier).collect(),
        )
    }
}

/// What comes before the kernels: any failure, their number, and any comparison.
pub fn heading(report: &Report, kernels: &[Kernel]) -> String {
    let mut heading = String::new();
    if let Some(failure) = &report.failure {
        heading += "the link failed:\n";
        let excesses = failure
            .excesses
            .iter()
            .map(|it| format!("{} {}", shorten(&kernels[it.kernel].demangled_name), it.message));
        let lines = failure
            .message
            .lines()
            .map(str::to_owned)
            .filter(|_| failure.excesses.is_empty())
            .chain(excesses);
        heading.extend(lines.map(|line| format!("  {}\n", printable(&line))));
        heading += "\n";
    }
    let plural = if kernels.len() == 1 { "" } else { "s" };
    heading += &format!("{} kernel{plural} for {}\n", kernels.len(), report.target);
    heading.extend(report.comparison.iter().map(|it| format!("\n{it}")));
    if let Some(same) = report.comparison.as_ref().and_then(|it| it.same_code.as_ref()) {
        let others = kernels.iter().enumerate().filter(|(position, _)| same.binary_search(position).is_err());
        heading.extend(
            others.map(|(_, it)| format!("  other code: {}\n", printable(&shorten(&it.demangled_name)))),
        );
    }
    heading
}

/// What `--kernel-report=FILE.txt` writes.
impl Display for Report {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(&heading(self, &self.kernels))?;
        self.kernels.iter().try_for_each(|kernel| write!(f, "\n{kernel}"))
    }
}

impl Display for Change {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { before, after, .. } = *self;
        match self.resource.as_str() {
            "waves_per_eu" => write!(f, "waves per EU: {before} -> {after}"),
            "workgroup_size" => write!(f, "largest workgroup: {before} -> {after}"),
            "vgpr_spills" => write!(f, "VGPR spills: {before} -> {after}"),
            "sgpr_spills" => write!(f, "SGPR spills: {before} -> {after}"),
            "lds_bytes" => write!(f, "LDS: {before} -> {after} bytes"),
            "scratch_bytes" => write!(f, "scratch: {before} -> {after} bytes"),
            "dynamic_stack" => {
                write!(f, "dynamic stack: {}", if after != 0 { "no -> yes" } else { "yes -> no" })
            }
            registers => {
                write!(f, "{}s: {before} -> {after}", registers.trim_end_matches('s').to_uppercase())
            }
        }?;
        self.cause.iter().try_for_each(|cause| write!(f, ", since {}", printable(cause)))
    }
}

impl KernelChange {
    fn regression_line(&self) -> String {
        let regressions: Vec<_> =
            self.changes.iter().filter(|it| it.is_regression).map(Change::to_string).collect();
        format!("{}: {}", printable(&shorten(&self.demangled_name)), regressions.join("; "))
    }
}

impl Comparison {
    /// Why `--fail-on-regression` fails, if it does.
    pub(super) fn failed_check(&self) -> Option<String> {
        let baseline = &self.baseline;
        if self.changed.is_empty() && self.unchanged == 0 && self.added.len() + self.removed.len() != 0 {
            return Some(format!(
                "--fail-on-regression: no kernel of this link is in {baseline}, so nothing was checked; \
                 give the baseline of this program; the output was written all the same"
            ));
        }
        let worse: Vec<_> = self.changed.iter().filter(|it| it.is_regression).collect();
        let mut message = format!(
            "--fail-on-regression: these kernels are worse than in {baseline}; the output was written all the same"
        );
        message
            .extend(worse.iter().take(REGRESSIONS_SHOWN).map(|it| format!("\n  {}", it.regression_line())));
        if worse.len() > REGRESSIONS_SHOWN {
            message +=
                &format!("\n  and {} more; --kernel-report lists them all", worse.len() - REGRESSIONS_SHOWN);
        }
        (!worse.is_empty()).then_some(message)
    }
}

impl Display for Comparison {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let worse = self.changed.iter().filter(|it| it.is_regression).count();
        let (others, added, removed) = (self.changed.len() - worse, self.added.len(), self.removed.len());
        let (baseline, unchanged) = (printable(&self.baseline), self.unchanged);
        writeln!(
            f,
            "compared with {baseline}: {worse} worse, {others} changed otherwise, {unchanged} unchanged, {added} added, {removed} removed"
        )?;
        if let Some(same) = &self.same_code {
            let all = self.changed.len() + unchanged + added;
            writeln!(
                f,
                "  same code: {} of {all} kernels have the very same instructions, apart from addresses",
                same.len()
            )?;
        }
        for kernel in &self.changed {
            writeln!(
                f,
                "  {}: {}",
                if kernel.is_regression { "worse" } else { "changed" },
                printable(&shorten(&kernel.demangled_name))
            )?;
            kernel.changes.iter().try_for_each(|change| writeln!(f, "    {change}"))?;
            for (verb, names) in
                [("added", &kernel.hidden_arguments_added), ("removed", &kernel.hidden_arguments_removed)]
            {
                if !names.is_empty() {
                    writeln!(f, "    hidden arguments {verb}: {}", printable(&names.join(", ")))?;
                }
            }
        }
        self.added.iter().try_for_each(|name| writeln!(f, "  added: {}", printable(&shorten(name))))?;
        self.removed.iter().try_for_each(|name| writeln!(f, "  removed: {}", printable(&shorten(name))))
    }
}
