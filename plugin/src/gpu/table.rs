//! Every per-GPU fact. The figures come from LLVM 24's target parser and from probing its code
//! generator; scratch limits were probed on seven GPUs and extended by generation.

#[derive(Debug, Clone, Copy)]
pub struct Gpu {
    pub major: u32,
    pub max_waves_per_eu: u32,
    pub full_mode: ComputeUnit,
    /// Present where a kernel can choose to run on half of a workgroup processor.
    pub cu_mode: Option<ComputeUnit>,
    pub lds_granule: u64,
    /// What LLVM 24's `; Occupancy:` rounds LDS to. On some GPUs it is finer than the hardware's.
    pub lds_occupancy_granule: u64,
    pub wave32: Option<VgprFile>,
    pub wave64: Option<VgprFile>,
    pub max_vgprs: u32,
    pub agprs: Agprs,
    pub addressable_sgprs: u32,
    /// Every kernel must claim exactly 96 SGPRs.
    pub sgpr_init_bug: bool,
    pub extra_sgprs: ExtraSgprs,
    pub named_barriers: bool,
    pub max_scratch_per_wave: u64,
}

/// What the waves of one workgroup share.
#[derive(Debug, Clone, Copy)]
pub struct ComputeUnit {
    /// LDS that one workgroup can address.
    pub lds_addressable: u64,
    /// LDS for all resident workgroups.
    pub lds_total: u64,
    pub eus: u32,
}

