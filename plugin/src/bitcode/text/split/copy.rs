//! Copies text into the fragment that is being made: without its comments, and with holes for its names.

use super::known::{self, Fate};
use super::syntax::{leading_name, leading_string, symbol_in};
use super::{Splitter, reads_files};
use crate::base::text::text;
use crate::bitcode::program::summary::SymbolIndex;
use crate::bitcode::text::{FragmentIndex, FragmentKind, Hole};
use bstr::ByteSlice as _;
use hashbrown::HashMap;
use memchr::memmem;

/// Some text, as the parts that the splitter may change and the runs between them.
struct Tokens<'text> {
    rest: &'text [u8],
}

impl<'text> Tokens<'text> {
    /// The next string, comment or name, after the run of other text before it. At the end it is empty.
    fn next(&mut self) -> (&'text [u8], &'text [u8]) {
        let is_start = |byte: &u8| matches!(byte, b'"' | b';' | b'@' | b'%' | b'#' | b'!');
        let (run, rest) = self.rest.split_at(self.rest.iter().position(is_start).unwrap_or(self.rest.len()));
        let token = match rest {
            [] => rest,
            [b'"', ..] => leading_string(rest),
            [b';', ..] => &rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())],
            [b'!', b'"', ..] => &rest[..1],
            _ => leading_name(rest),
        };
        self.rest = &rest[token.len()..];
        (run, token)
    }
}

impl Splitter<'_> {
    pub(super) fn hole(&mut self, hole: Hole) {
        self.module.holes.push((self.module.bytes.len(), hole));
    }

    /// Copies text for any entity but a symbol.
    pub(super) fn copy(&mut self, entity: FragmentIndex, text: &[u8]) {
        let is_metadata = self.outline.entities[entity as usize].kind == FragmentKind::Metadata;
        let mut tokens = Tokens { rest: text };
        loop {
            let (run, token) = tokens.next();
            self.module.bytes.extend_from_slice(run);
            match (token, symbol_in(token)) {
                ([], _) => return,
                ([b'"', ..], _) if is_metadata => self.copy_string(token),
                (_, Some(symbol)) => self.hole(Hole::Mention(symbol)),
                _ => self.copy_token(entity, token),
            }
        }
    }

    /// Copies the definition or the declaration of a symbol.
    pub(super) fn copy_symbol(&mut self, entity: FragmentIndex, own: SymbolIndex, is_definition: bool) {
        // The position of each symbol among those that the definition uses.
        let mut positions = HashMap::new();
        if let Some(body) = self.summary.symbols[own as usize].body.as_ref().filter(|_| is_definition) {
            positions.extend(body.references.iter().map(|reference| reference.symbol).zip(0..));
        }

        let whole = self.outline.entities[entity as usize].text;
        let mut tokens = Tokens { rest: whole };
        let mut has_own_name = false;
        loop {
            let (run, token) = tokens.next();
            self.module.bytes.extend_from_slice(run);
            match (token, symbol_in(token)) {
                ([], _) => return,
                ([b'!', b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$' | b'.' | b'-' | b'\\', ..], _) => {
                    self.copy_attachment(own, token, &mut tokens, whole.starts_with(b"@"))
                }
                ([b'"', ..], _) if whole.starts_with(b"define ") && reads_files(token) => {
                    self.summary.symbols[own as usize].body.get_or_insert_default().reads_files = true;
                    self.module.bytes.extend_from_slice(token);
                }
                (_, Some(_)) if !has_own_name => {
                    has_own_name = true;
                    self.hole(Hole::OwnName);
                }
                (_, Some(symbol)) => match positions.get(&symbol) {
                    Some(&position) => {
                        self.hole(Hole::Reference { position, is_callee: tokens.rest.starts_with(b"(") })
                    }
                    None => self.mention(symbol, &whole[..whole.len() - tokens.rest.len()]),
                },
                _ => self.copy_token(entity, token),
            }
        }
    }

    /// For a symbol that is not among a definition's references. `before` is the text that ends with its name.
    fn mention(&mut self, symbol: SymbolIndex, before: &[u8]) {
        let line = &before[memchr::memrchr(b'\n', before).unwrap_or(0)..];
        if !["#dbg_", "metadata "].iter().any(|start| line.contains_str(start)) {
            let name = text(&self.summary.symbols[symbol as usize].name);
            self.note_unknown(format!("a use of '{name}' that is not in an instruction or an initialiser"));
        }
        self.hole(Hole::Mention(symbol));
    }

    /// `name` is the first half of something like `!dbg !12`, or else the class of a node that is in line.
    fn copy_attachment(&mut self, own: SymbolIndex, name: &[u8], tokens: &mut Tokens, is_variable: bool) {
        let kind = &name[1..];
        if !tokens.rest.starts_with(b" !") {
            if !known::is_class(kind) {
                self.note_unknown(format!("the metadata {}", text(name)));
            }
            return self.module.bytes.extend_from_slice(name);
        }
        let fate = known::attachment(kind);
        if fate.is_none() {
            self.note_unknown(format!("the metadata {}", text(name)));
        }
        // Each unit attaches the descriptions that it has.
        let describes_variable = is_variable && matches!(kind, b"dbg" | b"dbg.def");
        if fate != Some(Fate::Dropped) && !describes_variable {
            return self.module.bytes.extend_from_slice(name);
        }

        let separator = if self.module.bytes.ends_with(b", ") { ", " } else { " " };
        self.module.bytes.truncate(self.module.bytes.len() - separator.len());
        let (_, value) = tokens.next();
        if describes_variable && let Some(node) = self.outline.find(value) {
            self.attachments.push((own, node));
        }
    }

    /// Copies a token that names no symbol.
    fn copy_token(&mut self, entity: FragmentIndex, token: &[u8]) {
        let named = match token[0] {
            b';' => return,
            b'"' => None,
            _ => self.outline.find(token),
        };
        // An intrinsic keeps its name, and the hole only brings its declaration.
        if named.is_none() || token[0] == b'@' {
            self.module.bytes.extend_from_slice(token);
        }
        if let Some(child) = named {
            self.hole(Hole::Fragment(child));
            // LLVM prints functions before metadata, and a node before those that it is the first to name.
            self.functions[child as usize] =
                self.functions[child as usize].or(self.functions[entity as usize]);
        }
    }

    /// Copies a string of metadata, which can hold a symbol's name.
    fn copy_string(&mut self, mut string: &[u8]) {
        while let Some(cuid) = &self.summary.cuid
            && let Some(start) = memmem::find(string, cuid.as_bytes())
        {
            self.module.bytes.extend_from_slice(&string[..start]);
            string = &string[start + cuid.len()..];
            self.hole(Hole::Cuid);
        }
        self.module.bytes.extend_from_slice(string);
    }
}
