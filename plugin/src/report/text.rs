//! The report as plain text.

use super::link::is_selected;
use super::{Causes, Change, Comparison, ExecutionMode, Kernel, KernelChange, Limit, Report, labels};
use crate::base::names::shorten;
use crate::base::text::printable;
use crate::schema::lines;
use hashbrown::HashMap;
use std::fmt::{self, Display, Formatter, Write as _};

const REGRESSIONS_SHOWN: usize = 20;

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

impl Display for Limit {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(self.label())
    }
}

impl Display for ExecutionMode {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Spmd => "SPMD",
            Self::MadeSpmd => "made SPMD",
            Self::Generic => "generic",
            Self::Bare => "bare",
        })
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.write(f, "")
    }
}

impl Kernel {
    /// `for_target` follows its name.
    fn write(&self, f: &mut impl fmt::Write, for_target: &str) -> fmt::Result {
        let no_causes = Causes::default();
        let causes = self.causes.as_ref().unwrap_or(&no_causes);
        let origin = if self.whole_program { ", compiled whole-program" } else { "" };
        let title = format!("{} ({}){for_target}{origin}", self.demangled_name, self.object);
        writeln!(f, "kernel {}", printable(&title))?;
        let mut section = |heading: String, lines: Vec<String>| {
            writeln!(f, "  {}", printable(&heading))?;
            lines.iter().try_for_each(|line| writeln!(f, "    {}", printable(line)))
        };

        if let Some(reason) = &self.open_reason {
            section(format!("open: its code can differ from LTO's, because {reason}"), Vec::new())?;
        }
        if let Some(mode) = self.execution_mode {
            section(format!("execution mode: {mode}"), Vec::new())?;
        }
        section(self.occupancy_line(), Vec::new())?;
        let all = self.lds_bytes;
        let used = self.lds_used_bytes;
        let gaps = self.lds_gap_bytes;
        section(format!("LDS: {all} bytes ({used} used, {gaps} lost to gaps)"), self.lds_lines(causes))?;
        for (kind, count, cause) in [
            ("VGPRs", self.vgprs, &causes.vgprs),
            ("AGPRs", self.agprs, &causes.agprs),
            ("SGPRs", self.sgprs, &causes.sgprs),
        ] {
            section(
                format!("{kind}: {count}"),
                cause.iter().map(|cause| lines::cause(kind, cause)).collect(),
            )?;
        }
        let vgprs = self.vgpr_spills;
        let sgprs = self.sgpr_spills;
        section(format!("spills: {vgprs} VGPRs, {sgprs} SGPRs, not counting callees"), Vec::new())?;
        if let Some(bytes) = self.code_bytes {
            section(format!("code: {bytes} bytes, not counting callees"), Vec::new())?;
        }
        if !causes.inlined.is_empty() {
            let lines = causes.inlined.iter().map(|function| {
                format!(
                    "{} ({}), {} instructions",
                    shorten(&function.name),
                    function.object,
                    function.instructions
                )
            });
            section("largest functions inlined or removed:".into(), lines.collect())?;
        }
        section(
            format!("scratch: {} bytes", self.scratch_bytes),
            causes.deepest_stack.iter().map(lines::stack).collect(),
        )?;
        section(
            format!("dynamic stack: {}", if self.dynamic_stack { "yes" } else { "no" }),
            causes.dynamic_stack.iter().map(lines::dynamic_stack).collect(),
        )?;
        section(
            format!("named barriers: {}", self.named_barriers),
            causes.named_barriers.iter().map(lines::barrier).collect(),
        )
    }

    fn occupancy_line(&self) -> String {
        let limits: Vec<&str> = self.limited_by.iter().map(|limit| limit.label()).collect();
        let mut line = format!(
            "waves per EU: {} (wave{}{}, workgroups of {}), limited by {}",
            self.waves_per_eu,
            self.wave_size,
            if self.cu_mode { ", CU mode" } else { "" },
            self.workgroup_size,
            limits.join(" and ")
        );
        if let Some(savings) = self.to_gain_a_wave {
            let mut amounts = Vec::new();
            for (amount, unit) in [
                (savings.lds_bytes, "bytes of LDS"),
                (savings.vgprs.into(), "VGPRs"),
                (savings.sgprs.into(), "SGPRs"),
            ] {
                if amount != 0 {
                    amounts.push(format!("{amount} {unit}"));
                }
            }
            line += &format!("; to gain a wave, save {}", amounts.join(" and "));
        }
        line
    }

