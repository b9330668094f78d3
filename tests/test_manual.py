"""The manual's code runs, and what it points to exists."""

import linecache
import re
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

from benchmarks.networks import Builder
from tensoregg.cli import main

ROOT = Path(__file__).resolve().parent.parent
README = ROOT / "README.md"
ARCHITECTURE = ROOT / "docs/architecture.md"
PAGES = sorted(ROOT.glob("docs/**/*.md"))
SOURCES = ["benchmarks", "codegen", "egraph", "examples", "rules", "tensoregg", "tests", "tools"]


def source_files(pattern):
    return {file.resolve() for folder in SOURCES for file in (ROOT / folder).rglob(pattern)}


def code_of(page, language="python"):
    pattern = rf"^```{language}\n(.*?)^```$"
    return "\n".join(re.findall(pattern, page.read_text("utf-8"), re.DOTALL | re.MULTILINE))


def run(page):
    """The page's Python, and then its `tensoregg` commands. Returns the variables."""
    names, code, name = {"__name__": "page"}, code_of(page), f"<{page.name}>"
    linecache.cache[name] = len(code), None, code.splitlines(keepends=True), name  # as in a file
    exec(compile(code, name, "exec"), names)
    for command in re.findall(r"^tensoregg (.*)", code_of(page, "sh"), re.MULTILINE):
        assert not main(shlex.split(command)), command
    return names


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
    run(page)


def test_the_readme_takes_a_model_from_a_file_to_standalone_c(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    builder = Builder()
    features = builder.conv_norm("image", 3, 8, 3, 2)
    model = builder.model((1, 3, 224, 224), builder.classifier(features, 8))
    model.graph.input[0].name = "image"
    onnx.save(model, "model.onnx")
    names = run(README)
    x, w, a, b = (names[name] for name in "xwab")
    np.testing.assert_allclose(names["y"], x @ w + 0.5 * (x @ a @ b), rtol=1e-4)
    assert "matmul(x, %" in capsys.readouterr().out
    assert {"model.tegg", "model_c", "report.html"} <= {path.name for path in tmp_path.iterdir()}


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.stem)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for target, anchor in links_of(page):
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), target


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {target for target, _ in links_of(README)} == set()


def test_every_page_that_the_source_names_exists():
    named = {
        (name, file)
        for file in [README, *PAGES, *source_files("*.py")]
        for name in re.findall(r"\bdocs/[\w/-]+\.\w+", file.read_text("utf-8"))
    }
    assert named
    assert [(name, file) for name, file in named if not (ROOT / name).exists()] == []


def test_the_architecture_names_exactly_the_packages_that_exist():
    packages = {file.parent for file in source_files("__init__.py")} - {ROOT / "tensoregg"}
    roots = [ROOT / name for name in ("tensoregg", "codegen", "egraph", "rules")]
    existing = [package.name for package in packages if any(map(package.is_relative_to, roots))]
    section = prose_of(ARCHITECTURE).partition("## Folders")[2].partition("\n## ")[0]
    assert sorted(re.findall(r"`(\w+)/`", section)) == sorted(existing)


def test_the_architecture_names_only_files_that_exist():
    files = source_files("*.py") | source_files("*.h")
    named = re.findall(r"`([\w/]+\.(?:py|h))`", prose_of(ARCHITECTURE))
    assert named
    assert [name for name in named if not any(file.match(name) for file in files)] == []
