//! AMDGPU, from a linker's point of view.
//!
//! Instructions take whole 32-bit literals, so a 64-bit value is built from a `_LO` and a `_HI`
//! relocation and nothing is ever relaxed or needs a thunk. There is no PLT and no TLS. The loader
//! patches only whole 64-bit words. The ELF header's flags and ABI version come from the inputs by
//! rules that belong to the hook, as do variables in LDS, which look like commons.

use crate::bail;
use crate::elf::{Class64, Elf64};
use crate::error::Result;
use crate::layout::Layout;
use crate::output_kind::OutputKind;
use crate::platform::{self, Platform};
use crate::relocation_types::{ABS64, Meaning, NONE, Part, RELATIVE64, describe};
use crate::value_flags::ValueFlags;
use linker_utils::elf::{
    AllowedRange, DynamicRelocationKind, RelocationKind, RelocationKindInfo, RelocationSize, SectionFlags,
};
use linker_utils::relaxation::{RelocationModifier, SectionRelaxDeltas};
use object::elf::{FileFlags, RelocationType};
use std::borrow::Cow;

pub(crate) struct ElfAmdgpu;

pub(crate) const SHN_AMDGPU_LDS: u16 = 0xff00;

impl platform::Arch for ElfAmdgpu {
    type Relaxation = NoRelaxation;
    type Platform = Elf64;

    fn arch_identifier() -> object::elf::Machine {
        object::elf::EM_AMDGPU
    }

    #[inline(always)]
    fn relocation_from_raw(r_type: RelocationType) -> Result<RelocationKindInfo> {
        let (kind, bytes, range) = match describe(r_type.0) {
            None if r_type.0 == NONE => (RelocationKind::None, 0, AllowedRange::no_check()),
            None => bail!("unsupported {}", Self::rel_type_to_string(r_type)),
            Some(it) => {
                let kind = match it.meaning {
                    Meaning::Absolute => RelocationKind::Absolute,
                    Meaning::Relative => RelocationKind::Relative,
                    Meaning::GotSlot => RelocationKind::GotRelative,
                };
                let half = 1i64 << (8 * it.bytes - 1);
                let range = match it.part {
                    _ if it.bytes == 8 => AllowedRange::no_check(),
                    Part::Low | Part::High => AllowedRange::no_check(),
                    // An absolute value can be signed or not.
                    _ if it.meaning == Meaning::Absolute => AllowedRange::new(-half, 2 * half),
                    Part::Whole | Part::Words => AllowedRange::new(-half, half),
                };
                (kind, it.bytes.into(), range)
            }
        };
        Ok(RelocationKindInfo {
            kind,
            size: RelocationSize::ByteSize(bytes),
            mask: None,
            range,
            alignment: 1,
            bias: 0,
            thunkable: false,
        })
    }

    #[inline(always)]
    fn encode_relocation_value(r_type: RelocationType, value: u64) -> u64 {
        match describe(r_type.0).map(|it| it.part) {
            Some(Part::High) => value >> 32,
            Some(Part::Words) => (value.cast_signed().wrapping_sub(4) / 4).cast_unsigned(),
            _ => value,
        }
    }

    #[inline(always)]
    fn relocation_obstacle(
        r_type: RelocationType,
        target: ValueFlags,
        is_writable: bool,
        output: OutputKind,
    ) -> Option<&'static str> {
        let loader_can_patch = r_type.0 == ABS64 && is_writable;
        match describe(r_type.0)?.meaning {
            Meaning::GotSlot => None,
            _ if loader_can_patch => None,
            _ if target.is_interposable() && output.needs_dynsym() => Some(
                "the symbol can be replaced at load time; recompile with -fPIC, give it hidden or \
                 protected visibility, or link with -Bsymbolic",
            ),
            Meaning::Absolute if target.is_address() && output.is_relocatable() => Some(
                "the address is known only at load time, and the loader patches only 64-bit \
                     words in writable data; recompile with -fPIC",
            ),
            _ => None,
        }
    }

    fn get_dynamic_relocation_type(relocation: DynamicRelocationKind) -> RelocationType {
        RelocationType(match relocation {
            DynamicRelocationKind::Relative => RELATIVE64,
            DynamicRelocationKind::Absolute | DynamicRelocationKind::GotEntry => ABS64,
            // The other kinds need TLS, a PLT or an ifunc.
            _ => NONE,
        })
    }

    fn rel_type_to_string(r_type: RelocationType) -> Cow<'static, str> {
        describe(r_type.0).map_or_else(|| format!("relocation type {}", r_type.0).into(), |it| it.name.into())
    }

    /// The hook sets the header's flags.
    fn merge_eflags(_: impl Iterator<Item = FileFlags>) -> Result<FileFlags> {
        Ok(FileFlags(0))
    }

    fn write_plt_entry(_: &mut [u8], _: u64, _: u64) -> Result {
        bail!("AMDGPU code objects have no PLT");
    }

    fn tp_offset_start(_: &Layout<Elf64>) -> u64 {
        0
    }

    fn get_property_class(_: u32) -> Option<crate::elf::PropertyClass> {
        None
    }

    fn high_part_relocations() -> &'static [RelocationType] {
        &[]
    }

    #[inline(always)]
    fn new_relaxation(
        _: RelocationType,
        _: &[u8],
        _: u64,
        _: ValueFlags,
        _: OutputKind,
        _: SectionFlags,
        _: bool,
        _: Option<&SectionRelaxDeltas>,
    ) -> Option<NoRelaxation> {
        None
    }

    fn get_source_info<'data>(
        object: &<Elf64 as Platform>::File<'data>,
        relocations: &<Elf64 as Platform>::RelocationSections,
        section: &<Elf64 as Platform>::SectionHeader,
        offset: u64,
    ) -> Result<platform::SourceInfo> {
        crate::dwarf_address_info::get_source_info::<Class64, Self>(object, relocations, section, offset)
    }
}

pub(crate) enum NoRelaxation {}

impl platform::Relaxation for NoRelaxation {
    fn apply(&self, _: &mut [u8], _: &mut u64, _: &mut i64) {}

    fn rel_info(&self) -> RelocationKindInfo {
        match *self {}
    }

    fn debug_kind(&self) -> impl std::fmt::Debug {}

    fn next_modifier(&self) -> RelocationModifier {
        match *self {}
    }

    fn is_mandatory(&self) -> bool {
        match *self {}
    }
}
