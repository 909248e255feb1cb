//! Turns the pass's conclusions into edits to wild's symbols and sections.

use super::directory::VariableKind;
use super::memory::Memory;
use super::program::{KernelId, Program};
use super::resources::Resources;
use super::{merged_note, phase, undefined};
use crate::elf::descriptor;
use crate::elf::metadata::Entry;
use crate::elf::pieces::Pieces;
use crate::elf::relocation::{self, RelocationExt as _};
use crate::elf::symbol::SymbolExt as _;
use crate::error::Result;
use crate::model::place::LdsLayout;
use crate::options::OutputKind;
use libwild::hook::{Edits, ObjectEdits, SectionEdit, SymbolEdit};
use libwild::prefetch::prefetch;
use object::{LittleEndian as LE, elf};
use rayon::prelude::*;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

pub fn make<'data>(
    program: &Program<'_, 'data>,
    memory: &Memory,
    resources: &[Resources],
) -> Result<Edits<'data>> {
    let inputs = program.inputs;
    let (mut objects, entries): (Vec<_>, Vec<_>) = {
        phase!("Patch descriptors and metadata");
        (0..inputs.link.object_count())
            .into_par_iter()
            .map(|object| {
                let mut editor = Editor { program, memory, resources, object, edits: ObjectEdits::default() };
                editor.prefetch();
                editor.give_variables_values();
                editor.discard_sections();
                editor.patch_descriptors();
                editor.rewrite_relocations();
                let entries = editor.write_entries();
                (editor.edits, entries)
            })
            .unzip()
    };

    phase!("Merge notes (serial)");
    replace_notes(program, &entries, &mut objects)?;
    for (name, _) in undefined::weak_only(program).into_iter().filter(|(_, is_weak)| *is_weak) {
        objects[name.object as usize].symbols.push((name.index, SymbolEdit::Null));
    }
    align_commons(program, &mut objects);
    Ok(Edits { header: inputs.target.header, objects })
}

struct Editor<'a, 'data> {
    program: &'a Program<'a, 'data>,
    memory: &'a Memory<'a>,
    resources: &'a [Resources],
    object: u32,
    edits: ObjectEdits<'data>,
}

