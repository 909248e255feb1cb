//! The options that wild itself acts on, as types. Wild's own command line parser is not used.

use crate::alignment::Alignment;
use crate::args::elf::{BuildIdOption, CompressionKind, ElfArgs, ExcludeLibs};
use crate::args::{self, BSymbolicKind, CopyRelocations, CopyRelocationsDisabledReason, RelocationModel};

/// The names under which wild opens the two scripts that `Settings` holds.
pub(crate) const VERSION_SCRIPT: &str = "<the version scripts>";
pub(crate) const EXPORT_LIST: &str = "<the dynamic lists>";

/// Each field is named after ld.lld's option. The default is what ld.lld does without options.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub shared: bool,
    pub pie: bool,
    pub gc_sections: bool,
    pub strip_debug: bool,
    pub strip_all: bool,
    pub no_demangle: bool,
    pub no_undefined: bool,
    pub allow_shlib_undefined: bool,
    pub allow_multiple_definition: bool,
    /// The script's text.
    pub version_script: Option<Vec<u8>>,
    /// The text of a dynamic list: the symbols that can be interposed despite `symbolic`, and that an
    /// executable exports.
    pub export_list: Option<Vec<u8>>,
    pub export_dynamic: bool,
    pub exclude_libs: Vec<String>,
    pub symbolic: Symbolic,
    pub soname: Option<String>,
    pub rpath: Vec<String>,
    pub entry: Option<String>,
    pub undefined: Vec<String>,
    pub wrap: Vec<String>,
    /// Names and expressions.
    pub defsym: Vec<(String, String)>,
    pub section_start: Vec<(String, u64)>,
    pub hash_style: HashStyle,
    pub build_id: BuildId,
    pub compress_debug_sections: Option<Compression>,
    pub max_page_size: Option<u64>,
    pub norelro: bool,
    pub nocopyreloc: bool,
    pub execstack: bool,
    pub disable_new_dtags: bool,
    pub eh_frame_hdr: bool,
    pub gdb_index: bool,
    pub no_rosegment: bool,
}

/// Which definitions of a shared object cannot be interposed: the `-Bsymbolic` family.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Symbolic {
    #[default]
    None,
    All,
    Functions,
    NonWeak,
    NonWeakFunctions,
}

#[derive(Debug, Clone, Copy, Default)]
pub enum HashStyle {
    Gnu,
    Sysv,
    #[default]
    Both,
}

#[derive(Debug, Clone, Default)]
pub enum BuildId {
    #[default]
    None,
    /// This many zeros, which the embedder replaces with a hash of the output.
    Hash(usize),
    Uuid,
    Given(Vec<u8>),
}

#[derive(Debug, Clone, Copy)]
pub enum Compression {
    Zlib,
    Zstd,
}

impl Settings {
    pub(crate) fn to_args(&self) -> ElfArgs {
        let mut args = ElfArgs::default();
        args.arch = crate::arch::Architecture::Amdgpu;
        args.should_output_executable = !self.shared;
        if self.pie {
            args.common.relocation_model = RelocationModel::Relocatable;
        }
        if self.shared || self.nocopyreloc {
            let reason = if self.shared {
                CopyRelocationsDisabledReason::SharedObject
            } else {
                CopyRelocationsDisabledReason::Flag
            };
            args.copy_relocations = CopyRelocations::Disallowed(reason);
        }
        args.strip = match (self.strip_all, self.strip_debug) {
            (true, _) => args::elf::Strip::All,
            (false, true) => args::elf::Strip::Debug,
            (false, false) => args::elf::Strip::Nothing,
        };
        args.common.demangle = !self.no_demangle;
        args.discard_sframe = true;
        args.gc_sections = self.gc_sections;
        args.no_undefined = Some(self.no_undefined);
        args.allow_shlib_undefined = self.allow_shlib_undefined;
        args.allow_multiple_definitions = self.allow_multiple_definition;

        self.set_symbols(&mut args);
        self.set_layout(&mut args);
        args
    }

    fn set_symbols(&self, args: &mut ElfArgs) {
        args.version_script_path = self.version_script.as_ref().map(|_| VERSION_SCRIPT.into());
        args.export_list_path = self.export_list.as_ref().map(|_| EXPORT_LIST.into());
        args.export_all_dynamic_symbols = self.export_dynamic;
        args.exclude_libs = match self.exclude_libs.as_slice() {
            [] => ExcludeLibs::None,
            names if names.iter().any(|it| it == "ALL") => ExcludeLibs::All,
            names => ExcludeLibs::Some(names.iter().map(|it| it.as_str().into()).collect()),
        };
        args.b_symbolic = match self.symbolic {
            Symbolic::None => BSymbolicKind::None,
            Symbolic::All => BSymbolicKind::All,
            Symbolic::Functions => BSymbolicKind::Functions,
            Symbolic::NonWeak => BSymbolicKind::NonWeak,
            Symbolic::NonWeakFunctions => BSymbolicKind::NonWeakFunctions,
        };
        args.soname = self.soname.clone();
        args.rpath = (!self.rpath.is_empty()).then(|| self.rpath.join(":"));
        args.entry = self.entry.clone();
        args.undefined = self.undefined.clone();
        args.wrap = self.wrap.clone();
        args.defsym = self.defsym.clone();
    }

    fn set_layout(&self, args: &mut ElfArgs) {
        args.section_start =
            self.section_start.iter().map(|(name, address)| (name.clone().into_bytes(), *address)).collect();
        args.hash_style = match self.hash_style {
            HashStyle::Gnu => args::elf::HashStyle::Gnu,
            HashStyle::Sysv => args::elf::HashStyle::Sysv,
            HashStyle::Both => args::elf::HashStyle::Both,
        };
        args.build_id = match &self.build_id {
            BuildId::None => BuildIdOption::None,
            BuildId::Hash(length) => BuildIdOption::Hex(vec![0; *length]),
            BuildId::Uuid => BuildIdOption::Uuid,
            BuildId::Given(bytes) => BuildIdOption::Hex(bytes.clone()),
        };
        args.debug_compression_kind = self.compress_debug_sections.map(|kind| match kind {
            Compression::Zlib => CompressionKind::Zlib,
            Compression::Zstd => CompressionKind::Zstd,
        });
        args.max_page_size =
            self.max_page_size.map(|size| Alignment { exponent: size.trailing_zeros() as u8 });
        args.relro = !self.norelro;
        args.execstack = self.execstack;
        args.enable_new_dtags = !self.disable_new_dtags;
        args.should_write_eh_frame_hdr = self.eh_frame_hdr;
        args.gdb_index = self.gdb_index;
        args.rosegment = !self.no_rosegment;
    }
}