    /// The map in address order, and then the variables that are not on it.
    fn lds_lines(&self, causes: &Causes) -> Vec<String> {
        let unowned = self.unowned_lds();
        let mut map = Vec::new();
        for range in &unowned {
            let line =
                format!("{} bytes at {}: laid out by the compiler", range.end - range.start, range.start);
            map.push((range.start, line));
        }
        for variable in &causes.lds_variables {
            map.push((variable.address, lines::lds_variable(variable)));
        }
        map.sort_by_key(|(address, _)| *address);

        let mut lines: Vec<String> = map.into_iter().map(|(_, line)| line).collect();
        let fate = if unowned.is_empty() {
            "removed by the compiler"
        } else {
            "removed, or its address is not known"
        };
        for variable in self.unplaced_lds() {
            let name = shorten(&variable.name);
            lines.push(format!(
                "'{name}' ({}), {} bytes in the source: {fate}",
                variable.object, variable.size
            ));
        }
        lines
    }
}

/// What `--kernel-report=FILE.txt` writes.
impl Display for Report {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let labels = self.labels();
        if let Some(failure) = &self.failure {
            writeln!(f, "the link failed:")?;
            for excess in &failure.excesses {
                writeln!(f, "  {} {}", labels[excess.kernel], printable(&excess.message))?;
            }
            for line in failure.message.lines() {
                writeln!(f, "  {}", printable(line))?;
            }
            writeln!(f)?;
        }

        let plural = if self.kernels.len() == 1 { "" } else { "s" };
        write!(f, "{} kernel{plural} for {}", self.kernels.len(), self.target)?;
        if self.code_objects.len() > 1 {
            write!(f, " in {} code objects", self.code_objects.len())?;
        }
        match self.kernels.iter().filter(|kernel| kernel.open_reason.is_some()).count() {
            0 => writeln!(f)?,
            open => writeln!(f, ", {open} open")?,
        }

        if let Some(Comparison { same_code, .. }) = &self.comparison {
            write!(f, "\n{}", comparison(self))?;
            for (position, label) in labels.iter().enumerate() {
                if same_code.as_ref().is_some_and(|same| same.binary_search(&position).is_err()) {
                    writeln!(f, "  other code: {label}")?;
                }
            }
        }
        for kernel in &self.kernels {
            writeln!(f)?;
            kernel.write(f, &self.for_target(kernel))?;
        }
        Ok(())
    }
}

impl Report {
    /// Empty unless the report has several targets.
    fn for_target(&self, kernel: &Kernel) -> String {
        match self.code_objects.get(kernel.code_object) {
            Some(code_object) if code_object.target != self.target => format!(" for {}", code_object.target),
            _ => String::new(),
        }
    }

    /// The kernels' short names. A file and a GPU follow where they may be needed to find one.
    fn labels(&self) -> Vec<String> {
        let short_names = labels::of_kernels(&self.kernels);
        let mut counts = HashMap::<&String, usize>::new();
        for name in &short_names {
            *counts.entry(name).or_default() += 1;
        }
        let mut labels = Vec::new();
        for (kernel, name) in self.kernels.iter().zip(&short_names) {
            let mut label = name.clone();
            if self.code_objects.len() > 1 || kernel.execution_mode.is_some() || counts[name] > 1 {
                label += &format!(" ({}){}", kernel.object, self.for_target(kernel));
            }
            labels.push(printable(&label).to_string());
        }
        labels
    }
}

/// What `--why-kernel` prints.
pub fn selected(report: &Report, patterns: &[glob::Pattern]) -> String {
    let mut text = String::new();
    for kernel in &report.kernels {
        if patterns.iter().any(|pattern| is_selected(pattern, kernel)) {
            text += if text.is_empty() { "" } else { "\n" };
            kernel.write(&mut text, &report.for_target(kernel)).expect("a string takes all");
        }
    }
    text
}

/// Empty if there was no baseline.
pub fn comparison(report: &Report) -> String {
    let mut text = String::new();
    if let Some(comparison) = &report.comparison {
        let labels = report.labels();
        comparison.write(&mut text, |change| labels[change.kernel].clone()).expect("a string takes all");
    }
    text
}

/// The error of `--fail-on-regression` if the baseline has none of the kernels.
pub fn nothing_checked(report: &Report) -> Option<String> {
    let Comparison { baseline, changed, added, removed, unchanged, .. } = report.comparison.as_ref()?;
    (changed.is_empty() && *unchanged == 0 && added.len() + removed.len() != 0).then(|| {
        format!(
            "--fail-on-regression: no kernel of this link is in {baseline}, so nothing was checked; give the \
             baseline of this program, or renew it if the kernels are new; the output was written all the same"
        )
    })
}

