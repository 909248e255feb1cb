"""The HTML report, in headless Chromium."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import workloads
from assembly import function, kernel, lds
from hip import OPTIONS, compile_all
from toolchain.tools import LINKER, run

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def page():
    """Fails the test if the page has a script error, opens a dialog, or asks for any file but a page."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page()
        surprises, requests = [], []
        for event in ("pageerror", "dialog", "console"):
            page.on(event, lambda it: surprises.append(it))
        page.on("request", lambda it: requests.append(it.url.partition("#")[0]))
        yield page
        assert (surprises, {it for it in requests if not it.endswith(".html")}) == ([], set())


def column(page, number):
    return page.locator(f"tbody td:nth-child({number})").all_text_contents()


def test_twelve_thousand_kernels_sort_filter_and_draw(project, page):
    workload = workloads.ordinary(project.folder, 2000)
    reports = [f"--kernel-report={project.folder}/report.{it}" for it in ("html", "json")]
    run(LINKER, "-shared", *workload.files, *reports, "-o", project.output, cwd=project.folder / workloads.OURS)
    kernels = json.loads((project.folder / "report.json").read_text())["kernels"]
    page.goto((project.folder / "report.html").as_uri())
    expect(page.get_by_role("status")).to_have_text("1–100 of 12,002")

    assert (project.folder / "report.html").stat().st_size < 5e6

    sizes = sorted((it["lds_bytes"] for it in kernels), reverse=True)
    page.get_by_role("button", name="LDS", exact=True).click()
    assert column(page, 4) == [f"{it:,}" for it in sizes[:100]]
    page.get_by_role("button", name="Next").click()
    assert column(page, 4) == [f"{it:,}" for it in sizes[100:200]]

    chosen = max(kernels, key=lambda it: it["lds_gap_bytes"])
    page.get_by_role("searchbox").fill(chosen["name"].upper())
    assert column(page, 1) == [chosen["name"]]
    details = page.get_by_label("Selected kernel")
    whole = details.locator(".map").bounding_box()["width"]
    gaps = sum(it.bounding_box()["width"] for it in details.locator(".map .gap").all())
    assert gaps / whole == pytest.approx(chosen["lds_gap_bytes"] / chosen["lds_bytes"], abs=0.03)
    for variable in workload.reached[chosen["name"]]:
        expect(details).to_contain_text(f"{variable} {workload.lds_sizes[variable]:,} bytes at")

    page.get_by_role("searchbox").fill("no such kernel")
    expect(page.get_by_role("status")).to_have_text("No kernels")


def test_names_stay_text(project, page):
    name = "</script><img src=x onerror=alert(1)><!-- &amp; {data}"
    # The assembler takes only plain names, so this one goes in afterwards.
    plain = "x" * len(name)
    compiled = project.assembly("<b>", kernel(plain, uses=[f"lds_{plain}"]) + lds(f"lds_{plain}", 4), "gfx900")
    compiled.write_bytes(compiled.read_bytes().replace(plain.encode(), name.encode()))
    project.link(compiled, "--kernel-report=report.html")
    page.goto((project.folder / "report.html").as_uri())
    assert column(page, 1) == [name]
    expect(page.get_by_label("Selected kernel")).to_contain_text(f"{name} <b>.o")
    expect(page.get_by_label("Selected kernel")).to_contain_text(f"lds_{name} 4 bytes at 0")
    assert page.locator("img, b").count() == 0


def show(project, page, *arguments, name="report.html"):
    project.attempt("-shared", *arguments, f"--kernel-report={name}")
    page.goto((project.folder / name).as_uri())
    return page.get_by_label("Selected kernel")


def selection(page):
    return page.get_by_label("Selected kernel").locator("h2").text_content()


