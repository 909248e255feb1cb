//! Opens inputs, from files or from memory.

use crate::base::error::{Error, Result};
use crate::memory::huge_pages;
use hashbrown::{HashMap, HashSet};
use libwild::embed::{Input, InputMode, InputName};
use memmap2::{Mmap, MmapOptions};
use std::fs::{File, Metadata};
use std::io::{self, Read as _};
use std::path::{Path, PathBuf};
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

pub struct Sources {
    in_memory: HashMap<PathBuf, Arc<[u8]>>,
    /// What came from pipes, which a second run of wild could not read again.
    piped: Mutex<HashMap<PathBuf, Arc<[u8]>>>,
}

impl Sources {
    /// Wild tells inputs apart by name, so those in memory are renamed if theirs is taken.
    pub fn new(inputs: &mut [(InputName, InputMode)], contents: &InMemory) -> Self {
        let mut in_memory = HashMap::new();
        if contents.is_empty() {
            return Self { in_memory, piped: Mutex::default() };
        }
        let on_disk = inputs
            .iter()
            .enumerate()
            .filter(|(position, _)| contents.binary_search_by_key(position, |it| it.0).is_err());
        let on_disk: HashSet<PathBuf> =
            on_disk.filter_map(|(_, (name, _))| path_of(name).map(Path::to_owned)).collect();
        for (position, bytes) in contents {
            if let InputName::Path(name) = &mut inputs[*position].0 {
                while on_disk.contains(name) || in_memory.contains_key(name) {
                    name.as_mut_os_string().push(format!("#{}", position + 1));
                }
                in_memory.insert(name.clone(), bytes.clone());
            }
        }
        Self { in_memory, piped: Mutex::default() }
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

    pub fn open(&self, path: &Path) -> Result<Box<dyn Input>> {
        match self.in_memory.get(path) {
            Some(bytes) => Ok(Box::new(Loaded(bytes.clone()))),
            None => self.open_file(path).map_err(|cause| Error::io("read", path, cause)),
        }
    }

    fn open_file(&self, path: &Path) -> io::Result<Box<dyn Input>> {
        let piped = || self.piped.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(bytes) = piped().get(path) {
            return Ok(Box::new(Loaded(bytes.clone())));
        }
        let mut file = File::open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() || metadata.len() == 0 {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            let bytes = Arc::<[u8]>::from(bytes);
            piped().insert(path.to_owned(), bytes.clone());
            return Ok(Box::new(Loaded(bytes)));
        }
        // A copy in huge pages costs as much as a mapping, and is quicker to read from.
        if metadata.len() <= WHOLE_FILE_BYTES && huge_pages::are_paying() {
            let mut bytes = vec![0; metadata.len() as usize];
            file.read_exact(&mut bytes)?;
            return Ok(Box::new(Loaded(bytes)));
        }
        // SAFETY: no linker can stop others from writing to its inputs. `is_unchanged` notices if they do.
        let bytes = unsafe { MmapOptions::new().len(metadata.len() as usize).map(&file)? };
        Ok(Box::new(Mapped { bytes, path: path.to_owned(), stamp: stamp(&metadata) }))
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

struct Loaded<Bytes>(Bytes);

impl<Bytes: AsRef<[u8]> + Send + Sync> Input for Loaded<Bytes> {
    fn bytes(&self) -> &[u8] {
        self.0.as_ref()
    }

    fn is_unchanged(&self) -> bool {
        true
    }
}

struct Mapped {
    bytes: Mmap,
    path: PathBuf,
    stamp: (u64, Option<SystemTime>),
}

impl Input for Mapped {
    fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn is_unchanged(&self) -> bool {
        self.path.metadata().is_ok_and(|now| stamp(&now) == self.stamp)
    }
}
