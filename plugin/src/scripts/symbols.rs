//! Version scripts and dynamic lists. Several files of either kind add up to one.

use super::lexer::{Token, Tokens};
use crate::elf::{Parsed, require, text};

#[derive(Default)]
pub struct Versions {
    /// A script has either one version without a name, or any number with names.
    list: Vec<Version>,
}

#[derive(Default)]
struct Version {
    name: Vec<u8>,
    parent: Vec<u8>,
    /// The global patterns and the local ones, each written on a line.
    patterns: [Vec<u8>; 2],
}

impl Versions {
    pub fn add_script(&mut self, script: &[u8]) -> Parsed<()> {
        let mut tokens = Tokens::new(script)?;
        while tokens.peek().is_some() {
            self.add_version(&mut tokens)?;
        }
        Ok(())
    }

    /// Exports the symbols that match.
    pub fn add_pattern(&mut self, pattern: &str) {
        self.unnamed().patterns[0].extend(format!("{pattern};\n").bytes());
    }

    fn unnamed(&mut self) -> &mut Version {
        if self.list.is_empty() {
            self.list.push(Version::default());
        }
        &mut self.list[0]
    }

    pub(super) fn add_version(&mut self, tokens: &mut Tokens) -> Parsed<()> {
        let name = if tokens.peek().is_some_and(Token::is_word) { tokens.word()?.unquoted() } else { b"" };
        require!(
            self.list.iter().all(|version| version.name.is_empty() == name.is_empty()),
            "a version without a name cannot be combined with named ones"
        );
        if !name.is_empty() {
            self.list.push(Version { name: name.into(), ..Version::default() });
        }
        let version =
            if name.is_empty() { self.unnamed() } else { self.list.last_mut().expect("it was just added") };
        tokens.expect("{")?;
        let mut is_local = false;
        while !tokens.take_if("}") {
            match label(tokens) {
                Some(local) => is_local = local,
                None => read_patterns(tokens, &mut version.patterns[usize::from(is_local)])?,
            }
        }
        while tokens.peek().is_some_and(Token::is_word) {
            version.parent = tokens.word()?.unquoted().into();
        }
        tokens.expect(";")
    }

    pub fn to_version_script(&self) -> Vec<u8> {
        let write = |version: &Version| {
            [
                &version.name,
                &b" {\nglobal:\n"[..],
                &version.patterns[0],
                b"local:\n",
                &version.patterns[1],
                b"}",
                &version.parent,
                b";\n",
            ]
            .concat()
        };
        self.list.iter().flat_map(write).collect()
    }

    pub fn to_dynamic_list(&self) -> Parsed<Vec<u8>> {
        require!(
            self.list.iter().all(|version| version.name.is_empty() && version.patterns[1].is_empty()),
            "a dynamic list has no versions and no local symbols"
        );
        Ok([&b"{\n"[..], self.list.first().map_or(&[][..], |version| &version.patterns[0]), b"};\n"].concat())
    }
}

/// Takes `global:` or `local:`, with or without spaces around the colon. True for `local`.
fn label(tokens: &mut Tokens) -> Option<bool> {
    let first = tokens.pop()?;
    for (name, is_local) in [(&b"global"[..], false), (b"local", true)] {
        let Some(rest) = first.text.strip_prefix(name) else { continue };
        let with_colon = if rest.is_empty() { tokens.peek().map(|token| token.text) } else { Some(rest) };
        // `local::f` is a C++ name.
        if let Some(pattern) =
            with_colon.and_then(|rest| rest.strip_prefix(b":")).filter(|rest| !rest.starts_with(b":"))
        {
            let mut token = if rest.is_empty() { tokens.pop()? } else { first };
            token.text = pattern;
            if !pattern.is_empty() {
                tokens.push(token);
            }
            return Some(is_local);
        }
    }
    tokens.push(first);
    None
}

/// One pattern, or a block of them for one language.
fn read_patterns(tokens: &mut Tokens, out: &mut Vec<u8>) -> Parsed<()> {
    let word = tokens.word()?;
    let Some(language) = tokens.peek().filter(|token| word.text == b"extern" && token.is_word()) else {
        out.extend([word.text, b";\n"].concat());
        return tokens.expect(";");
    };
    require!(
        matches!(language.unquoted(), b"C" | b"C++"),
        "the language {} is neither \"C\" nor \"C++\"",
        text(language.text)
    );
    out.extend([b"extern \"", tokens.word()?.unquoted(), b"\" {\n"].concat());
    tokens.expect("{")?;
    while !tokens.take_if("}") {
        out.extend([tokens.word()?.text, b";\n"].concat());
        // The last one needs no semicolon.
        if tokens.peek().is_none_or(|token| token.text != b"}") {
            tokens.expect(";")?;
        }
    }
    out.extend(b"};\n");
    tokens.expect(";")
}
