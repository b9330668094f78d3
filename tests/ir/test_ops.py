"""Each operator's meaning against a second statement of it, and its type rule against both."""

import itertools

import numpy as np
import pytest

from tensoregg.errors import DTypeError, OutOfRangeError, ShapeError, UnsupportedError
from tensoregg.ir import Fn, TensorType, Term, apply, build, ops, scalar
from tensoregg.ir.build import constant, placeholder
from tensoregg.ir.interpreter import value_of

VALUES = np.random.default_rng(0).permutation(30).reshape(5, 6).astype("float32")
X = constant(VALUES)


def assert_means(term, want):
    assert term.type == TensorType.of(want)
    np.testing.assert_array_equal(value_of(term), want, strict=True)


def test_pad_surrounds_with_its_fill():
    want = np.pad(VALUES, [(1, 0), (2, 3)], constant_values=-1)
    assert_means(build.pad(X, (1, 2), (0, 3), -1), want)


def test_concatenate_takes_empty_parts():
    assert_means(build.concatenate([X, X[:, :0], X[:, :2]], -1), np.c_[VALUES, VALUES[:, :2]])


def test_update_writes_a_broadcast_patch_into_a_copy():
    want = VALUES.copy()
    want[4::-2, 1:4] = VALUES[0, :3]
    assert_means(build.update(X, [range(4, -1, -2), range(1, 4)], X[0, :3]), want)
    assert_means(X, VALUES)


def test_windows_follow_their_strides_and_dilations():
    i, j, p, q = np.indices((2, 2, 3, 2))
    assert_means(build.windows(X, (0, 1), (3, 2), (2, 1), (1, 4)), VALUES[2 * i + p, j + 4 * q])


def test_gather_counts_negative_indices_from_the_end():
    indices = np.int8([[0, -1], [5, -6]])
    assert_means(build.gather(X, constant(indices), 1), VALUES[:, indices])
    assert_means(build.position(constant(indices), 6), np.int64([[0, 5], [5, 0]]))


@pytest.mark.parametrize("index", [np.int64(5), np.int8(-6), np.uint64(2**64 - 1)])
def test_an_index_out_of_range_is_named_with_its_bound(index):
    for term in (build.gather(X, constant([index])), build.scatter(X, constant([index]), X[:1])):
        with pytest.raises(OutOfRangeError, match=f"index {index} .* extent 5"):
            value_of(term)


@pytest.mark.parametrize(("fn", "merged"), [(None, VALUES[2]), (Fn.ADD, VALUES[[0, 2, 3]].sum(0))])
def test_scatter_applies_repeated_indices_in_order(fn, merged):
    result = value_of(build.scatter(X, constant([3, 1, -2]), X[:3], fn))
    np.testing.assert_array_equal(result[[0, 3]], [VALUES[0], merged])


@pytest.mark.parametrize(
    ("fn", "dtype", "identity"),
    [
        (Fn.ADD, "float32", 0),
        (Fn.MUL, "int8", 1),
        (Fn.MAX, "float16", -np.inf),
        (Fn.MAX, "int8", -128),
        (Fn.MIN, "uint16", 65535),
        (Fn.AND, "uint8", 255),
        (Fn.AND, "bool", True),
        (Fn.OR, "bool", False),
    ],
)
def test_reducing_nothing_gives_the_identity(fn, dtype, identity):
    assert_means(scalar(1, dtype, (2, 0)).reduce(fn, 1), np.full(2, identity, dtype))


def test_float16_is_summed_in_float32():
    ones = scalar(1, "float16", (4096, 2))
    assert_means(ones.sum(0), np.full(2, 4096, "float16"))
    assert_means(ones.mT @ ones, np.full((2, 2), 4096, "float16"))


def test_a_nan_wins_an_arg_reduce_and_sorts_last():
    x = constant(np.float32([2, np.nan, 1, 2, np.nan]))
    assert_means(build.arg_reduce(Fn.MIN, x, 0), np.int64(1))
    assert_means(build.sort(x, 0, positions=True), np.int64([2, 0, 3, 1, 4]))
    assert_means(build.sort(x, 0), np.float32([1, 2, 2, np.nan, np.nan]))


def test_a_scan_keeps_its_dtype():
    assert_means(build.scan(Fn.ADD, scalar(100, "int8", (3,)), 0), np.int8([100, -56, 44]))


def test_combine_drops_an_element_whose_coefficient_is_zero():
    x = constant(np.float32([[1, np.nan, 4]]))
    assert_means(build.combine(x, 1, [[2, 0, -1], [0, 1, 0]]), np.float32([[-2, np.nan]]))


