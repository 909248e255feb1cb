//! Finds an object's compile units, and which names and code belong to each, for `--gdb-index`.
//!
//! An object from LTO or from `-r` has many compile units, whose functions take turns in one section. Only
//! relocations say which is whose: a set of names has one that points at its compile unit, a compile unit has one
//! that points at its line table, and each run of code in a line table starts with one that points at the code.

use crate::elf::{ElfClass, File};
use crate::error::Result;
use crate::gdb_index::parse_cu_boundaries;
use crate::platform::ObjectFile as _;
use crate::resolution::SectionSlot;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object as _, ObjectSection as _, ObjectSymbol as _};
use object::{RelocationTarget, SectionFlags, SectionIndex, SectionKind};
use std::collections::BTreeMap;
use std::ops::Range;

/// A section's index, and an offset in it.
type Place = (usize, u64);

pub(crate) struct CompileUnits<'data> {
    elf: ElfFile64<'data, LittleEndian>,
    /// Where each is, among the bytes that the object adds to the output's `.debug_info`.
    pub(crate) extents: Vec<Range<u64>>,
    /// The number of those bytes, with the type units.
    pub(crate) size: u64,
    /// The position of the compile unit that starts at each place.
    starts: BTreeMap<Place, u32>,
}

pub(crate) struct CodeRange {
    pub(crate) section: usize,
    pub(crate) offsets: Range<u64>,
    /// A position among the object's compile units.
    pub(crate) compile_unit: u32,
}

/// What goes with the last place that is in the same section, and not after this one.
fn at_or_before(map: &BTreeMap<Place, u32>, (section, offset): Place) -> Option<u32> {
    map.range((section, 0)..=(section, offset)).next_back().map(|(_, position)| *position)
}

impl<'data> CompileUnits<'data> {
    pub(crate) fn find<C: ElfClass>(file: &File<'data, C>, slots: &[SectionSlot]) -> Result<Self> {
        let elf = ElfFile64::parse(file.data)?;
        let mut extents = Vec::new();
        let mut starts = BTreeMap::new();
        let mut size = 0;
        for section in elf.sections().filter(|section| section.name() == Ok(".debug_info")) {
            if !matches!(slots[section.index().0], SectionSlot::LoadedDebugInfo(_)) {
                continue;
            }
            let contents = file.section_data_cow(file.section(section.index())?)?;
            // Each type unit is in a group of its own.
            let is_type_unit = matches!(section.flags(),
                SectionFlags::Elf { sh_flags, .. } if sh_flags.contains(object::elf::SHF_GROUP));
            for unit in parse_cu_boundaries(&contents)?.iter().filter(|_| !is_type_unit) {
                starts.insert((section.index().0, unit.offset), extents.len() as u32);
                extents.push(size + unit.offset..size + unit.offset + unit.length);
            }
            size += contents.len() as u64;
        }
        Ok(Self { elf, extents, size, starts })
    }

    /// For each relocation in a section: its own place, and the place at which it points.
    fn pointers(&self, section: SectionIndex) -> Result<Vec<(Place, Place)>> {
        let mut pointers = Vec::new();
        for (offset, relocation) in self.elf.section_by_index(section)?.relocations() {
            let RelocationTarget::Symbol(symbol) = relocation.target() else { continue };
            let symbol = self.elf.symbol_by_index(symbol)?;
            if let Some(target) = symbol.section_index() {
                let target = (target.0, symbol.address().wrapping_add_signed(relocation.addend()));
                pointers.push(((section.0, offset), target));
            }
        }
        Ok(pointers)
    }

    fn pointers_in(&self, name: &str) -> Result<Vec<(Place, Place)>> {
        let mut pointers = Vec::new();
        for section in self.elf.sections().filter(|section| section.name() == Ok(name)) {
            pointers.extend(self.pointers(section.index())?);
        }
        Ok(pointers)
    }

    /// The compile unit of each set of names in a section such as `.debug_gnu_pubnames`.
    pub(crate) fn of_name_sets(&self, section: SectionIndex) -> Result<Vec<Option<u32>>> {
        let mut pointers = self.pointers(section)?;
        pointers.sort_unstable();
        Ok(pointers.iter().map(|(_, target)| self.starts.get(target).copied()).collect())
    }

    /// Each range goes on to the next one, or to the end of its section.
    pub(crate) fn code_ranges(&self, slots: &[SectionSlot]) -> Result<Vec<CodeRange>> {
        let is_named = |section, name| {
            self.elf.section_by_index(SectionIndex(section)).is_ok_and(|section| section.name() == Ok(name))
        };
        let mut line_tables = BTreeMap::new();
        for (place, target) in self.pointers_in(".debug_info")? {
            if let Some(unit) =
                at_or_before(&self.starts, place).filter(|_| is_named(target.0, ".debug_line"))
            {
                line_tables.insert(target, unit);
            }
        }
        let mut starts_of_code = BTreeMap::new();
        for (place, target) in self.pointers_in(".debug_line")? {
            starts_of_code.extend(at_or_before(&line_tables, place).map(|unit| (target, unit)));
        }

        let mut ranges = Vec::<CodeRange>::new();
        for ((index, start), compile_unit) in starts_of_code {
            let section = self.elf.section_by_index(SectionIndex(index))?;
            if section.kind() != SectionKind::Text || !matches!(slots[index], SectionSlot::Loaded(_)) {
                continue;
            }
            if let Some(previous) = ranges.last_mut().filter(|previous| previous.section == index) {
                previous.offsets.end = start;
            }
            ranges.push(CodeRange { section: index, offsets: start..section.size(), compile_unit });
        }
        Ok(ranges)
    }
}
