//! Cuts the text of a module into fragments: <https://llvm.org/docs/LangRef.html>.
//!
//! This needs little of the grammar. The first characters of a line say what it defines, and outside
//! strings, each of `@`, `%`, `#` and `!` starts the name of one kind of thing. The worker has given the
//! symbols plain names, and has seen to it that no local value has the name of a type.

use super::{CompileUnit, Flag, Fragment, FragmentIndex, FragmentKind, Hole, ModuleText, SymbolText, hash};
use crate::base::text::text;
use crate::bitcode::program::placeholders::CUID_DIGITS;
use crate::bitcode::program::summary::{Body, Kind, Linkage, ModuleSummary, Symbol, SymbolIndex, digest};
use hashbrown::HashMap;
use memchr::memmem;

const LISTS: [&str; 5] = ["enums", "retainedTypes", "globals", "imports", "macros"];
/// `ModFlagBehavior`: the modules must agree, and the two ways of joining lists.
const MUST_AGREE: u64 = 1;
const APPENDING: [u64; 2] = [5, 6];
/// A shorter `cuid` could turn up in an object by chance.
const CUID_LENGTHS: std::ops::RangeInclusive<usize> = 12..=CUID_DIGITS;

/// What the worker hands over.
pub struct Prepared<'a> {
    pub printed: &'a [u8],
    pub assembly: Vec<u8>,
    /// By symbol, for those that are LLVM values.
    pub address_spaces: Vec<u32>,
}

pub fn symbol_name(symbol: usize) -> String {
    format!("s{symbol}")
}

/// The name of a declaration that can stand in for a defined symbol.
pub fn declaration_name(symbol: usize) -> String {
    format!("d{symbol}")
}

/// A top-level line, or the lines of a function.
struct Entity<'a> {
    kind: FragmentKind,
    /// With its sigil.
    name: &'a [u8],
    text: &'a [u8],
}

struct Splitter<'a> {
    module: ModuleText,
    summary: &'a mut ModuleSummary,
    by_name: HashMap<&'a [u8], FragmentIndex>,
}

/// Also completes the summary, with its hashes and all else that is easiest to read from the text.
pub fn split(prepared: Prepared, summary: &mut ModuleSummary) -> ModuleText {
    let Prepared { printed, assembly, address_spaces } = prepared;
    let symbols =
        address_spaces.iter().map(|&address_space| SymbolText { address_space, ..SymbolText::default() });
    let mut module = ModuleText { assembly, symbols: symbols.collect(), ..ModuleText::default() };
    module.symbols.resize(summary.symbols.len(), SymbolText::default());
    let (entities, named_metadata) = find_entities(printed, &mut module.target_lines);
    summary.cuid = replaceable_cuid(summary, &entities, &module.assembly);
    if memmem::find(printed, b"blockaddress(@").is_some() {
        summary.needs_whole_program = Some("takes the address of a label".into());
    }

    let by_name = entities.iter().map(|it| it.name).zip(0..).collect();
    let mut splitter = Splitter { module, summary, by_name };
    for entity in &entities {
        splitter.add(entity);
    }
    for line in named_metadata {
        splitter.add_named_metadata(line, &entities);
    }
    let Splitter { mut module, summary, .. } = splitter;
    list_debug_variables(&mut module);
    if !module.compile_units.is_empty() {
        let (name, body) = (b"debug_info".into(), Some(Body::default()));
        let linkage = Linkage::Internal;
        summary.symbols.push(Symbol { name, kind: Kind::DebugInfo, linkage, body, ..Symbol::default() });
        module.symbols.push(SymbolText::default());
    }
    hash::fill_in(&mut module, summary);
    module
}

/// Also returns the lines of named metadata.
fn find_entities<'a>(printed: &'a [u8], target_lines: &mut String) -> (Vec<Entity<'a>>, Vec<&'a [u8]>) {
    let (mut entities, mut named_metadata, mut rest) = (Vec::new(), Vec::new(), printed);
    while !rest.is_empty() {
        let end = match rest.starts_with(b"define ") {
            true => memmem::find(rest, b"\n}\n").map(|it| it + 2),
            false => memchr::memchr(b'\n', rest),
        };
        let line = &rest[..end.unwrap_or(rest.len())];
        rest = rest.get(line.len() + 1..).unwrap_or_default();
        let mut assigned = |kind, line: &'a [u8]| {
            let name = &line[..name_length(line)];
            entities.push(Entity { kind, name, text: &line[name.len() + " = ".len()..] });
        };
        match line {
            [b'%', ..] => assigned(FragmentKind::Type, line),
            [b'!', b'0'..=b'9', ..] => assigned(FragmentKind::Metadata, line),
            [b'!', ..] => named_metadata.push(line),
            _ if line.starts_with(b"attributes ") => {
                assigned(FragmentKind::Attributes, &line["attributes ".len()..])
            }
            _ if line.starts_with(b"target ") => *target_lines += &format!("{}\n", text(line)),
            [b'@' | b'd', ..] => {
                let name = first_global(line);
                let kind =
                    if symbol_in(name).is_some() { FragmentKind::Symbol } else { FragmentKind::Intrinsic };
                entities.push(Entity { kind, name, text: line });
            }
            _ => {}
        }
    }
    (entities, named_metadata)
}

