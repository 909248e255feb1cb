//! Opens each input once, and lists the objects, modules and libraries in them in command-line order.
//!
//! Files are opened in parallel, and an object is summarised while it is in the processor's cache. A
//! linker script is read when its turn comes, and the files that it names take its place in the order.

use super::search::{Located, Search};
use super::sources::{File, Sources};
use crate::analysis::input::Object;
use crate::base::diagnostics::Diagnostics;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::{IdVec, InputId};
use crate::base::options::{InputName, Options};
use crate::base::phase;
#[cfg(feature = "bitcode")]
use crate::bitcode::{BitcodeFile, UnitObject};
use crate::elf::screen::{self, Format};
use crate::scripts::linker;
use hashbrown::HashMap;
use libwild::embed::{self, InputMode};
use object::read::archive::ArchiveFile;
use rayon::prelude::*;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};

pub struct Inputs<'a> {
    list: IdVec<InputId, Input<'a>>,
    pub scripts: Vec<Script<'a>>,
    files: Vec<&'a File>,
    has_bitcode: bool,
}

/// A file, or a member of an archive.
struct Input<'a> {
    file: embed::Input<'a>,
    contents: Contents<'a>,
}

enum Contents<'a> {
    Object(Object<'a>),
    SharedLibrary,
    Bitcode,
}

pub struct Script<'a> {
    pub for_wild: embed::Input<'a>,
    pub commands: linker::Script,
}

/// All that comes of opening one file.
#[derive(Default)]
struct Opened<'a> {
    inputs: Vec<Input<'a>>,
    /// The file itself, if it is a linker script.
    script: Option<embed::Input<'a>>,
    /// The file, and those that it names if it is a thin archive.
    files: Vec<&'a File>,
    warnings: Vec<String>,
}

struct Opener<'a, 'o> {
    options: &'o Options,
    sources: &'a Sources,
    search: Search<'a>,
    /// Each file that has been named. It is `None` once it is in `inputs`.
    opened: Vec<Option<Opened<'a>>>,
    positions: HashMap<PathBuf, usize>,
    inputs: Inputs<'a>,
    diagnostics: &'o Diagnostics,
}

impl<'a> Inputs<'a> {
    pub fn open(options: &Options, sources: &'a Sources, diagnostics: &Diagnostics) -> Result<Self> {
        phase!("Open input files");
        if options.inputs.is_empty() {
            return Err(Error::new(ErrorKind::Usage, "no input files"));
        }
        let list = IdVec::from(Vec::with_capacity(options.inputs.len()));
        let mut opener = Opener {
            options,
            sources,
            search: Search::new(options, sources),
            opened: Vec::new(),
            positions: HashMap::with_capacity(options.inputs.len()),
            inputs: Self { list, scripts: Vec::new(), files: Vec::new(), has_bitcode: false },
            diagnostics,
        };
        // The folders that a script of `-T` adds hold for the whole command line.
        let mut found_scripts = HashMap::new();
        for name in &options.linker_scripts {
            let path = opener.search.script(name, &[]);
            let commands = opener.read_script(&path, sources.open(&path)?.bytes())?;
            opener.search.add_folders(&commands.library_paths);
            found_scripts.insert(name, path);
        }
        let locate = |(name, mode): &(InputName, InputMode)| match name {
            InputName::Path(name) if found_scripts.contains_key(name) => {
                Ok((Located { path: found_scripts[name].clone(), given_path: None }, *mode))
            }
            _ => Ok((opener.search.input(name, *mode, None)?, *mode)),
        };
        let named = options.inputs.iter().map(locate).collect::<Result<_>>()?;
        opener.add_all(named)?;
        Ok(opener.inputs)
    }

    /// Whether any input is bitcode, or was before it was compiled.
    pub fn has_bitcode(&self) -> bool {
        self.has_bitcode
    }

