//! What the linker and a worker say to each other over a pipe. A message is a value and some
//! blobs, such as modules and objects. Nothing travels through files.

use crate::bitcode::program::summary::{Bounds, Summary, SymbolIndex, Visibility};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{self, Read, Write};
use std::path::PathBuf;

/// The first argument of a process that is to be a worker.
pub const WORKER_ARGUMENT: &str = "--wild-amdgpu-worker";
/// Names this protocol and all that a worker does. It is part of every cache key, so raise the
/// number with any change to what a job gives.
pub const REVISION: &str = concat!("wild-amdgpu ", env!("CARGO_PKG_VERSION"), ", workers 1");

/// The first message to a worker.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub library: PathBuf,
    /// A worker on another machine must find the same library at that path.
    pub fingerprint: Option<[u8; blake3::OUT_LEN]>,
    /// LLVM's own options, which hold for the whole process.
    pub options: Vec<String>,
}

#[derive(Default, Clone, Serialize, Deserialize)]
pub struct Machine {
    pub gpu: String,
    pub features: String,
    pub backend_level: u8,
    /// Whether the unit is compiled for object linking.
    pub is_open: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Job {
    /// Finds out whether LLVM has object linking.
    Probe,
    /// Prints all of LLVM's options, after which LLVM ends the process.
    ListOptions,
    /// Takes a module.
    Summarise,
    /// Takes a module for each part, and gives the unit's bitcode.
    Assemble(Recipe),
    /// Takes and gives bitcode.
    Optimise { machine: Machine, passes: String, vectorises: bool },
    /// Takes optimised bitcode, and gives an object or assembly.
    Generate { machine: Machine, promises: Vec<Promise>, as_assembly: bool },
}

impl Job {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Probe | Self::ListOptions => "Probe",
            Self::Summarise => "Summarise",
            Self::Assemble(_) => "Assemble",
            Self::Optimise { .. } => "Optimise",
            Self::Generate { .. } => "Generate code for",
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Done,
    /// The blob is some bitcode, whose header has LLVM's version.
    HasObjectLinking(bool),
    Summary(Summary),
    /// The functions of an open unit.
    Optimised(Vec<FunctionFacts>),
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub answer: Result<Answer, String>,
    /// What LLVM printed.
    pub said: String,
}

/// How to put a unit together from modules.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Recipe {
    pub parts: Vec<Part>,
    /// For each array, constructors and then destructors: priorities and functions.
    pub structors: [Vec<(u32, Vec<u8>)>; 2],
    /// Module flags to add if the unit lacks them.
    pub abi_flags: Vec<(String, u64)>,
    /// Whether the kernels need a printf buffer, although the formats may be in another unit.
    pub has_printf_formats: bool,
}

/// What a unit takes from one module.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Part {
    pub definitions: Vec<Definition>,
    /// The symbols that those definitions use.
    pub references: Vec<Binding>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Definition {
    pub symbol: SymbolIndex,
    /// Unique in the whole link.
    pub name: Vec<u8>,
    pub role: Role,
    /// The optimiser must not remove it.
    pub is_used: bool,
    /// What all the kernels that reach it have in common, if some are in other units.
    pub bounds: Option<Bounds>,
}

/// The linkage that a definition ends up with.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// Only this unit sees it, under its name in the source.
    Private,
    /// Other objects of the link see it.
    Hidden,
    /// It keeps its binding and visibility.
    Original,
    /// It is here to be inlined or folded, and another unit defines it.
    Imported,
}

/// Uses of a module's symbol become uses of a name.
#[derive(Clone, Serialize, Deserialize)]
pub struct Binding {
    pub symbol: SymbolIndex,
    pub name: Vec<u8>,
    /// That of the definition, if the definition is bitcode.
    pub visibility: Option<Visibility>,
}

/// A function of an optimised unit.
#[derive(Clone, Serialize, Deserialize)]
pub struct FunctionFacts {
    /// Absent for a function that other units cannot name.
    pub name: Option<Vec<u8>>,
    /// What it does without, supposing that its callees in other units need nothing. Only a
    /// definition that other units can call has these.
    pub attributes: Option<Attributes>,
    /// Positions in the same list.
    pub callees: Vec<u32>,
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
