"""Where the standard's text, its functions and ONNX Runtime are easily read differently."""

import numpy as np
import pytest

import tensoregg
from tests.frontend.onnx.support import assert_same, by_runtime, floats, interpreted, parsed


@pytest.mark.parametrize(
    ("declared", "node", "x"),
    [
        ("float[3]", "Celu<alpha=-2.0>(x)", np.float32([-1, 0, 200])),
        ("uint8[4]", "Shrink<lambd=1.0, bias=1.0>(x)", np.uint8([0, 1, 2, 9])),
        ("int32[4]", "Shrink<lambd=1.5, bias=0.5>(x)", np.int32([-3, -1, 1, 2])),
        ("float[1, 32]", 'STFT(x, step, "", n)', floats(1, 32)),
    ],
)
def test_a_node_agrees_with_onnx_runtime(declared, node, x):
    model = parsed(f"({declared} x) => (y) {{ y = {node} }}", step=np.int64(4), n=np.int64(8))
    assert_same(interpreted(model, {"x": x}), by_runtime(model, {"x": x}))


def test_short_frames_of_a_steady_signal_have_a_phase_in_every_bin():
    text = "(float[1, 60] x) => (y) { y = STFT(x, step, window) }"
    model = parsed(text, step=np.int64(5), window=np.hanning(21)[:-1].astype(np.float32))
    feed = {"x": np.full((1, 60), -0.03, np.float32)}
    spectrum = tensoregg.compile(model)(**feed)
    assert_same([spectrum], by_runtime(model, feed))
    assert spectrum.any(-1).all()


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize(("old", "new"), [(20, 6), (26, 64), (14, 46), (22, 33), (224, 300)])
def test_nearest_neighbours_break_ties_as_onnx_runtime_does(rounding, old, new):
    text = f'(float[{old}] x) => (y) {{ y = Resize<nearest_mode="{rounding}">(x, , , size) }}'
    model, feed = parsed(text, size=[new]), {"x": np.arange(old, dtype=np.float32)}
    assert_same(interpreted(model, feed), by_runtime(model, feed))


@pytest.mark.parametrize(("opset", "expected"), [(9, [0, 0, 0]), (11, [0, 0, 1])])
def test_one_hot_counts_from_the_end_only_from_opset_11(opset, expected):
    text = "(int64[1] i) => (y) { y = OneHot(i, depth, values) }"
    model = parsed(text, opset, depth=[3], values=[0, 1])
    assert interpreted(model, {"i": np.array([-1])})[0].tolist() == [expected]


def test_a_domain_that_is_imported_twice_has_its_highest_version():
    model = parsed("(float[1, 2, 2] x) => (y) { y = Softmax(x) }", 13)
    model.opset_import.add(domain="ai.onnx", version=11)
    assert (interpreted(model, {"x": np.zeros((1, 2, 2), np.float32)})[0] == 0.5).all()