@pytest.fixture
def many(project):
    """150 kernels with long names and growing LDS. Every tenth calls a chain of six functions."""
    source = """
        __device__ int step0(int);
        namespace rocprim::detail {
        template <class T, int N, bool B> struct default_block_reduce_config {};
        template <class Config, int N> __global__ void block_reduce_kernel(int *p) {
            __shared__ volatile int tile[N * 100];
            *p = tile[*p];
            if constexpr (N % 10 == 0) *p = step0(*p);
        }
    """
    instance = "template __global__ void block_reduce_kernel<default_block_reduce_config<float, 256, true>, {}>(int *);"
    steps = "__device__ int step5(int n) { return culprit[n]; }"
    for n in range(4, -1, -1):
        steps += f"__attribute__((noinline)) __device__ int step{n}(int n) {{ return step{n + 1}(n) + 1; }}"
    (project.folder / "a/long/path").mkdir(parents=True)
    steps = project.hip("steps", "__shared__ volatile int culprit[4]; __attribute__((noinline)) " + steps).rename(
        project.folder / "a/long/path/steps.o"
    )
    return [project.hip("kernels", source + "".join(map(instance.format, range(1, 151))) + "}"), steps]


def test_a_failed_link_says_so_first(project, page, many):
    details = show(project, page, *many, "--lds-limit=59300", "--kernel-report=report.json")
    expect(page.get_by_role("alert").locator("h2")).to_have_text(re.compile(r"The link failed: .* needs 60016 bytes"))
    expect(page.get_by_role("alert")).to_contain_text("2 kernels are over a limit")
    assert "59300" in page.get_by_role("alert").text_content().replace(",", "")
    assert column(page, 4)[:3] == ["60,016", "59,600", "400"] and "To gain" not in details.text_content()
    excesses = json.loads((project.folder / "report.json").read_text())["failure"]["excesses"]
    assert [(it["kernel"], it["resource"], it["limit"]) for it in excesses] == [
        (n, "lds_bytes", 59300) for n in (149, 148)
    ]


def test_the_view_survives(project, page, many):
    details = show(project, page, *many)
    page.get_by_role("button", name="Waves/EU").click()
    waves = list(map(int, column(page, 2)))
    assert waves == sorted(waves) and waves[0] < 8
    page.get_by_role("searchbox").fill("*true>,?1?>*")
    assert len(column(page, 1)) == 10
    page.locator("tbody tr").nth(3).click()
    chosen, rows = selection(page), column(page, 1)
    page.reload()
    assert (selection(page), column(page, 1)) == (chosen, rows)
    show(project, page, *many, "-o", "other.hsaco", name="other.html")
    assert page.title() == "other.hsaco for gfx942: kernel resources"
    page.go_back()
    expect(page.get_by_role("status")).to_have_text("1–10 of 10")

    page.get_by_role("searchbox").fill("")
    for button in ("VGPRs", "Next", "Previous"):
        page.get_by_role("button", name=button, exact=True).click()
    assert selection(page) == page.locator("tr.selected td").first.text_content()
    expect(page.locator("tr.selected")).to_be_in_viewport()
    for blamed in ("culprit", "step5", "path/steps.o"):
        page.get_by_role("searchbox").fill(blamed)
        expect(page.get_by_role("status")).to_have_text("1–15 of 15")

    steps = details.locator("ol", has_text="step5").first.locator("li")
    assert len({it.bounding_box()["y"] for it in steps.all()}) == 7 and "long/path" not in details.text_content()
    expect(details).to_contain_text("more than the code names, for VCC")
    details.evaluate("it => it.scrollTop = 200")
    assert details.evaluate("it => it.scrollTop") > 0
    page.locator("tbody tr:not(.selected)").first.click()
    assert details.evaluate("it => it.scrollTop") == 0


def test_what_is_typed_while_the_page_loads_is_applied(project, page, many):
    typist = "new MutationObserver(() => { const box = document.getElementById('filter'); if (box && !box.value)"
    page.add_init_script(typist + " box.value = 'culprit' }).observe(document, {childList: true, subtree: true})")
    show(project, page, *many)
    expect(page.get_by_role("status")).to_have_text("1–15 of 15")


