//! The report as plain text.

use super::{Causes, Change, Comparison, Kernel, KernelChange, Limit, Report};
use crate::base::text::printable;
use crate::schema::lines::{barrier, cause, dynamic_stack, lds_variable, stack};
use std::fmt::{self, Display, Formatter};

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
        let declared = self
            .declared_lds
            .iter()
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

/// What comes before the kernels: their number, any failure, and any comparison.
pub fn heading(report: &Report, kernels: &[Kernel]) -> String {
    let plural = if kernels.len() == 1 { "" } else { "s" };
    let mut heading = format!("{} kernel{plural} for {}\n", kernels.len(), report.target);
    if let Some(failure) = &report.failure {
        heading += "\nthe link failed:\n";
        let lines =
            failure.excesses.iter().map(|it| format!("{} {}", kernels[it.kernel].demangled_name, it.message));
        heading.extend(lines.map(|line| format!("  {}\n", printable(&line))));
    }
    heading.extend(report.comparison.iter().map(|it| format!("\n{it}")));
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
    pub(crate) fn regression_line(&self) -> String {
        let regressions: Vec<_> =
            self.changes.iter().filter(|it| it.is_regression).map(Change::to_string).collect();
        format!("{}: {}", printable(&self.demangled_name), regressions.join("; "))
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
        for kernel in &self.changed {
            writeln!(
                f,
                "  {}: {}",
                if kernel.is_regression { "worse" } else { "changed" },
                printable(&kernel.demangled_name)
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
        self.added.iter().try_for_each(|name| writeln!(f, "  added: {}", printable(name)))?;
        self.removed.iter().try_for_each(|name| writeln!(f, "  removed: {}", printable(name)))
    }
}
