//! Which LLVM wrote a link's bitcode, and whether it is AMD's.
//!
//! The producer string of a module gives only the version. AMD's compiler names itself in `llvm.ident`, as in
//! `AMD clang version 19.0.0git (https://github.com/... roc-6.4.0 ...)`. Strings of metadata are stored as
//! plain bytes, so that can be found without LLVM. A module from another compiler can have it too, from AMD's
//! device libraries, but then with another version than its producer's.

use super::header;
use crate::bitcode::program::graph::Module;
use memchr::memmem;

const AMD_IDENT: &str = "AMD clang version ";
/// The rest of an ident is shorter.
const LONGEST_IDENT: usize = 200;
/// Later releases of ROCm have a libLLVM of their own.
const LAST_RELEASE_WITHOUT_LIBRARY: (u32, u32) = (7, 2);
/// A worker cannot load an older one.
const OLDEST_LLVM: u32 = 15;

#[derive(Clone, Default, PartialEq, Eq)]
pub enum Vendor {
    #[default]
    Upstream,
    /// With the release of ROCm, such as `6.4`, if that has its library in `rocm-llvm-python`.
    Amd(Option<String>),
}

#[derive(Clone, Default)]
pub struct Producer {
    /// Such as `LLVM22.1.8`.
    pub name: String,
    pub vendor: Vendor,
}

fn numbers_in(text: &str) -> impl Iterator<Item = u32> {
    text.split(|letter: char| !letter.is_ascii_digit()).filter_map(|digits| digits.parse().ok())
}

impl Producer {
    /// The newest among the producers of some modules, and the position of a module that it wrote.
    pub(in crate::bitcode) fn newest(modules: &[Module]) -> (usize, Self) {
        let version = |module: &Module| Vec::from_iter(numbers_in(&module.producer).take(3));
        let newest = modules.iter().map(version).max().unwrap_or_default();
        let mut first = None;
        for (position, module) in modules.iter().enumerate().filter(|(_, module)| version(module) == newest) {
            let producer = Self::of_module(module);
            if producer.vendor != Vendor::Upstream {
                return (position, producer);
            }
            first.get_or_insert((position, producer));
        }
        first.unwrap_or_default()
    }

    fn of_module(module: &Module) -> Self {
        let name = module.producer.clone();
        let own_ident = format!("{AMD_IDENT}{} ", name.trim_start_matches("LLVM"));
        // Only development versions, which all of AMD's are, need searching.
        if name.ends_with("git")
            && let Some(start) = memmem::find(&module.bitcode, own_ident.as_bytes())
        {
            return Self { name, vendor: Vendor::from_ident(&module.bitcode[start..]) };
        }
        Self { name, vendor: Vendor::Upstream }
    }

    /// From what a compiler prints for `--version`, if it is AMD's.
    pub fn of_amd_compiler(printed: &[u8]) -> Option<Self> {
        let ident = &printed[memmem::find(printed, AMD_IDENT.as_bytes())?..];
        let version = ident[AMD_IDENT.len()..].split(u8::is_ascii_whitespace).next()?;
        Some(Self {
            name: format!("LLVM{}", String::from_utf8_lossy(version)),
            vendor: Vendor::from_ident(ident),
        })
    }

    pub fn major_version(&self) -> Option<u32> {
        header::major_version(&self.name)
    }

    pub fn release(&self) -> Option<&str> {
        match &self.vendor {
            Vendor::Amd(release) => release.as_deref(),
            Vendor::Upstream => None,
        }
    }

    /// What to do if no library for it is here.
    pub fn advice(&self) -> String {
        let named = "--llvm=PATH or WILD_AMDGPU_LLVM names a library";
        match (&self.vendor, self.major_version()) {
            (Vendor::Amd(Some(release)), _) => {
                format!(
                    "install AMD's library with: pip install --no-deps 'rocm-llvm-python=={release}.*'; {named}"
                )
            }
            (Vendor::Amd(None), _) => {
                format!("set ROCM_PATH to the ROCm that has its lib/llvm/lib/libLLVM.so; {named}")
            }
            (Vendor::Upstream, Some(major @ OLDEST_LLVM..)) => format!(
                "install the libLLVM of the compiler that wrote it, such as libllvm{major} from Debian or conda-forge; {named}"
            ),
            (Vendor::Upstream, _) => {
                format!("install libLLVM {OLDEST_LLVM} or later, such as from Debian or conda-forge; {named}")
            }
        }
    }
}

impl Vendor {
    fn from_ident(ident: &[u8]) -> Self {
        let ident = String::from_utf8_lossy(&ident[..ident.len().min(LONGEST_IDENT)]);
        let in_parentheses = ident.split(')').next().unwrap_or_default();
        let Some((_, tag)) = in_parentheses.split_once(" roc-") else { return Self::Amd(None) };
        let mut numbers = numbers_in(tag);
        let release =
            numbers.next().zip(numbers.next()).filter(|&release| release <= LAST_RELEASE_WITHOUT_LIBRARY);
        Self::Amd(release.map(|(major, minor)| format!("{major}.{minor}")))
    }
}

impl std::fmt::Display for Producer {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.vendor {
            _ if self.name.is_empty() => f.write_str("an unknown LLVM"),
            Vendor::Upstream => f.write_str(&self.name),
            Vendor::Amd(None) => write!(f, "AMD's {}", self.name),
            Vendor::Amd(Some(release)) => write!(f, "AMD's {} of ROCm {release}", self.name),
        }
    }
}