    #[cfg(feature = "bitcode")]
    pub fn bitcode(&self) -> Vec<BitcodeFile<'a>> {
        let modules = self.list.with_ids().filter(|(_, input)| matches!(input.contents, Contents::Bitcode));
        modules
            .map(|(id, input)| BitcodeFile { id, name: input.file.to_string(), data: input.file.data })
            .collect()
    }

    /// Of an input that is an ELF object.
    pub fn object(&self, id: InputId) -> &Object<'a> {
        match &self.list[id].contents {
            Contents::Object(object) => object,
            Contents::SharedLibrary | Contents::Bitcode => unreachable!("the input is an object"),
        }
    }

    /// What the objects are for, if they agree. It names the report of a link that ends before the pass.
    pub fn target_id(&self, options: &Options) -> Option<String> {
        let header = |input: &Input| match &input.contents {
            Contents::Object(object) if !input.file.is_optional() => {
                Some(object.summary(options).ok()?.file.header)
            }
            _ => None,
        };
        let headers = Some(self.list.iter().filter_map(header).collect::<Vec<_>>())
            .filter(|headers| !headers.is_empty())?;
        Some(crate::gpu::Target::merge(&headers, |_| String::new()).ok()?.id())
    }

    pub fn free_summaries(&mut self) {
        self.list.raw.par_iter_mut().for_each(|input| {
            if let Contents::Object(object) = &mut input.contents {
                *object = Object::unread(input.file.data);
            }
        });
    }

    pub fn files(&self) -> IdVec<InputId, embed::Input<'a>> {
        self.list.iter().map(|input| input.file).collect()
    }

    /// Puts the units' objects in the places of the modules. Of the other objects, exactly those that
    /// are in `linked` stay, so that the link gets the archive members that the plan counted on.
    #[cfg(feature = "bitcode")]
    pub fn replace_bitcode(&mut self, linked: &[InputId], units: Vec<UnitObject>, sources: &'a Sources) {
        let mut units = units.into_iter().peekable();
        let old = std::mem::take(&mut self.list);
        for (id, mut input) in old.ids().zip(old.raw) {
            match input.contents {
                Contents::SharedLibrary => _ = self.list.push(input),
                Contents::Object(_) if linked.binary_search(&id).is_ok() => {
                    input.file.mode.whole_archive = true;
                    self.list.push(input);
                }
                Contents::Object(_) | Contents::Bitcode => {}
            }
            while let Some(UnitObject { name, code, unit, .. }) = units.next_if(|next| next.place == id) {
                let file = sources.keep(name.into(), code).as_input(InputMode::default());
                self.list.push(Input { file, contents: Contents::Object(Object::of_unit(file.data, unit)) });
            }
        }
    }

    /// A file that is written during the link can give a mixture of its old and new contents.
    pub fn check_unchanged(&self) -> Result {
        phase!("Verify inputs unchanged");
        let Some(changed) = self.files.par_iter().find_first(|file| !file.is_unchanged()) else {
            return Ok(());
        };
        let message = format!("{} was changed during the link; link again", changed.path.display());
        Err(Error::new(ErrorKind::Link, message))
    }
}

impl<'a> Opener<'a, '_> {
    fn add_all(&mut self, named: Vec<(Located, InputMode)>) -> Result {
        // A file that is named twice is read once, and linked as eagerly as either asks.
        let (first_new, mut new) =
            (self.opened.len(), Vec::<(Located, InputMode)>::with_capacity(named.len()));
        let mut order = Vec::with_capacity(named.len());
        for (file, mode) in named {
            let position = *self.positions.entry(file.path.clone()).or_insert(first_new + new.len());
            order.push(position);
            match position.checked_sub(first_new).map(|index| new.get_mut(index)) {
                Some(Some((_, earlier))) => {
                    earlier.whole_archive |= mode.whole_archive;
                    earlier.lazy &= mode.lazy;
                }
                Some(None) => new.push((file, mode)),
                None => {}
            }
        }

        let (options, sources) = (self.options, self.sources);
        let results: Vec<_> =
            new.into_par_iter().map(|(file, mode)| Opened::new(file, mode, options, sources)).collect();
        let failures = || results.iter().filter_map(|result| result.as_ref().err());
        if let Some(first) = failures().next() {
            let messages = options.describe(failures().flat_map(Error::messages), String::clone);
            return Err(Error::several(first.kind(), messages));
        }
        self.opened.extend(results.into_iter().map(Result::ok));

        for position in order {
            let Some(Opened { inputs, script, files, warnings }) = self.opened[position].take() else {
                continue;
            };
            self.inputs.has_bitcode |= inputs.iter().any(|input| matches!(input.contents, Contents::Bitcode));
            self.inputs.list.raw.extend(inputs);
            self.inputs.files.extend(files);
            self.diagnostics.warn_all(warnings);
            if let Some(script) = script {
                self.add_script(script)?;
            }
        }
        Ok(())
    }

    fn add_script(&mut self, file: embed::Input<'a>) -> Result {
        let mut commands = self.read_script(file.path, file.data)?;
        self.search.add_folders(&commands.library_paths);
        let mut named = Vec::new();
        for (name, is_as_needed) in &commands.inputs {
            let mode = InputMode { as_needed: file.mode.as_needed || *is_as_needed, ..file.mode };
            named.push((self.search.input(name, mode, Some(file.path))?, mode));
        }
        let rest = self.sources.keep(file.path.to_owned(), std::mem::take(&mut commands.for_wild));
        self.inputs.scripts.push(Script { for_wild: rest.as_input(file.mode), commands });
        self.add_all(named).map_err(|error| error.prefixed(&format!("{}: ", file.path.display())))
    }

    fn read_script(&self, path: &Path, contents: &[u8]) -> Result<linker::Script> {
        let include = |name: &Path, own_folders: &[PathBuf]| {
            let more: Vec<_> = own_folders.iter().cloned().chain(path.parent().map(Path::to_owned)).collect();
            let included = self.sources.open(&self.search.script(name, &more));
            included.map(|file| file.bytes().to_vec()).map_err(|error| error.to_string())
        };
        linker::read(contents, &include).map_err(|problem| invalid(path.display(), &problem))
    }
}

