//! The report as plain text. Errors and warnings are made of the same lines.

use super::{Cause, Chain, DynamicStack, Function, Kernel, Limit, Report, Variable};
use std::fmt::{self, Display, Formatter};

impl Chain {
    fn write(&self, f: &mut Formatter, note: impl Fn(&Function) -> String) -> fmt::Result {
        for (position, function) in self.functions.iter().enumerate() {
            if position == 1 && self.omitted != 0 {
                write!(f, " -> ({} more)", self.omitted)?;
            }
            if position != 0 {
                f.write_str(if function.indirect { " -[indirect]-> " } else { " -> " })?;
            }
            write!(f, "{} ({}{})", function.name, function.object, note(function))?;
        }
        Ok(())
    }
}

impl Display for Chain {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.write(f, |_| String::new())
    }
}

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

pub fn cause(kind: &str, cause: &Cause) -> String {
    format!("{} {kind}: {}", cause.count, cause.chain)
}

pub fn stack(chain: &Chain) -> String {
    format!(
        "deepest stack: {}",
        fmt::from_fn(|f| chain.write(f, |function| format!(", {} bytes", function.frame_bytes)))
    )
}

pub fn dynamic_stack(reason: &DynamicStack) -> String {
    match &reason.cycle {
        Some(cycle) => format!("recursion: {cycle}, reached by {}", reason.chain),
        None => format!("a frame sized at run time: {}", reason.chain),
    }
}

pub fn lds_variable(variable: &Variable) -> String {
    match variable.size {
        0 => placed(variable, format!("dynamic, at {}", variable.address)),
        size => placed(variable, format!("{size} bytes at {}", variable.address)),
    }
}

pub fn barrier(variable: &Variable) -> String {
    match variable.size {
        1 => placed(variable, format!("id {}", variable.address)),
        count => placed(variable, format!("ids {} to {}", variable.address, variable.address + count - 1)),
    }
}

fn placed(variable: &Variable, place: String) -> String {
    match &variable.chain {
        Some(chain) => format!("'{}', {place}: {chain}", variable.name),
        None => format!(
            "'{}' ({}), {place}: no record says who uses it, so all kernels do",
            variable.name, variable.object
        ),
    }
}

/// Keeps a name from moving the cursor or starting a line of its own.
pub fn printable(line: &str) -> impl Display {
    fmt::from_fn(move |f| {
        line.split_inclusive(char::is_control).try_for_each(|part| match part.chars().next_back() {
            Some(last) if last.is_control() => {
                write!(f, "{}{}", &part[..part.len() - last.len_utf8()], last.escape_default())
            }
            _ => f.write_str(part),
        })
    })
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
