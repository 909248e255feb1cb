//! Tells the hook where layout put each section and symbol.

use super::Hook;
use crate::elf::Elf64;
use crate::layout::{FileLayout, Layout, ObjectLayout};
use crate::output_section_id::OutputSectionId;
use crate::platform::{ObjectFile as _, Symbol as _};
use crate::resolution::SectionSlot;
use hashbrown::HashMap;

pub struct PlacedSection<'data> {
    pub name: &'data [u8],
    pub address: u64,
    pub size: u64,
    pub alignment: u64,
    pub inputs: Vec<PlacedInput<'data>>,
}

pub struct PlacedInput<'data> {
    pub object: String,
    pub name: &'data [u8],
    pub address: u64,
    pub size: u64,
    pub alignment: u64,
    pub symbols: Vec<PlacedSymbol<'data>>,
}

pub struct PlacedSymbol<'data> {
    pub name: &'data [u8],
    pub address: u64,
    pub size: u64,
}

pub(super) fn tell(hook: &mut dyn Hook, layout: &Layout<Elf64>) {
    let mut inputs: HashMap<OutputSectionId, Vec<PlacedInput>> = HashMap::new();
    let mut collected = Vec::new();
    for file in layout.group_layouts.iter().flat_map(|group| &group.files) {
        if let FileLayout::Object(object) = file {
            let unloaded = (object.object.enumerate_sections())
                .filter(|(index, _)| matches!(object.sections[index.0], SectionSlot::Unloaded(_)));
            collected.extend(unloaded.filter_map(|(index, _)| {
                Some((object.input.to_string(), object.object.section_name(index).ok()?))
            }));
            for (output, input) in placed_inputs(object, layout).into_iter().flatten() {
                inputs.entry(output).or_default().push(input);
            }
        }
    }

    let outputs = &layout.output_sections;
    let mut sections: Vec<_> = (outputs.ids_with_info())
        .filter_map(|(id, _)| {
            let index = outputs.output_index_of_section(id)?;
            let record = layout.merged_section_layouts.get(id);
            let section = PlacedSection {
                name: outputs.name(id)?.0,
                address: record.mem_offset,
                size: record.mem_size,
                alignment: record.alignment.value(),
                inputs: inputs.remove(&id).unwrap_or_default(),
            };
            (!section.name.is_empty()).then_some((index, section))
        })
        .collect();
    sections.sort_by_key(|(index, _)| *index);
    let sections: Vec<_> = sections.into_iter().map(|(_, section)| section).collect();
    hook.placed(&sections, &collected);
}

/// Indexed like the object's sections.
fn placed_inputs<'data>(
    object: &ObjectLayout<'data, Elf64>,
    layout: &Layout<'data, Elf64>,
) -> Vec<Option<(OutputSectionId, PlacedInput<'data>)>> {
    let file = object.object;
    let mut inputs: Vec<_> = (file.enumerate_sections())
        .map(|(index, header)| {
            let (SectionSlot::Loaded(_) | SectionSlot::Sorted(_) | SectionSlot::LoadedDebugInfo(_)) =
                object.sections[index.0]
            else {
                return None;
            };
            let part = object.section_part_id(index, &layout.symbol_db.section_part_ids);
            let output = (layout.output_sections).primary_output_section(part.output_section_id::<Elf64>());
            let input = PlacedInput {
                object: object.input.to_string(),
                name: file.section_name(index).ok()?,
                address: object.section_resolutions[index.0].address()?,
                size: file.section_size(header).ok()?,
                alignment: file.section_alignment(header).ok()?,
                symbols: Vec::new(),
            };
            Some((output, input))
        })
        .collect();

    for (index, symbol) in file.enumerate_symbols() {
        if layout.symbol_db.is_canonical(object.symbol_id_range.input_to_id(index))
            && let Ok(name @ [_, ..]) = file.symbol_name(symbol)
            && let Ok(Some(section)) = file.symbol_section(symbol, index)
            && let Some((_, input)) = &mut inputs[section.0]
        {
            input.symbols.push(PlacedSymbol {
                name,
                address: input.address.wrapping_add(symbol.value()),
                size: symbol.size(),
            });
        }
    }
    inputs
}
