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
