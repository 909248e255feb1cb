//! A kernel's `.args` in the metadata, of which the runtime fills in the hidden ones:
//! <https://llvm.org/docs/AMDGPUUsage.html#code-object-v5-metadata>.

use super::Parsed;
use super::msgpack::{Reader, Writer};

/// The first hidden argument: from code object v5, and in v4.
const FIRST_HIDDEN: [&[u8]; 2] = [b"hidden_block_count_x", b"hidden_global_offset_x"];

/// A hidden argument that the compiler asks for only if it sees the need in the kernel's own file.
pub struct Hidden {
    pub kind: &'static [u8],
    size: u32,
    /// From each of `FIRST_HIDDEN`, if that version has it.
    distances: [Option<u32>; 2],
}

pub const PRINTF_BUFFER: Hidden =
    Hidden { kind: b"hidden_printf_buffer", size: 8, distances: [Some(72), Some(24)] };
pub const DYNAMIC_LDS_SIZE: Hidden =
    Hidden { kind: b"hidden_dynamic_lds_size", size: 4, distances: [Some(120), None] };

pub struct Argument<'data> {
    pub kind: &'data [u8],
    offset: u32,
    encoded: &'data [u8],
}

pub fn read(encoded: &[u8]) -> Parsed<Vec<Argument<'_>>> {
    let mut list = Reader { rest: encoded };
    let count = list.array_length()?;
    let argument = |_| {
        let mut argument = Argument { kind: b"", offset: 0, encoded: list.value()? };
        let mut pairs = Reader { rest: argument.encoded };
        for _ in 0..pairs.map_length()? {
            match pairs.string()? {
                b".offset" => argument.offset = pairs.number()?,
                b".value_kind" => argument.kind = pairs.string()?,
                _ => _ = pairs.value()?,
            }
        }
        Ok(argument)
    };
    (0..count).map(argument).collect()
}

/// The hidden arguments that the runtime has to provide for, and that a kernel can do without.
pub fn optional_hidden(encoded: Option<&[u8]>) -> Vec<String> {
    const GEOMETRY: [&[u8]; 6] =
        [b"block_count", b"group_size", b"remainder", b"global_offset", b"grid_dims", b"none"];
    let is_optional = |kind: &&[u8]| {
        kind.strip_prefix(b"hidden_")
            .is_some_and(|name| !GEOMETRY.iter().any(|prefix| name.starts_with(prefix)))
    };
    let arguments = encoded.and_then(|list| read(list).ok()).unwrap_or_default();
    arguments
        .iter()
        .map(|argument| argument.kind)
        .filter(is_optional)
        .map(|kind| super::text(kind).into_owned())
        .collect()
}

/// The list with one more argument in its place. `None` if it has that already, or has no hidden
/// arguments at all, in which case neither the kernel nor its callees can read any.
pub fn with_added(encoded: &[u8], hidden: &Hidden) -> Option<Vec<u8>> {
    let arguments = read(encoded).ok()?;
    let find = |kind: &[u8]| arguments.iter().find(|argument| argument.kind == kind);
    let (first, distance) = FIRST_HIDDEN
        .iter()
        .zip(hidden.distances)
        .find_map(|(kind, distance)| Some((find(kind)?, distance)))?;
    let offset = first.offset.checked_add(distance?)?;
    if find(hidden.kind).is_some() {
        return None;
    }
    let before = arguments.iter().filter(|argument| argument.offset < offset);
    let after = arguments.iter().filter(|argument| argument.offset > offset);
    let mut encoded = Vec::new();
    let mut writer = Writer(&mut encoded);
    writer.array((before.clone().count() + 1 + after.clone().count()) as u32);
    for argument in before {
        writer.0.extend_from_slice(argument.encoded);
    }
    writer.map(3);
    for (key, number) in [(&b".offset"[..], offset), (b".size", hidden.size)] {
        writer.string(key);
        writer.number(number.into());
    }
    writer.string(b".value_kind");
    writer.string(hidden.kind);
    for argument in after {
        writer.0.extend_from_slice(argument.encoded);
    }
    Some(encoded)
}