fn invalid(input: impl std::fmt::Display, problem: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("{input}: {problem}"))
}

impl<'a> Opened<'a> {
    fn new(located: Located, mode: InputMode, options: &Options, sources: &'a Sources) -> Result<Self> {
        let file = sources.open_as(located.path, located.given_path)?;
        let mut opened = Self { files: vec![file], ..Self::default() };
        opened.add(file.as_input(mode), options, sources)?;
        Ok(opened)
    }

    fn add(&mut self, file: embed::Input<'a>, options: &Options, sources: &'a Sources) -> Result {
        if file.data.is_empty() && options.allows_empty_inputs {
            return Ok(());
        }
        let contents = match screen::screen(file.data).map_err(|problem| invalid(file, &problem))? {
            Format::Archive => return self.add_members(file, options, sources),
            Format::Script => {
                self.script = Some(file);
                return Ok(());
            }
            Format::SharedLibrary if file.mode.static_only || file.member.is_some() => {
                return Err(invalid(
                    file,
                    "a shared library cannot be in an archive, or come after -Bstatic",
                ));
            }
            Format::SharedLibrary => Contents::SharedLibrary,
            Format::Bitcode if !cfg!(feature = "bitcode") => {
                return Err(invalid(
                    file,
                    "this is LLVM bitcode; compile it to an object, or turn on wild-amdgpu's feature \"bitcode\"",
                ));
            }
            Format::Bitcode => Contents::Bitcode,
            // Most of an archive may never be needed, so its members are summarised only when they are.
            Format::Object(_) if file.is_optional() => Contents::Object(Object::unread(file.data)),
            Format::Object(object) => Contents::Object(Object::read(*object, options)),
        };
        self.inputs.reserve_exact(usize::from(self.inputs.is_empty()));
        self.inputs.push(Input { file, contents });
        Ok(())
    }

    fn add_members(&mut self, file: embed::Input<'a>, options: &Options, sources: &'a Sources) -> Result {
        let damaged =
            |cause| invalid(file, &format!("the archive is cut short or damaged ({cause}); make it again"));
        let archive = ArchiveFile::parse(file.data).map_err(damaged)?;
        for member in archive.members() {
            let member = member.map_err(damaged)?;
            // Rust's libraries carry their metadata in a member that isn't always an object.
            if member.name().ends_with(b".rmeta") {
                continue;
            }
            let input = if archive.is_thin() {
                let path = file.path.with_file_name(OsStr::from_bytes(member.name()));
                let own_file = sources.open(&path).map_err(|error| error.prefixed(&format!("{file}: ")))?;
                self.files.push(own_file);
                own_file.as_input(InputMode { lazy: true, ..file.mode })
            } else {
                embed::Input {
                    member: Some(member.name()),
                    data: member.data(file.data).map_err(damaged)?,
                    ..file
                }
            };
            if screen::is_code(input.data) {
                self.add(input, options, sources)?;
            } else {
                self.warnings.push(format!(
                    "{input}: this member of the archive is neither an object nor LLVM bitcode, and is left out"
                ));
            }
        }
        Ok(())
    }
}
