//! Splits a response file or a command into words, and quotes words for one.

/// Splits as ld.lld does: at white space, except in quotes or after a backslash. `None` if a quote
/// is never closed.
pub fn split(contents: &[u8]) -> Option<Vec<Vec<u8>>> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<Vec<u8>>, None);
    let mut bytes = super::text::without_byte_order_mark(contents).iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => match bytes.next() {
                // A line that is continued, as in a shell script.
                Some(b'\r' | b'\n') | None if quote.is_none() => words.extend(word.take()),
                escaped => word.get_or_insert_default().extend(escaped),
            },
            b'"' | b'\'' if quote.is_none() => {
                quote = Some(byte);
                word.get_or_insert_default();
            }
            _ if quote == Some(byte) => quote = None,
            _ if quote.is_none() && byte.is_ascii_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(byte),
        }
    }
    words.extend(word);
    quote.is_none().then_some(words)
}

pub fn split_text(contents: &str) -> Option<Vec<String>> {
    Some(split(contents.as_bytes())?.iter().map(|word| super::text::text(word).into_owned()).collect())
}

/// One word on each line, in the form that `split` reads back.
pub fn join(words: &[impl AsRef<std::ffi::OsStr>]) -> Vec<u8> {
    let mut joined = Vec::new();
    for word in words.iter().map(|word| word.as_ref().as_encoded_bytes()) {
        let is_plain = !word.is_empty()
            && !word.iter().any(|byte| byte.is_ascii_whitespace() || b"\"'\\".contains(byte));
        let quote: &[u8] = if is_plain { b"" } else { b"\"" };
        let escaped =
            word.iter().flat_map(|&byte| b"\"\\".contains(&byte).then_some(b'\\').into_iter().chain([byte]));
        joined.extend(quote.iter().copied().chain(escaped).chain(quote.iter().copied()).chain([b'\n']));
    }
    joined
}
