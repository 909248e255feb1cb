//! Turns the analysis into edits to wild's symbols and sections.

mod kernel;

use crate::analysis::definitions::VariableKind;
use crate::analysis::objects::Objects;
use crate::analysis::program::Program;
use crate::analysis::summary::Summary;
use crate::analysis::{Analysis, merged_note, undefined};
use crate::base::error::Result;
use crate::base::ids::{IdVec, ObjectId, SectionId, SymbolRef};
use crate::base::options::{LdsLayout, OutputKind};
use crate::base::phase;
use crate::elf::descriptor;
use crate::elf::pieces::Pieces;
use crate::elf::relocation::RelocationExt as _;
use crate::elf::symbol::SymbolExt as _;
use crate::model::{KernelId, Node};
use hashbrown::HashMap;
use libwild::hook::{Edits, ObjectEdits, Relocation, SectionEdit, SymbolEdit};
use object::{LittleEndian as LE, elf};
use rayon::prelude::*;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

/// The metadata entries that an object contributes.
struct Entries<'data> {
    count: u32,
    encoded: Vec<&'data [u8]>,
}

pub fn make<'data>(analysis: &Analysis<'_, 'data>) -> Result<Edits<'data>> {
    let program = analysis.graph.program;
    let objects = program.objects;
    // Only dynamic LDS needs this.
    let kernel_at = LazyLock::new(|| {
        let roots = analysis.graph.object_linked.with_ids();
        roots.filter_map(|(kernel, root)| Some(((*root)?, kernel))).collect::<HashMap<_, _>>()
    });
    // The merged note takes the place of the first.
    let first_note = objects.summaries.ids().find_map(|object| {
        let (section, other_notes) = note_sections(objects, object).next()?;
        Some((object, *section, other_notes))
    });
    let (edits, entries): (Vec<_>, Vec<_>) = {
        phase!("Patch descriptors and metadata");
        let edit = |object: ObjectId, summary: &Summary<'data>| {
            let mut editor = Editor {
                analysis,
                program,
                objects,
                object,
                summary,
                edits: ObjectEdits::default(),
                relocations: BTreeMap::new(),
            };
            editor.give_variables_values();
            editor.discard_sections();
            editor.retain_sections();
            editor.patch_descriptors();
            editor.move_dynamic_lds(|node| kernel_at.get(&node).copied());
            editor.hand_over_relocations();
            editor.discard_metadata(first_note.map(|(object, section, _)| (object, section)));
            let entries = editor.write_entries();
            (editor.edits, entries)
        };
        objects.summaries.par_with_ids().map(|(object, summary)| edit(object, summary)).unzip()
    };

    phase!("Merge notes");
    let mut edits = IdVec::from(edits);
    let count = entries.iter().map(|of_object| of_object.count).sum();
    let mut merged =
        merged_note::wrap(objects, count, entries.iter().flat_map(|of_object| &of_object.encoded).copied())?;
    entries.into_par_iter().for_each(drop);
    if let Some((object, section, other_notes)) = first_note {
        merged.extend(other_notes);
        edits[object].sections.push((section, SectionEdit::Contents(merged)));
    }
    for name in undefined::weak_only(program) {
        edits[name.object].symbols.push((name.index, SymbolEdit::Null));
    }
    align_commons(program, &mut edits);
    Ok(Edits { header: objects.target.header, objects: edits })
}

struct Editor<'a, 'data> {
    analysis: &'a Analysis<'a, 'data>,
    program: &'a Program<'a, 'data>,
    objects: &'a Objects<'a, 'data>,
    object: ObjectId,
    summary: &'a Summary<'data>,
    edits: ObjectEdits<'data>,
    /// Copies of the tables in which some addend has changed.
    relocations: BTreeMap<SectionId, Vec<Relocation>>,
}

