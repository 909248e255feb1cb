//! Finds the types whose names depend on where a debugger is, so that a unit can be given those that its code
//! doesn't lead to.
//!
//! These are a function's own enumerations and the types that it casts to, which clang lists with the whole
//! file's, and the enumerations, typedefs and C structures outside any class, which another file may define in
//! another way.

use super::Splitter;
use super::syntax::{Node, Outline};
use crate::bitcode::program::debug::ScopedType;
use crate::bitcode::program::summary::{Digest, digest};
use crate::bitcode::text::FragmentIndex;
use crate::bitcode::text::hash::LocalsByFunction;
use bstr::ByteSlice as _;

/// A type is looked through only this far, since damaged debug information can have a cycle.
const MOST_BASE_TYPES: usize = 32;

impl Splitter<'_> {
    pub(super) fn add_types(&mut self, locals: &mut LocalsByFunction) {
        let outline = self.outline;
        for position in 0..self.module.compile_units.len() {
            for item in std::mem::take(&mut self.module.compile_units[position].listed) {
                let is_type = matches!(item.list.as_str(), "enums" | "retainedTypes");
                let mut bases = with_base_types(outline, item.node).filter(|_| is_type);
                match bases.find_map(|base| outline.enclosing_function(base)) {
                    Some(function) => {
                        locals.entry(function).or_default().types.push(self.module.types.len() as u32);
                        self.module.types.push(item.node);
                        self.summary.debug.types.push(ScopedType::default());
                    }
                    None => self.module.compile_units[position].listed.push(item),
                }
            }
        }

        for (index, node) in outline.all_nodes() {
            if matches!(node.class, b"DIDerivedType" | b"DICompositeType")
                && let Some(scoped) = in_namespace(outline, index, node)
            {
                self.module.types.push(index);
                self.summary.debug.types.push(scoped);
            }
        }
    }
}

/// `None` for a type that has no name of its own in a namespace of the program's, or that the One Definition Rule
/// covers. That rule does not keep two enumerations from having an enumerator of one name.
fn in_namespace(outline: &Outline, index: FragmentIndex, node: Node) -> Option<ScopedType> {
    let name = node.field("name");
    let flags = node.field("flags").unwrap_or_default();
    let is_enumeration = node.has("tag", "DW_TAG_enumeration_type");
    let is_c_structure = node.class == b"DICompositeType" && node.field("identifier").is_none();
    let has_plain_name = name.is_some_and(|name| !name.contains(&b'<'));
    let may_differ =
        is_enumeration || has_plain_name && (is_c_structure || node.has("tag", "DW_TAG_typedef"));
    if !may_differ || flags.contains_str("DIFlagFwdDecl") || outline.is_in_library(index) {
        return None;
    }
    let is_namespace =
        |scope| matches!(outline.node(scope).class, b"DINamespace" | b"DIFile" | b"DICompileUnit");
    // An anonymous namespace can have many large classes, of which a unit gets only those that it leads to.
    let goes_with_code = outline.is_in_anonymous_namespace(index);
    if !outline.scopes(index).all(is_namespace) || goes_with_code && !is_enumeration {
        return None;
    }

    let mut names = Vec::from_iter(name);
    if is_enumeration && !flags.contains_str("DIFlagEnumClass") {
        names.extend(elements(outline, index).filter_map(|enumerator| enumerator.field("name")));
    }
    Some(ScopedType {
        hash: Digest::default(),
        names: names.into_iter().map(|name| outline.qualified_name(name, index)).collect(),
        meaning: meaning(outline, index),
        goes_with_code,
    })
}

fn with_base_types(outline: &Outline, index: FragmentIndex) -> impl Iterator<Item = FragmentIndex> {
    std::iter::successors(Some(index), |&derived| outline.child(derived, "baseType")).take(MOST_BASE_TYPES)
}

fn elements<'a>(outline: &'a Outline<'a>, composite: FragmentIndex) -> impl Iterator<Item = Node<'a>> {
    let tuple = outline.child(composite, "elements").map(|tuple| outline.node(tuple)).unwrap_or_default();
    outline.operands(tuple).map(|element| outline.node(element))
}

/// Leaves out files and lines, since two files can reach one header by different paths.
fn meaning(outline: &Outline, index: FragmentIndex) -> Digest {
    let mut hasher = blake3::Hasher::new();
    for base in with_base_types(outline, index) {
        if let Some(odr_name) = outline.node(base).field("identifier") {
            hasher.update(odr_name);
            break;
        }
        for node in std::iter::once(outline.node(base)).chain(elements(outline, base)) {
            for (label, value) in node.fields().filter(|(_, value)| !value.starts_with(b"!")) {
                if matches!(label, b"tag" | b"name" | b"size" | b"offset" | b"value" | b"count") {
                    hasher.update(label).update(value);
                }
            }
        }
    }
    digest(&hasher)
}
