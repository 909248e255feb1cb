"""A debugger sees after our link what it sees after ld.lld's, although each file has become several units."""

import re
import struct
import sys

import pytest
from elftools.dwarf.dwarf_expr import DWARFExprParser

from hip import OPTIONS, SHORT, first_word
from toolchain.instructions import Code
from toolchain.tools import AMD_LIBLLVMS, LIBLLVMS, LLVM, ROOT, run

APART = "--cut-everywhere"
FILE = """
    namespace geo_FILE { D int scale = 2; struct Extent { short width; }; }
    namespace other_FILE { D int depth = 3; NOINLINE D short area(short side) { return side * depth; } }
    using namespace geo_FILE;
    using other_FILE::depth;
    using other_FILE::area;
    #define LIMIT sizeof(TYPE)
    static D TYPE level = 10 + sizeof(TYPE);
    static D TYPE only_second = 20 + sizeof(TYPE);
    NOINLINE static D int ticket_FILE() { static int next = 30 + sizeof(TYPE); return next++; }
    K first_FILE(int *p) { *p = ticket_FILE() + level; }
    K second_FILE(int *p, Extent e) { *p = ticket_FILE() + scale + depth + area(e.width) + only_second++; level++; }
"""
TYPES = {"a": "char", "b": "long"}
LOOK_UP = """
import gdb
for function in ("first_a", "second_a", "first_b", "second_b"):
    block = gdb.block_for_pc(int(gdb.lookup_global_symbol(function).value().address))
    for name in ("level", "only_second", "scale", "depth", "area"):
        symbol = gdb.lookup_symbol(name, block)[0]
        print(function, name, symbol and f"{symbol.type} {symbol.name}")
"""


def gdb(code_object, *commands):
    return run(
        "gdb", "-q", "-batch", "-nx", code_object, "-ex=set language c++", *(f"-ex={command}" for command in commands)
    )


def two_files(project, *flags, version=22):
    sources = {name: SHORT + FILE.replace("FILE", name).replace("TYPE", kind) for name, kind in TYPES.items()}
    return [project.bitcode(name, source, flags=flags, version=version) for name, source in sources.items()]


def first_bytes(linked, function):
    """For each variable with an address in the compile unit of a function: the byte that is at that address."""
    dwarf = linked.file.get_dwarf_info()
    found = {}
    for unit in dwarf.iter_CUs():
        named = [entry for entry in unit.iter_DIEs() if "DW_AT_name" in entry.attributes]
        if not any(entry.attributes["DW_AT_name"].value == function.encode() for entry in named):
            continue
        for entry in named:
            place = entry.attributes.get("DW_AT_location")
            if place and place.form == "DW_FORM_exprloc" and place.value[0] == 0xA1:
                (index,) = DWARFExprParser(unit.structs).parse_expr(place.value)[0].args
                (offset,) = linked.file.address_offsets(dwarf.get_addr(unit, index))
                found[entry.attributes["DW_AT_name"].value.decode()] = linked.data[offset]
    return found


@pytest.mark.parametrize(("version", "level"), [(22, "-O0"), (22, "-O2"), (23, "-O2")])
def test_a_name_means_its_own_files_variable(project, version, level):
    modules = two_files(project, "-g", level, version=version)
    linked = project.link(*OPTIONS, APART, f"--llvm={LIBLLVMS[version]}", *modules)
    run(LLVM / "llvm-dwarfdump", "--verify", linked.path)
    # Debian's gdb doesn't know the language code that clang 23 gives HIP.
    if version == 22:
        command = f"source {project.write('look_up.py', LOOK_UP)}"
        meanings = gdb(linked.path, command)
        assert "first_b only_second long only_second" in meanings and "first_a scale int geo_a::scale" in meanings
        assert meanings == gdb(project.lto(*OPTIONS, *modules).path, command)
    for name, size in (("a", 1), ("b", 8)):
        expected = {"level": 10 + size, "only_second": 20 + size, "depth": 3}
        for kernel in (f"first_{name}", f"second_{name}"):
            assert expected.items() <= first_bytes(linked, kernel).items()
        assert first_bytes(linked, f"ticket_{name}")["next"] == 30 + size


