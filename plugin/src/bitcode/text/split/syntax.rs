//! The little of LLVM's grammar that the splitter needs: <https://llvm.org/docs/LangRef.html>.
//!
//! The first characters of a line say what it defines, and outside strings, each of `@`, `%`, `#` and `!`
//! starts the name of one kind of thing. The worker has given the symbols plain names, and has seen to it that
//! no local value has the name of a type.

use crate::bitcode::program::summary::{Digest, SymbolIndex, digest};
use crate::bitcode::text::{FragmentIndex, FragmentKind};
use hashbrown::HashMap;
use memchr::memmem;

/// A top-level line, or the lines of a function. Each becomes the fragment of the same index.
#[derive(Clone, Copy)]
pub struct Entity<'a> {
    pub kind: FragmentKind,
    /// With its sigil.
    pub name: &'a [u8],
    pub text: &'a [u8],
}

/// A printed module, cut at its top level.
#[derive(Default)]
pub struct Outline<'a> {
    pub entities: Vec<Entity<'a>>,
    by_name: HashMap<&'a [u8], FragmentIndex>,
    /// By number. These are most of the entities, if there is debug information.
    nodes: Vec<FragmentIndex>,
    /// Each with its name, which has its sigil.
    pub named_metadata: Vec<(&'a [u8], Node<'a>)>,
    pub target_lines: Vec<&'a [u8]>,
    /// The first line that is of no known kind.
    pub unknown_line: Option<&'a [u8]>,
}

/// A metadata node, such as `distinct !DIFile(filename: "a.c")` or `!{i32 1, !4}`.
#[derive(Clone, Copy, Default)]
pub struct Node<'a> {
    pub is_distinct: bool,
    /// Such as `DIFile`. It is empty for a tuple.
    pub class: &'a [u8],
    /// What is between its brackets.
    inside: &'a [u8],
}

pub fn symbol_name(symbol: usize) -> String {
    format!("s{symbol}")
}

/// The name of a declaration that can stand in for a defined symbol.
pub fn declaration_name(symbol: usize) -> String {
    format!("d{symbol}")
}

/// The symbol that has either of those names, with its sigil.
pub fn symbol_in(name: &[u8]) -> Option<SymbolIndex> {
    number_in(name.strip_prefix(b"@s").or(name.strip_prefix(b"@d"))?)
}

pub fn number_in(digits: &[u8]) -> Option<u32> {
    str::from_utf8(digits).ok()?.parse().ok()
}

/// The name at the start of some text, with its sigil.
pub fn leading_name(text: &[u8]) -> &[u8] {
    let length = match text.get(1) {
        Some(b'"') => leading_string(&text[1..]).len(),
        _ => text[1..]
            .iter()
            .take_while(|&&byte| byte.is_ascii_alphanumeric() || b"-$._\\".contains(&byte))
            .count(),
    };
    &text[..1 + length]
}

/// With its quotes. LLVM writes a quote inside a string as `\22`.
pub fn leading_string(text: &[u8]) -> &[u8] {
    memchr::memchr(b'"', &text[1..]).map_or(text, |end| &text[..end + 2])
}

/// The first name that starts with `@`. It is empty if there is none.
pub fn first_global(mut text: &[u8]) -> &[u8] {
    while let Some(start) = memchr::memchr2(b'@', b'"', text) {
        text = &text[start..];
        if text[0] == b'@' {
            return leading_name(text);
        }
        text = &text[leading_string(text).len()..];
    }
    &[]
}

/// The items of a list, up to the end of the text or to the bracket that closes the list.
pub fn items(mut list: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let mut depth = 0;
        let mut end = 0;
        while let Some(&byte) = list.get(end) {
            match byte {
                b',' | b')' | b']' | b'}' | b'>' if depth == 0 => break,
                b'(' | b'[' | b'{' | b'<' => depth += 1,
                b')' | b']' | b'}' | b'>' => depth -= 1,
                b'"' => end += leading_string(&list[end..]).len() - 1,
                _ => {}
            }
            end += 1;
        }
        let (item, rest) = list.split_at(end);
        list = rest.strip_prefix(b", ").unwrap_or_default();
        (!item.is_empty()).then_some(item)
    })
}

impl<'a> Outline<'a> {
    pub fn new(printed: &'a [u8]) -> Self {
        let mut outline = Self::default();
        let mut rest = printed;
        while !rest.is_empty() {
            let end = if rest.starts_with(b"define ") {
                memmem::find(rest, b"\n}\n").map(|last_line| last_line + "\n}".len())
            } else {
                memchr::memchr(b'\n', rest)
            };
            let line = &rest[..end.unwrap_or(rest.len())];
            rest = rest.get(line.len() + 1..).unwrap_or_default();
            outline.add(line);
        }
        outline
    }