pub(super) fn first_global(mut line: &[u8]) -> &[u8] {
    while let Some(start) = memchr::memchr2(b'@', b'"', line) {
        line = &line[start..];
        if line[0] == b'@' {
            return &line[..name_length(line)];
        }
        line = &line[string_length(line)..];
    }
    &[]
}

/// Of the name at the start of some text, with its sigil.
fn name_length(text: &[u8]) -> usize {
    match text.get(1) {
        Some(b'"') => 1 + string_length(&text[1..]),
        _ => {
            1 + text[1..].iter().take_while(|it| it.is_ascii_alphanumeric() || b"-$._\\".contains(it)).count()
        }
    }
}

/// With its quotes. LLVM writes a quote inside a string as `\22`.
fn string_length(text: &[u8]) -> usize {
    memchr::memchr(b'"', &text[1..]).map_or(text.len(), |it| it + 2)
}

fn symbol_in(name: &[u8]) -> Option<SymbolIndex> {
    let ([b'@', b's' | b'd'], number) = name.split_first_chunk()? else { return None };
    str::from_utf8(number).ok()?.parse().ok()
}

/// The `cuid` can have a placeholder if it is only in names and in debug information.
fn replaceable_cuid(summary: &ModuleSummary, entities: &[Entity], assembly: &[u8]) -> Option<String> {
    let cuid = summary
        .symbols
        .iter()
        .find_map(|it| it.name.strip_prefix(b"__hip_cuid_").filter(|_| it.is_defined()))?;
    let finder = memmem::Finder::new(cuid);
    let needs_real_value = |entity: &Entity| match entity.kind {
        // A table of names holds their hashes.
        FragmentKind::Metadata => {
            entity.text.starts_with(b"distinct !DICompileUnit(")
                && memmem::find(entity.text, b"nameTableKind: None").is_none()
        }
        _ => finder.find(entity.text).is_some(),
    };
    let is_replaceable =
        CUID_LENGTHS.contains(&cuid.len()) && assembly.is_empty() && !entities.iter().any(needs_real_value);
    is_replaceable.then(|| text(cuid).into_owned())
}