/// The error of `--fail-on-regression` if any kernel is worse.
pub fn regressions(report: &Report) -> Option<String> {
    let Comparison { baseline, changed, .. } = report.comparison.as_ref()?;
    let worse: Vec<&KernelChange> = changed.iter().filter(|kernel| kernel.is_regression).collect();
    if worse.is_empty() {
        return None;
    }
    let mut message = format!(
        "--fail-on-regression: these kernels are worse than in {baseline}; the output was written all the same"
    );
    let labels = report.labels();
    for kernel in worse.iter().take(REGRESSIONS_SHOWN) {
        let regressions = kernel.changes.iter().filter(|change| change.is_regression);
        let regressions: Vec<String> = regressions.map(Change::to_string).collect();
        let _ = write!(message, "\n  {}: {}", labels[kernel.kernel], regressions.join("; "));
    }
    if worse.len() > REGRESSIONS_SHOWN {
        let _ = write!(
            message,
            "\n  and {} more; --kernel-report lists them all",
            worse.len() - REGRESSIONS_SHOWN
        );
    }
    Some(message)
}

impl Display for Change {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { before, after, .. } = *self;
        match self.resource.as_str() {
            "execution_mode" if after != 0 => write!(f, "execution mode: SPMD -> generic"),
            "execution_mode" => write!(f, "execution mode: generic -> SPMD"),
            "waves_per_eu" => write!(f, "waves per EU: {before} -> {after}"),
            "workgroup_size" => write!(f, "largest workgroup: {before} -> {after}"),
            "vgpr_spills" => write!(f, "VGPR spills: {before} -> {after}"),
            "sgpr_spills" => write!(f, "SGPR spills: {before} -> {after}"),
            "lds_bytes" => write!(f, "LDS: {before} -> {after} bytes"),
            "scratch_bytes" => write!(f, "scratch: {before} -> {after} bytes"),
            "code_bytes" => write!(f, "code: {before} -> {after} bytes"),
            "dynamic_stack" if after != 0 => write!(f, "dynamic stack: no -> yes"),
            "dynamic_stack" => write!(f, "dynamic stack: yes -> no"),
            registers => {
                write!(f, "{}s: {before} -> {after}", registers.trim_end_matches('s').to_uppercase())
            }
        }?;
        match &self.cause {
            Some(cause) => write!(f, ", since {}", printable(cause)),
            None => Ok(()),
        }
    }
}

impl Display for Comparison {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.write(f, |change| printable(&shorten(&change.demangled_name)).to_string())
    }
}

impl Comparison {
    fn write(&self, f: &mut impl fmt::Write, label: impl Fn(&KernelChange) -> String) -> fmt::Result {
        let worse = self.changed.iter().filter(|kernel| kernel.is_regression).count();
        writeln!(
            f,
            "compared with {}: {worse} worse, {} changed otherwise, {} unchanged, {} added, {} removed",
            printable(&self.baseline),
            self.changed.len() - worse,
            self.unchanged,
            self.added.len(),
            self.removed.len()
        )?;
        if self.not_linked != 0 {
            writeln!(
                f,
                "  not compared: {} of its kernels, whose code objects were not linked again",
                self.not_linked
            )?;
        }
        if self.baseline_is_stripped {
            writeln!(f, "  same code: the baseline is stripped, so its code cannot be compared")?;
        } else if let Some(same) = &self.same_code {
            let all = self.changed.len() + self.unchanged + self.added.len();
            writeln!(
                f,
                "  same code: {} of {all} kernels have the very same instructions, apart from addresses",
                same.len()
            )?;
        }
        for kernel in &self.changed {
            writeln!(f, "  {}: {}", if kernel.is_regression { "worse" } else { "changed" }, label(kernel))?;
            for change in &kernel.changes {
                writeln!(f, "    {change}")?;
            }
            for (verb, names) in
                [("added", &kernel.hidden_arguments_added), ("removed", &kernel.hidden_arguments_removed)]
            {
                if !names.is_empty() {
                    writeln!(f, "    hidden arguments {verb}: {}", printable(&names.join(", ")))?;
                }
            }
        }
        for (verb, names) in [("added", &self.added), ("removed", &self.removed)] {
            for name in names {
                writeln!(f, "  {verb}: {}", printable(&shorten(name)))?;
            }
        }
        Ok(())
    }
}
