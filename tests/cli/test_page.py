"""The page of `explain --html`, and names that try to be more than names."""

import re
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import tensoregg
from tensoregg.machine.target import Target
from tensoregg.runtime.toolchain import Toolchain

HOSTILE = '</pre><script>alert(1)</script><img src=x onerror="y">*/ injected(); /*\n\x1b[2J="\\'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_page_has_both_programs_the_rules_and_every_kernels_time_and_c(command):
    Path("f.py").write_text("def f(a, b, v):\n    return (a @ b) @ v, a[::-1] < 0\n")
    shapes = "--shape a=64x64 --shape b=64x64 --shape v=64x1"
    assert command(f"explain f.py:f {shapes} --html page.html").status == 0
    page = Page("page.html")
    a = np.zeros((64, 64), np.float32)
    program = tensoregg.compile(lambda a, b, v: ((a @ b) @ v, a[::-1] < 0), a, a, a[:, :1])
    assert all(line in page.text for line in program.c_source.splitlines())
    assert all(word in page.text for word in ("matmul(a, b)", "matmul(b, v)", "regroup_products"))
    assert "GFLOP/s" in page.text
    places = {attributes.get("id") for _, attributes in page.tags}
    assert {f"code-{kernel.name}" for kernel in program.kernels} <= places
    assert {attributes["href"][1:] for tag, attributes in page.tags if tag == "a"} <= places


def test_a_target_that_cannot_run_here_gets_a_page_without_times(command):
    target = "avx2" if Target.host().name == "neon" else "neon"
    assert command(f"explain model.onnx --shape batch=3 --target {target} --html p").status == 0
    assert "no times" in Page("p").text and "KERNEL map_0" in Page("p").text


@pytest.fixture
def hostile(write_model):
    write_model(path := "<b>.onnx", HOSTILE, f"../{HOSTILE}")
    return path, "--shape", f"{HOSTILE}=3x4"


def test_names_stay_text_in_the_page(command, hostile):
    assert command("explain", *hostile, "--html", "page.html").status == 0
    page = Page("page.html")
    assert "<script>alert(1)</script>" in page.text and "<b>.onnx" in page.text
    assert "\x1b" not in page.text
    for tag, attributes in page.tags:
        assert tag not in ("script", "link") and "onerror" not in attributes
        assert attributes.get("src", "data:").startswith("data:")
        assert attributes.get("href", "#").startswith("#")


def test_names_send_the_terminal_no_control_characters(command, hostile):
    for name in ("explain", "compile", "run"):
        result = command(name, *hostile)
        assert "\\x1b[2J" in result.out + result.err and "\x1b" not in result.out + result.err


def test_names_are_kept_in_the_outputs(command, hostile):
    command("run", *hostile, "-i", f"{HOSTILE}=x.npy", "-o", "out.npz")
    assert list(np.load("out.npz")) == [f"../{HOSTILE}"]


def test_names_are_no_code_in_exported_c(command, hostile):
    assert command("compile", *hostile, "--export", "out").status == 0
    sources = [path for path in Path("out").iterdir() if path.suffix in (".c", ".h")]
    assert sources
    for path in sources:
        arguments = [*Toolchain.find().command, "-E", "-xc", path]
        code = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout
        assert "injected()" not in re.sub(r'"(\\.|[^"\\])*"', "", code)