def test_keys_widths_and_printing(project, page, many):
    details = show(project, page, *many)
    assert page.locator("tbody tr[tabindex='0']").count() == 1
    page.locator("tbody tr").first.focus()
    for key in ["ArrowDown"] * 60 + ["ArrowUp"] * 55 + ["Enter"]:
        page.keyboard.press(key)
    expect(details).to_be_focused()
    assert selection(page).endswith("true>, 6>")
    page.keyboard.press("Shift+Tab")
    row, header = page.locator("tr.selected"), page.locator("th").first.bounding_box()
    expect(row).to_be_focused()
    assert row.bounding_box()["y"] >= header["y"] + header["height"] - 1

    for width in (800, 1024, 1440):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.locator("#list").evaluate("it => it.scrollWidth <= it.clientWidth"), width
        cut_off = "all => all.filter(it => it.scrollWidth > it.clientWidth).map(it => it.outerHTML)"
        assert page.locator("td:not(.drawing)").evaluate_all(cut_off) == [], width
        assert page.locator("td.name").first.bounding_box()["width"] >= 200, width
    assert len(set(column(page, 1))) == 100 and not page.get_by_role("button", name="Barriers").is_visible()
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert len(column(page, 1)) == 150


def test_a_comparison_comes_worst_first(project, page):
    def inputs(vgprs):
        kernels = [project.assembly(it, kernel(it, calls=[it + "_f"]), "gfx900") for it in ("calm", "hot")]
        return [*kernels, project.assembly("f", function("calm_f") + function("hot_f", vgprs=vgprs), "gfx900")]

    project.link(*inputs(8), "--kernel-report=before.json")
    details = show(project, page, *inputs(60), "--kernel-baseline=before.json")
    expect(page.get_by_label("Comparison")).to_contain_text("1 worse, 0 changed otherwise, 1 unchanged")
    assert (column(page, 1), column(page, 7)[0]) == (["hot", "calm"], "60was 8")
    expect(details).to_contain_text("VGPRs: 8 → 60, since hot_f (f.o) uses 60 VGPRs")


def test_each_kind_of_cause(project, page):
    source = """
        #define K extern "C" __global__ void
        #define F extern "C" __attribute__((noinline)) __device__ int
        F again(int n) { volatile int kept = n; return n ? again(n - 1) ^ kept : 0; }
        F sized(int n) { volatile int *a = (int *)__builtin_alloca(n); return a[1]; }
        F target(int n) { __shared__ volatile int tile[4]; return tile[n]; }
        extern __shared__ int spare[];
        __device__ int (*slot)(int) = target;
        extern "C" __device__ int link0(int);
        K recursive(int *p) { *p = again(*p); }
        K growing(int *p) { *p = sized(*p); }
        K indirect(int *p) { *p = slot(*p); }
        K dynamic(int *p) { *p = spare[*p]; }
        K lengthy(int *p) { *p = link0(*p); }
    """
    chain = "".join(function(f"link{n}", frame=16, calls=[f"link{n + 1}"] * (n < 99)) for n in range(100))
    whole = project.hip(
        "w", "__global__ void whole(int *p) { __shared__ volatile int t[8]; *p = t[*p]; }", whole_program=True
    )
    details = show(project, page, project.hip("k", source), project.assembly("chain", chain), whole)
    for name, expected in {
        "recursive": r"plus a dynamic stack.*Recursion:again.*→ again",
        "growing": r"A frame sized at run time:growing.*→ sized",
        "indirect": r"⇢ \(indirect\) target",
        "dynamic": r"spare dynamic, at 0",
        "lengthy": r"Scratch: 1,600 bytes.*→ \(\d+ more\).*→ link99",
        "whole": r"compiled whole-program.*laid out by the compiler 32 bytes at 0",
    }.items():
        page.locator("td.name", has_text=name).click()
        expect(details).to_contain_text(re.compile(expected))

    barrier = "__amdgpu_named_barrier.gate"
    gated = project.assembly("gated", kernel("gated", uses=[barrier], wave_size=32) + lds(barrier, 32), "gfx1250")
    expect(show(project, page, gated, name="gated.html")).to_contain_text(
        re.compile("Named barriers: 2.*gate 2 from id 1")
    )


