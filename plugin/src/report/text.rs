//! The report as plain text.

use super::{Kernel, Limit, Report};
use crate::base::lines::{barrier, cause, dynamic_stack, lds_variable, stack};
use crate::base::text::printable;
use std::fmt::{self, Display, Formatter};

impl Display for Limit {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Hardware => "the hardware",
            Self::WorkgroupSize => "the workgroup size",
            Self::Lds => "LDS",
            Self::Vgprs => "VGPRs",
            Self::Sgprs => "SGPRs",
            Self::WavesPerEuAttribute => "amdgpu-waves-per-eu",
        })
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
        let no_causes = super::Causes::default();
        let causes = self.causes.as_ref().unwrap_or(&no_causes);
        let origin = if self.whole_program { ", compiled whole-program" } else { "" };
        writeln!(f, "kernel {}", printable(&format!("{} ({}){origin}", self.demangled_name, self.object)))?;
        let mut section = |heading: String, lines: Vec<String>| {
            writeln!(f, "  {heading}")?;
            lines.iter().try_for_each(|line| writeln!(f, "    {}", printable(line)))
        };

        section(self.occupancy_line(), Vec::new())?;
        let reserved = (self.lds_reserved_bytes != 0)
            .then(|| format!("{} bytes at 0: laid out by the compiler", self.lds_reserved_bytes));
        section(
            format!(
                "LDS: {} bytes ({} used, {} lost to gaps)",
                self.lds_bytes, self.lds_used_bytes, self.lds_gap_bytes
            ),
            reserved.into_iter().chain(causes.lds_variables.iter().map(lds_variable)).collect(),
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

/// What `--kernel-report=FILE.txt` writes.
impl Display for Report {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let plural = if self.kernels.len() == 1 { "" } else { "s" };
        writeln!(f, "{} kernel{plural} for {}", self.kernels.len(), self.target)?;
        self.kernels.iter().try_for_each(|kernel| write!(f, "\n{kernel}"))
    }
}