    fn add(&mut self, line: &'a [u8]) {
        let assignment = |kind, line: &'a [u8]| {
            let name = leading_name(line);
            Entity { kind, name, text: line.get(name.len() + " = ".len()..).unwrap_or_default() }
        };
        let index = self.entities.len() as FragmentIndex;
        let entity = match line {
            [] | [b';', ..] => return,
            [b'%', ..] => assignment(FragmentKind::Type, line),
            [b'!', ..] => {
                let entity = assignment(FragmentKind::Metadata, line);
                match number_in(&entity.name[1..]) {
                    None => self.named_metadata.push((entity.name, Node::new(entity.text))),
                    Some(number) if number as usize == self.nodes.len() => {
                        self.nodes.push(index);
                        self.entities.push(entity);
                    }
                    Some(_) => _ = self.unknown_line.get_or_insert(line),
                }
                return;
            }
            _ if line.starts_with(b"source_filename = ") => return,
            _ if line.starts_with(b"target triple = ") || line.starts_with(b"target datalayout = ") => {
                return self.target_lines.push(line);
            }
            _ if line.starts_with(b"attributes ") => {
                assignment(FragmentKind::Attributes, &line["attributes ".len()..])
            }
            _ => {
                let name = first_global(line);
                let is_declaration = line.starts_with(b"declare ");
                let is_global = is_declaration || line.starts_with(b"define ") || line.starts_with(b"@");
                if is_global && symbol_in(name).is_some() {
                    Entity { kind: FragmentKind::Symbol, name, text: line }
                } else if is_declaration {
                    Entity { kind: FragmentKind::Intrinsic, name, text: line }
                } else {
                    self.unknown_line.get_or_insert(line);
                    return;
                }
            }
        };
        self.by_name.insert(entity.name, index);
        self.entities.push(entity);
    }

    /// The entity that has a name.
    pub fn find(&self, name: &[u8]) -> Option<FragmentIndex> {
        match name.strip_prefix(b"!") {
            Some(number) => self.nodes.get(number_in(number)? as usize).copied(),
            None => self.by_name.get(name).copied(),
        }
    }

    pub fn all_nodes(&self) -> impl Iterator<Item = (FragmentIndex, Node<'a>)> {
        self.nodes.iter().map(|&index| (index, self.node(index)))
    }

    pub fn node(&self, index: FragmentIndex) -> Node<'a> {
        Node::new(self.entities[index as usize].text)
    }

    /// The node that a field of another names.
    pub fn child(&self, parent: FragmentIndex, field: &str) -> Option<FragmentIndex> {
        self.find(self.node(parent).field(field)?)
    }

    /// Those of a tuple's operands that are nodes.
    pub fn operands(&self, tuple: Node<'a>) -> impl Iterator<Item = FragmentIndex> {
        tuple.items().filter_map(|item| self.find(item))
    }

    /// A node's scope, that one's scope, and so on.
    pub fn scopes(&self, node: FragmentIndex) -> impl Iterator<Item = FragmentIndex> {
        let scopes = std::iter::successors(self.child(node, "scope"), |&scope| self.child(scope, "scope"));
        // Damaged debug information can have a cycle.
        scopes.take(self.nodes.len())
    }

    /// The function in which something is declared.
    pub fn enclosing_function(&self, node: FragmentIndex) -> Option<FragmentIndex> {
        self.scopes(node).find(|&scope| self.node(scope).class == b"DISubprogram")
    }

    /// The names of the namespaces around a node, from the inside out. That of an anonymous one is empty.
    pub fn namespaces(&self, node: FragmentIndex) -> impl Iterator<Item = &'a [u8]> {
        let scopes = self.scopes(node).map(|scope| self.node(scope));
        let namespaces = scopes.filter(|scope| scope.class == b"DINamespace");
        namespaces.map(|namespace| namespace.field("name").unwrap_or_default())
    }

    pub fn is_in_anonymous_namespace(&self, node: FragmentIndex) -> bool {
        self.namespaces(node).any(<[u8]>::is_empty)
    }

    /// Whether a node is in a namespace that belongs to the standard library.
    pub fn is_in_library(&self, node: FragmentIndex) -> bool {
        self.namespaces(node).any(|name| name == b"\"std\"" || name.starts_with(b"\"__"))
    }

    /// A hash of a name in the scope of a node. An anonymous namespace adds nothing, since its members are looked
    /// up as if they were outside it.
    pub fn qualified_name(&self, name: &[u8], node: FragmentIndex) -> Digest {
        let mut hasher = blake3::Hasher::new();
        hasher.update(name);
        for scope in self.scopes(node) {
            hasher.update(self.node(scope).field("name").unwrap_or_default());
        }
        digest(&hasher)
    }
}

impl<'a> Node<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        let plain = text.strip_prefix(b"distinct ");
        let Some(after_sigil) = plain.unwrap_or(text).strip_prefix(b"!") else { return Self::default() };
        let length = after_sigil.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
        let (class, bracketed) = after_sigil.split_at(length);
        let inside = bracketed.get(1..bracketed.len().saturating_sub(1)).unwrap_or_default();
        Self { is_distinct: plain.is_some(), class, inside }
    }

    /// A tuple's operands, or another node's fields with their labels.
    pub fn items(self) -> impl Iterator<Item = &'a [u8]> {
        items(self.inside)
    }

    /// Labels and values.
    pub fn fields(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        self.items().filter_map(|item| {
            let (label, rest) = item.split_at(memchr::memchr(b':', item)?);
            Some((label, rest.strip_prefix(b": ")?))
        })
    }

    pub fn field(self, wanted: &str) -> Option<&'a [u8]> {
        self.fields().find(|(label, _)| *label == wanted.as_bytes()).map(|(_, value)| value)
    }

    pub fn has(self, label: &str, value: &str) -> bool {
        self.field(label) == Some(value.as_bytes())
    }

    /// Its text with only some of its fields, and without the closing parenthesis.
    pub fn with_fields(self, is_kept: impl Fn(&[u8]) -> bool) -> Vec<u8> {
        let start: &[u8] = if self.is_distinct { b"distinct !" } else { b"!" };
        let mut text = [start, self.class, b"("].concat();
        let mut separator: &[u8] = b"";
        for (label, value) in self.fields().filter(|(label, _)| is_kept(label)) {
            text.extend([separator, label, b": ", value].concat());
            separator = b", ";
        }
        text
    }
}
