"""The HTML report, in headless Chromium."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import workloads
from assembly import kernel, lds
from toolchain.tools import LINKER, run

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def page():
    """Fails the test if the page has a script error, opens a dialog, or asks for any second file."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page()
        surprises, requests = [], []
        for event in ("pageerror", "dialog", "console"):
            page.on(event, lambda it: surprises.append(it))
        page.on("request", lambda it: requests.append(it.url))
        yield page
        assert (surprises, len(requests)) == ([], 1)


def column(page, number):
    return page.locator(f"tbody td:nth-child({number})").all_text_contents()


def test_twelve_thousand_kernels_sort_filter_and_draw(project, page):
    workload = workloads.ordinary(project.folder, 2000)
    reports = [f"--kernel-report={project.folder}/report.{it}" for it in ("html", "json")]
    run(LINKER, "-shared", *workload.files, *reports, "-o", project.output, cwd=project.folder / workloads.OURS)
    kernels = json.loads((project.folder / "report.json").read_text())["kernels"]
    page.goto((project.folder / "report.html").as_uri())
    expect(page.get_by_role("status")).to_have_text("1–100 of 12,002")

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
