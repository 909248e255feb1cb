//! Call chains and causes as lines of text, for errors, warnings and the text report.

use super::{Cause, Chain, DynamicStack, Function, Variable};
use crate::base::names::shorten;
use std::fmt::{self, Display, Formatter};

/// What stands for a call through a pointer.
pub const INDIRECT: &str = " -[indirect]-> ";

impl Chain {
    fn write(&self, f: &mut Formatter, note: impl Fn(&Function) -> String) -> fmt::Result {
        for (position, function) in self.functions.iter().enumerate() {
            if position == 1 && self.omitted != 0 {
                write!(f, " -> ({} more)", self.omitted)?;
            }
            if position != 0 {
                f.write_str(if function.indirect { INDIRECT } else { " -> " })?;
            }
            write!(f, "{} ({}{})", shorten(&function.name), function.object, note(function))?;
        }
        Ok(())
    }
}

impl Display for Chain {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.write(f, |_| String::new())
    }
}

pub fn cause(kind: &str, cause: &Cause) -> String {
    let place = if cause.chain.functions.len() == 1 { ", in its own body" } else { "" };
    format!("{} {kind}: {}{place}", cause.count, cause.chain)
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
        Some(chain) => format!("'{}', {place}: {chain}", shorten(&variable.name)),
        None => format!(
            "'{}' ({}), {place}: no record says who uses it, so all kernels do",
            variable.name, variable.object
        ),
    }
}