def convolve_by_loops(x, w, strides, dilations, low, high, groups):
    x = np.pad(x, [(0, 0), (0, 0), *zip(low, high, strict=True)])
    spans = (np.array(w.shape[2:]) - 1) * dilations + 1
    y = np.zeros((len(x), len(w), *((x.shape[2:] - spans) // strides + 1)), x.dtype)
    for (n, o, *place), (c, *tap) in itertools.product(
        np.ndindex(y.shape), np.ndindex(w.shape[1:])
    ):
        channel = o // (len(w) // groups) * w.shape[1] + c
        source = np.multiply(place, strides) + np.multiply(tap, dilations)
        y[n, o, *place] += x[n, channel, *source] * w[o, c, *tap]
    return y


@pytest.mark.parametrize("seed", range(9))
def test_conv_is_the_sum_that_defines_it_in_both_layouts(seed):
    rng, rank, groups = np.random.default_rng(seed), seed % 3 + 1, seed // 3 + 1
    settings = {name: rng.integers(1, 3, rank) for name in ("strides", "dilations")}
    settings |= {name: rng.integers(0, 2, rank) for name in ("low", "high")} | {"groups": groups}
    x = rng.integers(-5, 5, (2, 2 * groups, *rng.integers(3, 5, rank)))
    w = rng.integers(-5, 5, (2 * groups, 2, *rng.integers(1, 3, rank)))
    want = convolve_by_loops(x, w, **settings)
    assert_means(build.conv(constant(x), constant(w), **settings), want)
    x, w = np.moveaxis(x, 1, -1), np.moveaxis(w, (1, 0), (-2, -1))
    last = build.conv(constant(x), constant(w), **settings, channels_last=True)
    assert_means(last, np.moveaxis(want, 1, -1))


INTEGERS, IMAGE = placeholder("i", "int32", (5, 6)), placeholder("image", "float32", (1, 4, 5))


@pytest.mark.parametrize(
    "write",
    [
        lambda: Term(ops.Map(Fn.ADD), X, X[:1]),
        lambda: Term(ops.Map(Fn.ADD), X),
        lambda: Term(ops.Transpose((0, 0)), X),
        lambda: Term(ops.Broadcast((5, 12)), X),
        lambda: Term(ops.Slice((0, 4), (1, 1), (5, 3)), X),
        lambda: Term(ops.Slice((1, 0), (-1, 1), (3, 6)), X),
        lambda: Term(ops.Update((3, 0), (1, 1)), X, X[:3]),
        lambda: Term(ops.Reduce(Fn.ADD, (1, 0)), X),
        lambda: Term(ops.MatMul(), IMAGE, X),
        lambda: build.pad(X, (-1, 0), (0, 0)),
        lambda: build.concatenate([X, X.mT], 0),
        lambda: build.windows(X, [0], [3], dilations=[3]),
        lambda: build.windows(X, [0], [2], [0]),
        lambda: build.combine(X, 0, [[1, 2]]),
        lambda: build.arg_reduce(Fn.MAX, X[:0], 0),
        lambda: build.scatter(X, INTEGERS[0], X),
        lambda: build.conv(IMAGE, IMAGE[:, :3]),
        lambda: build.conv(IMAGE, IMAGE[:, :2], groups=2),
        lambda: build.conv(IMAGE[..., :2], IMAGE),
        lambda: placeholder("x", "float32", (2, -1)),
        lambda: placeholder("x", "float32", (2**40, 2**40)),
    ],
)
def test_shapes_that_do_not_fit_are_refused(write):
    with pytest.raises(ShapeError):
        write()


@pytest.mark.parametrize(
    "write",
    [
        lambda: X + INTEGERS,
        lambda: X << 1,
        lambda: INTEGERS / 2,
        lambda: apply(Fn.WHERE, X, X, X),
        lambda: (X > 0) @ (X > 0).mT,
        lambda: X.reduce(Fn.SUB),
        lambda: X.reduce(Fn.OR),
        lambda: build.gather(X, X),
        lambda: build.concatenate([X, INTEGERS], 0),
        lambda: build.combine(INTEGERS, 0, np.eye(5)),
    ],
)
def test_dtypes_that_do_not_fit_are_refused(write):
    with pytest.raises(DTypeError, match=r"needs .*, but got"):
        write()


@pytest.mark.parametrize("dtype", ["datetime64[s]", "U3", "object", ">f4"])
def test_an_unsupported_dtype_is_refused(dtype):
    with pytest.raises(UnsupportedError, match="not supported"):
        constant(np.zeros(2, dtype))