def test_an_address_and_a_filter_find_the_kernel_that_is_meant(project, page):
    source = "K __launch_bounds__(64) add(int *p) { S int t[9000]; *p = t[*p]; }"
    source += "K add_more() {} __global__ void mangled(int) {}"
    details = show(project, page, *OPTIONS, *compile_all(project, [source]))
    address = (project.folder / "report.html").as_uri()
    page.goto(f"{address}#kernel=absent")
    expect(details).to_have_text("This report has no kernel named absent.")
    page.goto(f"{address}#kernel=mangled")
    expect(details.locator("h2")).to_have_text("mangled(int)")
    for typed, rows in [("LDS", ["add"]), ("add_more", ["add_more"]), ("add", ["add", "add_more"])]:
        page.get_by_role("searchbox").fill(typed)
        assert (column(page, 1), selection(page)) == (rows, rows[0])
    page.keyboard.press("ArrowDown")
    expect(page.locator("tr.selected")).to_be_focused()
    expect(details).to_contain_text("Limited by LDS. To gain a wave, save")
    expect(details).to_contain_text(re.compile("add::t 36,000 bytes at 0.*in its own body.*Spills: 0 VGPRs"))

    page.set_viewport_size({"width": 800, "height": 800})
    assert not page.locator("td.drawing").first.is_visible()
    lines = "it => { const range = new Range(); range.selectNodeContents(it); return range.getClientRects().length }"
    assert page.locator("td", has_text="36,000").evaluate(lines) == 1
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("th").evaluate_all("all => all.every(it => it.scrollWidth <= it.clientWidth)")
    assert details.is_visible() and details.locator("h2").all_text_contents() == ["add", "add_more"]
    expect(page.get_by_text("The filter “add” leaves 2 of 3 kernels.")).to_be_visible()
    assert details.locator(".map span").first.evaluate("it => getComputedStyle(it).printColorAdjust") == "exact"


def test_all_of_a_comparison_can_be_seen(project, page):
    def link(prefix, size, *options):
        kernels = "".join(f"K {prefix}{n}() {{}}" for n in range(8)) + "K calm() {}"
        kernels += f"K __launch_bounds__(64) worse(int *p) {{ S int t[{size}]; *p = t[*p]; }}"
        return show(project, page, *OPTIONS, *compile_all(project, [kernels]), *options)

    link("old", 4, "-o", "before.hsaco")
    link("new", 9000, "--kernel-baseline=before.hsaco", "--fail-on-regression")
    expect(page.get_by_role("alert")).to_contain_text("--fail-on-regression: these kernels are worse")
    comparison = page.get_by_label("Comparison")
    for more in comparison.get_by_text("and 3 more").all():
        more.click()
    assert all(it in comparison.inner_text() for it in ("old7", "new7", "of 10 kernels have the very same"))
    page.get_by_role("button", name="Kernel", exact=True).click()
    assert column(page, 1)[0] == "calm"
    page.get_by_role("button", name="Worst first").click()
    assert column(page, 1)[0] == "worse"
    page.get_by_role("button", name="Only the worse").click()
    assert column(page, 1) == ["worse"]
    page.get_by_role("button", name="Only the same code").click()
    assert column(page, 1) == ["worse", "calm"]


def test_qualified_names_globs_and_open_kernels(project, page):
    source = f"""
        D int far(int);
        namespace app {{ template <class T> struct Grid {{ static __global__ void fill(T *p) {{ *p = far(*p); }} }}; }}
        template struct app::Grid<int>;
        K {"aeio" * 500}() {{}}
    """
    modules = compile_all(project, [source, "NOINLINE D int far(int n) { return n * n; }"])
    details = show(project, page, *OPTIONS, *modules, "--no-imports-from=m1.hip")
    # A regular expression would try each of 500 places for each of the glob's letters, and never end.
    for typed, count in [("*a*e*i*o*a*e*i*o*zz", 0), ("*a*e*i*o", 1), ("app::grid::fill", 1), ("app::fill", 0)]:
        page.get_by_role("searchbox").fill(typed)
        assert len(column(page, 1)) == count, typed
    page.get_by_role("button", name="1 open").click()
    assert column(page, 1) == ["app::Grid<int>::fill(int*)open"]
    expect(details).to_contain_text(re.compile(r"Open: its code can differ from LTO's, because .*far\(int\)"))
