"""What the manual names exists."""

import re

from toolchain.tools import EXAMPLES, LINKER, ROOT, run

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "integration/README.md", *ROOT.glob("docs/*.md")]


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"(?m)^\| \[.*?\]\((.*?)\)", (ROOT / "README.md").read_text())
    assert {ROOT / path for path in listed} == set(PAGES[1:])


def test_every_option_that_help_describes_is_in_the_manual():
    described = re.findall(r"(?m)^  (--[a-z-]+)", run(LINKER, "--help"))
    manual = re.findall(r"`(--[a-z-]+)", (ROOT / "docs/options.md").read_text())
    assert len(described) > 20 and set(described) - set(manual) == set()


def test_the_sample_of_a_plan(project):
    inputs = [EXAMPLES / "reduce/kernels.bc", EXAMPLES / "reduce/block_sum.bc"]
    run(LINKER, "-shared", *inputs, "--no-imports-from=block_sum.hip", "--save-temps", "-o", project.folder / "app")
    sample = re.search(r"(?s)```\n(unit .*?)```", (ROOT / "docs/troubleshooting.md").read_text())[1]
    plan = re.sub(r"\d+", "N", (project.folder / "app.plan.txt").read_text())
    for unit in re.split(r"(?m)^(?=unit )", sample)[1:]:
        assert re.sub(r"\d+", "N", unit) in plan
