"""Which kernels end up in the output, and what the one note says of them."""

import pytest

from assembly import module_flags
from toolchain import comgr
from toolchain.elf import Elf

TEMPLATE = """
    extern "C" __device__ int helper(int);
    template <int N> __global__ void scan(int *out) {
      __shared__ int tile[N];
      *out = helper(tile[*out]++);
    }
"""
HELPER = 'extern "C" __device__ int helper(int i) { __shared__ int tile[8]; return tile[i]++; }'
PLAIN = 'extern "C" __global__ void {name}(int *out) {{ __shared__ int tile[5]; *out = tile[*out]++; }}'


def instances(*sizes):
    return TEMPLATE + "".join(f"template __global__ void scan<{size}>(int *);\n" for size in sizes)


def test_a_template_kernel_from_many_files_is_there_once(project):
    objects = [project.hip(f"use{n}", instances(*sizes)) for n, sizes in enumerate([(64, 16), (16, 32), (32, 64)])]
    linked = project.link(*objects, project.hip("helper", HELPER))
    (note,) = linked.metadata_notes
    assert [(it[".name"], it[".group_segment_fixed_size"]) for it in note["amdhsa.kernels"]] == [
        (f"_Z4scanILi{size}EEvPi", 32 + 4 * size) for size in (64, 16, 32)
    ]
    code = linked.contents(linked.symbols["_Z4scanILi64EEvPi"])
    assert linked.data.count(code[:16]) == 3, "the copies that lost are not written"


def test_an_internal_kernel_is_patched(project):
    source = """
        @llvm.used = appending global [1 x ptr] [ptr @hidden], section "llvm.metadata"
        declare i32 @helper(i32)
        define internal amdgpu_kernel void @hidden() noinline {
          call i32 @helper(i32 0)
          ret void
        }
    """
    linked = project.link(project.ir("k", source), project.hip("helper", HELPER))
    assert linked.symbols["hidden.kd"].binding == "LOCAL"
    assert linked.kernels["hidden"].lds == 32


@pytest.mark.parametrize("options", [[], ["--gc-sections"]])
def test_constructors_and_destructors(project, options):
    source = """
        @llvm.global_ctors = appending global [1 x {{ i32, ptr, ptr }}] [{{ i32, ptr, ptr }} {{ i32 {priority}, ptr @up{n}, ptr null }}]
        @llvm.global_dtors = appending global [1 x {{ i32, ptr, ptr }}] [{{ i32, ptr, ptr }} {{ i32 65535, ptr @down{n}, ptr null }}]
        define internal void @up{n}() noinline {{
          call void asm sideeffect "", "~{{v{vgpr}}}"()
          ret void
        }}
        define internal void @down{n}() noinline {{
          ret void
        }}
    """
    first = project.ir("first", source.format(n=1, vgpr=60, priority=65535), "gfx900")
    second = project.ir("second", source.format(n=2, vgpr=90, priority=200), "gfx900")
    linked = project.link(first, second, *options)
    assert list(linked.kernels) == ["amdgcn.device.init", "amdgcn.device.fini"]
    assert linked.kernels["amdgcn.device.init"].vgprs == 91

    def entries(name):
        start, end = (linked.symbols[f"__{name}_array_{it}"].value for it in ("start", "end"))
        base = linked.loaded.base
        return [linked.loaded.word_at(base + address) - base for address in range(start, end, 8)]

    assert entries("init") == [linked.symbols[it].value for it in ("up2", "up1")]
    assert entries("fini") == [linked.symbols[it].value for it in ("down1", "down2")]


def test_a_whole_program_kernel_is_left_as_it_is(project):
    whole = project.hip("whole", PLAIN.format(name="old"), whole_program=True)
    linked = project.link(whole, project.hip("new", instances(16)), project.hip("helper", HELPER))
    assert linked.kernels["old"].resources == Elf(whole).kernels["old"].resources
    assert linked.kernels["_Z4scanILi16EEvPi"].lds == 96


