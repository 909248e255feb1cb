//! A kernel's `.args` in the metadata, of which the runtime fills in the hidden ones:
//! <https://llvm.org/docs/AMDGPUUsage.html#code-object-v5-metadata>.

use super::Parsed;
use super::msgpack::{Reader, Writer};

pub const DYNAMIC_LDS_SIZE: &[u8] = b"hidden_dynamic_lds_size";
const PRINTF_BUFFER: &[u8] = b"hidden_printf_buffer";
/// The first hidden argument, and the printf buffer's distance from it: from code object v5, and in v4.
const PRINTF_PLACES: [(&[u8], u32); 2] = [(b"hidden_block_count_x", 72), (b"hidden_global_offset_x", 24)];
const POINTER_BYTES: u64 = 8;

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
        kind.strip_prefix(b"hidden_").is_some_and(|name| !GEOMETRY.iter().any(|it| name.starts_with(it)))
    };
    let arguments = encoded.and_then(|it| read(it).ok()).unwrap_or_default();
    arguments.iter().map(|it| it.kind).filter(is_optional).map(|it| super::text(it).into_owned()).collect()
}

/// The list with a printf buffer in its place. `None` if it has one already, or has no hidden
/// arguments at all, in which case the kernel's callees cannot read any.
pub fn with_printf_buffer(arguments: &[Argument]) -> Option<Vec<u8>> {
    let find = |kind: &[u8]| arguments.iter().find(|it| it.kind == kind);
    let offset =
        PRINTF_PLACES.iter().find_map(|(first, distance)| find(first)?.offset.checked_add(*distance))?;
    if find(PRINTF_BUFFER).is_some() {
        return None;
    }
    let (before, after) =
        (arguments.iter().filter(|it| it.offset < offset), arguments.iter().filter(|it| it.offset > offset));
    let mut encoded = Vec::new();
    let mut writer = Writer(&mut encoded);
    writer.array((before.clone().count() + 1 + after.clone().count()) as u32);
    before.for_each(|it| writer.0.extend_from_slice(it.encoded));
    writer.map(3);
    for (key, number) in [(&b".offset"[..], offset.into()), (b".size", POINTER_BYTES)] {
        writer.string(key);
        writer.number(number);
    }
    writer.string(b".value_kind");
    writer.string(PRINTF_BUFFER);
    after.for_each(|it| writer.0.extend_from_slice(it.encoded));
    Some(encoded)
}
