"""Each example checks its own results. Here it must also show what it says that it shows."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tensoregg.runtime.toolchain import Toolchain
from tests.frontend.onnx.support import floats, parsed

ROOT = Path(__file__).parent.parent
RAY = ROOT / "examples" / "ray_batch_inference.py"
GENERATE = ROOT / "examples" / "generate_text.py"
SHOWN = {
    "conjugate_gradients": ["Converged in", "after 20 steps"],
    "demo": ["fold_scale_after_conv", "regroup_products", "Kernels:", "the speed of NumPy"],
    "depthwise_decomposition": ["separate_conv x1", "not of rank one", "conv_to_rows matched"],
    "discovering_rules": ["a.cumsum(0)[-1] = a.sum(0)", "discovered_1 x1"],
    "matrix_chain": ["matmul(b, c)", 'barred by precision="exact"'],
    "reduction_simplification": ["merge_reductions", "drop_unit_axes", "regroup_products"],
    "scalar_inlining": ["inline_scalar", "59)", "0.375)"],
    "structured_rule": ["with a long axis", "scale_by_diagonal x1", "not known to be diagonal"],
    "your_own_operator": ["agreed with its meaning", "count_in_one_pass x1"],
    "your_own_cost_model": ["No rule led", "matmul(b, c)"],
    "your_own_rule": ["rule sum_before_exp is not", "max_before_exp x1"],
}


@pytest.mark.parametrize(
    "path", sorted({*ROOT.glob("examples/*.py")} - {RAY, GENERATE}), ids=lambda path: path.stem
)
def test_an_example_shows_what_it_is_about(path, capsys):
    runpy.run_path(str(path), run_name="__main__")
    printed = capsys.readouterr().out
    assert [text for text in SHOWN[path.stem] if text not in printed] == []


def test_text_is_generated_from_all_the_tokens_so_far(tmp_path):
    table, head, path = floats(20, 4), floats(4, 20, seed=1), tmp_path / "model.onnx"
    text = """(int64[1, new] input_ids, float[1, 1, old, 4] past_key_values)
        => (float[1, 1, 20] logits, float[1, 1, all, 4] present) {
        x = Gather(table, input_ids)  y = Unsqueeze(x, one)
        present = Concat<axis = 2>(past_key_values, y)
        total = ReduceSum<keepdims = 0>(present, two)  wave = Sin(total)
        logits = MatMul(wave, head) }"""
    onnx.save(parsed(text, table=table, head=head, one=np.array([1]), two=np.array([2])), path)
    tokens = [3, 1, 4]
    generated = runpy.run_path(str(GENERATE))["continuation"](path, tokens.copy())
    for _ in range(8):
        tokens.append((np.sin(table[tokens].sum(0)) @ head).argmax())
        assert next(generated) == tokens[-1]


def test_ray_workers_share_a_program_and_compile_it_at_most_once_each(tmp_path):
    """In a process of its own, since the example sets what Ray reads when it is imported."""
    # The driver and the workers have different caches, as they would on different machines.
    compiler, log = tmp_path / "cc", tmp_path / "log"
    note = f'case "$*" in */program-*.so*) echo $PPID >> {log};; esac'
    compiler.write_text(f'#!/bin/sh\n{note}\nexec {Toolchain.find()} "$@"\n')
    compiler.chmod(0o755)
    hidden = ("TENSOREGG_CACHE", "XDG_CACHE_HOME")
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    environment |= {"HOME": str(tmp_path), "CC": str(compiler)}
    printed = subprocess.check_output(
        [sys.executable, RAY], env=environment, text=True, timeout=400
    )
    assert "16 batches on 2 workers at ['127.0.0.1'] agree with NumPy" in printed
    compilers = log.read_text().split()
    assert 2 <= len(compilers) == len(set(compilers)) <= 3
