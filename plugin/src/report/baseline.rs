//! Reads the kernels to compare with, from an earlier JSON report or from any code object.

use super::{Kernel, SCHEMA_VERSION, figures};
use crate::analysis::resources::Resources;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::options::Options;
use crate::base::text::{check_encoding, without_byte_order_mark};
use crate::elf::descriptor::{Descriptor, SUFFIX};
use crate::elf::file::ObjectFile;
use crate::elf::metadata::Metadata;
use crate::elf::screen::is_for_other_machine;
use crate::elf::{Parsed, require, text};
use crate::gpu::Target;
use hashbrown::HashMap;
use object::read::elf::SectionHeader as _;
use object::{LittleEndian as LE, SymbolIndex, elf};
use serde::Deserialize;
use std::path::Path;

pub struct Baseline {
    pub kernels: Vec<Before>,
    /// The whole file, if it is a code object.
    pub code: Option<Vec<u8>>,
}

/// The fields of a report that a comparison uses. An earlier release or a code object lacks the optional ones.
#[derive(Deserialize)]
pub struct Before {
    pub name: String,
    pub demangled_name: String,
    pub object: Option<String>,
    pub waves_per_eu: u32,
    pub workgroup_size: u32,
    pub vgprs: u32,
    pub agprs: u32,
    pub sgprs: u32,
    pub vgpr_spills: Option<u32>,
    pub sgpr_spills: Option<u32>,
    pub lds_bytes: u64,
    pub lds_gap_bytes: Option<u64>,
    pub scratch_bytes: u64,
    pub dynamic_stack: bool,
    pub hidden_arguments: Option<Vec<String>>,
    declared_lds: Option<Vec<Sized>>,
    causes: Option<Causes>,
}

#[derive(Deserialize)]
struct Causes {
    lds_variables: Vec<Sized>,
    deepest_stack: Option<Chain>,
}

#[derive(Deserialize)]
struct Chain {
    functions: Vec<Sized>,
}

/// A variable, or a function with its frame.
#[derive(Deserialize)]
struct Sized {
    name: String,
    #[serde(alias = "frame_bytes")]
    size: u64,
}

#[derive(Deserialize)]
struct Document {
    target: String,
    kernels: Vec<Before>,
}

impl Before {
    /// The sizes of its LDS variables, by name, if the baseline says.
    pub fn variables(&self) -> Option<HashMap<&str, u64>> {
        let placed = self.causes.iter().flat_map(|it| &it.lds_variables);
        let all: HashMap<_, _> =
            placed.chain(self.declared_lds.iter().flatten()).map(|it| (&*it.name, it.size)).collect();
        (!all.is_empty() || self.lds_bytes == 0).then_some(all)
    }

    /// The frames on its deepest stack, by function, if the baseline says.
    pub fn frames(&self) -> Option<HashMap<&str, u64>> {
        let functions = self.causes.iter().flat_map(|it| &it.deepest_stack).flat_map(|it| &it.functions);
        let all: HashMap<_, _> = functions.map(|it| (&*it.name, it.size)).collect();
        (!all.is_empty() || self.scratch_bytes == 0).then_some(all)
    }
}

pub fn read(path: &Path, target: &Target, options: &Options) -> Result<Baseline> {
    let contents = std::fs::read(path).map_err(|cause| Error::io("read the baseline", path, cause))?;
    let is_code = contents.starts_with(&elf::ELFMAG);
    let document = if is_code { from_code_object(&contents, options) } else { from_json(&contents) };
    let Document { target: stated, kernels } = document.map_err(|problem| {
        let way_out = "give --kernel-baseline a code object, or what --kernel-report=FILE.json wrote";
        Error::new(
            ErrorKind::InvalidInput,
            format!("the baseline {} is unusable: {problem}; {way_out}", path.display()),
        )
    })?;
    if stated.split(':').next() != Some(target.name) {
        let message = format!(
            "the baseline {} is for {stated}, but this link is for {}; put {{gpu}} in its path to have one for each",
            path.display(),
            target.id()
        );
        return Err(Error::new(ErrorKind::IncompatibleInputs, message));
    }
    Ok(Baseline { kernels, code: is_code.then_some(contents) })
}

