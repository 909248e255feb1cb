//! Reads files, from disk or from memory, and keeps their bytes until the link ends.

use crate::base::error::{Error, Result};
use crate::base::files;
use crate::base::options::{InputName, Options};
use colosseum::sync::Arena;
use hashbrown::{HashMap, HashSet};
use libwild::embed::{Input, InputMode};
use memmap2::{Mmap, MmapOptions};
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fs::Metadata;
use std::io::{self, Read as _};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

/// The contents of some inputs, by their position among all inputs.
pub type InMemory = Vec<(usize, Arc<[u8]>)>;

pub struct Size {
    pub files: usize,
    pub bytes: u64,
}

/// A larger file may be an archive of which little is needed.
const WHOLE_FILE_BYTES: u64 = 1 << 20;
/// Linux allows a process 65,530 mappings by default, and the heap and the threads need some.
const MOST_MAPPED_FILES: usize = 50_000;

/// How many inputs are mapped now, in all links of this process.
static MAPPED_FILES: AtomicUsize = AtomicUsize::new(0);

pub struct Sources {
    in_memory: HashMap<PathBuf, Arc<[u8]>>,
    files: Arena<File>,
    /// What came from pipes, which cannot be read twice. A script of `-T` is.
    piped: Mutex<HashMap<PathBuf, Arc<[u8]>>>,
    /// The files that were opened, if they are wanted.
    opened: Option<Mutex<BTreeSet<PathBuf>>>,
    chroot: Option<(PathBuf, PathBuf)>,
}

impl Sources {
    /// Inputs are told apart by name, so those in memory are renamed if theirs is taken.
    pub fn new(options: &mut Options, contents: &InMemory) -> Self {
        let (inputs, mut in_memory) = (&mut options.inputs, HashMap::new());
        let is_on_disk = |position: &usize| {
            !contents.is_empty() && contents.binary_search_by_key(position, |content| content.0).is_err()
        };
        let on_disk: HashSet<PathBuf> = (0..inputs.len())
            .filter(is_on_disk)
            .filter_map(|position| path_of(&inputs[position].0).map(Path::to_owned))
            .collect();
        for (position, bytes) in contents {
            if let InputName::Path(name) = &mut inputs[*position].0 {
                while on_disk.contains(name) || in_memory.contains_key(name) {
                    name.as_mut_os_string().push(format!("#{}", position + 1));
                }
                in_memory.insert(name.clone(), bytes.clone());
            }
        }
        Self {
            in_memory,
            files: Arena::new(),
            piped: Mutex::default(),
            opened: options.listings.files.then(Mutex::default),
            chroot: options.chroot.clone(),
        }
    }

    /// Keeps something that the link has made as if it were a file.
    pub fn keep(&self, path: PathBuf, contents: Vec<u8>) -> &File {
        self.files.alloc(File { path, given_path: None, bytes: Bytes::Owned(contents) })
    }

    pub fn opened(&self) -> Vec<PathBuf> {
        self.opened
            .iter()
            .flat_map(|paths| paths.lock().unwrap_or_else(PoisonError::into_inner).clone())
            .collect()
    }

    pub fn exists(&self, path: &Path) -> bool {
        self.in_memory.contains_key(path) || self.locate(path).exists()
    }

    /// Under `--chroot`, a search may have made a path absolute with our real working folder.
    fn locate<'a>(&self, path: &'a Path) -> Cow<'a, Path> {
        let Some((root, folder)) = &self.chroot else { return path.into() };
        let here = std::env::current_dir().unwrap_or_default();
        root.join(files::below_root(&folder.join(path.strip_prefix(here).unwrap_or(path)))).into()
    }

    pub fn are_within(&self, inputs: &[(InputName, InputMode)], limit: Size) -> bool {
        let size = |(name, _): &(InputName, InputMode)| {
            let path = path_of(name)?;
            self.in_memory
                .get(path)
                .map(|bytes| bytes.len() as u64)
                .or_else(|| Some(path.metadata().ok()?.len()))
        };
        inputs.len() <= limit.files
            && inputs.iter().map(size).sum::<Option<u64>>().is_some_and(|total| total <= limit.bytes)
    }

    pub fn open(&self, path: &Path) -> Result<&File> {
        self.open_as(path.to_owned(), None)
    }

    /// `given_path` is the file's name before a search found it.
    pub fn open_as(&self, path: PathBuf, given_path: Option<PathBuf>) -> Result<&File> {
        let bytes = match self.in_memory.get(&path) {
            Some(bytes) => Bytes::Shared(bytes.clone()),
            None => self.read(&path).map_err(|cause| Error::io("read", &path, cause))?,
        };
        Ok(self.files.alloc(File { path, given_path, bytes }))
    }

    fn read(&self, name: &Path) -> io::Result<Bytes> {
        let piped = || self.piped.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(bytes) = piped().get(name) {
            return Ok(Bytes::Shared(bytes.clone()));
        }
        let path = self.locate(name);
        let mut file = std::fs::File::open(&path)?;
        if let Some(opened) = &self.opened {
            opened.lock().unwrap_or_else(PoisonError::into_inner).insert(name.to_owned());
        }
        let metadata = file.metadata()?;
        let mut bytes = Vec::new();
        if !metadata.is_file() || metadata.len() == 0 {
            file.read_to_end(&mut bytes)?;
            return Ok(Bytes::Shared(piped().entry(name.to_owned()).or_insert(bytes.into()).clone()));
        }
        if metadata.len() <= WHOLE_FILE_BYTES && MAPPED_FILES.load(Relaxed) >= MOST_MAPPED_FILES {
            file.read_to_end(&mut bytes)?;
            return Ok(Bytes::Owned(bytes));
        }
        // SAFETY: no linker can stop others from writing to its inputs. `is_unchanged` notices if they do.
        let bytes = unsafe { MmapOptions::new().len(metadata.len() as usize).map(&file)? };
        MAPPED_FILES.fetch_add(1, Relaxed);
        Ok(Bytes::Mapped(Mapped { bytes, path: path.into_owned(), stamp: stamp(&metadata) }))
    }
}

fn path_of(name: &InputName) -> Option<&Path> {
    match name {
        InputName::Path(path) => Some(path),
        InputName::Library(_) => None,
    }
}

fn stamp(metadata: &Metadata) -> (u64, Option<SystemTime>) {
    (metadata.len(), metadata.modified().ok())
}

pub struct File {
    pub path: PathBuf,
    given_path: Option<PathBuf>,
    bytes: Bytes,
}

enum Bytes {
    Owned(Vec<u8>),
    Shared(Arc<[u8]>),
    Mapped(Mapped),
}

struct Mapped {
    bytes: Mmap,
    path: PathBuf,
    stamp: (u64, Option<SystemTime>),
}

impl Drop for Mapped {
    fn drop(&mut self) {
        MAPPED_FILES.fetch_sub(1, Relaxed);
    }
}

impl File {
    pub fn bytes(&self) -> &[u8] {
        match &self.bytes {
            Bytes::Owned(bytes) => bytes,
            Bytes::Shared(bytes) => bytes,
            Bytes::Mapped(mapped) => &mapped.bytes,
        }
    }

    pub fn as_input(&self, mode: InputMode) -> Input<'_> {
        let given_path = self.given_path.as_ref().unwrap_or(&self.path);
        Input { path: &self.path, given_path, member: None, data: self.bytes(), mode }
    }

    pub fn is_unchanged(&self) -> bool {
        let Bytes::Mapped(mapped) = &self.bytes else { return true };
        mapped.path.metadata().is_ok_and(|now| stamp(&now) == mapped.stamp)
    }
}
