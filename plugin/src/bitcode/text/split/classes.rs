//! Decides which C++ classes a debugger can find by name.
//!
//! Classes are most of the debug information, and they lead to each other, so a unit that needs one would
//! have to parse and emit nearly all. But a debugger that meets a declaration looks for a definition of the same
//! name in the other compile units, as it must for what clang writes by default. So each class is described
//! once, and is only declared elsewhere. That is right only if no other class can have its name, which rules out
//! lambdas, classes inside functions, and templates that are instantiated for those.

use super::syntax::Outline;
use crate::bitcode::text::FragmentIndex;
use bstr::ByteSlice as _;
use hashbrown::HashMap;

const CLASS_TAGS: [&str; 3] = ["DW_TAG_structure_type", "DW_TAG_class_type", "DW_TAG_union_type"];
/// How clang writes a type that has no name, among a template's arguments.
const NAMELESS: [&str; 3] = ["(lambda", "(unnamed", "(anonymous"];

pub struct Classes<'a> {
    outline: &'a Outline<'a>,
    /// The answers of `has_unique_name` so far.
    answers: HashMap<FragmentIndex, bool>,
}

impl<'a> Classes<'a> {
    pub fn new(outline: &'a Outline<'a>) -> Self {
        Self { outline, answers: HashMap::new() }
    }

    pub fn can_be_found_by_name(&mut self, composite: FragmentIndex) -> bool {
        let node = self.outline.node(composite);
        CLASS_TAGS.iter().any(|tag| node.has("tag", tag))
            && node.field("identifier").is_some_and(|name| name.starts_with(b"\"_ZTS"))
            && self.has_unique_name(composite)
    }

    /// Of a type, or of anything that is part of a type's name. This recurses as deep as templates nest.
    fn has_unique_name(&mut self, index: FragmentIndex) -> bool {
        if let Some(&answer) = self.answers.get(&index) {
            return answer;
        }
        // A name has no cycle, unless the debug information is damaged.
        self.answers.insert(index, false);
        let answer = self
            .parts_of_name(index)
            .is_some_and(|parts| parts.into_iter().all(|part| self.has_unique_name(part)));
        self.answers.insert(index, answer);
        answer
    }

    /// `None` if the node itself keeps a name from being unique.
    fn parts_of_name(&self, index: FragmentIndex) -> Option<Vec<FragmentIndex>> {
        let node = self.outline.node(index);
        let is_class = node.class == b"DICompositeType" && !node.has("tag", "DW_TAG_array_type");
        let labels: &[&str] = match node.class {
            b"" => return Some(self.outline.operands(node).collect()),
            b"DISubprogram" | b"DILexicalBlock" | b"DILexicalBlockFile" => return None,
            _ if is_class => {
                let name = node.field("name")?;
                if NAMELESS.iter().any(|start| name.contains_str(start)) {
                    return None;
                }
                &["scope", "templateParams"]
            }
            _ => &["type", "types", "value", "baseType"],
        };
        Some(labels.iter().filter_map(|label| self.outline.child(index, label)).collect())
    }
}