impl<'data> Editor<'_, 'data> {
    fn give_variables_values(&mut self) {
        let definitions = &self.program.definitions;
        let layout = &self.analysis.layout;
        let hidden = self.objects.options.kind == OutputKind::Shared;
        for id in definitions.variable_ids.of(self.object) {
            let variable = &definitions.variables[id];
            let value = layout.value(id, variable.kind);
            match self.objects.link.winner(variable.symbol).filter(|winner| *winner != variable.symbol) {
                None => {
                    let size = if variable.kind == VariableKind::Lds { variable.size } else { 0 };
                    self.edits
                        .symbols
                        .push((variable.symbol.index, SymbolEdit::Absolute { value, size, hidden }));
                }
                Some(namesake) => self.separate(variable.symbol, value, namesake),
            }
        }
    }

    /// Wild resolves a file-local variable to another file's of the same name. The addends make up for that.
    fn separate(&mut self, own: SymbolRef, value: u64, namesake: SymbolRef) {
        let definitions = &self.program.definitions;
        let mut candidates = definitions.variable_ids.of(namesake.object);
        let other = candidates.find(|&id| definitions.variables[id].symbol == namesake);
        let distance =
            value.wrapping_sub(other.map_or(0, |id| self.analysis.layout.value(id, VariableKind::Lds)));
        for (section, relocations) in &self.summary.file.relocations {
            for (position, relocation) in relocations.iter().enumerate() {
                if relocation.symbol() == own.index {
                    self.add_to_addend(*section, position, distance);
                }
            }
        }
    }

    fn add_to_addend(&mut self, section: SectionId, position: usize, distance: u64) {
        let table = self
            .relocations
            .entry(section)
            .or_insert_with(|| self.summary.file.relocations_of(section).to_vec());
        let addend = table[position].addend().wrapping_add_unsigned(distance);
        table[position].r_addend.set(LE, addend);
    }

    /// Wild knows the linker's own sections by name, and not all of them.
    fn discard_sections(&mut self) {
        for &section in &self.objects.dropped[self.object] {
            self.edits.sections.push((section, SectionEdit::Discard));
        }
        for &section in &self.summary.linker_sections {
            if !self.objects.link.is_discarded(self.object, section) {
                self.edits.sections.push((section, SectionEdit::Discard));
            }
        }
    }

    /// Takes the metadata out of each section but that of the merged note. Notes of other kinds stay.
    fn discard_metadata(&mut self, merged: Option<(ObjectId, SectionId)>) {
        for (section, other_notes) in note_sections(self.objects, self.object) {
            if Some((self.object, *section)) == merged {
                continue;
            }
            let edit = if other_notes.is_empty() {
                SectionEdit::Discard
            } else {
                SectionEdit::Contents(other_notes.clone())
            };
            self.edits.sections.push((*section, edit));
        }
    }

    /// Keeps what `--gc-sections` must not remove, and wild would.
    fn retain_sections(&mut self) {
        if !self.objects.options.wild.gc_sections {
            return;
        }
        let is_retained_unit = self.objects.unit(self.object).is_some_and(|unit| unit.is_retained);
        let file = &self.summary.file;
        for (section, header) in file.all_sections() {
            let is_kept = if file.has_flag(section, elf::SHF_ALLOC) {
                is_retained_unit
            } else {
                // As in ld.lld, a section that is not loaded stays, such as a coverage mapping. Wild sees to
                // the debug information itself, and doesn't let that keep code alive.
                header.sh_type.get(LE) == elf::SHT_PROGBITS
                    && !file.contents(section).is_empty()
                    && !file.has_flag(section, elf::SHF_LINK_ORDER)
                    && !self.summary.linker_sections.contains(&section)
            };
            if is_kept && self.objects.is_linked(self.object, section) {
                self.edits.sections.push((section, SectionEdit::Keep));
            }
        }
    }

    fn patch_descriptors(&mut self) {
        let program = self.program;
        let objects = self.objects;
        let kernels: Vec<KernelId> = program.definitions.kernel_ids.of(self.object).collect();
        let place = |id: KernelId| program.kernel(id).symbol(objects).address;
        for in_section in kernels.chunk_by(|&first, &second| place(first).section == place(second).section) {
            let section = place(in_section[0]).section;
            let contents = self.summary.file.contents(section);
            let mut pieces = Pieces::default();
            let mut done = 0;
            for &id in in_section {
                let offset = place(id).offset as usize;
                // One descriptor can have two names.
                if offset >= done {
                    let incoming = program.kernel(id).descriptor(objects);
                    let patched =
                        kernel::patch_descriptor(incoming, &self.analysis.resources[id], &objects.target);
                    pieces.copy(&contents[done..offset]);
                    pieces.new.extend(patched.0);
                    done = offset + descriptor::SIZE;
                }
                self.export_descriptor(id);
            }
            pieces.copy(&contents[done..]);
            // The note lists every kernel, so none may be collected.
            self.edits.sections.push((section, SectionEdit::Keep));
            self.edits
                .sections
                .push((section, SectionEdit::Contents(pieces.finish(|bytes| objects.link.keep(bytes)))));
        }
    }

    /// The loader finds a kernel by its descriptor, which a version script rarely lists.
    fn export_descriptor(&mut self, id: KernelId) {
        let link = self.objects.link;
        let kernel = self.program.kernel(id);
        let symbol = SymbolRef { object: self.object, index: kernel.symbol(self.objects).symbol };
        if link.is_made_local(symbol) && kernel.code_symbol.is_some_and(|code| link.is_exported(code)) {
            self.edits.symbols.push((symbol.index, SymbolEdit::Export));
        }
    }

    /// Moves each use of dynamic LDS in a kernel's own body to that kernel's base.
    fn move_dynamic_lds(&mut self, kernel_at: impl Fn(Node) -> Option<KernelId>) {
        if self.objects.options.lds_layout != LdsLayout::Packed {
            return;
        }
        let layout = &self.analysis.layout;
        for &(mention, user, variable) in &self.program.references[self.object].dynamic_uses {
            let Some(kernel) = kernel_at(user) else { continue };
            let distance = layout.lds_bytes(kernel).wrapping_sub(layout.value(variable, VariableKind::Lds));
            if distance != 0 && layout.is_own_dynamic(kernel, variable) {
                self.add_to_addend(mention.section, mention.position as usize, distance);
            }
        }
    }

    /// Gives wild the changed tables, and those in forms that it can't read itself.
    fn hand_over_relocations(&mut self) {
        for (section, table) in &self.summary.file.relocations {
            if let Cow::Owned(converted) = table {
                self.relocations.entry(*section).or_insert_with(|| converted.clone());
            }
        }
        for (section, table) in std::mem::take(&mut self.relocations) {
            self.edits.sections.push((section, SectionEdit::Relocations(table)));
        }
    }

    fn write_entries(&self) -> Entries<'data> {
        let mut pieces = Pieces::default();
        let mut count = 0;
        for (position, entry) in (0..).zip(&self.summary.metadata.entries) {
            if let Some(id) = self.program.kernel_of_entry(self.object, position) {
                entry.write(
                    &kernel::metadata(entry, &self.analysis.resources[id], &self.objects.target),
                    &mut pieces,
                );
                count += 1;
            }
        }
        Entries { count, encoded: pieces.finish(|bytes| self.objects.link.keep(bytes)) }
    }
}

/// An object's linked sections that have metadata, each with its notes of other kinds.
fn note_sections<'a, 'data>(
    objects: &'a Objects<'_, 'data>,
    object: ObjectId,
) -> impl Iterator<Item = &'a (SectionId, Vec<&'data [u8]>)> {
    let sections = &objects.summaries[object].metadata.sections;
    sections.iter().filter(move |(section, _)| objects.is_linked(object, *section))
}

/// Wild takes a common symbol's alignment from the largest declaration only.
fn align_commons(program: &Program, edits: &mut IdVec<ObjectId, ObjectEdits>) {
    let link = program.objects.link;
    let mut alignments = BTreeMap::new();
    for (object, found) in program.references.with_ids() {
        for &(winner, index) in
            found.larger_declarations.iter().filter(|(winner, _)| link.symbol(*winner).is_common())
        {
            let alignment = alignments.entry(winner).or_insert(link.symbol(winner).value());
            *alignment = link.symbol(SymbolRef { object, index }).value().max(*alignment);
        }
    }
    for (winner, alignment) in alignments {
        edits[winner.object].symbols.push((winner.index, SymbolEdit::Align(alignment)));
    }
}
