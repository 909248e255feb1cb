"""Calls that the records miss. Each kernel either gets what `heavy` needs, or the link is refused."""

import pytest

from toolchain import compiler
from toolchain.tools import CLANGS, run

SHORT = '#define D __device__\n#define K extern "C" __global__ void\n'
BODY = '{ __shared__ volatile int rows[100]; asm volatile("" ::: "v90"); return rows[thread_index()]; }'
HEAVY = f'extern "C" D int heavy(int) {BODY}'
KNOWN = 'extern "C" D int heavy(int), step(int);'
CALLS_STEP = f"{KNOWN} K k(int *p) {{ *p = step(*p); }}"
LIGHT_STEP = 'extern "C" D int step(int n) { return n; }'
SHAPE = "struct Ray; struct Shape { D virtual int id(); D virtual int heavy(Ray); };"
ASSEMBLY = "s_getpc_b64 s[8:9]; s_add_u32 s8,s8,heavy@rel32@lo+4; s_addc_u32 s9,s9,heavy@rel32@hi+12"
ASSEMBLY = f"{ASSEMBLY}; s_swappc_b64 s[30:31],s[8:9]".replace(";", "\\n")
# A source that starts with "plain" is compiled without records, and one that starts with "-" is an option.
CASES = {
    "an incomplete parameter type": [
        f"{SHAPE} D int Shape::id() {{ return 0; }} D Shape shape;",
        f"{SHAPE} struct Ray {{ int n; }}; D int Shape::heavy(Ray) {BODY}",
        f"{SHAPE} struct Ray {{ int n; }}; K k(Shape *s, int *p) {{ *p = s->heavy({{*p}}); }}",
        "D int other(void *, int n) { return n; } D int (*slot)(void *, int) = other;",
    ],
    "a cast": [
        HEAVY,
        f"""{KNOWN} D long wide(long n) {{ return n; }} D long (*slot)(long) = wide;
        K k(long *p) {{ auto volatile f = (long (*)(long))heavy; *p = f(*p); }}""",
    ],
    "a table without records": [
        HEAVY,
        "D int light(int n) { return n; } D int (*spare)(int) = light;",
        f"plain {KNOWN} D int (*handlers[])(int) = {{heavy}};",
        "extern D int (*handlers[])(int); K k(int *p) { *p = handlers[*p](0); }",
    ],
    "inline assembly": [HEAVY, f'K k() {{ asm volatile("{ASSEMBLY}" ::: "s8", "s9", "s30", "s31"); }}'],
    "--defsym": [HEAVY, LIGHT_STEP, CALLS_STEP, "--defsym=step=heavy"],
    "--wrap": [HEAVY.replace("heavy", "__wrap_step"), LIGHT_STEP, CALLS_STEP, "--wrap=step"],
    "an overridden weak alias through a pointer": [
        HEAVY.replace("heavy", "step"),
        """extern "C" D int light(int n) { return n; }
        extern "C" D int step(int) __attribute__((weak, alias("light")));
        K k(int *p) { auto volatile f = step; *p = f(*p); }""",
    ],
    "code without records that calls a function and stores its address": [
        HEAVY,
        """plain extern "C" __attribute__((visibility("hidden"))) D int heavy(int); D int (*slot)(int);
        K store(int *p) { slot = heavy; *p = heavy(*p); }""",
        "extern D int (*slot)(int); K k(int *p) { *p = slot(*p); }",
    ],
    "a kernel without records": [HEAVY, f"plain {KNOWN} K k(int *p) {{ *p = heavy(*p); }}"],
}


def build(project, sources):
    def one(name, text):
        plain = text.startswith("plain")
        return project.hip(name, SHORT + text.removeprefix("plain"), whole_program=plain)

    return [it if it.startswith("-") else one(f"m{n}", it) for n, it in enumerate(sources)]


@pytest.mark.parametrize("case", CASES)
def test_the_kernel_gets_what_it_needs(project, case):
    kernel = project.link(*build(project, CASES[case])).kernels["k"]
    assert (kernel.lds, kernel.vgprs) == (400, 91)


def test_a_callee_of_unknown_needs_is_refused(project):
    callee = 'plain extern "C" D int step(int n) { asm volatile("" ::: "v90"); return n; }'
    for caller in (CALLS_STEP, "plain " + CALLS_STEP):
        assert "'step', which has no resource records" in project.error(*build(project, [callee, caller]))
    joined = project.attempt("-r", "m0.o", "m1.o")
    assert joined.returncode == 1 and "m1.o refers to 'step' (m0.o), and neither has resource records" in joined.stderr


