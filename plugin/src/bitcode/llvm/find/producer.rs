//! Which LLVM wrote a link's bitcode, and whether it is AMD's.
//!
//! The producer string of a module gives only the version. AMD's compiler names itself in `llvm.ident`, as in
//! `AMD clang version 19.0.0git (https://github.com/... roc-6.4.0 ...)`. Strings of metadata are stored as
//! plain bytes, so that can be found without LLVM. A module from another compiler can have it too, from AMD's
//! device libraries, but then with another version than its producer's.

use super::header;
use memchr::memmem;

const AMD_IDENT: &str = "AMD clang version ";
/// The rest of an ident is shorter.
const LONGEST_IDENT: usize = 200;

#[derive(Clone, Default, PartialEq, Eq)]
pub enum Vendor {
    #[default]
    Upstream,
    /// With the release of ROCm, such as `6.4`, if the ident has one.
    Amd(Option<String>),
}

#[derive(Clone, Default)]
pub struct Producer {
    /// Such as `LLVM22.1.8`.
    pub name: String,
    pub vendor: Vendor,
}

impl Producer {
    /// The newest among some modules, each given with its producer string. Also returns its position.
    pub fn newest<'a>(modules: impl Iterator<Item = (&'a str, &'a [u8])> + Clone) -> (usize, Self) {
        let version = |name: &str| -> Vec<u32> {
            name.split(|it: char| !it.is_ascii_digit()).filter_map(|it| it.parse().ok()).take(3).collect()
        };
        let newest = modules.clone().map(|(name, _)| version(name)).max().unwrap_or_default();
        let mut found = None;
        for (position, (name, bitcode)) in
            modules.enumerate().filter(|(_, (name, _))| version(name) == newest)
        {
            // Only development versions, which all of AMD's are, need searching.
            let own_ident = format!("{AMD_IDENT}{} ", name.trim_start_matches("LLVM"));
            let ident =
                if name.ends_with("git") { memmem::find(bitcode, own_ident.as_bytes()) } else { None };
            if let Some(start) = ident {
                let vendor = Vendor::from_ident(&bitcode[start..]);
                return (position, Self { name: name.to_owned(), vendor });
            }
            found.get_or_insert((position, Self { name: name.to_owned(), vendor: Vendor::Upstream }));
        }
        found.unwrap_or_default()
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

    /// What to do if no library for it is here.
    pub fn advice(&self) -> String {
        let named = "--llvm=PATH or WILD_AMDGPU_LLVM names a library";
        match (&self.vendor, self.major_version()) {
            (Vendor::Amd(Some(release)), _) => {
                format!("install AMD's library with: pip install --no-deps 'rocm-llvm-python=={release}.*'")
            }
            (Vendor::Amd(None), _) => {
                format!("set ROCM_PATH to the ROCm that has its lib/llvm/lib/libLLVM.so; {named}")
            }
            (Vendor::Upstream, major) => {
                let major = major.map_or("N".into(), |it| it.to_string());
                format!(
                    "install the libLLVM of the compiler that wrote it, such as libllvm{major} from Debian or conda-forge; {named}"
                )
            }
        }
    }
}

impl Vendor {
    fn from_ident(ident: &[u8]) -> Self {
        let ident = String::from_utf8_lossy(&ident[..ident.len().min(LONGEST_IDENT)]);
        let release = ident.split(')').next().and_then(|it| it.split_once(" roc-")).and_then(|(_, rest)| {
            let mut numbers = rest.split(|it: char| !it.is_ascii_digit()).map(|it| it.parse::<u32>().ok());
            Some(format!("{}.{}", numbers.next()??, numbers.next()??))
        });
        Self::Amd(release)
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
