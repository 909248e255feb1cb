//! Replaces each `@FILE` with the arguments in the file.

use super::usage;
use crate::base::error::{Error, Result};
use std::ffi::OsString;
use std::path::Path;

const MAX_NESTING: usize = 16;

pub fn expand(arguments: impl Iterator<Item = OsString>) -> Result<Vec<String>> {
    let mut expanded = Vec::new();
    for argument in arguments {
        let argument = argument
            .into_string()
            .map_err(|it| usage(format!("argument {it:?} is not UTF-8; rename the file")))?;
        add(argument, 0, &mut expanded)?;
    }
    Ok(expanded)
}

fn add(argument: String, depth: usize, expanded: &mut Vec<String>) -> Result {
    let Some(path) = argument.strip_prefix('@') else {
        expanded.push(argument);
        return Ok(());
    };
    if depth == MAX_NESTING {
        return Err(usage(format!(
            "{path}: response files nest deeper than the limit of {MAX_NESTING}; does it include itself?"
        )));
    }
    let contents = std::fs::read_to_string(path)
        .map_err(|cause| Error::io("read response file", Path::new(path), cause))?;
    let words = split(contents.trim_start_matches('\u{feff}'))
        .ok_or_else(|| usage(format!("{path}: a quote is never closed")))?;
    words.into_iter().try_for_each(|word| add(word, depth + 1, expanded))
}

/// Splits as ld.lld does: at white space, except in quotes or after a backslash.
fn split(contents: &str) -> Option<Vec<String>> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut characters = contents.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => match characters.next() {
                // A line that is continued, as in a shell script.
                Some('\r' | '\n') | None if quote.is_none() => words.extend(word.take()),
                escaped => word.get_or_insert_default().extend(escaped),
            },
            '"' | '\'' if quote.is_none() => {
                quote = Some(character);
                word.get_or_insert_default();
            }
            _ if quote == Some(character) => quote = None,
            _ if quote.is_none() && character.is_ascii_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.extend(word);
    quote.is_none().then_some(words)
}