def test_a_pointer_from_one_file_without_records_to_another_is_refused(project):
    target = f"plain {HEAVY} D int (*slot)(int) = heavy;"
    caller = "plain K k(int *p, int (*callee)(int)) { *p = callee(*p); }"
    message = project.error(*build(project, [target, caller]))
    assert "kernel 'k' (m1.o) was compiled whole-program, but may call 'heavy' (m0.o) through a pointer" in message


def test_a_kernel_without_records_cannot_move_its_dynamic_lds_for_a_callee(project):
    caller = f"plain {KNOWN} extern __shared__ int pool[]; K k(int *p) {{ pool[*p] = heavy(*p); }}"
    assert "cannot move to make room for its callees' LDS" in project.error(*build(project, [HEAVY, caller]))


def test_a_private_alias(project):
    callee = """
        @rows = internal addrspace(3) global [100 x i32] poison
        @other = private alias void (), ptr @heavy
        define hidden void @heavy() noinline {
            store volatile i32 1, ptr addrspace(3) @rows
            ret void
        }
        define amdgpu_kernel void @k() {
            call void @other()
            ret void
        }
    """
    assert project.link(project.ir("alias", callee)).lds_sizes == {"k": 400}


def test_a_link_that_fits_only_with_type_ids_needs_the_option(project):
    large = "D {0} f{0}({0} n) {{ __shared__ volatile int rows[10000]; return rows[n]; }} D auto p{0} = f{0};"
    sources = [large.format(it) + f"K k{it}({it} *p) {{ *p = p{it}(*p); }}" for it in ("int", "long")]
    objects = build(project, sources)
    assert "--indirect-calls=typed" in project.error(*objects)
    assert project.link("--indirect-calls=typed", *objects).lds_sizes == {"kint": 40000, "klong": 40000}


def test_file_local_lds_of_one_name_stays_apart(project):
    text = """
        [[clang::loader_uninitialized]] static __attribute__((address_space(3))) volatile int own[16];
        template <int> __attribute__((noinline)) void set_{0}(int n) {{ own[n] = 1; }} template void set_{0}<0>(int);
        template <int> __attribute__((noinline)) int get_{0}(int n) {{ return own[n]; }} template int get_{0}<0>(int);
    """
    kernel = """
        template <int> void set_a(int); template <int> void set_b(int);
        extern "C" [[clang::amdgpu_kernel]] void k(int n) { set_a<0>(n); set_b<0>(n); }
    """
    sources = [project.write(f"{it}.cpp", text.format(it)) for it in "ab"] + [project.write("k.cpp", kernel)]
    target = ["--target=amdgcn-amd-amdhsa", f"-mcpu={compiler.DEFAULT_GPU}", "-nogpulib", "-O2"]
    run(CLANGS[23], *target, "-mllvm", "-amdgpu-enable-object-linking", "-c", *sources, cwd=project.folder)
    assert b"__amdgpu_lds.__internal" in (project.folder / "a.o").read_bytes()
    assert project.link("a.o", "b.o", "k.o").lds_sizes == {"k": 128}


def test_printf_in_another_file_gives_the_kernel_its_buffer(project):
    say = """
        extern "C" D int printf(const char *, ...);
        extern "C" D char *__printf_alloc(unsigned) { return ((char **)__builtin_amdgcn_implicitarg_ptr())[9]; }
        D void say(int n) { printf("%d", n); }
    """
    sources = {"say": say, "k": "D void say(int); K k(int n) { say(n); }"}
    objects = [project.hip(name, SHORT + it, flags=["-mprintf-kind=buffered"]) for name, it in sources.items()]

    def offsets(code_object):
        arguments = code_object.kernels["k"].metadata[".args"]
        return [it[".offset"] for it in arguments if it[".value_kind"] == "hidden_printf_buffer"]

    assert offsets(project.link(*objects)) == offsets(project.lto("-plugin-opt=mcpu=gfx942", "say.bc", "k.bc")) == [80]


def test_what_nothing_defines(project):
    call = (
        'extern "C" D int memcmp(const void *, const void *, unsigned long); K k(int *p) { *p = memcmp(p, p + 9, *p); }'
    )
    message = project.error(*build(project, [call]))
    assert "memcmp" in message and "m0.o" in message
    message = project.error(*build(project, ["extern D int missing; K user(int *p) { *p = missing; }"]))
    assert all(it in message for it in ("missing", "m0.o", "user"))
    objects = build(project, ['extern "C" D char __dso_handle; K k(char **p) { *p = &__dso_handle; }'])
    assert project.link(*objects).symbols["__dso_handle"].value == project.lto(*objects).symbols["__dso_handle"].value
