//! What the linker and a worker say to each other over a pipe. Nothing travels through files.
//!
//! Each kind of request is a struct, which the table at `requests!` pairs with the type of its answer. To add
//! one, add a row there, and an arm to the `match` in `worker/mod.rs`.

pub use crate::analysis::facts::{Attributes, FunctionFacts, LdsField};
use crate::base::codegen::Tuning;
use crate::bitcode::program::recipe::Recipe;
use crate::bitcode::program::summary::ModuleSummary;
use crate::bitcode::program::uses::{Briefing, SymbolUses};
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
    pub architecture: String,
    pub gpu: String,
    pub features: String,
    pub backend_level: u8,
    pub object_linking: ObjectLinking,
}

pub trait Request<'a>: Into<Job<'a>> {
    type Answer: Serialize + DeserializeOwned;
    /// Its name in `--time-trace`.
    const STEP: &'static str;
}

macro_rules! requests {
    ($($name:ident $(<$lifetime:lifetime>)? -> $answer:ty, $step:literal;)*) => {
        /// Any request, as it travels.
        #[derive(Serialize, Deserialize)]
        #[serde(bound(deserialize = "'de: 'a"))]
        pub enum Job<'a> {
            $($name($name $(<$lifetime>)?),)*
        }

        $(impl<'a> From<$name $(<$lifetime>)?> for Job<'a> {
            fn from(request: $name $(<$lifetime>)?) -> Self {
                Self::$name(request)
            }
        }

        impl<'a> Request<'a> for $name $(<$lifetime>)? {
            type Answer = $answer;
            const STEP: &'static str = $step;
        })*
    };
}

requests! {
    Probe -> Probed, "Probe";
    TryOptions -> Vec<String>, "Probe";
    Summarise<'a> -> Summarised, "Summarise";
    Assemble<'a> -> Assembled, "Assemble";
    Optimise<'a> -> Optimised, "Optimise";
    Generate<'a> -> Generated, "Generate code for";
    Compile<'a> -> Compiled, "Compile";
}

#[derive(Serialize, Deserialize)]
pub struct Reply<Answer> {
    pub answer: Result<Answer, String>,
    /// What LLVM printed.
    pub diagnostics: String,
}

/// Finds out LLVM's version and abilities.
#[derive(Serialize, Deserialize)]
pub struct Probe;

#[derive(Default, Serialize, Deserialize)]
pub struct Probed {
    /// What it puts into the bitcode that it writes, such as `LLVM22.1.8`.
    pub producer: String,
    pub abilities: Abilities,
}

/// Finds those of the setup's options that LLVM lacks. The worker is of no use afterwards.
#[derive(Serialize, Deserialize)]
pub struct TryOptions;

/// Reads one of the link's modules.
#[derive(Serialize, Deserialize)]
pub struct Summarise<'a> {
    #[serde(with = "serde_bytes")]
    pub bitcode: &'a [u8],
}

#[derive(Serialize, Deserialize)]
pub struct Summarised {
    pub summary: ModuleSummary,
    /// An encoded `ModuleText`, as the cache holds it.
    #[serde(with = "serde_bytes")]
    pub text: Vec<u8>,
}

/// What a unit is made from.
#[derive(Serialize, Deserialize)]
pub enum Source<'a> {
    Text(#[serde(borrow)] UnitText<'a>),
    /// The whole program, for LLVM's own linker to join.
    Modules(#[serde(borrow)] LinkedModules<'a>),
}

#[derive(Serialize, Deserialize)]
pub struct UnitText<'a> {
    #[serde(with = "serde_bytes")]
    pub text: &'a [u8],
    /// The initialisers that are zeros in the text: a position among the recipe's symbols, and bitcode.
    #[serde(borrow)]
    pub tables: Vec<(u32, &'a serde_bytes::Bytes)>,
    pub recipe: Recipe,
    pub abi_flags: Vec<(String, u64)>,
    pub is_open: bool,
}

#[derive(Serialize, Deserialize)]
pub struct LinkedModules<'a> {
    #[serde(borrow)]
    pub modules: Vec<LinkedModule<'a>>,
    pub abi_flags: Vec<(String, u64)>,
    pub is_open: bool,
}

#[derive(Serialize, Deserialize)]
pub struct LinkedModule<'a> {
    #[serde(with = "serde_bytes")]
    pub bitcode: &'a [u8],
    /// In the order of its summary.
    pub symbols: Vec<Resolved>,
}