def test_a_whole_program_kernel_that_calls_out_is_counted(project):
    whole = project.hip("whole", instances(16), whole_program=True)
    assert project.link(whole, project.hip("helper", HELPER)).lds_sizes == {"_Z4scanILi16EEvPi": 96}


def test_an_archive_member_counts_only_if_it_is_pulled_in(project):
    other_gpu = project.hip("other_gpu", PLAIN.format(name="foreign"), "gfx900")
    unneeded, helper = project.hip("unneeded", PLAIN.format(name="extra")), project.hip("helper", HELPER)
    main = project.hip("main", instances(16))
    project.archive("libmixed.a", other_gpu, unneeded, helper)
    assert list(project.link(main, "-L.", "-lmixed").kernels) == ["_Z4scanILi16EEvPi"]
    assert "libmixed.a(other_gpu.o) has gfx900" in project.error(main, "--whole-archive", "libmixed.a")
    whole = project.link(main, "--whole-archive", project.archive("libone.a", unneeded, helper))
    assert list(whole.kernels) == ["_Z4scanILi16EEvPi", "extra"]


def test_a_version_script_exports_a_kernel_with_its_descriptor(project):
    unused = 'extern "C" inline __attribute__((used)) __device__ int unused(int i) { return i * 3; }'
    objects = [project.hip(name, PLAIN.format(name=name)) for name in ("public_one", "private_one")]
    objects.append(project.hip("unused", unused))
    script = project.write("exports", "{ global: public_one; local: *; };")
    linked = project.link(*objects, "--version-script", script, "--gc-sections")
    assert set(linked.dynamic_symbols) == {"public_one", "public_one.kd"}
    assert "public_one" in linked.loaded.kernels
    assert "unused" not in linked.symbols and "unused" in project.link(*objects).symbols
    assert all({name, f"{name}.kd"} <= set(linked.symbols) for name in linked.kernels)


def with_printf(project, name, *formats):
    nodes = "".join(f'!{n} = !{{!"{text}"}}\n' for n, text in enumerate(formats))
    listed = ", ".join(f"!{n}" for n in range(len(formats)))
    source = f"define amdgpu_kernel void @{name}() {{\n ret void\n}}\n!llvm.printf.fmts = !{{{listed}}}\n{nodes}"
    return project.ir(name, source)


def test_printf_lists_are_joined(project):
    first, second = with_printf(project, "a", "0:0:aa,x", "0:0:bb,y"), with_printf(project, "b", "0:0:bb,y", "0:0:cc,z")
    metadata = comgr.read_metadata(project.link(first, second, project.hip("c", PLAIN.format(name="c"))).data)
    assert metadata["amdhsa.printf"] == ["0:0:aa,x", "0:0:bb,y", "0:0:cc,z"]
    assert [it[".name"] for it in metadata["amdhsa.kernels"]] == ["a", "b", "c"]


def test_one_printf_id_with_two_formats_is_an_error(project):
    message = project.error(with_printf(project, "a", "1:1:4:%d"), with_printf(project, "b", "1:1:4:%x"))
    assert 'printf id 1 is "1:1:4:%d" in a.o but "1:1:4:%x" in b.o' in message


def test_any_yields_to_a_set_feature(project):
    sets = project.ir("sets", module_flags({"amdgpu.xnack": 0}), "gfx90a")
    linked = project.link(project.hip("any", PLAIN.format(name="k"), "gfx90a"), sets)
    assert linked.loaded.target == "amdgcn-amd-amdhsa--gfx90a:xnack-"
    assert linked.metadata_notes[0]["amdhsa.target"].endswith("gfx90a:xnack-")


def test_stripping_keeps_the_symbols_that_the_loader_needs(project):
    source = "__device__ int counter;" + PLAIN.format(name="k")
    linked = project.link("-s", project.hip("k", source, flags=["-g"]))
    assert "k" in linked.loaded.kernels and "counter" in linked.symbols
    assert ".debug_info" not in linked.section_names


def test_without_shared_the_link_says_what_the_loader_expects(project):
    linked = project.link(project.hip("k", PLAIN.format(name="k")), shared=False, warns=True)
    assert "AMD's loader expects a shared object" in linked.warnings and "add -shared" in linked.warnings
