import numpy as np
import pytest

from tensoregg.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from tensoregg.frontend.onnx.reader import read_model
from tensoregg.frontend.onnx.signature import Signature
from tests.frontend.onnx.support import floats, parsed

MODEL = read_model(
    parsed(
        "(float[batch, 3] x, float[batch, 1] mask, float gain) => (y) { y = Sum(x, mask, gain) }",
        gain=np.float32(2),
    )
)
X, MASK = floats(2, 3), floats(2, 1)


@pytest.mark.parametrize("shapes", [{"x": (2, 3)}, {"mask": [2, None]}, {"batch": 2}])
def test_one_size_for_a_symbol_tells_every_shape(shapes):
    assert Signature.of(MODEL, shapes).dimensions() == {"x": (2, 3), "mask": (2, 1)}


@pytest.mark.parametrize("shapes", [None, {"x": (None, 3)}])
def test_an_open_dimension_keeps_its_name(shapes):
    assert Signature.of(MODEL, shapes).dimensions() == {"x": ("batch", 3), "mask": ("batch", 1)}


@pytest.mark.parametrize(
    ("shapes", "error", "message"),
    [
        ({"image": (2, 3)}, ArgumentError, "'image', which is neither .* Its inputs are 'x'"),
        ({"x": (2, 4)}, ShapeError, r"\(2, 4\) does not fit the input 'x'"),
        ({"x": (2,)}, ShapeError, "does not fit"),
        ({"x": (-2, 3)}, ShapeError, "'x' has a negative dimension"),
        ({"x": (2.5, 3)}, ArgumentError, "must hold integers"),
        ({"x": 2}, ArgumentError, "must hold integers"),
        ({"x": (2, 3), "batch": 5}, ShapeError, "does not fit"),
        ([(2, 3)], ArgumentError, "must map the names"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(shapes, error, message):
    with pytest.raises(error, match=message):
        Signature.of(MODEL, shapes)


def test_a_feed_is_put_in_order_and_python_numbers_take_the_declared_dtype():
    arrays = Signature.of(MODEL, None).arrays({"gain": 3, "mask": [[0.5], [1]], "x": X})
    assert [(name, array.dtype) for name, array in arrays.items()] == [
        (name, np.float32) for name in ("x", "mask", "gain")
    ]


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "message"),
    [
        ([X], {}, ArgumentError, "'mask' is missing"),
        ([X, MASK, X], {}, ArgumentError, "takes 2 input"),
        ([X, MASK], {"x": X}, ArgumentError, "both by position and by name"),
        ([X, MASK], {"bias": X}, ArgumentError, "no input 'bias'"),
        ([X.astype(float), MASK], {}, DTypeError, r"'x' .* float64.*astype\(np.float32\)"),
        ([np.ma.array(X, mask=X > 0), MASK], {}, UnsupportedError, "'x' has a mask"),
        ([None, MASK], {}, DTypeError, "'x' must be .* but is None"),
        ([[[1], [1, 2]], MASK], {}, DTypeError, "'x' must be"),
        ([floats(5, 3), MASK], {}, ShapeError, r"'x' must be float32\[2, 3\].*\(5, 3\)"),
    ],
)
def test_a_call_that_does_not_fit_is_refused(args, kwargs, error, message):
    signature = Signature.of(MODEL, {"x": (2, 3)})
    with pytest.raises(error, match=message):
        signature.arrays(signature.named(args, kwargs))
