//! The GPU that a link is for, and the limits that follow from it.

pub mod families;
pub mod occupancy;
mod table;

pub use table::{Agprs, ComputeUnit, Gpu, VgprFile};

use libwild::hook::Header;

const OS_ABI_HSA: u8 = 64;
const VERSION: &str = "code object version";
const MACH_MASK: u32 = 0xff;
const GENERIC_VERSION_SHIFT: u32 = 24;

/// A target feature that code may depend on being on, or off, or neither.
#[derive(Clone, Copy)]
struct Feature {
    name: &'static str,
    shift: u32,
}

const SRAMECC: Feature = Feature { name: "sramecc", shift: 10 };
const XNACK: Feature = Feature { name: "xnack", shift: 8 };

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Setting {
    Unsupported,
    Any,
    Off,
    On,
}

impl Feature {
    fn of(self, header: Header) -> Setting {
        [Setting::Unsupported, Setting::Any, Setting::Off, Setting::On]
            [(header.flags >> self.shift & 3) as usize]
    }

    fn narrowed(self, flags: u32, setting: Setting) -> u32 {
        flags & !(3 << self.shift) | (setting as u32) << self.shift
    }
}

pub fn by_name(name: &str) -> Option<&'static Gpu> {
    table::GPUS.iter().find(|row| row.0 == name).map(|row| row.2)
}

#[derive(Debug, Clone, Copy)]
pub struct Target {
    pub name: &'static str,
    pub header: Header,
    pub gpu: Gpu,
}

/// How one kernel runs on a target.
#[derive(Debug, Clone, Copy)]
pub struct Mode {
    pub wave_size: u32,
    pub cu_mode: bool,
    pub unit: ComputeUnit,
    pub vgprs: VgprFile,
}

impl Target {
    /// The one target that suits all of `headers`, which must not be empty.
    pub fn merge(headers: &[Header], file: impl Fn(usize) -> String) -> Result<Self, String> {
        let mut target = Self::of(headers[0]).map_err(|problem| format!("{}: {problem}", file(0)))?;
        // The objects that settled each feature, for blaming them.
        let mut deciders = [0, 0];
        for (index, &header) in headers.iter().enumerate().skip(1) {
            let conflict = |what: &str, earlier: usize, first: String, second: String| {
                let way_out =
                    if what == VERSION { "with one -mcode-object-version" } else { "for one target" };
                format!(
                    "incompatible {what}: {} has {first} but {} has {second}; compile all files {way_out}",
                    file(earlier),
                    file(index),
                )
            };
            let merged = target.header;
            if (merged.flags ^ header.flags) & MACH_MASK != 0 {
                let other = Self::of(header).map_err(|problem| format!("{}: {problem}", file(index)))?;
                return Err(conflict("GPU architecture", 0, target.name.into(), other.name.into()));
            }
            type Field = fn(Header) -> u32;
            let fields: [(&str, Field); 3] = [
                ("OS ABI", |header| header.os_abi.into()),
                (VERSION, |header| u32::from(header.abi_version) + 2),
                ("generic version", |header| header.flags >> GENERIC_VERSION_SHIFT),
            ];
            if let Some((what, field)) = fields.iter().find(|(_, field)| field(merged) != field(header)) {
                return Err(conflict(what, 0, field(merged).to_string(), field(header).to_string()));
            }
            for (feature, decider) in [XNACK, SRAMECC].into_iter().zip(&mut deciders) {
                match (feature.of(merged), feature.of(header)) {
                    (old, new) if old == new => {}
                    (_, Setting::Any) => {}
                    (Setting::Any, new) => {
                        target.header.flags = feature.narrowed(target.header.flags, new);
                        *decider = index;
                    }
                    (old, new) => {
                        let [old, new] =
                            [old, new].map(|setting| format!("{} {setting:?}", feature.name).to_lowercase());
                        return Err(conflict(&format!("{} setting", feature.name), *decider, old, new));
                    }
                }
            }
        }
        Ok(target)
    }

    pub fn of(header: Header) -> Result<Self, String> {
        let mach = (header.flags & MACH_MASK) as u8;
        let Some(&(name, _, &gpu)) = table::GPUS.iter().find(|row| row.1 == mach) else {
            return Err(format!(
                "unknown GPU (mach {mach:#x}); compile with -mcpu, or use a newer wild-amdgpu"
            ));
        };
        let target = Self { name, header, gpu };
        if target.is_hsa() && !(4..=6).contains(&target.code_object_version()) {
            return Err(format!(
                "code object version {} is not supported; compile with -mcode-object-version=4, 5 or 6",
                target.code_object_version()
            ));
        }
        Ok(target)
    }

    /// Applies `--lds-limit`: every LDS figure shrinks by the same factor.
    pub fn with_lds_limit(mut self, limit: Option<u64>) -> Self {
        let hardware = self.gpu.full_mode.lds_addressable;
        if let Some(limit) = limit.filter(|&limit| limit < hardware) {
            for unit in [Some(&mut self.gpu.full_mode), self.gpu.cu_mode.as_mut()].into_iter().flatten() {
                unit.lds_addressable = unit.lds_addressable * limit / hardware;
                unit.lds_total = unit.lds_total * limit / hardware;
            }
        }
        self
    }

    pub fn is_hsa(&self) -> bool {
        self.header.os_abi == OS_ABI_HSA
    }

    pub fn code_object_version(&self) -> u32 {
        u32::from(self.header.abi_version) + 2
    }

    pub fn can_state_dynamic_stack(&self) -> bool {
        self.code_object_version() >= 5
    }

    pub fn may_use_xnack(&self) -> bool {
        matches!(XNACK.of(self.header), Setting::Any | Setting::On)
    }

    /// The GPU with the features that the code depends on, such as `gfx90a:xnack-`.
    pub fn id(&self) -> String {
        let mut id = self.name.to_owned();
        for feature in [SRAMECC, XNACK] {
            match feature.of(self.header) {
                Setting::On => id += &format!(":{}+", feature.name),
                Setting::Off => id += &format!(":{}-", feature.name),
                Setting::Any | Setting::Unsupported => {}
            }
        }
        id
    }

    /// The wishes count only where the GPU offers the choice.
    pub fn mode(&self, wants_wave32: bool, wants_cu_mode: bool) -> Mode {
        let (wave_size, vgprs) = match (self.gpu.wave32, self.gpu.wave64) {
            (Some(file), other) if wants_wave32 || other.is_none() => (32, file),
            (_, file) => (64, file.expect("every GPU has a wave size")),
        };
        let half = self.gpu.cu_mode.filter(|_| wants_cu_mode);
        Mode { wave_size, cu_mode: half.is_some(), unit: half.unwrap_or(self.gpu.full_mode), vgprs }
    }
}