/// What symbol resolution has made of one symbol of a module. `used_as` is the name that the module's uses of it
/// mean, if that is not its own.
#[derive(Serialize, Deserialize)]
pub enum Resolved {
    /// A definition that only its own module sees. One that is kept stays even if nothing uses it.
    Local { new_name: Option<Vec<u8>>, is_kept: bool },
    /// The definition that its name stands for.
    Prevailing { scope: Scope, used_as: Option<Vec<u8>>, common_alignment: Option<u64> },
    /// A declaration, or a definition that has lost to another.
    Elsewhere { used_as: Option<Vec<u8>> },
}

/// Who sees a prevailing definition, once the modules are joined.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    Internal,
    /// The other objects of the link.
    Hidden,
    /// It keeps its binding and visibility.
    Original {
        is_in_comdat: bool,
    },
}

/// Gives a unit as the optimiser would get it, for `--save-temps`.
#[derive(Serialize, Deserialize)]
pub struct Assemble<'a> {
    #[serde(borrow)]
    pub source: Source<'a>,
}

#[derive(Serialize, Deserialize)]
pub struct Assembled {
    #[serde(with = "serde_bytes")]
    pub bitcode: Vec<u8>,
}

/// All that steers the optimiser besides LLVM's own options.
#[derive(Serialize, Deserialize)]
pub struct Optimiser {
    pub machine: Machine,
    pub passes: String,
    pub tuning: Tuning,
}

/// The first step for a unit whose code has to wait for what the others turn out to do.
#[derive(Serialize, Deserialize)]
pub struct Optimise<'a> {
    #[serde(borrow)]
    pub source: Source<'a>,
    pub optimiser: Optimiser,
}

#[derive(Serialize, Deserialize)]
pub struct Optimised {
    #[serde(with = "serde_bytes")]
    pub bitcode: Vec<u8>,
    pub functions: Vec<FunctionFacts>,
    pub symbols: Vec<SymbolUses>,
}

/// The second step for such a unit.
#[derive(Serialize, Deserialize)]
pub struct Generate<'a> {
    #[serde(with = "serde_bytes")]
    pub bitcode: &'a [u8],
    pub machine: Machine,
    pub promises: Vec<Promise>,
    pub briefing: Briefing,
    pub as_assembly: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Generated {
    /// An object, or assembly.
    #[serde(with = "serde_bytes")]
    pub code: Vec<u8>,
    pub functions: Vec<FunctionFacts>,
}

/// Both steps at once, for a unit that needs no promises.
#[derive(Serialize, Deserialize)]
pub struct Compile<'a> {
    #[serde(borrow)]
    pub source: Source<'a>,
    pub optimiser: Optimiser,
    /// The module is written as bitcode and read again between the steps, as ld.lld does with each of several
    /// partitions. That changes the code of many kernels.
    pub rereads_bitcode: bool,
    pub as_assembly: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Compiled {
    /// As the optimiser left them.
    pub optimised_functions: Vec<FunctionFacts>,
    pub symbols: Vec<SymbolUses>,
    pub generated: Generated,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Abilities {
    pub has_object_linking: bool,
    /// Older versions miss LDS that a kernel reaches through a pointer, unless both that call and that use are
    /// near enough to it. The kernel then traps, or uses LDS that it doesn't have.
    pub finds_lds_behind_pointers: bool,
}

/// The attributes that hold for a function of another unit, and for all that it can call.
pub type Promise = (Vec<u8>, Attributes);

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("messages hold only strings, numbers and lists")
}

pub fn decode<'a, T: Deserialize<'a>>(message: &'a [u8]) -> io::Result<T> {
    postcard::from_bytes(message).map_err(io::Error::other)
}

/// A message travels as its size and its bytes.
pub fn send(pipe: &mut impl Write, message: &[u8]) -> io::Result<()> {
    pipe.write_all(&(message.len() as u64).to_le_bytes())?;
    pipe.write_all(message)?;
    pipe.flush()
}

pub fn receive(pipe: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut size = [0; 8];
    pipe.read_exact(&mut size)?;
    let size = u64::from_le_bytes(size);
    let mut message = Vec::new();
    message.try_reserve_exact(size as usize)?;
    if pipe.take(size).read_to_end(&mut message)? as u64 != size {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(message)
}