impl Splitter<'_> {
    fn add(&mut self, entity: &Entity) {
        let index = self.module.fragments.len() as FragmentIndex;
        let (first_byte, first_hole) = (self.module.bytes.len(), self.module.holes.len());
        let (mut kind, mut references) = (entity.kind, HashMap::new());
        if let Some(symbol) = symbol_in(entity.name) {
            let Symbol { kind, body, .. } = &self.summary.symbols[symbol as usize];
            let is_definition = entity.name.starts_with(b"@s") && *kind != Kind::Assembly;
            let body = if is_definition { body.as_ref() } else { None };
            let texts = &mut self.module.symbols[symbol as usize];
            *(if body.is_some() { &mut texts.definition } else { &mut texts.declaration }) = Some(index);
            references.extend(body.iter().flat_map(|it| &it.references).map(|it| it.symbol).zip(0..));
        }
        if entity.text.starts_with(b"distinct !DICompileUnit(") {
            kind = FragmentKind::CompileUnit;
            self.add_compile_unit(index, entity);
        } else if entity.text.starts_with(b"!DIFile(") {
            self.add_file(entity);
        } else {
            self.copy(entity.text, entity, &references);
        }
        let (bytes, holes) = (first_byte..self.module.bytes.len(), first_hole..self.module.holes.len());
        let mut odr_name = None;
        if kind == FragmentKind::Metadata
            && let Some(start) = memmem::rfind(entity.text, b", identifier: \"")
            && memmem::find(entity.text, b"DIFlagFwdDecl").is_none()
        {
            let name = &entity.text[start + ", identifier: ".len()..];
            odr_name = Some(digest(blake3::Hasher::new().update(&name[..string_length(name)])));
        }
        self.module.fragments.push(Fragment { kind, bytes, holes, hash: Default::default(), odr_name });
    }

    /// Copies text without its comments, and with holes for its names. `references` gives the
    /// position of each symbol that the entity uses.
    fn copy(&mut self, mut rest: &[u8], entity: &Entity, references: &HashMap<SymbolIndex, u32>) {
        let mut is_named = entity.kind != FragmentKind::Symbol;
        while let Some(start) =
            rest.iter().position(|it| matches!(it, b'"' | b';' | b'@' | b'%' | b'#' | b'!'))
        {
            self.module.bytes.extend_from_slice(&rest[..start]);
            rest = &rest[start..];
            let length = match rest {
                [b'"', ..] => string_length(rest),
                [b';', ..] => memchr::memchr(b'\n', rest).unwrap_or(rest.len()),
                [b'!', b'"', ..] => 1,
                _ => name_length(rest),
            };
            let (token, after) = rest.split_at(length);
            rest = after;
            match (token[0], symbol_in(token)) {
                (b';', _) => {}
                (b'"', _) if entity.kind == FragmentKind::Metadata => self.copy_string(token),
                (b'"', _) => self.module.bytes.extend_from_slice(token),
                (_, Some(_)) if !std::mem::replace(&mut is_named, true) => self.hole(Hole::OwnName),
                (_, Some(symbol)) => self.hole(match references.get(&symbol) {
                    Some(&position) => Hole::Reference { position, is_callee: after.starts_with(b"(") },
                    None => Hole::Mention(symbol),
                }),
                (sigil, None) => match self.by_name.get(token).copied() {
                    // An intrinsic keeps its name, and the hole only brings its declaration.
                    Some(fragment) if sigil == b'@' => {
                        self.module.bytes.extend_from_slice(token);
                        self.hole(Hole::Fragment(fragment));
                    }
                    Some(fragment) => self.hole(Hole::Fragment(fragment)),
                    None => self.module.bytes.extend_from_slice(token),
                },
            }
        }
        self.module.bytes.extend_from_slice(rest);
    }

    fn hole(&mut self, hole: Hole) {
        self.module.holes.push((self.module.bytes.len(), hole));
    }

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

    fn add_file(&mut self, entity: &Entity) {
        const LABEL: &[u8] = b"CSK_MD5, checksum: \"";
        let checksum = memmem::find(entity.text, LABEL).and_then(|start| {
            let (before, rest) = entity.text.split_at(start + LABEL.len());
            let (digits, after) = rest.split_at_checked(32)?;
            Some((before, u128::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?, after))
        });
        let Some((before, md5, after)) = checksum else {
            return self.module.bytes.extend_from_slice(entity.text);
        };
        let mut file = u128::from_le_bytes(digest(blake3::Hasher::new().update(before))) as u32;
        // A module that was linked from several can have two versions of one file.
        while self.summary.checksums.contains_key(&file) {
            file = file.wrapping_add(1);
        }
        self.summary.checksums.insert(file, md5.to_be_bytes());
        self.module.bytes.extend_from_slice(before);
        self.hole(Hole::Checksum(file));
        self.module.bytes.extend_from_slice(after);
    }

    fn add_compile_unit(&mut self, node: FragmentIndex, entity: &Entity) {
        let (mut bare, mut lists) = (entity.text[..entity.text.len() - ")".len()].to_vec(), Vec::new());
        for field in LISTS {
            let label = format!(", {field}: ");
            let Some(start) = memmem::rfind(&bare, format!("{label}!").as_bytes()) else { continue };
            let value = &bare[start + label.len()..];
            let name = &value[..name_length(value)];
            lists.extend(self.by_name.get(name).map(|&tuple| (field.to_owned(), tuple)));
            bare.drain(start..start + label.len() + name.len());
        }
        self.copy(&bare, entity, &HashMap::new());
        self.module.compile_units.push(CompileUnit { node, lists, variables: Vec::new() });
    }

    fn add_named_metadata(&mut self, line: &[u8], entities: &[Entity]) {
        let (name, list) = line.split_at(name_length(line));
        let operands = list.split(|it| b" {},".contains(it)).filter_map(|it| self.by_name.get(it).copied());
        let operands: Vec<_> = operands.collect();
        match name {
            b"!llvm.dbg.cu" => {}
            b"!llvm.module.flags" => {
                for node in operands {
                    self.add_flag(node, &text(entities[node as usize].text));
                }
            }
            _ => self.module.named_metadata.push((text(name).into_owned(), operands)),
        }
    }

    /// A flag looks like `!{i32 1, !"wchar_size", i32 4}`.
    fn add_flag(&mut self, node: FragmentIndex, flag: &str) -> Option<()> {
        let (behaviour, rest) = flag.strip_prefix("!{i32 ")?.split_once(", !\"")?;
        let (key, value) = rest.strip_suffix('}')?.split_once("\", ")?;
        let (behaviour, value) = (behaviour.parse().ok()?, value.rsplit(' ').next()?);
        let number = value.parse().ok();
        if behaviour == MUST_AGREE && (number.is_some() || value.starts_with("!\"")) {
            self.summary.target.push((key.to_owned(), value.trim_start_matches('!').to_owned()));
        }
        // These lists are profiles of calls, which only order sections.
        if !APPENDING.contains(&behaviour) {
            self.module.flags.push(Flag { node, behaviour, key: key.to_owned(), number });
        }
        Some(())
    }
}

/// Replaces each compile unit's `globals` with its entries, and finds the variable that has each attached.
fn list_debug_variables(module: &mut ModuleText) {
    if module.compile_units.is_empty() {
        return;
    }
    let mut owners = HashMap::new();
    for (symbol, texts) in (0..).zip(&module.symbols) {
        let variable = texts.definition.filter(|&it| module.start(it).is_empty());
        owners.extend(
            variable.into_iter().flat_map(|it| module.children(it)).map(|attached| (attached, symbol)),
        );
    }
    let mut units = std::mem::take(&mut module.compile_units);
    for unit in &mut units {
        for (_, tuple) in unit.lists.extract_if(.., |(field, _)| field == "globals") {
            unit.variables.extend(module.children(tuple).map(|it| (it, owners.get(&it).copied())));
        }
    }
    module.compile_units = units;
}
