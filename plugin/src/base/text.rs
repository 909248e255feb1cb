//! Names as text for people.

use std::fmt::{self, Display};

/// Names and strings, for messages.
pub fn text(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(bytes)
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

/// Windows editors start a UTF-8 file with one.
pub fn without_byte_order_mark(contents: &[u8]) -> &[u8] {
    contents.strip_prefix("\u{feff}".as_bytes()).unwrap_or(contents)
}

pub const NOT_UTF_8: &str = "this file is UTF-16, or is not text; save it as UTF-8";

/// Windows PowerShell's `>` writes UTF-16, in which ASCII has a zero in every other byte.
pub fn check_encoding(contents: &[u8]) -> Result<(), String> {
    if contents.contains(&0) { Err(NOT_UTF_8.into()) } else { Ok(()) }
}

/// The first few of a list, such as `a, b, c and 2 more`.
pub fn some_of(items: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 3;
    let shown = items.iter().take(SHOWN).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if items.len() > SHOWN { format!("{shown} and {} more", items.len() - SHOWN) } else { shown }
}