fn from_json(contents: &[u8]) -> Parsed<Document> {
    #[derive(Deserialize)]
    struct Version {
        schema_version: u32,
    }
    check_encoding(contents)?;
    let contents = without_byte_order_mark(contents);
    require!(contents.trim_ascii_start().starts_with(b"{"), "it is neither JSON nor an ELF file");
    let Version { schema_version } = serde_json::from_slice(contents).map_err(|error| error.to_string())?;
    require!(
        schema_version == SCHEMA_VERSION,
        "it has schema_version {schema_version}, and this release reads {SCHEMA_VERSION}"
    );
    serde_json::from_slice(contents).map_err(|error| error.to_string())
}

fn from_code_object(contents: &[u8], options: &Options) -> Parsed<Document> {
    require!(
        !is_for_other_machine(contents),
        "it is not AMDGPU code (clang-offload-bundler can take that out of a program)"
    );
    let file = ObjectFile::open(contents).map_err(|error| error.to_string())?;
    let target = Target::of(file.header)?.with_lds_limit(options.lds_limit);
    require!(file.all_sections().all(|(_, it)| it.data(LE, contents).is_ok()), "it is cut short");

    // A stripped file has only its dynamic symbols.
    let dynamic =
        file.section_table.symbols(LE, contents, elf::SHT_DYNSYM).map_err(|error| error.to_string())?;
    let mut descriptors = HashMap::new();
    for table in [&dynamic, &file.symbol_table] {
        let descriptor = |(index, symbol): (SymbolIndex, &libwild::hook::Symbol)| {
            let name = table.symbol_name(LE, symbol).ok().filter(|it| it.ends_with(SUFFIX))?;
            let section = file.sections.get(table.symbol_section(LE, symbol, index).ok()??.0)?;
            let offset = symbol.st_value.get(LE).checked_sub(section.sh_addr(LE))?;
            Some((name, Descriptor(*section.data(LE, contents).ok()?.get(offset as usize..)?.first_chunk()?)))
        };
        descriptors.extend(table.enumerate().filter_map(descriptor));
    }

    // ld.lld leaves an entry for each copy of a template kernel.
    let mut seen = hashbrown::HashSet::new();
    let metadata = Metadata::read(&file)?;
    let kernels = metadata.entries.iter().filter(|it| seen.insert(it.symbol)).map(|entry| {
        let descriptor = descriptors
            .get(entry.symbol)
            .ok_or_else(|| format!("it has no descriptor '{}'", text(entry.symbol)))?;
        let (name, resources) = (
            &entry.symbol[..entry.symbol.len() - SUFFIX.len()],
            Resources::as_stated(&target, descriptor, Some(entry)),
        );
        Ok(figures::figures(name, &resources, descriptor, Some(entry), &target.gpu, options).into())
    });
    Ok(Document { target: target.id(), kernels: kernels.collect::<Parsed<_>>()? })
}

impl From<Kernel> for Before {
    fn from(kernel: Kernel) -> Self {
        Self {
            name: kernel.name,
            demangled_name: kernel.demangled_name,
            object: None,
            waves_per_eu: kernel.waves_per_eu,
            workgroup_size: kernel.workgroup_size,
            vgprs: kernel.vgprs,
            agprs: kernel.agprs,
            sgprs: kernel.sgprs,
            vgpr_spills: Some(kernel.vgpr_spills),
            sgpr_spills: Some(kernel.sgpr_spills),
            lds_bytes: kernel.lds_bytes,
            lds_gap_bytes: None,
            scratch_bytes: kernel.scratch_bytes,
            dynamic_stack: kernel.dynamic_stack,
            hidden_arguments: Some(kernel.hidden_arguments),
            declared_lds: None,
            causes: None,
        }
    }
}
