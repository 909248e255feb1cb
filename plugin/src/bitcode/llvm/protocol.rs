//! What the linker and a worker say to each other over a pipe. A message is a value and some
//! blobs, such as modules and objects. Nothing travels through files.

use crate::bitcode::program::recipe::Recipe;
use crate::bitcode::program::summary::ModuleSummary;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{self, Read, Write};
use std::path::PathBuf;

/// The first argument of a process that is to be a worker.
pub const WORKER_ARGUMENT: &str = "--wild-amdgpu-worker";
/// Names this protocol and all that a worker does. It is part of every cache key, and the build script's
/// hash of our source code makes it change whenever that does.
pub const REVISION: &str =
    concat!("wild-amdgpu ", env!("CARGO_PKG_VERSION"), ", build ", env!("SOURCE_HASH"));

/// What is in each of the warnings that a worker provokes, to learn the sizes of stack frames.
pub const FRAME_WARNING: &str = ") exceeds limit (0) in function '";

/// The first message to a worker.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub library: PathBuf,
    /// A worker on another machine must find a library with this identity at that path.
    pub identity: Option<[u8; blake3::OUT_LEN]>,
    /// LLVM's own options, which hold for the whole process.
    pub options: Vec<String>,
}

/// Who leaves a unit's LDS and resources to the linker.
#[derive(Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ObjectLinking {
    /// Nobody: the unit is closed.
    #[default]
    Off,
    /// LLVM, under `-amdgpu-enable-object-linking`.
    Native,
    /// The worker, for an LLVM that lacks that.
    Retrofit,
}

#[derive(Default, Clone, Serialize, Deserialize)]
pub struct Machine {
    pub gpu: String,
    pub features: String,
    pub backend_level: u8,
    pub object_linking: ObjectLinking,
}

#[derive(Serialize, Deserialize)]
pub enum Job {
    /// Finds out LLVM's abilities, and gives some bitcode, whose header has LLVM's version.
    Probe,
    /// Finds those of the setup's options that LLVM lacks. The worker is of no use afterwards.
    TryOptions,
    /// Takes a module, and gives its `ModuleText`.
    Summarise,
    /// Takes a unit's text and its module assembly, and gives its bitcode.
    Assemble { recipe: Recipe, abi_flags: Vec<(String, u64)>, is_open: bool },
    /// Takes and gives bitcode.
    Optimise { machine: Machine, passes: String, vectorises: bool },
    /// Takes optimised bitcode, and gives an object or assembly.
    Generate { machine: Machine, promises: Vec<Promise>, as_assembly: bool },
}

impl Job {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Probe | Self::TryOptions => "Probe",
            Self::Summarise => "Summarise",
            Self::Assemble { .. } => "Assemble",
            Self::Optimise { .. } => "Optimise",
            Self::Generate { .. } => "Generate code for",
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Done,
    Abilities(Abilities),
    UnknownOptions(Vec<String>),
    Summary(Box<ModuleSummary>),
    /// The functions of a unit, after optimisation or after code generation.
    Functions(Vec<FunctionFacts>),
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Abilities {
    pub has_object_linking: bool,
    /// Older versions miss LDS that a kernel reaches through a pointer, unless both that call and that use are
    /// near enough to it. The kernel then traps, or uses LDS that it doesn't have.
    pub finds_lds_behind_pointers: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub answer: Result<Answer, String>,
    /// What LLVM printed.
    pub diagnostics: String,
}

/// A function that a unit defines or declares.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FunctionFacts {
    #[serde(with = "serde_bytes")]
    pub name: Vec<u8>,
    pub is_defined: bool,
    pub is_local: bool,
    pub is_kernel: bool,
    /// Code or data holds its address. LLVM's own arrays don't count.
    pub is_address_taken: bool,
    /// It is in one of LLVM's own arrays, such as `llvm.used` or `llvm.global_ctors`.
    pub is_listed: bool,
    pub calls_by_pointer: bool,
    /// Positions in the same list.
    pub callees: Vec<u32>,
    /// What it does without, if other units can call it. Before code generation, that supposes that its
    /// callees in other units need nothing.
    pub attributes: Option<Attributes>,
    /// Its own stack frame, and the VGPRs, AGPRs and SGPRs that it names itself. They are known after code
    /// generation, in a closed unit that makes calls.
    pub frame_bytes: u64,
    pub registers: [u32; 3],
    /// The most that realigning the stack can add to its frame.
    pub frame_padding: u64,
    /// Whether it has an `alloca` whose size or count is known only at run time.
    pub has_dynamic_frame: bool,
    /// For a kernel of a closed unit, after code generation: where its LDS variables are, in order.
    pub lds_fields: Vec<LdsField>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LdsField {
    pub address: u64,
    pub size: u64,
    /// It is at this address in other kernels too, since a function that they call uses it.
    pub is_shared: bool,
}

/// Keys and values of the attributes that say what a function doesn't need, such as `amdgpu-no-heap-ptr`.
pub type Attributes = Vec<(String, String)>;

/// The attributes that hold for a function of another unit, and for all that it can call.
pub type Promise = (Vec<u8>, Attributes);

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("messages hold only strings, numbers and lists")
}

pub fn send(pipe: &mut impl Write, value: &impl Serialize, blobs: &[&[u8]]) -> io::Result<()> {
    let value = encode(value);
    pipe.write_all(&(blobs.len() as u64).to_le_bytes())?;
    for blob in [&value[..]].iter().chain(blobs) {
        pipe.write_all(&(blob.len() as u64).to_le_bytes())?;
        pipe.write_all(blob)?;
    }
    pipe.flush()
}

pub fn receive<T: DeserializeOwned>(pipe: &mut impl Read) -> io::Result<(T, Vec<Vec<u8>>)> {
    let count = number(pipe)?;
    let value = postcard::from_bytes(&blob(pipe)?).map_err(io::Error::other)?;
    Ok((value, (0..count).map(|_| blob(pipe)).collect::<io::Result<_>>()?))
}

fn number(pipe: &mut impl Read) -> io::Result<u64> {
    let mut bytes = [0; 8];
    pipe.read_exact(&mut bytes)?;
    Ok(u64::from_le_bytes(bytes))
}

fn blob(pipe: &mut impl Read) -> io::Result<Vec<u8>> {
    let (size, mut bytes) = (number(pipe)?, Vec::new());
    bytes.try_reserve_exact(size as usize)?;
    if pipe.take(size).read_to_end(&mut bytes)? as u64 == size {
        Ok(bytes)
    } else {
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}
