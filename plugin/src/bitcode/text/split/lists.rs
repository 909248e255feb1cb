//! The lists that run through a whole module: its named metadata, its flags, and those of its compile units.
//! Each item gets a place, so that it is only in the units, and the keys, that need it.

use super::Splitter;
use super::known::{self, Fate, List};
use crate::base::text::text;
use crate::bitcode::text::{CompileUnit, Flag, FragmentIndex, FragmentKind, Hole, Listed, Place};

/// `ModFlagBehavior::Error`
const MUST_AGREE: u64 = 1;

impl Splitter<'_> {
    pub(super) fn add_named_metadata(&mut self) {
        for &(name, operands) in &self.outline.named_metadata {
            let name = text(name);
            let list = match known::named_metadata(&name) {
                Some(Fate::Kept(list)) => list,
                Some(Fate::Dropped) => continue,
                None => {
                    self.note_unknown(format!("the metadata {name}"));
                    continue;
                }
            };
            for node in self.outline.operands(operands) {
                let place = match list {
                    List::DebugInformation => continue,
                    List::Flags => {
                        self.add_flag(node);
                        continue;
                    }
                    List::In(place) => place,
                    List::BySymbol => match self.module.holes(node) {
                        [(_, Hole::Mention(symbol))] => Place::WithSymbol(*symbol),
                        _ => Place::Everywhere,
                    },
                };
                self.module.listed.push(Listed { list: name.to_string(), node, place });
            }
        }
    }

    /// A flag looks like `!{i32 1, !"wchar_size", i32 4}`.
    fn add_flag(&mut self, node: FragmentIndex) {
        let operands: Vec<_> = self.outline.node(node).items().map(text).collect();
        let [behaviour, key, value] = &operands[..] else {
            return self.note_unknown(format!("the module flag {}", operands.join(", ")));
        };
        let key = key.trim_start_matches('!').trim_matches('"');
        match known::flag(key) {
            Some(Fate::Kept(())) => {}
            Some(Fate::Dropped) => return,
            None => self.note_unknown(format!("the module flag '{key}'")),
        }

        let number_in = |constant: &str| constant.rsplit_once(' ')?.1.parse::<u64>().ok();
        let behaviour = number_in(behaviour).expect("the verifier has checked it");
        let number = number_in(value);
        let string = value.strip_prefix('!').filter(|string| string.starts_with('"'));
        if behaviour == MUST_AGREE
            && let Some(value) = string.map(str::to_owned).or(number.map(|number| number.to_string()))
        {
            self.summary.target.push((key.to_owned(), value));
        }
        self.module.flags.push(Flag { node, behaviour, key: key.to_owned(), number });
    }

    pub(super) fn add_compile_unit(&mut self, index: FragmentIndex) {
        let node = self.outline.node(index);
        let mut listed = Vec::new();
        for (label, value) in node.fields().filter(|(label, _)| *label != b"file" && *label != b"globals") {
            let Some(tuple) = self.outline.find(value) else { continue };
            if !known::is_list_of_compile_unit(label) {
                self.note_unknown(format!("the field '{}' in a compile unit", text(label)));
            }
            for item in self.outline.operands(self.outline.node(tuple)) {
                // A debugger looks for the last two only in the compile unit of the function that it is in.
                let place = match label {
                    b"imports" if !self.is_programs_import(item) => continue,
                    b"imports" | b"macros" => Place::WithCode,
                    _ => Place::AtHome,
                };
                listed.push(Listed { list: text(label).into_owned(), node: item, place });
            }
        }
        let has_types = node.has("emissionKind", "FullDebug");
        self.module.compile_units.push(CompileUnit { node: index, has_types, listed });
        self.copy(index, &node.with_fields(|label| !known::is_list_of_compile_unit(label)));
        self.finish_fragment(FragmentKind::CompileUnit, None);
    }

    /// Whether a `using` can change what a name means in the program's own functions. The standard headers have
    /// hundreds more, which are either in their own namespaces or for the C library's functions.
    fn is_programs_import(&self, import: FragmentIndex) -> bool {
        let outline = self.outline;
        let Some(entity) = outline.child(import, "entity") else { return false };
        let is_library_function = outline.node(entity).class == b"DISubprogram"
            && (outline.namespaces(entity).next().is_none() || outline.is_in_library(entity));
        !is_library_function && !outline.is_in_library(import) && outline.enclosing_function(import).is_none()
    }
}
