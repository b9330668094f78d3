"""What ONNX's operators, which are checked against ONNX Runtime, leave unchecked of the layers."""

import numpy as np
import pytest

from tensoregg.errors import DTypeError, ShapeError
from tensoregg.frontend import layers
from tensoregg.ir import ops, postorder
from tensoregg.ir.build import constant
from tensoregg.ir.interpreter import value_of

X = np.random.default_rng(0).standard_normal((2, 3, 4))


def test_softmax_spans_several_axes_and_keeps_a_mask():
    x = np.where(X > -0.5, X + 1000, -np.inf)
    expected = np.exp(x - 1000) / np.exp(x - 1000).sum((0, 2), keepdims=True)
    np.testing.assert_allclose(value_of(layers.softmax(constant(x), (0, -1))), expected)


def test_layer_norm_scales_and_shifts():
    y = layers.layer_norm(constant(X), constant(X[0, 0]), constant(X[0, 1]), epsilon=0)
    expected = (X - X.mean(-1, keepdims=True)) / X.std(-1, keepdims=True) * X[0, 0] + X[0, 1]
    np.testing.assert_allclose(value_of(y), expected)


def test_an_average_of_whole_windows_divides_by_one_number():
    y = layers.average_pool(constant(X), layers.Sliding((2,), (2,), (1,), (0,), (0,)))
    assert sum(isinstance(term.op, ops.Reduce) for term in postorder([y])) == 1
    np.testing.assert_allclose(value_of(y), X.reshape(2, 3, 2, 2).mean(-1))


def test_misfits_are_refused():
    with pytest.raises(DTypeError, match="sigmoid needs floats"):
        layers.sigmoid(constant([1, 2]))
    with pytest.raises(ShapeError, match="one value for each channel"):
        layers.per_channel(constant(X[0, 0]), constant(X))
    with pytest.raises(ShapeError, match="positive size, stride"):
        layers.Sliding((2,), (0,), (1,), (0,), (0,))
    with pytest.raises(ShapeError, match="more than all"):
        layers.pad_or_crop(constant(X), (0, -2, 0), (0, -2, 0))
