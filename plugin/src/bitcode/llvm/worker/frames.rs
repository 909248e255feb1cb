//! Learns the size of each function's own stack frame, which no object of LLVM's states before version 23.
//!
//! LLVM warns of a frame that is larger than the function's `warn-stack-size`, so with that at 0, it names
//! every frame. The attribute changes no code. The size leaves out the room for realigning the stack, which
//! is the frame's alignment; since the size is a multiple of that, we have a bound for it.

use super::facts;
use super::ffi::Module;
use super::printed::Printed;
use crate::bitcode::llvm::protocol::FRAME_WARNING;
use hashbrown::HashMap;
use memchr::memmem;

const THRESHOLD: &str = "warn-stack-size";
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

/// The functions whose frames LLVM has been asked for, by name.
pub struct Frames(HashMap<Vec<u8>, Watched>);

struct Watched {
    frame: Frame,
    /// That of its strictest `alloca` or temporary. It is 0 for a kernel, whose frame starts aligned.
    most_alignment: u64,
    /// From `-Wframe-larger-than`.
    users_threshold: Option<u64>,
}

impl Frames {
    pub fn ask(module: &Module) -> Self {
        let mut watched = HashMap::new();
        for function in facts::functions(module).into_iter().filter(|it| !it.is_declaration()) {
            let alignments =
                function.instructions().filter_map(|instruction| Some(instruction.as_alloca()?.alignment()));
            let most_alignment =
                if function.is_kernel() { 0 } else { alignments.fold(MOST_ALIGNMENT_OF_TEMPORARY, u64::max) };
            let users_threshold = function.string_attribute(THRESHOLD).and_then(|value| value.parse().ok());
            watched.insert(
                function.name(),
                Watched { frame: Frame::default(), most_alignment, users_threshold },
            );
            function.set_attribute(THRESHOLD, "0");
        }
        Self(watched)
    }

    /// Takes the warnings that were asked for out of what LLVM has printed.
    pub fn read(&mut self, printed: &mut Printed) {
        let text = printed.take();
        let mut rest = &text[..];
        while let Some((warning, bytes, name)) = next_warning(rest) {
            printed.put_back(&rest[..warning.start]);
            if let Some(watched) = self.0.get_mut(name) {
                let alignment = watched.most_alignment.min(1 << bytes.trailing_zeros().min(32));
                watched.frame =
                    Frame { bytes, most_padding: if alignment > STACK_ALIGNMENT { alignment } else { 0 } };
                if let Some(threshold) = watched.users_threshold.filter(|&it| bytes > it) {
                    let users = format!(
                        "warning: stack frame size ({bytes}) exceeds limit ({threshold}) in function '"
                    );
                    printed.put_back(&[users.as_bytes(), name, b"'\n"].concat());
                }
            }
            rest = &rest[warning.end..];
        }
        printed.put_back(rest);
    }

    pub fn of(&self, function: &[u8]) -> Frame {
        self.0.get(function).map(|it| it.frame).unwrap_or_default()
    }
}

/// Where the next warning's line is, its size, and its function.
fn next_warning(text: &[u8]) -> Option<(std::ops::Range<usize>, u64, &[u8])> {
    const MIDDLE: &[u8] = FRAME_WARNING.as_bytes();
    let middle = memmem::find(text, MIDDLE)?;
    let start = memchr::memrchr(b'\n', &text[..middle]).map_or(0, |it| it + 1);
    let digits = text[start..middle].rsplit(|&byte| byte == b'(').next()?;
    let from_name = &text[middle + MIDDLE.len()..];
    let name = &from_name[..memmem::find(from_name, b"'\n")?];
    let end = middle + MIDDLE.len() + name.len() + "'\n".len();
    Some((start..end, str::from_utf8(digits).ok()?.parse().ok()?, name.strip_prefix(b"\x01").unwrap_or(name)))
}