def test_enumerators_typedefs_and_anonymous_namespaces_mean_what_they_do_under_lto(project):
    source = """
        enum { TILE = sizeof(TYPE) };
        typedef TYPE real;
        static const char *const label = "label FILE";
        namespace { D TYPE tally_FILE = 1; constexpr int step = sizeof(TYPE) + 1; enum Colour { RED = sizeof(TYPE) }; }
        K idle_FILE(int *p) { *p = 1; }
        K user_FILE(int *p, const char *const **s) { real r = TILE + RED; *p = r + step + tally_FILE++; *s = &label; }
        K local_FILE(int *p) { enum { OWN = sizeof(TYPE) + 2 }; struct Cast { TYPE z; }; *p = OWN + ((Cast *)p)->z; }
    """
    script = """
        import gdb
        for file in "ab":
            for function in ("idle_" + file, "local_" + file):
                block = gdb.block_for_pc(int(gdb.lookup_global_symbol(function).value().address))
                for name in ("TILE", "real", "label", "tally_" + file, "step", "RED", "OWN", "Cast"):
                    symbol = gdb.lookup_symbol(name, block)[0]
                    is_number = symbol and symbol.addr_class == gdb.SYMBOL_LOC_CONST
                    meaning = symbol and (symbol.symtab.filename, symbol.type.sizeof, is_number and int(symbol.value()))
                    print(function, name, meaning)
    """
    command = f"source {project.write('look_up.py', script)}"

    def compare(types):
        texts = {name: SHORT + source.replace("FILE", name).replace("TYPE", kind) for name, kind in types.items()}
        modules = [project.bitcode(name, text, flags=["-g"]) for name, text in texts.items()]
        linked = project.link(*OPTIONS, APART, *modules)
        run(LLVM / "llvm-dwarfdump", "--verify", linked.path)
        meanings = gdb(linked.path, command)
        # With several partitions, ld.lld too gives one file's typedef for another's.
        assert meanings == gdb(project.lto(*OPTIONS, "--lto-partitions=1", *modules).path, command)
        return meanings

    assert "local_b OWN ('./b.hip', 4, 10)" in compare(TYPES)
    # The idle kernel is as it was, and must not come from the cache.
    assert "idle_b TILE ('./b.hip', 4, 2)" in compare({"a": "char", "b": "short"})


def test_describing_another_units_variable_changes_no_code(project):
    plain = Code(project.link(*OPTIONS, APART, *two_files(project)).path)
    assert Code(project.link(*OPTIONS, APART, *two_files(project, "-g")).path).kernels_that_differ(plain) == []


@pytest.mark.parametrize("version", [22, 23])
def test_a_static_that_another_unit_has_optimised_away_cannot_be_read(project, version):
    source = """
        namespace { D int written; }
        D int never_called() { return written; }
        NOINLINE D void write(int x) { written = x; }
        K idle(int *p) { *p = 1; }
        K writer(int *p) { write(*p); }
    """
    module = project.bitcode("m", SHORT + source, flags=["-g"], version=version)
    linked = project.link(*OPTIONS, APART, f"--llvm={LIBLLVMS[version]}", module)
    dwarf = linked.file.get_dwarf_info()
    addresses = set()
    for unit in dwarf.iter_CUs():
        for entry in unit.iter_DIEs():
            if entry.tag == "DW_TAG_variable" and "DW_AT_location" in entry.attributes:
                addresses.add(dwarf.get_addr(unit, entry.attributes["DW_AT_location"].value[1]))
    assert addresses == {1 << 63}


def test_macros_and_static_locals_are_in_scope(project):
    linked = project.link(*OPTIONS, APART, *two_files(project, "-g", "-fdebug-macro"))
    assert "#define LIMIT sizeof(long)" in gdb(linked.path, "set listsize 1", "list *first_b", "info macro LIMIT")
    scopes = gdb(linked.path, "info scope ticket_a")
    assert "Symbol next is" in scopes and "optimized out" not in scopes


