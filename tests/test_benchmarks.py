"""The benchmarks work and check results. No test here depends on a time."""

import os
import sys
from argparse import Namespace
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import onnx
import onnxruntime
import pytest

from benchmarks import ablation, contestants, kernels, open_sizes, peers, primitives, tuning
from benchmarks.contest import check
from benchmarks.generation import WEIGHTS, Llama
from benchmarks.networks import NETWORKS
from benchmarks.programs import PROGRAMS
from benchmarks.workloads import Workload
from tensoregg.frontend.samples import sample_inputs
from tensoregg.programs.function import function_graph
from tensoregg.programs.model import model_graph
from tests.frontend.onnx.support import parsed
from tests.support import interpret_optimized


@pytest.fixture(autouse=True)
def restored_environment():
    with mock.patch.dict(os.environ):
        yield


def test_we_are_timed_beside_a_peer(capsys):
    assert not peers.main(["recurrent_cell", "--peer", "numpy", "--rounds", "1", "--threads", "1"])
    printed = capsys.readouterr().out
    assert printed.count(" ms") == 2 and "Geometric mean" in printed


def test_publishing_replaces_only_a_pages_figures_and_draws_them(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("before\n<!-- figures -->\nstale\n<!-- end of figures -->\nafter\n")
    peers.main(["recurrent_cell", "--peer", "numpy", "--rounds", "1", "--publish", str(page)])
    text, picture = page.read_text(), ElementTree.parse(tmp_path / "page.svg").getroot()
    assert text.startswith("before") and text.endswith("after\n")
    assert "stale" not in text and "| recurrent_cell" in text and "(page.svg)" in text
    assert "recurrent_cell" in [element.text for element in picture]


def test_a_wrong_result_gets_no_time_and_fails_the_run(capsys):
    with mock.patch("benchmarks.workloads.Workload.reference", lambda _: [np.ones((4, 48), "f4")]):
        assert peers.main(["recurrent_cell", "--peer", "numpy", "--rounds", "1"])
    printed = capsys.readouterr().out
    assert " ms" not in printed and "wrong result" in printed


def test_a_kernel_is_checked_and_set_beside_the_peak(capsys):
    small = {"tiny": lambda: kernels.quantized_conv(1, 5, 8, 16, 3)}
    with mock.patch.dict(kernels.CONTRACTIONS, int8=small):
        assert not kernels.main(["--only", "int8", "--threads", "1"])
    assert capsys.readouterr().out.count("%") == 2


def test_a_single_call_is_checked_and_timed_beside_numpy(capsys):
    assert not primitives.main([r"argpartition.*float32 100000x10$", "--rounds", "1"])
    assert capsys.readouterr().out.count(" ms") == 2


def test_ablation_times_only_the_families_that_matter(capsys):
    few = {name: ablation.VARIANTS[name] for name in ("all", "none", "contractions", "winograd")}
    with mock.patch.dict(ablation.VARIANTS, few, clear=True):
        assert not ablation.main(["projection", "--rounds", "1", "--threads", "1"])
    printed = capsys.readouterr().out
    assert "contractions" in printed and "winograd" not in printed


def test_a_tuned_program_is_timed_beside_the_usual_one(capsys):
    assert not tuning.main(["recurrent_cell", "--rounds", "1", "--threads", "1"])
    assert capsys.readouterr().out.count(" ms") == 2


@pytest.mark.parametrize(
    ("got", "want"),
    [([1.0, 2.001], [1.0, 2.0]), ([np.nan], [1.0]), ([10**9], [10**9 + 1]), ([1], [1.0])],
)
def test_a_small_error_is_noticed(got, want):
    with pytest.raises(ValueError, match="gave"):
        check([np.array(got)], [np.array(want)], 1e-4)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_is_valid_and_keeps_its_activations_moderate(name):
    session = onnxruntime.InferenceSession(NETWORKS[name]().SerializeToString())
    x = np.random.default_rng(0).standard_normal(session.get_inputs()[0].shape, np.float32)
    assert 0.01 < session.run(None, {"x": x})[0].std() < 100


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_optimized_program_gives_what_numpy_computes(name):
    function = PROGRAMS[name].function
    arrays = [
        x[tuple(slice(n // 16 if n > 80 else n) for n in x.shape)].copy()
        for x in PROGRAMS[name].arguments().values()
    ]
    graph = function_graph(function, arrays, {})
    check(interpret_optimized(graph, arrays), [function(*arrays)], 1e-4)


def test_requests_of_open_sizes_vary_and_keep_the_inputs_in_agreement(tmp_path):
    model = parsed("(float[a, 2] x, float[b, 2] z) => (float[a, 2] y) { y = Add(x, z) }")
    onnx.save(model, path := tmp_path / "m.onnx")
    workload = Workload("m", path, dict.fromkeys("xz", np.ones((8, 2), np.float32)))
    shapes = list(open_sizes.requests(workload, 40))
    assert {(x["x"], x["z"]) for x in shapes} == {((n, 2), (n, 2)) for n in range(4, 9)}
    if sys.platform == "linux":
        assert open_sizes.resident(contestants.onnxruntime, workload, 1, shapes) > 0


def test_a_language_model_that_presumes_a_full_mask_has_sample_inputs():
    small = {"layers": 1, "heads": 2, "groups": 1, "head": 16, "hidden": 32, "vocabulary": 50}
    graph = model_graph(Llama(Namespace(**small, **WEIGHTS)).model())
    ids, mask, *_ = sample_inputs(graph)
    assert ids.max() < 50
    assert mask.all()
