//! Splits a script into words and punctuation, without its comments.

use crate::base::text::{check_encoding, text, without_byte_order_mark};
use crate::elf::Parsed;

#[derive(Clone, Copy)]
pub struct Token<'a> {
    /// With its quotes, if it has them.
    pub text: &'a [u8],
    /// Whether white space or a comment comes before it.
    pub is_spaced: bool,
    line: usize,
}

impl<'a> Token<'a> {
    pub fn unquoted(self) -> &'a [u8] {
        self.text.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(self.text)
    }

    pub fn is_word(self) -> bool {
        !PUNCTUATION.contains(&self.text[0])
    }

    pub fn unexpected(self, wanted: &str) -> String {
        format!("line {}: expected {wanted}, but found '{}'", self.line, text(self.text))
    }
}

const PUNCTUATION: &[u8] = b"(){};,";

pub struct Tokens<'a> {
    /// The next one is last.
    reversed: Vec<Token<'a>>,
}

impl<'a> Tokens<'a> {
    pub fn new(script: &'a [u8]) -> Parsed<Self> {
        check_encoding(script)?;
        let (mut rest, mut line, mut is_spaced) = (without_byte_order_mark(script), 1, false);
        let mut tokens = Vec::new();
        while let Some(&first) = rest.first() {
            let after = |start: usize, end: &[u8], what: &str| {
                let position = rest[start..].windows(end.len()).position(|window| window == end);
                position
                    .map(|offset| start + offset + end.len())
                    .ok_or_else(|| format!("line {line}: {what} is never closed"))
            };
            let ends_word = |at: &usize| {
                rest[*at].is_ascii_whitespace()
                    || PUNCTUATION.contains(&rest[*at])
                    || rest[*at] == b'"'
                    || is_comment(&rest[*at..])
            };
            let (length, is_token) = match first {
                _ if first.is_ascii_whitespace() => (1, false),
                _ if rest.starts_with(b"/*") => (after(2, b"*/", "a comment")?, false),
                b'#' => (memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len()), false),
                b'"' => (after(1, b"\"", "a quote")?, true),
                _ if PUNCTUATION.contains(&first) => (1, true),
                _ => ((1..rest.len()).find(ends_word).unwrap_or(rest.len()), true),
            };
            let text = rest.split_off(..length).expect("the length is within the script");
            tokens.extend(is_token.then_some(Token { text, is_spaced, line }));
            (line, is_spaced) = (line + text.iter().filter(|&&byte| byte == b'\n').count(), !is_token);
        }
        tokens.reverse();
        Ok(Self { reversed: tokens })
    }

    pub fn peek(&self) -> Option<Token<'a>> {
        self.reversed.last().copied()
    }

    pub fn pop(&mut self) -> Option<Token<'a>> {
        self.reversed.pop()
    }

    pub fn push(&mut self, token: Token<'a>) {
        self.reversed.push(token);
    }

    pub fn take_if(&mut self, text: &str) -> bool {
        self.reversed.pop_if(|token| token.text == text.as_bytes()).is_some()
    }

    pub fn expect(&mut self, text: &str) -> Parsed<()> {
        self.wanted(&format!("'{text}'"), |token| token.text == text.as_bytes()).map(drop)
    }

    pub fn word(&mut self) -> Parsed<Token<'a>> {
        self.wanted("a name", Token::is_word)
    }

    fn wanted(&mut self, what: &str, fits: impl Fn(Token<'a>) -> bool) -> Parsed<Token<'a>> {
        let token = self.pop().ok_or_else(|| format!("expected {what}, but the script ends"))?;
        if fits(token) { Ok(token) } else { Err(token.unexpected(what)) }
    }
}

/// In a word, `/*` is more often part of a pattern such as `lib/*.o`, so a space must follow.
fn is_comment(rest: &[u8]) -> bool {
    rest.starts_with(b"/*") && rest.get(2).is_some_and(u8::is_ascii_whitespace)
}