def test_a_class_is_described_once_and_is_complete_everywhere(project):
    header = """
        struct Base { long inherited; };
        template <class T> struct Box : Base { T held[3]; struct Lid { char hinge; } lid; };
        struct Model { D virtual int rate(); int density; };
        template <class F> struct Holder { F held; };
        template <class T> D int local(T *p) { struct Local { T field; }; Holder<Local> h{{*p}}; return h.held.field; }
    """
    kernels = "".join(
        f"K k{n}({kind} *p, Model *model, Box<float> box) {{ *p = model->density + box.held[1] + local(p); }}"
        for n, kind in enumerate(["char", "long"])
    )
    sources = {"kernels": header + kernels, "model": header + "D int Model::rate() { return 1; }"}
    modules = [project.bitcode(name, SHORT + source, flags=["-g", "-O0"]) for name, source in sources.items()]
    script = """
        import gdb
        def show(kind):
            kind = kind.strip_typedefs()
            if kind.code != gdb.TYPE_CODE_STRUCT:
                return f"{kind}:{kind.sizeof}"
            return str(kind) + str([(field.name, getattr(field, "bitpos", None), show(field.type)) for field in kind.fields()])
        for function in ("k0", "k1", "local<char>", "local<long>"):
            for symbol in gdb.block_for_pc(int(gdb.parse_and_eval(function).address)):
                is_pointer = symbol.type.code == gdb.TYPE_CODE_PTR
                print(function, symbol.name, show(symbol.type.target() if is_pointer else symbol.type))
    """
    command = f"source {project.write('types.py', script)}"
    linked = project.link(*OPTIONS, APART, "-plugin-opt=O0", *modules)
    types = gdb(linked.path, command)
    assert types == gdb(project.lto(*OPTIONS, "-plugin-opt=O0", *modules).path, command)
    assert all(field in types for field in ("density", "inherited", "hinge", "('field', 0, 'long:8')"))
    assert run(LLVM / "llvm-dwarfdump", "--name=hinge", linked.path).count("DW_TAG_member") == 1


def test_a_table_of_names_verifies(project):
    linked = project.link(*OPTIONS, APART, *two_files(project, "-g", "-gpubnames"))
    assert ".debug_names" in linked.section_names
    assert "No errors." in run(LLVM / "llvm-dwarfdump", "--verify", linked.path)


# No registry has AMD's clang, so this is the IR that it writes for three variables, in each of its forms.
AMDS_MODULE = """
    target triple = "amdgcn-amd-amdhsa"
    target datalayout = "A5-G1"
    %pair = type { i32, i32 }
    @row = internal addrspace(3) global [64 x i32] undef, align 16, ATTACH0
    @flag = internal addrspace(3) global %pair undef, align 4, ATTACH1
    @total = protected addrspace(1) externally_initialized global i32 7, align 4, ATTACH2
    define protected amdgpu_kernel void @k(ptr addrspace(1) %p) noinline optnone !dbg !4 {
      %row = ptrtoint ptr addrspace(3) @row to i32
      %flag = ptrtoint ptr addrspace(3) @flag to i32
      %high = shl i32 %flag, 16
      %both = or i32 %high, %row
      store i32 %both, ptr addrspace(1) %p, !dbg !5
      store i32 %both, ptr addrspace(1) @total, !dbg !5
      call void @callee(), !dbg !5
      ret void, !dbg !5
    }
    define hidden void @callee() noinline optnone { ret void }
    !llvm.dbg.cu = !{!0}
    !llvm.module.flags = !{!2, !3}
    !1 = !DIFile(filename: "k.hip", directory: "/")
    !2 = !{i32 7, !"Dwarf Version", i32 5}
    !4 = distinct !DISubprogram(name: "k", file: !1, line: 1, type: !7, spFlags: DISPFlagDefinition, unit: !0)
    !5 = !DILocation(line: 2, scope: !4)
    !6 = !DIBasicType(name: "int", size: 32, encoding: DW_ATE_signed)
    !7 = !DISubroutineType(types: !{null})
    !10 = distinct !DIGlobalVariable(name: "row", scope: !4, file: !1, type: !6, isLocal: true, isDefinition: true)
    !11 = distinct !DIGlobalVariable(name: "flag", scope: !4, file: !1, type: !6, isLocal: true, isDefinition: true)
    !12 = distinct !DIGlobalVariable(name: "total", scope: !0, file: !1, type: !6, isDefinition: true)
"""
AMDS_VARIABLES = [(3, "[64 x i32]"), (3, "%pair"), (1, "i32")]