impl<'data> Editor<'_, 'data> {
    /// This object's share of ids that are numbered in input order.
    fn own(&self, firsts: &[u32]) -> Range<u32> {
        firsts[self.object as usize]..firsts[self.object as usize + 1]
    }

    fn prefetch(&self) {
        let (file, kernels) =
            (self.program.inputs.file(self.object), &self.program.directory.kernels[self.object as usize]);
        prefetch(file.sections);
        prefetch(file.symbols);
        prefetch(&*kernels.list);
        prefetch(&*kernels.metadata.entries);
        kernels.metadata.entries.iter().for_each(Entry::prefetch);
    }

    fn give_variables_values(&mut self) {
        let directory = &self.program.directory;
        let hidden = self.program.inputs.options.kind == OutputKind::Shared;
        for id in self.own(&directory.first_variable) {
            let variable = &directory.variables[id as usize];
            let size = if variable.kind == VariableKind::Lds { variable.size } else { 0 };
            let value = self.memory.value(id, variable.kind);
            self.edits.symbols.push((variable.symbol.index, SymbolEdit::Absolute { value, size, hidden }));
        }
    }

    fn discard_sections(&mut self) {
        let inputs = self.program.inputs;
        // Wild knows the linker's own sections by name, and not all of them.
        let is_for_linker = |section: u32| {
            let header = &inputs.file(self.object).sections[section as usize];
            relocation::is_relocation_section(header)
                || matches!(header.sh_type.get(LE), elf::SHT_GROUP | elf::SHT_SYMTAB | elf::SHT_STRTAB)
        };
        let file = inputs.file(self.object);
        let leftovers = (0..file.sections.len() as u32).filter(|&it| {
            !inputs.link.is_discarded(self.object, it)
                && (is_for_linker(it) || file.record_sections.contains(&it))
        });
        let discarded = inputs.dropped[self.object as usize].iter().copied().chain(leftovers);
        self.edits.sections.extend(discarded.map(|section| (section, SectionEdit::Discard)));
    }

    fn patch_descriptors(&mut self) {
        let (program, inputs) = (self.program, self.program.inputs);
        let kernels: Vec<KernelId> = self.own(&program.directory.first_kernel).collect();
        let place = |id: KernelId| program.kernel(id).descriptor_address;
        for in_section in kernels.chunk_by(|&a, &b| place(a).section == place(b).section) {
            let section = place(in_section[0]).section;
            let contents = inputs.file(self.object).contents(section);
            let (mut pieces, mut done) = (Pieces::default(), 0);
            for &id in in_section {
                let (kernel, offset) = (program.kernel(id), place(id).offset as usize);
                // Two names for one descriptor.
                if offset >= done {
                    pieces.copy(&contents[done..offset]);
                    pieces
                        .new
                        .extend(self.resources[id as usize].patch(kernel.descriptor(), &inputs.target).0);
                    done = offset + descriptor::SIZE;
                }
                // The loader finds a kernel by its descriptor, which a version script rarely lists.
                if kernel.code.is_some_and(|(code, _)| inputs.link.is_exported(code))
                    && !inputs.link.is_exported(kernel.descriptor_symbol)
                {
                    self.edits.symbols.push((kernel.descriptor_symbol.index, SymbolEdit::Export));
                }
            }
            pieces.copy(&contents[done..]);
            // The note lists every kernel, so none may be collected.
            let pieces = pieces.finish(|bytes| inputs.link.keep(bytes));
            self.edits
                .sections
                .extend([(section, SectionEdit::Keep), (section, SectionEdit::Contents(pieces))]);
        }
    }

    /// Hands wild the relocations that it can't read itself, and moves each use of dynamic LDS in a
    /// kernel's own body to that kernel's base.
    fn rewrite_relocations(&mut self) {
        let (program, file) = (self.program, self.program.inputs.file(self.object));
        let converted = file.relocations.iter().filter(|(_, it)| matches!(it, Cow::Owned(_)));
        let mut rewritten: BTreeMap<_, _> = converted.map(|(section, it)| (*section, it.to_vec())).collect();

        if program.inputs.options.lds_layout == LdsLayout::Packed {
            for using in &program.references[self.object as usize].dynamic_uses {
                let Some(kernel) = program.kernel_starting_at(using.function) else { continue };
                let shift = self
                    .memory
                    .lds_bytes(kernel)
                    .wrapping_sub(self.memory.value(using.variable, VariableKind::Lds));
                if shift != 0 && self.memory.is_own_dynamic(kernel, using.variable) {
                    let relocations = rewritten
                        .entry(using.section)
                        .or_insert_with(|| file.relocations_of(using.section).to_vec());
                    let relocation = &mut relocations[using.relocation as usize];
                    relocation.r_addend.set(LE, relocation.addend().wrapping_add_unsigned(shift));
                }
            }
        }
        self.edits
            .sections
            .extend(rewritten.into_iter().map(|(section, it)| (section, SectionEdit::Relocations(it))));
    }

    /// The number of metadata entries that this object contributes, and their encoding.
    fn write_entries(&self) -> (u32, Vec<&'data [u8]>) {
        let inputs = self.program.inputs;
        let (mut pieces, mut count) = (Pieces::default(), 0);
        for (position, entry) in
            (0..).zip(&self.program.directory.kernels[self.object as usize].metadata.entries)
        {
            if let Some(kernel) = self.program.kernel_of_entry(self.object, position) {
                entry.write(&self.resources[kernel as usize].metadata(&inputs.target), &mut pieces);
                count += 1;
            }
        }
        (count, pieces.finish(|bytes| inputs.link.keep(bytes)))
    }
}

/// The merged note takes the place of the first. Notes of other kinds stay where they are.
fn replace_notes<'data>(
    program: &Program<'_, 'data>,
    entries: &[(u32, Vec<&'data [u8]>)],
    objects: &mut [ObjectEdits<'data>],
) -> Result {
    let (inputs, kernels) = (program.inputs, &program.directory.kernels);
    let count = entries.iter().map(|(count, _)| count).sum();
    let mut merged =
        merged_note::wrap(inputs, kernels, count, entries.iter().flat_map(|(_, pieces)| pieces).copied())?;
    for (object, (kernels, edits)) in (0..).zip(kernels.iter().zip(objects)) {
        for (section, other_notes) in
            kernels.metadata.sections.iter().filter(|(section, _)| inputs.is_linked(object, *section))
        {
            let mut pieces = std::mem::take(&mut merged);
            pieces.extend(other_notes);
            edits.sections.push((
                *section,
                if pieces.is_empty() { SectionEdit::Discard } else { SectionEdit::Contents(pieces) },
            ));
        }
    }
    Ok(())
}

/// Wild takes a common symbol's alignment from the largest declaration only.
fn align_commons(program: &Program, objects: &mut [ObjectEdits]) {
    let mut alignments = BTreeMap::new();
    for (file, found) in program.inputs.files.iter().zip(&program.references) {
        for &(winner, index) in
            found.declarations.iter().filter(|(winner, _)| program.inputs.link.symbol(*winner).is_common())
        {
            let alignment = alignments.entry(winner).or_insert(program.inputs.link.symbol(winner).value());
            *alignment = file.symbols[index as usize].value().max(*alignment);
        }
    }
    for (winner, alignment) in alignments {
        objects[winner.object as usize].symbols.push((winner.index, SymbolEdit::Align(alignment)));
    }
}
