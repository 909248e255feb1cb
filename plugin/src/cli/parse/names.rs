//! The names of options: synonyms, those that are accepted without effect, and the nearest to a
//! mistyped one.

/// Options of ld.lld that cannot change a device link, or only in ways that no loader can tell. Each
/// is also accepted after `no-`.
const IGNORED_FLAGS: &[&str] = &[
    "(",
    ")",
    "EL",
    "X",
    "android-memtag-heap",
    "android-memtag-stack",
    "apply-dynamic-relocs",
    "be8",
    "bp-compression-sort-startup-functions",
    "branch-to-branch",
    "check-sections",
    "color-diagnostics",
    "copy-dt-needed-entries",
    "debug-names",
    "dependent-libraries",
    "discard-all",
    "discard-locals",
    "discard-none",
    "enable-non-contiguous-regions",
    "end-group",
    "fat-lto-objects",
    "fix-cortex-a53-843419",
    "fix-cortex-a8",
    "force-group-allocation",
    "fortran-common",
    "g",
    "gnu-unique",
    "ignore-data-address-equality",
    "ignore-function-address-equality",
    "keep-memory",
    "lto-pgo-warn-mismatch",
    "lto-unique-basic-block-section-names",
    "lto-validate-all-vtables-have-type-infos",
    "merge-exidx-entries",
    "mmap-output-file",
    "no-dynamic-linker",
    "no-execute-only",
    "no-nmagic",
    "no-omagic",
    "no-xosegment",
    "nostdlib",
    "optimize-bb-jumps",
    "pcrel-optimize",
    "pic-veneer",
    "power10-stubs",
    "print-icf-sections",
    "print-memory-usage",
    "relax",
    "relax-gp",
    "sort-common",
    "start-group",
    "stats",
    "target1-abs",
    "target1-rel",
    "toc-optimize",
    "undefined-version",
    "use-android-relr-tags",
    "verbose",
    "verbose-bp-section-orderer",
    "vs-diagnostics",
    "warn-backrefs",
    "warn-common",
    "warn-execstack",
    "warn-ifunc-textrel",
    "warn-mismatch",
    "warn-once",
    "warn-rwx-segments",
    "warn-shared-textrel",
    "warn-symbol-ordering",
    "x",
];

/// The same, with a value.
const IGNORED_OPTIONS: &[&str] = &[
    "O",
    "android-memtag-mode",
    "bp-compression-sort",
    "bp-startup-sort",
    "call-graph-ordering-file",
    "call-graph-profile-sort",
    "dynamic-linker",
    "error-handling-script",
    "fini",
    "init",
    "irpgo-profile",
    "keep-unique",
    "lto",
    "lto-known-safe-vtables",
    "orphan-handling",
    "package-metadata",
    "plugin",
    "rpath-link",
    "sort-section",
    "split-stack-adjust-size",
    "target2",
    "thinlto-cache-dir",
    "thinlto-cache-policy",
    "thinlto-distributor",
    "thinlto-distributor-arg",
    "thinlto-jobs",
    "thinlto-remote-compiler",
    "thinlto-remote-compiler-arg",
    "thinlto-remote-compiler-prepend-arg",
    "time-trace-granularity",
    "warn-backrefs-exclude",
];

/// The `-z` keywords of which the same is true. AMD's loader reads only plain `RELA` and no dynamic flags.
pub const IGNORED_KEYWORDS: &[&str] = &[
    "combreloc",
    "common-page-size",
    "dead-reloc-in-nonalloc",
    "global",
    "initfirst",
    "interpose",
    "keep-text-section-prefix",
    "lazy",
    "lrodata-after-bss",
    "nocombreloc",
    "nodefaultlib",
    "nodelete",
    "nodlopen",
    "nognustack",
    "nokeep-text-section-prefix",
    "nolrodata-after-bss",
    "nopack-relative-relocs",
    "noseparate-code",
    "nostart-stop-gc",
    "notext",
    "now",
    "origin",
    "pack-relative-relocs",
    "rel",
    "rela",
    "rodynamic",
    "sectionheader",
    "separate-code",
    "separate-loadable-segments",
    "stack-size",
    "start-stop-gc",
    "start-stop-visibility",
    "text",
    "wxneeded",
];

const SYNONYMS: &[(&str, &str)] = &[
    ("Bshareable", "shared"),
    ("E", "export-dynamic"),
    ("L", "library-path"),
    ("M", "print-map"),
    ("R", "rpath"),
    ("S", "strip-debug"),
    ("T", "script"),
    ("Tbss", "Ttext"),
    ("Tdata", "Ttext"),
    ("V", "v"),
    ("call_shared", "Bdynamic"),
    ("dn", "Bstatic"),
    ("dy", "Bdynamic"),
    ("e", "entry"),
    ("h", "soname"),
    ("l", "library"),
    ("non_shared", "Bstatic"),
    ("o", "output"),
    ("pic-executable", "pie"),
    ("q", "emit-relocs"),
    ("r", "relocatable"),
    ("s", "strip-all"),
    ("static", "Bstatic"),
    ("t", "trace"),
    ("u", "undefined"),
    ("w", "no-warnings"),
    ("y", "trace-symbol"),
];

/// A value can follow these directly.
pub const JOINED: &[&str] = &["lto-CGO", "lto-O", "L", "O", "T", "e", "h", "l", "m", "o", "u", "y", "z"];

pub fn canonical(name: &str) -> &str {
    SYNONYMS.iter().find(|(synonym, _)| *synonym == name).map_or(name, |(_, name)| name)
}

pub fn is_ignored_flag(name: &str) -> bool {
    IGNORED_FLAGS.contains(&name)
        || name.strip_prefix("no-").is_some_and(|flag| IGNORED_FLAGS.contains(&flag))
}

pub fn is_ignored_option(name: &str) -> bool {
    IGNORED_OPTIONS.contains(&name)
}

/// The long option whose name is nearest, and how many edits away it is. The help names all the
/// options that have an effect.
pub fn nearest(name: &str) -> Option<(&'static str, usize)> {
    let in_help = crate::cli::HELP
        .split(|character: char| !character.is_ascii_alphanumeric() && character != '-')
        .filter(|word| word.starts_with('-'));
    let known =
        in_help.map(|word| word.trim_start_matches('-')).chain([IGNORED_FLAGS, IGNORED_OPTIONS].concat());
    known
        .filter(|known| known.len() > 2)
        .map(|known| (known, strsim::damerau_levenshtein(name, known)))
        .min_by_key(|(_, distance)| *distance)
}