#[derive(Debug, Clone, Copy)]
pub struct VgprFile {
    pub encoding_granule: u32,
    pub allocation_granule: u32,
    pub per_simd: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Agprs {
    None,
    Separate,
    /// AGPRs follow the VGPRs in one file.
    Unified,
}

/// SGPRs that the hardware takes beyond a kernel's own. The largest that applies counts.
#[derive(Debug, Clone, Copy)]
pub struct ExtraSgprs {
    pub always: u32,
    pub flat_scratch: u32,
    pub xnack: u32,
    pub vcc: u32,
}

const fn unit(lds_addressable: u64, lds_total: u64, eus: u32) -> ComputeUnit {
    ComputeUnit { lds_addressable, lds_total, eus }
}

const fn vgprs(encoding_granule: u32, allocation_granule: u32, per_simd: u32) -> Option<VgprFile> {
    Some(VgprFile { encoding_granule, allocation_granule, per_simd })
}

const VCC_ONLY: ExtraSgprs = ExtraSgprs { always: 0, flat_scratch: 0, xnack: 0, vcc: 2 };

const GFX6: Gpu = Gpu {
    major: 6,
    max_waves_per_eu: 10,
    full_mode: unit(32768, 65536, 4),
    cu_mode: None,
    lds_granule: 256,
    lds_occupancy_granule: 256,
    wave32: None,
    wave64: vgprs(4, 4, 256),
    max_vgprs: 256,
    agprs: Agprs::None,
    addressable_sgprs: 104,
    sgpr_init_bug: false,
    extra_sgprs: ExtraSgprs { flat_scratch: 4, ..VCC_ONLY },
    named_barriers: false,
    max_scratch_per_wave: 8_387_584,
};
const GFX7: Gpu =
    Gpu { major: 7, full_mode: unit(65536, 65536, 4), lds_granule: 512, lds_occupancy_granule: 512, ..GFX6 };
const GFX8: Gpu = Gpu {
    major: 8,
    addressable_sgprs: 102,
    extra_sgprs: ExtraSgprs { flat_scratch: 6, xnack: 4, ..VCC_ONLY },
    ..GFX7
};
const GFX802: Gpu = Gpu { addressable_sgprs: 96, sgpr_init_bug: true, ..GFX8 };
const GFX9: Gpu = Gpu { major: 9, ..GFX8 };
const GFX908: Gpu = Gpu { agprs: Agprs::Separate, ..GFX9 };
const GFX90A: Gpu =
    Gpu { max_waves_per_eu: 8, wave64: vgprs(8, 8, 512), max_vgprs: 512, agprs: Agprs::Unified, ..GFX9 };
const GFX942: Gpu = Gpu { extra_sgprs: ExtraSgprs { always: 6, ..VCC_ONLY }, ..GFX90A };
const GFX9_4: Gpu = Gpu { lds_granule: 1280, ..GFX942 };
const GFX950: Gpu = Gpu { full_mode: unit(163_840, 163_840, 4), lds_occupancy_granule: 1280, ..GFX9_4 };
const GFX10_1: Gpu = Gpu {
    major: 10,
    max_waves_per_eu: 20,
    full_mode: unit(65536, 131_072, 4),
    cu_mode: Some(unit(65536, 65536, 2)),
    wave32: vgprs(8, 8, 1024),
    wave64: vgprs(4, 4, 512),
    addressable_sgprs: 106,
    extra_sgprs: VCC_ONLY,
    ..GFX9
};
const GFX10_3: Gpu = Gpu {
    max_waves_per_eu: 16,
    lds_granule: 1024,
    wave32: vgprs(8, 16, 1024),
    wave64: vgprs(4, 8, 512),
    ..GFX10_1
};
const GFX11: Gpu = Gpu { major: 11, max_scratch_per_wave: 8_388_352, ..GFX10_3 };
const GFX11_LARGE: Gpu = Gpu { wave32: vgprs(8, 24, 1536), wave64: vgprs(4, 12, 768), ..GFX11 };
const GFX12: Gpu = Gpu { major: 12, max_scratch_per_wave: 67_108_608, ..GFX11_LARGE };
const GFX12_5: Gpu = Gpu {
    full_mode: unit(327_680, 327_680, 4),
    cu_mode: None,
    lds_granule: 2048,
    lds_occupancy_granule: 2048,
    wave32: vgprs(16, 16, 1024),
    wave64: None,
    max_vgprs: 1024,
    named_barriers: true,
    ..GFX12
};
const GFX13: Gpu = Gpu {
    major: 13,
    full_mode: unit(196_608, 196_608, 4),
    cu_mode: Some(unit(98304, 98304, 2)),
    lds_occupancy_granule: 1024,
    named_barriers: true,
    max_scratch_per_wave: 67_108_608,
    ..GFX11
};

/// Name, `mach` field of the ELF header's flags, and facts.
pub const GPUS: &[(&str, u8, &Gpu)] = &[
    ("gfx600", 0x20, &GFX6),
    ("gfx601", 0x21, &GFX6),
    ("gfx602", 0x3a, &GFX6),
    ("gfx700", 0x22, &GFX7),
    ("gfx701", 0x23, &GFX7),
    ("gfx702", 0x24, &GFX7),
    ("gfx703", 0x25, &GFX7),
    ("gfx704", 0x26, &GFX7),
    ("gfx705", 0x3b, &GFX7),
    ("gfx801", 0x28, &GFX8),
    ("gfx802", 0x29, &GFX802),
    ("gfx803", 0x2a, &GFX8),
    ("gfx805", 0x3c, &GFX802),
    ("gfx810", 0x2b, &GFX8),
    ("gfx900", 0x2c, &GFX9),
    ("gfx902", 0x2d, &GFX9),
    ("gfx904", 0x2e, &GFX9),
    ("gfx906", 0x2f, &GFX9),
    ("gfx908", 0x30, &GFX908),
    ("gfx909", 0x31, &GFX9),
    ("gfx90a", 0x3f, &GFX90A),
    ("gfx90c", 0x32, &GFX9),
    ("gfx942", 0x4c, &GFX942),
    ("gfx950", 0x4f, &GFX950),
    ("gfx9-4-generic", 0x5f, &GFX9_4),
    ("gfx9-generic", 0x51, &GFX9),
    ("gfx1010", 0x33, &GFX10_1),
    ("gfx1011", 0x34, &GFX10_1),
    ("gfx1012", 0x35, &GFX10_1),
    ("gfx1013", 0x42, &GFX10_1),
    ("gfx1030", 0x36, &GFX10_3),
    ("gfx1031", 0x37, &GFX10_3),
    ("gfx1032", 0x38, &GFX10_3),
    ("gfx1033", 0x39, &GFX10_3),
    ("gfx1034", 0x3e, &GFX10_3),
    ("gfx1035", 0x3d, &GFX10_3),
    ("gfx1036", 0x45, &GFX10_3),
    ("gfx10-1-generic", 0x52, &GFX10_1),
    ("gfx10-3-generic", 0x53, &GFX10_3),
    ("gfx1100", 0x41, &GFX11_LARGE),
    ("gfx1101", 0x46, &GFX11_LARGE),
    ("gfx1102", 0x47, &GFX11),
    ("gfx1103", 0x44, &GFX11),
    ("gfx1150", 0x43, &GFX11),
    ("gfx1151", 0x4a, &GFX11_LARGE),
    ("gfx1152", 0x55, &GFX11),
    ("gfx1153", 0x58, &GFX11),
    ("gfx1154", 0x57, &GFX11),
    ("gfx1170", 0x5d, &GFX11),
    ("gfx1171", 0x5e, &GFX11),
    ("gfx1172", 0x5c, &GFX11),
    ("gfx11-7-generic", 0x62, &GFX11),
    ("gfx11-generic", 0x54, &GFX11),
    ("gfx1200", 0x48, &GFX12),
    ("gfx1201", 0x4e, &GFX12),
    ("gfx1250", 0x49, &GFX12_5),
    ("gfx1250-strict", 0xeb, &GFX12_5),
    ("gfx1251", 0x5a, &GFX12_5),
    ("gfx12-5-generic", 0x5b, &GFX12_5),
    ("gfx12-generic", 0x59, &GFX12),
    ("gfx1310", 0x50, &GFX13),
    ("gfx13-generic", 0x63, &GFX13),
];
