//! Reads the kernels to compare with, from an earlier JSON report or from any file with device code in it.

use super::link::{self, LinkReport};
use super::{CodeObject, Report, SCHEMA_VERSION, code, embedded, figures};
use crate::analysis::resources::Resources;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::options::{Options, without_random_part};
use crate::base::text::{check_encoding, without_byte_order_mark};
use crate::elf::descriptor::{Descriptor, SUFFIX};
use crate::elf::file::ObjectFile;
use crate::elf::metadata::Metadata;
use crate::elf::{Parsed, require, text};
use crate::gpu::Target;
use object::LittleEndian as LE;
use object::read::elf::SectionHeader as _;
use serde::Deserialize;
use serde::de::IgnoredAny;
use std::path::Path;

pub struct Baseline {
    pub path: String,
    pub links: Vec<LinkReport>,
    pub form: Form,
}

/// What a baseline is, which decides what it can tell.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// It has instructions, but names no files, variables or frames.
    Code,
    Report,
    /// The first release stated neither spills nor hidden arguments.
    FirstReport,
}

impl Baseline {
    pub fn read(path: &Path, options: &Options) -> Result<Self> {
        let can_be_replaced =
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
        if !can_be_replaced
            && options.report.files.iter().any(|report| Some(report) == options.report.baseline.as_ref())
        {
            let message = format!(
                "the baseline {} would be overwritten with a report that is not JSON; give that a name of its own",
                path.display()
            );
            return Err(Error::new(ErrorKind::Usage, message));
        }
        let contents = std::fs::read(path).map_err(|cause| Error::io("read the baseline", path, cause))?;
        let is_json = without_byte_order_mark(&contents).trim_ascii_start().starts_with(b"{");
        let is_utf_16 = contents.starts_with(b"\xff\xfe") || contents.starts_with(b"\xfe\xff");
        let read = if is_json || is_utf_16 { from_json(&contents) } else { from_code(&contents, options) };
        let path = path.display().to_string();
        let (links, form) = read.map_err(|problem| {
            let message = format!(
                "the baseline {path} is unusable: {problem}; give --kernel-baseline what --kernel-report=FILE.json \
                 wrote, or a code object, or a program or library with device code"
            );
            Error::new(ErrorKind::InvalidInput, message)
        })?;
        Ok(Self { path, links, form })
    }

    pub fn has_code(&self) -> bool {
        self.form == Form::Code
    }

    /// Fails unless some of it is for the GPU of `target`.
    pub fn check_gpu(&self, target: &str) -> Result {
        let mut gpus: Vec<&str> = self.links.iter().map(LinkReport::gpu).collect();
        if gpus.iter().any(|&gpu| target.split(':').next() == Some(gpu)) {
            return Ok(());
        }
        gpus.sort_unstable();
        gpus.dedup();
        let message = format!(
            "the baseline {} is for {}, but this link is for {target}; put {{gpu}} in its path to have one for each",
            self.path,
            gpus.join(", ")
        );
        Err(Error::new(ErrorKind::IncompatibleInputs, message))
    }
}

fn from_json(contents: &[u8]) -> Parsed<(Vec<LinkReport>, Form)> {
    /// What has to be known before the rest is read.
    #[derive(Deserialize)]
    struct Outline {
        schema_version: u32,
        output: Option<IgnoredAny>,
    }
    check_encoding(contents)?;
    let contents = without_byte_order_mark(contents);
    let Outline { schema_version, output } =
        serde_json::from_slice(contents).map_err(|error| error.to_string())?;
    require!(
        schema_version == SCHEMA_VERSION,
        "it has schema_version {schema_version}, and this release reads {SCHEMA_VERSION}"
    );
    let mut report: Report = serde_json::from_slice(contents).map_err(|error| error.to_string())?;
    require!(
        report.failure.is_none() || !report.kernels.is_empty(),
        "it is the report of a link that failed"
    );
    report.output = without_random_part(&report.output);
    let links = link::split(report).ok_or("a kernel refers to something that is not in it")?;
    Ok((links, if output.is_some() { Form::Report } else { Form::FirstReport }))
}

fn from_code(contents: &[u8], options: &Options) -> Parsed<(Vec<LinkReport>, Form)> {
    let bundles = embedded::unpacked_bundles(contents)
        .map_err(|cause| format!("a compressed bundle in it is damaged ({cause})"))?;
    let mut links = Vec::new();
    for holder in std::iter::once(contents).chain(bundles.iter().map(Vec::as_slice)) {
        for code_object in embedded::code_objects(holder) {
            links.push(from_code_object(code_object, options)?);
        }
    }
    require!(!links.is_empty(), "it is not JSON, and holds no AMDGPU code that has been linked");
    Ok((links, Form::Code))
}

fn from_code_object(contents: &[u8], options: &Options) -> Parsed<LinkReport> {
    let file = ObjectFile::open(contents).map_err(|error| error.to_string())?;
    let target = Target::of(file.header)?.with_lds_limit(options.lds_limit);
    require!(file.all_sections().all(|(_, section)| section.data(LE, contents).is_ok()), "it is cut short");

    let symbols = code::symbol_contents(&file);
    let mut seen = hashbrown::HashSet::new();
    let mut kernels = Vec::new();
    for entry in &Metadata::read(&file)?.entries {
        // ld.lld leaves an entry for each copy of a template kernel.
        if !seen.insert(entry.symbol) {
            continue;
        }
        let descriptor = symbols.get(entry.symbol).and_then(|bytes| bytes.first_chunk());
        let (Some(name), Some(&descriptor)) = (entry.symbol.strip_suffix(SUFFIX), descriptor) else {
            return Err(format!("it has no descriptor '{}'", text(entry.symbol)));
        };
        let descriptor = Descriptor(descriptor);
        let resources = Resources::as_stated(&target, &descriptor, Some(entry));
        kernels.push(figures::of_kernel(name, &resources, &descriptor, Some(entry), &target.gpu, options));
    }
    let mut link = LinkReport {
        code_object: CodeObject { target: target.id(), ..CodeObject::default() },
        code_hashes: code::hashes(&kernels, contents),
        kernels,
        ..LinkReport::default()
    };
    code::add_figures(&mut link, contents);
    Ok(link)
}
