"""Each example checks its own results. Here it must also show what it says that it shows."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
RAY = ROOT / "examples" / "ray_batch_inference.py"
SHOWN = {
    "demo": ["fold_scale_after_conv", "reassociate_right", "Kernels:", "the speed of NumPy"],
    "depthwise_decomposition": ["separate_conv x1", "not of rank one", "conv_to_rows matched"],
    "matrix_chain": ["matmul(b, c)", 'barred by precision="exact"'],
    "reduction_simplification": ["merge_reductions", "drop_unit_axes", "sum_of_matmul"],
    "scalar_inlining": ["inline_scalar", "59)", "0.375)"],
    "your_own_cost_model": ["No rule led", "matmul(b, c)"],
    "your_own_rule": ["rule sum_before_exp is not", "max_before_exp x1"],
}


@pytest.mark.parametrize("path", sorted({*ROOT.glob("examples/*.py")} - {RAY}), ids=lambda path: path.stem)
def test_an_example_shows_what_it_is_about(path, capsys):
    runpy.run_path(str(path), run_name="__main__")
    printed = capsys.readouterr().out
    assert [text for text in SHOWN[path.stem] if text not in printed] == []


@pytest.mark.parametrize("page", ["index-expressions", "nn", "optimizer", "torch"])
def test_the_code_on_a_page_runs(page):
    if page == "torch":
        pytest.importorskip("torch")
    text = (ROOT / "docs" / f"{page}.md").read_text()
    blocks = re.findall(r"^```python\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)
    assert blocks
    exec("\n".join(blocks), {"__name__": "page"})