def amds_bitcode(project, release, form):
    text = AMDS_MODULE
    for n, (space, kind) in enumerate(AMDS_VARIABLES):
        steps = "" if form == "plain" else f"DIOpArg(0, ptr addrspace({space})), DIOpDeref({kind})"
        if form == "lifetimes":
            text = text.replace(f"ATTACH{n}", f"!dbg.def !3{n}") + f"!3{n} = distinct !DIFragment()\n"
            text += f"!2{n} = distinct !DILifetime(object: !1{n}, location: !DIExpr({steps}), argObjects: {{!3{n}}})\n"
        else:
            text = text.replace(f"ATTACH{n}", f"!dbg !2{n}")
            text += f"!2{n} = !DIGlobalVariableExpression(var: !1{n}, expr: !DIExpression({steps}))\n"
    places = "!{!20, !21, !22}"
    unit = "language: DW_LANG_C_plus_plus_14, file: !1, emissionKind: FullDebug, nameTableKind: None"
    if form == "lifetimes":
        text += f"!0 = distinct !DICompileUnit({unit})\n!llvm.dbg.retainedNodes = {places}\n"
    else:
        text += f"!0 = distinct !DICompileUnit({unit}, globals: {places})\n"
    text += f'!3 = !{{i32 2, !"Debug Info Version", i32 {4 if form == "lifetimes" else 3}}}\n'
    writer = ROOT / "integration/toolchain/ir_writer.py"
    run(sys.executable, writer, AMD_LIBLLVMS[release], project.write("k.ll", text), project.folder / "k.bc")
    return [*OPTIONS, f"--llvm={AMD_LIBLLVMS[release]}", "-plugin-opt=O0", "--lto-CGO0", project.folder / "k.bc"]


def places(code_object, name):
    return re.findall(r"DW_AT_location\s+\((.*)\)", run(LLVM / "llvm-dwarfdump", f"--name={name}", code_object))


@pytest.mark.parametrize(
    ("release", "form"),
    [
        ("6.2", "lifetimes"),
        ("7.0", "lifetimes"),
        ("6.4", "expressions"),
        ("7.2", "expressions"),
        ("10.0", "expressions"),
    ],
)
def test_amds_forms_have_the_lds_addresses_that_the_code_uses(project, release, form):
    linked = project.link(*amds_bitcode(project, release, form), "--cut-everywhere")
    both = first_word(linked.path, "k")
    for name, address in (("row", both & 0xFFFF), ("flag", both >> 16)):
        (place,) = places(linked.path, name)
        assert f"DW_OP_const8u {address:#x}," in place and "DW_OP_LLVM_form_aspace_address" in place
    (place,) = places(linked.path, "total")
    assert place.startswith("DW_OP_addr")


def test_where_amds_llvm_would_give_a_wrong_lds_address_there_is_none(project):
    linked = project.link(*amds_bitcode(project, "7.2", "plain"), "--cut-everywhere")
    assert "DW_TAG_variable" in run(LLVM / "llvm-dwarfdump", "--name=flag", linked.path)
    assert places(linked.path, "flag") == [] and len(places(linked.path, "total")) == 1


@pytest.mark.parametrize("options", [[], ["--split=none"], ["-mllvm=-generate-type-units"]], ids=str)
def test_gdbs_index_leads_to_the_right_compile_unit(project, options):
    """Small files share a unit, whose object then has a compile unit for each."""
    modules = two_files(project, "-g", "-ggnu-pubnames")
    linked = project.link(*OPTIONS, "--gdb-index", *options, *modules)
    # Debian's gdb and readelf are older than the index's version.
    index = linked.file.get_section_by_name(".gdb_index").data()
    version, unit_list, type_list, address_area, table, shortcuts, pool = struct.unpack_from("<7I", index)
    listed = [offset for offset, _ in struct.iter_unpack("<2Q", index[unit_list:type_list])]
    dump = run(LLVM / "llvm-dwarfdump", linked.path)
    files = re.findall(r'^(\w+): Compile Unit.*?DW_AT_name\s+\("(.*?)"', dump, re.MULTILINE | re.DOTALL)
    assert version == 9 and len(listed) > 1 and listed == [int(offset, 16) for offset, _ in files]

    units_by_name = {}
    for name, vector in struct.iter_unpack("<2I", index[table:shortcuts]):
        _, first = struct.unpack_from("<2I", index, pool + vector)
        units_by_name[index[pool + name :].partition(b"\0")[0]] = first & 0xFFFFFF
    for name in TYPES:
        address = linked.symbols[f"second_{name}"].value
        ranges = struct.iter_unpack("<2QI", index[address_area:table])
        (by_address,) = [unit for start, end, unit in ranges if start <= address < end]
        assert files[by_address][1] == f"{name}.hip" and units_by_name[f"second_{name}".encode()] == by_address
