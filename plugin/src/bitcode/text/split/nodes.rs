//! Copies metadata nodes. Some are rewritten, to keep out of a definition's hash what changes with edits
//! elsewhere in the file, and out of its unit what the unit doesn't need.

use super::Splitter;
use super::known;
use super::syntax::{Node, items};
use crate::base::text::text;
use crate::bitcode::program::debug::DebugClass;
use crate::bitcode::program::summary::{Digest, FileId, digest_of};
use crate::bitcode::text::{FragmentIndex, FragmentKind, Hole};
use bstr::ByteSlice as _;

/// How either of AMD's forms starts the expression for the place of an LDS variable.
const LDS_ARGUMENT: &str = "(DIOpArg(0, ptr addrspace(3)), DIOpDeref(";

impl<'a> Splitter<'a> {
    pub(super) fn add_node(&mut self, index: FragmentIndex) {
        let whole = self.outline.entities[index as usize].text;
        let node = Node::new(whole);
        if !known::is_class(node.class) {
            self.note_unknown(format!("the metadata !{}", text(node.class)));
        }
        match node.class {
            b"DICompileUnit" => return self.add_compile_unit(index),
            b"DICompositeType" => return self.add_composite_type(index),
            b"DIFile" => self.copy_file(index, node),
            b"DILocation" => self.copy_location(index, whole),
            b"DIGlobalVariableExpression" | b"DILifetime" => self.copy_place_of_variable(index, whole),
            b"DIImportedEntity" if self.outline.enclosing_function(index).is_none() => {
                self.copy_import(index, node)
            }
            b"" if node.is_distinct => self.copy_distinct_tuple(index, node, whole),
            _ => self.copy(index, whole),
        }
        let is_type = node.class.ends_with(b"Type");
        self.finish_fragment(if is_type { FragmentKind::DebugType } else { FragmentKind::Metadata }, None);
    }

    /// A `using` goes with all its file's code, so it must not change as lines move or a function is edited. A
    /// debugger takes one with no line to hold in its whole scope, and needs only the name of a function.
    fn copy_import(&mut self, index: FragmentIndex, import: Node) {
        let entity = self.outline.child(index, "entity").map(|entity| self.outline.node(entity));
        let function = entity.filter(|entity| entity.class == b"DISubprogram");
        let mut text = import.with_fields(|label| match label {
            b"file" | b"line" => false,
            b"entity" => function.is_none(),
            _ => true,
        });
        if let Some(mut function) = function {
            function.is_distinct = false;
            let declaration = function.with_fields(|label| matches!(label, b"name" | b"scope"));
            let rest = b", type: !DISubroutineType(types: !{null}), spFlags: 0)";
            text.extend([b", entity: ", &declaration[..], rest].concat());
        }
        text.push(b')');
        self.copy(index, &text);
    }

    /// A file's checksum changes with any edit to it. DWARF has room only for an MD5.
    fn copy_file(&mut self, index: FragmentIndex, node: Node) {
        let bare = node.with_fields(|label| !label.starts_with(b"checksum"));
        self.copy(index, &bare);
        let digits = node.field("checksum").filter(|_| node.has("checksumkind", "CSK_MD5"));
        let md5 = digits.and_then(|digits| u128::from_str_radix(text(digits).trim_matches('"'), 16).ok());
        if let Some(md5) = md5 {
            let mut file = u128::from_le_bytes(digest_of(&bare)) as FileId;
            // A module that was linked from several can have two versions of one file.
            while self.summary.checksums.contains_key(&file) {
                file = file.wrapping_add(1);
            }
            self.summary.checksums.insert(file, md5.to_be_bytes());
            self.module.bytes.extend(b", checksumkind: CSK_MD5, checksum: \"");
            self.hole(Hole::Checksum(file));
            self.module.bytes.push(b'"');
        }
        self.module.bytes.push(b')');
    }

    /// Atom groups get their numbers from one counter for the whole file, but are only compared within a
    /// function. So each function's are numbered anew.
    fn copy_location(&mut self, index: FragmentIndex, whole: &'a [u8]) {
        let Some((before, rest)) = whole.split_once_str(", atomGroup: ") else {
            return self.copy(index, whole);
        };
        let (old, after) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let numbers = self.atom_groups.entry(self.functions[index as usize]).or_default();
        let next = numbers.len() + 1;
        let new = *numbers.entry(old).or_insert(next);
        self.copy(index, before);
        self.module.bytes.extend(format!(", atomGroup: {new}").bytes());
        self.copy(index, after);
    }

    fn copy_place_of_variable(&mut self, index: FragmentIndex, whole: &[u8]) {
        let Some((_, rest)) = whole.split_once_str(LDS_ARGUMENT) else { return self.copy(index, whole) };
        let value_type = items(rest).next().unwrap_or_default();
        let after = rest.get(value_type.len() + ")".len()..).unwrap_or_default();
        self.copy(index, &whole[..whole.len() - after.len()]);
        self.hole(Hole::LdsOffset);
        self.copy(index, after);
    }

    /// An alias scope, or the domain of some, names itself first. Its last operand is only a label, which holds
    /// the name of a function.
    fn copy_distinct_tuple(&mut self, index: FragmentIndex, node: Node, whole: &[u8]) {
        let is_scope = node.items().next() == Some(self.outline.entities[index as usize].name);
        match node.items().last().filter(|last| is_scope && last.starts_with(b"!\"")) {
            Some(label) => {
                self.copy(index, &whole[..whole.len() - ", }".len() - label.len()]);
                self.module.bytes.push(b'}');
            }
            None => self.copy(index, whole),
        }
    }

    fn add_composite_type(&mut self, index: FragmentIndex) {
        let node = self.outline.node(index);
        let odr_name = node.field("identifier").map(digest_of);
        let is_definition = !node.field("flags").is_some_and(|flags| flags.contains_str("DIFlagFwdDecl"));
        if let Some(odr_name) = odr_name.filter(|_| self.classes.can_be_found_by_name(index)) {
            self.copy_as_declaration(index, node);
            if is_definition {
                self.class_definitions.push((index, odr_name));
            }
            return self.finish_fragment(FragmentKind::ClassDeclaration, Some(odr_name));
        }

        self.copy(index, self.outline.entities[index as usize].text);
        // A type that is declared inside a function belongs to its own file's copy of that function.
        let is_shared = |_: &Digest| is_definition && self.outline.enclosing_function(index).is_none();
        self.finish_fragment(FragmentKind::DebugType, odr_name.filter(is_shared));
    }

    /// LLVM needs the size to split a variable up.
    fn copy_as_declaration(&mut self, index: FragmentIndex, mut class: Node) {
        // Under `-gsimple-template-names`, a debugger completes the name from the parameters.
        let is_name_complete = class.field("name").is_some_and(|name| name.contains(&b'<'));
        class.is_distinct = false;
        let fields = class.with_fields(|label| match label {
            b"tag" | b"name" | b"scope" | b"size" | b"identifier" => true,
            b"templateParams" => !is_name_complete,
            _ => false,
        });
        self.copy(index, &fields);
        self.module.bytes.extend(b", flags: DIFlagFwdDecl)");
    }

    pub(super) fn add_class_definitions(&mut self) {
        for (declaration, name) in std::mem::take(&mut self.class_definitions) {
            self.module.classes.push(self.module.fragments.len() as FragmentIndex);
            self.summary.debug.classes.push(DebugClass { name, hash: Digest::default() });
            self.copy(declaration, self.outline.entities[declaration as usize].text);
            self.finish_fragment(FragmentKind::DebugType, Some(name));
        }
    }
}
