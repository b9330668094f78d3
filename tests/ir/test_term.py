import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tensoregg.errors import OutOfRangeError, ShapeError
from tensoregg.ir import Fn, ops, scalar
from tensoregg.ir.build import constant, placeholder
from tensoregg.ir.interpreter import value_of

VALUES = np.arange(-12, 12, dtype="int32").reshape(2, 3, 4)
X = placeholder("x", "float32", (2, 3))


def assert_means(term, want):
    assert (term.dtype, term.shape) == (want.dtype, want.shape)
    np.testing.assert_array_equal(value_of(term), want, strict=True)


def test_equal_terms_are_one_object():
    assert (X + 1).sum(0) is (placeholder("x", np.float32, [2, 3]) + 1.0).sum(-2)


def test_threads_that_build_one_term_get_one_object():
    with ThreadPoolExecutor(4) as pool:
        built = list(pool.map(lambda _: [X + n for n in range(200)], range(4)))
    assert built == [built[0]] * 4


def test_a_term_that_nothing_holds_is_freed():
    operand = placeholder("short-lived", "float32", (2,))
    references = [weakref.ref(operand), weakref.ref(-operand)]
    del operand
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_scalars_are_told_apart_by_their_bits():
    assert scalar(0.0, "float32") is not scalar(-0.0, "float32")
    assert scalar(0, "float32") is not scalar(0, "int32")
    assert scalar(np.nan, "float32") is scalar(np.nan, "float32")


def test_constants_are_told_apart_by_their_bits_and_type():
    assert constant(VALUES) is constant(np.asfortranarray(VALUES))
    assert constant(VALUES) is not constant(VALUES.reshape(6, 4))
    assert constant(VALUES) is not constant(VALUES.view("float32"))


def test_a_constant_keeps_the_values_that_it_was_given():
    source = np.ones(3)
    term = constant(source)
    source[0] = 5
    assert_means(term, np.ones(3))


def test_only_a_term_without_inputs_is_constant():
    assert (constant(VALUES) * 2).is_constant
    assert not (scalar(1, "float32") * X).is_constant


@pytest.mark.parametrize(
    "write",
    [
        lambda x: 3 - x * 2 + x[0],
        lambda x: np.int32(2) * -x // 5 % 3,
        lambda x: (x << 2 ^ x >> 1) & ~x | 1,
        lambda x: (x < 0) | (x >= x[:, :1]) & (x > 3) ^ (x <= 7),
        lambda x: x.astype("float64") / 4,
        lambda x: x[1],
        lambda x: x[-1, ::-2, None],
        lambda x: x[..., 1:3],
        lambda x: x[None, ..., -4, None],
        lambda x: x[:, 5:],
        lambda x: x[:, -9::-1],
        lambda x: x.reshape((4, -1)),
        lambda x: x.transpose((-1, 0, 1)),
        lambda x: x.mT,
        lambda x: x.max((2, 0), keepdims=True),
        lambda x: x.min(),
        lambda x: x.astype("int64").sum(-1),
        lambda x: x.astype("int64").sum(()),
    ],
)
def test_numpys_syntax_has_numpys_meaning(write):
    assert_means(write(constant(VALUES)), write(VALUES))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3,), (3,)),
        ((2, 3), (3,)),
        ((3,), (5, 3, 4)),
        ((5, 2, 3), (3, 4)),
        ((5, 1, 2, 3), (6, 3, 4)),
        ((2, 0), (0, 4)),
    ],
)
def test_matmul_takes_vectors_and_broadcasts_batches(left, right):
    a, b = (np.random.default_rng(0).integers(-9, 9, shape) for shape in (left, right))
    assert_means(constant(a) @ constant(b), a @ b)


def test_an_operator_that_would_do_nothing_is_left_out():
    assert X.reshape((2, 3)).transpose((0, 1)).astype("float32").broadcast_to((2, 3))[:] is X


def test_a_broadcast_is_spelled_out():
    total = X + placeholder("row", "float32", (3,))
    assert (total.op, total.args[1].op) == (ops.Map(Fn.ADD), ops.Broadcast((2, 3)))


@pytest.mark.parametrize(
    ("write", "kind", "complaint"),
    [
        (lambda: X + X.mT, ShapeError, r"\(2, 3\) and \(3, 2\) do not broadcast"),
        (lambda: X @ X, ShapeError, r"float32\[2, 3\] and float32\[2, 3\]"),
        (lambda: X[0, 0, 0], ShapeError, "3 indices are too many"),
        (lambda: X[2], OutOfRangeError, "index 2 .* extent 2"),
        (lambda: X.sum(2), ShapeError, "has no axis 2"),
        (lambda: X.reshape((4, 2)), ShapeError, "8 elements"),
        (lambda: list(X), TypeError, "not iterable"),
    ],
)
def test_a_mistake_is_named(write, kind, complaint):
    with pytest.raises(kind, match=complaint):
        write()
