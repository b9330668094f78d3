"""The manual's code runs, and what it points to exists."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
PAGES = sorted(ROOT.glob("docs/**/*.md"))
SOURCES = ["benchmarks", "codegen", "egraph", "examples", "rules", "tensoregg", "tests", "tools"]


def code_of(page):
    return re.findall(r"^```python\n(.*?)^```$", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def links_of(page):
    """Each relative link, as a file and an anchor that may be empty."""
    text = re.sub(r"`[^`\n]*`", "", prose_of(page))
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text)
    return [((page.parent / name).resolve() if name else page, anchor) for name, anchor in links]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)$", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.stem)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(code_of(page))
    if "import torch" in code:
        pytest.importorskip("torch")
    exec(code, {"__name__": "page"})


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.stem)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for target, anchor in links_of(page):
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), target


def test_the_readme_links_to_every_page():
    assert {page.resolve() for page in PAGES} - {target for target, _ in links_of(README)} == set()


def test_every_page_that_the_source_names_exists():
    files = [file for folder in SOURCES for file in (ROOT / folder).rglob("*.py")]
    named = {
        (name, file)
        for file in [README, *PAGES, *files]
        for name in re.findall(r"\bdocs/[\w/-]+\.\w+", file.read_text("utf-8"))
    }
    assert named
    assert [(name, file) for name, file in named if not (ROOT / name).exists()] == []
