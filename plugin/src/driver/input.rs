//! Opens inputs, from files or from memory.

use crate::base::error::{Error, Result};
use crate::base::files;
use crate::base::options::Options;
use hashbrown::{HashMap, HashSet};
use libwild::embed::{Input, InputMode, InputName};
use memmap2::{Mmap, MmapOptions};
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fs::{File, Metadata};
use std::io::{self, Read as _};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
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
    /// What we have made for wild to read, and what came from pipes, which a second run of wild
    /// could not read again.
    kept: RwLock<HashMap<PathBuf, Arc<[u8]>>>,
    /// The files that were opened, if they are wanted.
    opened: Option<Mutex<BTreeSet<PathBuf>>>,
    chroot: Option<(PathBuf, PathBuf)>,
}

impl Sources {
    /// Wild tells inputs apart by name, so those in memory are renamed if theirs is taken.
    pub fn new(options: &mut Options, contents: &InMemory) -> Self {
        let (inputs, mut in_memory) = (&mut options.inputs, HashMap::new());
        let is_on_disk = |position: &usize| {
            !contents.is_empty() && contents.binary_search_by_key(position, |it| it.0).is_err()
        };
        let on_disk: HashSet<PathBuf> = (0..inputs.len())
            .filter(is_on_disk)
            .filter_map(|it| path_of(&inputs[it].0).map(Path::to_owned))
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
            kept: RwLock::default(),
            opened: options.listings.files.then(Mutex::default),
            chroot: options.chroot.clone(),
        }
    }

    /// Gives some bytes a name under which wild can open them.
    pub fn invent(&self, description: &str, contents: Vec<u8>) -> PathBuf {
        let name = PathBuf::from(format!("<the {description}>"));
        self.kept.write().unwrap_or_else(PoisonError::into_inner).insert(name.clone(), contents.into());
        name
    }

    /// False for what `invent` has named.
    pub fn may_be_linker_script(&self, path: &Path) -> bool {
        !path.as_os_str().as_encoded_bytes().starts_with(b"<the ")
    }

    pub fn opened(&self) -> Vec<PathBuf> {
        self.opened.iter().flat_map(|it| it.lock().unwrap_or_else(PoisonError::into_inner).clone()).collect()
    }

    pub fn exists(&self, path: &Path) -> bool {
        self.kept(path).is_some() || self.locate(path).exists()
    }

    fn kept(&self, path: &Path) -> Option<Arc<[u8]>> {
        self.kept.read().unwrap_or_else(PoisonError::into_inner).get(path).cloned()
    }

    /// Under `--chroot`, wild may have made a path absolute with our real working folder.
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

    pub fn open(&self, path: &Path) -> Result<Box<dyn Input>> {
        match self.in_memory.get(path).cloned().or_else(|| self.kept(path)) {
            Some(bytes) => Ok(Box::new(Loaded(bytes))),
            None => self.open_file(path).map_err(|cause| Error::io("read", path, cause)),
        }
    }

    fn open_file(&self, name: &Path) -> io::Result<Box<dyn Input>> {
        let path = &*self.locate(name);
        let mut file = File::open(path)?;
        self.opened
            .iter()
            .for_each(|it| _ = it.lock().unwrap_or_else(PoisonError::into_inner).insert(name.to_owned()));
        let metadata = file.metadata()?;
        if !metadata.is_file() || metadata.len() == 0 {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            let bytes = Arc::<[u8]>::from(bytes);
            self.kept.write().unwrap_or_else(PoisonError::into_inner).insert(name.to_owned(), bytes.clone());
            return Ok(Box::new(Loaded(bytes)));
        }
        if metadata.len() <= WHOLE_FILE_BYTES && MAPPED_FILES.load(Relaxed) >= MOST_MAPPED_FILES {
            let mut bytes = vec![0; metadata.len() as usize];
            file.read_exact(&mut bytes)?;
            return Ok(Box::new(Loaded(bytes)));
        }
        // SAFETY: no linker can stop others from writing to its inputs. `is_unchanged` notices if they do.
        let bytes = unsafe { MmapOptions::new().len(metadata.len() as usize).map(&file)? };
        MAPPED_FILES.fetch_add(1, Relaxed);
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

pub struct Loaded<Bytes>(pub Bytes);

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

impl Drop for Mapped {
    fn drop(&mut self) {
        MAPPED_FILES.fetch_sub(1, Relaxed);
    }
}

impl Input for Mapped {
    fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn is_unchanged(&self) -> bool {
        self.path.metadata().is_ok_and(|now| stamp(&now) == self.stamp)
    }
}
