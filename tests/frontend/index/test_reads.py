import numpy as np
import pytest

from tensoregg.errors import OutOfRangeError, ShapeError
from tensoregg.ir import ops
from tensoregg.ir.interpreter import interpret
from tests.frontend.index.harness import assert_same, operators, result, whole_numbers
from tests.support import interpret_optimized

X = np.arange(24, dtype="float32").reshape(4, 6)
SQUARE = X[:, :4].copy()


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("y[J, I] = x[I, J]", X.T),
        ("y[J] = x[2, J]", X[2]),
        ("y[I, J] = x[3 - I, 2 * J + 1] where I in 4, J in 3", X[::-1, 1::2]),
        ("y[I, J] = x[I, J] where J in 2", X[:, :2]),
        ("y[I] = x[I, I] where I in 4", X.diagonal()),
        ("y[C] = x[C // 6, C % 6] where C in 24", X.ravel()),
        ("y[I, A, B] = x[I, A * 3 + B] where A in 2, B in 3", X.reshape(4, 2, 3)),
        ("y[I, J] = x[I % 4, J / 2] where I in 8, J in 12", np.tile(X, (2, 1)).repeat(2, 1)),
        ("y[I, R, J] = x[I, J] where R in 3", X[:, None].repeat(3, 1)),
        ("y[P, K] = x[0, P + K] where P in 5, K in 2", np.stack([X[0, :5], X[0, 1:]], 1)),
    ],
)
def test_affine_indices_are_views(text, want):
    assert_same(result(text, x=X), want)
    assert not operators(text, x=X) & {ops.Gather, ops.Map}


def test_a_guard_that_only_bounds_the_indices_is_padding():
    text = "y[I, J] = x[I - 1, J].when([0 <= I - 1 < 4, J < 5], -7) where I in 6, J in 8"
    assert_same(result(text, x=X), np.pad(X[:, :5], [(1, 1), (0, 3)], constant_values=-7))
    assert not operators(text, x=X) & {ops.Gather, ops.Map}


def test_the_other_branch_is_guarded_by_the_opposite_condition():
    text = "y[I, F] = a[I, F].when([F < 6], b[I, F - 6]) where F in 10"
    assert_same(result(text, a=X, b=SQUARE), np.hstack([X, SQUARE]))


def test_a_guard_in_any_form_is_understood():
    text = "y[J] = const(9).when([J == 0, J > 6], x[0, J - 1], merge_op=`any`) where J in 9"
    assert_same(result(text, x=X), np.pad(X[0], (1, 2), constant_values=9))


def runner(turn):
    """Optimizing takes many times as long as importing, so only some turns do it."""
    return interpret if turn % 25 else interpret_optimized


def random_index(rng):
    def linear():
        terms = [f"{rng.integers(-2, 5)} * {axis}" for axis in "IJK" if rng.random() < 0.5]
        return " + ".join([*terms, str(rng.integers(-2, 4))])

    axis, divisor = rng.choice(list("IJK")), rng.integers(1, 5)
    forms = ["{0}", "{0}", "{1}", "({0}) // {2}", "({0}) % {2}", "{1} // {2} + {0}", "{1} % {2}"]
    return rng.choice(forms).format(linear(), axis, divisor)


@pytest.mark.parametrize("subject", ["x[{}, {}]", "(x[{}, {}] * 1)"])
def test_random_guarded_reads_agree_with_numpy(subject):
    rng = np.random.default_rng(0)
    for turn in range(250):
        x = rng.permutation(63).reshape(7, 9).astype("float32")
        extents, a, b = rng.choice([1, 2, 3, 4, 6], 3), random_index(rng), random_index(rng)
        guard = f"[{a} >= 0, {a} < 7, {b} > -1, 8 >= {b}]"
        ranges = "I in {}, J in {}, K in {}".format(*extents)
        text = f"y[I, J, K] = {subject.format(a, b)}.when({guard}, -1) where {ranges}"
        grid = dict(zip("IJK", np.indices(extents), strict=True))
        i, j = (np.broadcast_to(eval(index, grid), extents) for index in (a, b))
        want = np.where((i >= 0) & (i < 7) & (j >= 0) & (j < 9), x[i % 7, j % 9], -1)
        np.testing.assert_array_equal(result(text, runner(turn), x=x), want, text, strict=True)


