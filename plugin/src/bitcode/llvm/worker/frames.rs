//! Learns the size of each function's own stack frame, which no object of LLVM's states before version 23.
//!
//! LLVM warns of a frame that is larger than the function's `warn-stack-size`, so with that at 0, it names
//! every frame but the empty ones. The attribute changes no code. Silence can mean "empty" only because each
//! function was asked and each warning has found its function: anything else is an error. The pass also
//! checks the sums against LLVM's.
//!
//! The size leaves out the room for realigning the stack, which is the frame's alignment. Since the size is a
//! multiple of that, we have a bound for it.

use super::facts;
use super::ffi::{Function, Module, Outcome};
use super::printed::Printed;
use crate::base::text::text;
use crate::bitcode::llvm::protocol::FRAME_WARNING;
use hashbrown::HashMap;
use memchr::memmem;
use std::ops::Range;

const THRESHOLD: &str = "warn-stack-size";
const END_OF_WARNING: &[u8] = b"'\n";
/// The stack pointer is always aligned to this.
const STACK_ALIGNMENT: u64 = 16;
/// That of the widest vector that code generation can put on the stack.
const MOST_ALIGNMENT_OF_TEMPORARY: u64 = 128;

#[derive(Clone, Copy, Default)]
pub struct Frame {
    pub bytes: u64,
    /// The most that realigning the stack can add.
    pub most_padding: u64,
}

/// The frame of each function that LLVM has compiled, by name.
pub struct Frames(HashMap<Vec<u8>, Frame>);

/// Stands between asking for the frames and reading them.
pub struct Question {
    /// What `-Wframe-larger-than` had set, by function.
    users_thresholds: HashMap<Vec<u8>, u64>,
}

/// Comes before code generation.
pub fn ask(module: &Module) -> Question {
    let mut users_thresholds = HashMap::new();
    for function in facts::definitions(module) {
        if let Some(threshold) = function.string_attribute(THRESHOLD).and_then(|value| value.parse().ok()) {
            users_thresholds.insert(function.name(), threshold);
        }
        function.set_attribute(THRESHOLD, "0");
    }
    Question { users_thresholds }
}

impl Question {
    /// Takes the warnings that were asked for out of what LLVM has printed. Code generation can have
    /// added, replaced and removed functions of `module`.
    pub fn read_answer(self, module: &Module, printed: &mut Printed) -> Outcome<Frames> {
        let functions: HashMap<_, _> =
            facts::definitions(module).map(|function| (function.name(), function)).collect();
        let mut frames: HashMap<_, _> =
            functions.keys().map(|name| (name.clone(), Frame::default())).collect();

        let output = printed.take();
        let mut rest = &output[..];
        while let Some(warning) = next_warning(rest, |name| functions.contains_key(name))? {
            printed.put_back(&rest[..warning.line.start]);
            let Warning { bytes, name, .. } = warning;
            frames.insert(name.to_vec(), Frame { bytes, most_padding: most_padding(functions[name], bytes) });
            if let Some(threshold) = self.users_thresholds.get(name).filter(|&&threshold| bytes > threshold) {
                let start =
                    format!("warning: stack frame size ({bytes}) exceeds limit ({threshold}) in function '");
                printed.put_back(&[start.as_bytes(), name, END_OF_WARNING].concat());
            }
            rest = &rest[warning.line.end..];
        }
        printed.put_back(rest);

        for function in facts::definitions(module) {
            if function.string_attribute(THRESHOLD).as_deref() != Some("0") {
                return Err(unknown_frame(&function.name()));
            }
        }
        Ok(Frames(frames))
    }
}

impl Frames {
    pub fn of(&self, function: &[u8]) -> Outcome<Frame> {
        self.0.get(function).copied().ok_or_else(|| unknown_frame(function))
    }
}

fn unknown_frame(function: &[u8]) -> String {
    format!("it does not tell the size of the stack frame of '{}'", text(function))
}

fn most_padding(function: Function, frame_bytes: u64) -> u64 {
    // A kernel's frame starts aligned.
    if function.is_kernel() {
        return 0;
    }
    // This attribute can ask for any alignment.
    let mut most_alignment =
        if function.has_attribute("alignstack") { u64::MAX } else { MOST_ALIGNMENT_OF_TEMPORARY };
    for alloca in function.instructions().filter_map(|instruction| instruction.as_alloca()) {
        most_alignment = most_alignment.max(alloca.alignment());
    }
    let alignment = most_alignment.min(1 << frame_bytes.trailing_zeros().min(32));
    let is_forced =
        function.has_attribute("alignstack") || function.string_attribute("stackrealign").is_some();
    if alignment > STACK_ALIGNMENT || is_forced { alignment } else { 0 }
}

#[derive(Debug, PartialEq)]
struct Warning<'a> {
    line: Range<usize>,
    bytes: u64,
    name: &'a [u8],
}

fn next_warning(output: &[u8], is_function: impl Fn(&[u8]) -> bool) -> Outcome<Option<Warning<'_>>> {
    let Some(middle) = memmem::find(output, FRAME_WARNING.as_bytes()) else { return Ok(None) };
    let start = memchr::memrchr(b'\n', &output[..middle]).map_or(0, |newline| newline + 1);
    let digits = output[start..middle].rsplit(|&byte| byte == b'(').next().unwrap_or_default();
    let name_start = middle + FRAME_WARNING.len();

    // LLVM doesn't escape a name, so what looks like its end can be part of it.
    for length in memmem::find_iter(&output[name_start..], END_OF_WARNING) {
        let name = &output[name_start..name_start + length];
        let name = name.strip_prefix(b"\x01").unwrap_or(name);
        if is_function(name)
            && let Ok(bytes) = text(digits).parse()
        {
            return Ok(Some(Warning {
                line: start..name_start + length + END_OF_WARNING.len(),
                bytes,
                name,
            }));
        }
    }
    let line = output[start..].split(|&byte| byte == b'\n').next().unwrap_or_default();
    Err(format!("it states a stack frame in words that fit no function: {}", text(line)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTPUT: &[u8] =
        b"remark\nwarning: a(1).c:3:0: stack frame size (48) exceeds limit (0) in function 'a'\nb'\n";

    #[test]
    fn a_name_can_hold_the_end_of_the_warning() {
        let expected = Warning { line: 7..OUTPUT.len(), bytes: 48, name: b"a'\nb" };
        assert_eq!(next_warning(OUTPUT, |name| name == b"a'\nb"), Ok(Some(expected)));
    }

    #[test]
    fn a_frame_that_fits_no_function_is_an_error() {
        assert!(next_warning(OUTPUT, |name| name == b"c").unwrap_err().contains("(48)"));
    }

    #[test]
    fn a_function_without_an_answer_has_no_frame() {
        assert!(Frames(HashMap::new()).of(b"late").is_err_and(|message| message.contains("'late'")));
    }
}
