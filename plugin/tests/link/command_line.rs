//! The program: its options as people really write them, and how it fails.

use crate::example;
use crate::reader::Output;
use std::fs;
use std::os::unix::fs::FileTypeExt as _;
use std::process::Command;

const LINKER: &str = env!("CARGO_BIN_EXE_wild-amdgpu");
const CLEAN: &str = "-shared kernels.o block_sum.o -o out";

/// A folder with the example's objects.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        ["kernels.o", "block_sum.o"].iter().for_each(|name| folder.write(name, example(name)));
        folder
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    /// The exit status, standard output and standard error. `$LINKER` is the linker.
    fn shell(&self, script: &str) -> (Option<i32>, String, String) {
        let mut command = Command::new("sh");
        let output =
            command.args(["-c", script]).env("LINKER", LINKER).current_dir(&self.0).output().unwrap();
        (
            output.status.code(),
            String::from_utf8_lossy(&output.stdout).into(),
            String::from_utf8_lossy(&output.stderr).into(),
        )
    }

    #[track_caller]
    fn print(&self, arguments: &str) -> String {
        let (status, printed, said) = self.shell(&format!("\"$LINKER\" {arguments}"));
        assert_eq!((status, said.as_str()), (Some(0), ""), "{arguments}");
        printed
    }

    #[track_caller]
    fn link(&self, arguments: &str) -> Vec<u8> {
        self.write("out", "previous");
        self.print(arguments);
        self.read("out")
    }

    #[track_caller]
    fn assert_fails(&self, script: &str, cause: &str) {
        self.write("out", "previous");
        let files = || fs::read_dir(&self.0).unwrap().count();
        let (before, (status, _, said)) = (files(), self.shell(script));
        assert!(
            status == Some(1) && said.contains("wild-amdgpu: error: ") && said.contains(cause),
            "{status:?} {said}"
        );
        assert_eq!((self.read("out"), files()), (b"previous".into(), before));
    }
}

#[test]
fn the_readmes_example_links() {
    let linked = Folder::new().link(CLEAN);
    let output = Output::new(&linked);
    assert_eq!((output.lds("_Z3sumPKfPf"), output.lds("_Z9roughnessPKfPf")), (4 * 256, 4 * (256 + 512)));
}

#[test]
fn spellings_and_options_that_change_nothing() {
    let folder = Folder::new();
    let clean = folder.link(CLEAN);
    for arguments in [
        "--shared kernels.o block_sum.o --output=out",
        "-oout kernels.o '' ./block_sum.o -Bshareable",
        "-flavor gnu -m elf64_amdgpu -melf64_amdgpu -shared --start-group kernels.o block_sum.o --end-group -o out",
    ] {
        assert!(folder.link(arguments) == clean, "{arguments}");
    }
    for options in [
        "-lds-layout packed --lds-layout=packed -lds-limit=64K --lds-limit 0x10000 -threads=3 --no-fork",
        "--lto-partitions=8 -plugin-opt=mcpu=gfx942 -plugin-opt=O2 --lto-CGO2 -plugin-opt=-mattr=+xnack",
        "-plugin LLVMgold.so -mllvm -amdgpu-internalize-symbols -save-temps -O1 --no-undefined -z defs",
        "--no-undefined-version --as-needed -L. -Bdynamic -z noexecstack --fatal-warnings",
    ] {
        assert!(folder.link(&format!("{CLEAN} {options}")) == clean, "{options}");
    }
}

#[test]
fn response_files_as_people_write_them() {
    let folder = Folder::new();
    let clean = folder.link(CLEAN);
    folder.write("block sum.o", example("block_sum.o"));
    folder.write("inner", "kernels.o");
    for contents in [
        "-shared\r\nkernels.o\r\n\r\nblock_sum.o\r\n-o\r\nout\r\n",
        "\u{feff}\"-shared\" 'kernels.o'\t\"block sum.o\" -o out",
        "-shared \\\r\n  @inner \\\n  block\\ sum.o -o out",
    ] {
        folder.write("arguments", contents);
        assert!(folder.link("@arguments") == clean, "{contents:?}");
    }
    for (contents, cause) in [("\"kernels.o", "a quote is never closed"), ("@arguments", "include itself")] {
        folder.write("arguments", contents);
        folder.assert_fails("\"$LINKER\" @arguments", cause);
    }
}

#[test]
fn mistakes_on_the_command_line() {
    let folder = Folder::new();
    for (options, cause) in [
        ("--lds-layuot=packed", "unknown option --lds-layuot"),
        ("--lds-layout=tight", "use packed or frontier"),
        ("--lds-limit=0", "not a number from 1"),
        ("--threads", "needs a value"),
        ("--emit-relocs", "not supported"),
        ("-m elf_x86_64", "give host code to ld.lld"),
        ("--kernel-report kernels.o", "would be overwritten"),
        ("-r", "cannot be used together"),
        ("-lmissing", "missing"),
        ("absent.o", "cannot read absent.o"),
        ("@absent", "cannot read response file absent"),
        ("-o absent/out", "cannot write absent/out"),
        ("--why-kernel=nothing --fatal-warnings", "matches no kernel"),
    ] {
        folder.assert_fails(&format!("\"$LINKER\" {CLEAN} {options}"), cause);
    }
}

#[test]
fn an_undefined_hidden_symbol_fails_a_shared_link() {
    Folder::new().assert_fails("\"$LINKER\" -shared kernels.o -o out", "undefined symbol: block_sum");
}

#[test]
fn lack_of_room_is_an_error_and_not_a_signal() {
    let folder = Folder::new();
    folder.assert_fails(&format!("ulimit -f 2; \"$LINKER\" {CLEAN}"), "cannot write out: File too large");
    folder.assert_fails(&format!("\"$LINKER\" {CLEAN} -o /dev/full"), "No space left on device");
}

#[test]
fn a_device_or_a_link_is_written_through() {
    let folder = Folder::new();
    folder.print(&format!("{CLEAN} -o /dev/null"));
    assert!(fs::metadata("/dev/null").unwrap().file_type().is_char_device());

    let clean = folder.link(CLEAN);
    std::os::unix::fs::symlink("out", folder.0.path().join("link")).unwrap();
    assert!(folder.link(&format!("{CLEAN} -o link")) == clean);
    assert!(folder.link(&format!("{CLEAN} -o - > out")) == clean);
}

#[test]
fn the_map_lists_inputs_and_symbols_at_their_addresses() {
    let folder = Folder::new();
    let linked = folder.link(&format!("{CLEAN} -Map=map"));
    let map = String::from_utf8(folder.read("map")).unwrap();
    let address = format!("{:x}", Output::new(&linked).address("block_sum"));
    for name in ["block_sum.o:(.text)", "block_sum"] {
        let is_wanted = |line: &str| line.trim_start().starts_with(&address) && line.ends_with(name);
        assert!(map.lines().any(is_wanted), "{map}");
    }
}

#[test]
fn help_version_and_time() {
    let folder = Folder::new();
    assert!(folder.print("--help").contains("--lds-layout=packed|frontier"));
    assert!(folder.print("--version").starts_with(concat!("wild-amdgpu ", env!("CARGO_PKG_VERSION"))));
    let phases = folder.print(&format!("{CLEAN} --time"));
    assert!(phases.contains("Place LDS and check calls") && !phases.contains("Build report"), "{phases}");
}