def test_random_unguarded_reads_are_refused_just_when_they_stray():
    rng, x = np.random.default_rng(1), np.arange(9)
    for turn in range(250):
        index = random_index(rng)
        text = f"y[I, J, K] = x[{index}] where I in 4, J in 3, K in 2"
        grid = dict(zip("IJK", np.indices((4, 3, 2)), strict=True))
        want = np.broadcast_to(eval(index, grid), (4, 3, 2))
        if want.min() < 0 or want.max() >= 9:
            with pytest.raises(ShapeError, match="reaches"):
                result(text, runner(turn), x=x)
        else:
            np.testing.assert_array_equal(result(text, runner(turn), x=x), want, text)


@pytest.mark.parametrize("guard", ["J >= 0", "J < 4", "x[0, 0] > 0"])
def test_a_guard_that_does_not_keep_the_read_inside_is_refused(guard):
    with pytest.raises(ShapeError, match="`J - 1` reaches -1"):
        result(f"y[J] = x[0, J - 1].when([{guard}], 0) where J in 6", x=X)


ROWS, COLUMNS = np.array([3, 0, 0, 2], "int32"), np.array([5, 1, 4, 4], "int64")


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("y[N, J] = x[i[N], J]", X[ROWS]),
        ("y[I, N] = x[I, j[N]]", X[:, COLUMNS]),
        ("y[N] = x[N, j[N]]", X[np.arange(4), COLUMNS]),
        ("y[N] = x[i[N], j[N]]", X[ROWS, COLUMNS]),
        ("y[N, M] = x[i[N], j[M]]", X[np.ix_(ROWS, COLUMNS)]),
        ("y[N] = x[i[i[N]], 1]", X[ROWS[ROWS], 1]),
        ("y[N, K] = x[1, i[N] + K] where K in 2", X[1, ROWS[:, None] + np.arange(2)]),
        ("y[N] = x[j[N], 0].when([j[N] < 4], -1)", np.float32([-1, 6, -1, -1])),
    ],
)
def test_indices_may_be_read_from_tensors(text, want):
    assert_same(result(text, x=X, i=ROWS, j=COLUMNS), want)


def test_an_embedding_is_one_bare_gather():
    arrays = {"x": X, "i": ROWS.reshape(2, 2)}
    assert operators("y[A, B, D] = x[i[A, B], D]", **arrays) == {ops.Input, ops.Gather}


@pytest.mark.parametrize("shape", [(), (1,)])
def test_one_element_needs_no_index_but_may_have_one(shape):
    i = np.full(shape, 4, "int32")
    assert_same(result("y[] = x[i[]]", x=X[0], i=i), X[0, 4])
    assert_same(result("y[0] = x[i[0]]", x=X[0], i=i), X[0, 4:5])


def test_each_gathered_index_is_held_to_its_own_dimension():
    with pytest.raises(OutOfRangeError, match=r"index 6 .* extent 6"):
        result("y[N] = x[0 * N, j[N] + N] where N in 4", x=X, j=COLUMNS)
    with pytest.raises(OutOfRangeError, match=r"index 6 .* extent 6"):
        result("y[N] = x[N, j[N] + 1]", x=X, j=COLUMNS)


def test_a_gather_may_stand_beside_a_window():
    x, want = whole_numbers(4, 6), whole_numbers(4, 6)[ROWS]
    text = "y[N, P] >=! x[i[N], P + K] where P in 5, K in 2"
    assert_same(result(text, x=x, i=ROWS), np.maximum(want[:, 1:], want[:, :-1]))
