"""Views, subscripts and writes through them, drawn at random and compared with NumPy."""

import random

import numpy as np
import pytest

from tensoregg.frontend.numpy.trace import Tracer
from tensoregg.ir import ops
from tests.frontend.numpy.support import Interpreted, assert_like_numpy, assert_same


def random_slice(draw, extent):
    bounds = [None, None, *range(-extent - 1, extent + 2)]
    start, stop = (draw.choice(bounds) if draw.random() < 0.4 else None for _ in range(2))
    return slice(start, stop, draw.choice([1, 1, 1, 2, -1, 3, -2]))


def random_step(draw, shape):
    """Source text for a view, or a copy, of `y`."""
    key = [draw.randrange(n) if n and draw.random() < 0.2 else random_slice(draw, n) for n in shape]
    key.insert(draw.randint(0, len(key)), draw.choice([None, ..., ...]))
    size = int(np.prod(shape))
    divisor = draw.choice([d for d in range(1, size + 1) if size % d == 0] or [1])
    steps = [
        f"y[{(*key, ...) if None in key else tuple(key)}]",
        f"y.transpose({draw.sample(range(len(shape)), len(shape))})",
        f"y.reshape({divisor}, {size // divisor}, order={draw.choice('CCF')!r})",
        draw.choice(["y.ravel()", "np.ascontiguousarray(y)", "np.array(y)", "y.astype(int)"]),
    ]
    return draw.choices(steps, [4, 2, 2, 1])[0]


def random_argument(draw):
    """A function that makes one array, in memory that is not always row-major."""
    return draw.choice(
        [
            lambda: np.arange(48).reshape(2, 4, 6),
            lambda: np.asfortranarray(np.arange(36).reshape(6, 6)),
            lambda: np.arange(96).reshape(4, 24)[::-1, 2:14:2],
        ]
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_write_through_views_reaches_what_it_reaches_in_numpy(seed):
    draw = random.Random(seed)
    for _ in range(150):
        make = random_argument(draw)
        lines, y = [f"y = base = {draw.choice(['x', 'x * 2', 'np.zeros_like(x)'])}"], make()
        for _ in range(draw.randint(1, 4)):
            lines.append(f"y = {(step := random_step(draw, y.shape))}")
            y = eval(step)
        lines += ["before = y.copy()", "y += x.sum() + np.arange(y.size).reshape(y.shape)"]
        lines += ["return before, y, base"]
        names = {"np": np}
        exec("def f(x):\n    " + "\n    ".join(lines), names)
        ours, theirs = make(), make()
        assert_same((Interpreted(names["f"])(ours), ours), (names["f"](theirs), theirs), str(lines))


@pytest.mark.parametrize("seed", range(4))
def test_a_subscript_with_arrays_means_what_it_does_in_numpy(seed):
    draw, rng = random.Random(seed), np.random.default_rng(seed)
    x, i, j = rng.normal(size=(3, 3, 3, 3)), rng.integers(-3, 3, (2, 1)), rng.integers(-3, 3, 2)
    items = ["i", "j", "j[0]", "1", ":", "::-2", "None", "[2, 0]", "np.array([True, False, True])"]
    for _ in range(100):
        key = draw.choices(items, k=draw.randint(1, 4))
        if draw.random() < 0.4:
            key.insert(draw.randint(0, len(key)), "...")
        names, key = {"np": np}, ", ".join(key)
        exec(
            f"def f(x, i, j):\n y = x[{key}] * 2\n x[{key}] += y\n"
            f" np.add.at(x, np.s_[{key}], 1)\n return y",
            names,
        )
        assert_like_numpy(names["f"], x, i, j)


def test_assignment_through_a_mask():
    def f(x, y, rows):
        x[x < 0] = 0
        x[y > 0] += 1
        x[y > 1] = np.sqrt(y[y > 1])
        x[rows] *= y[0]
        x[rows, 1] = y[rows, 2]
        x[rows, y.argmax(1)[rows]] -= x[rows, y[0].argmin()]
        x[:, y[0] > 0] = y[:, :1]
        x.T[1:][y.T[1:] < -1] = x[0, 0]
        y[rows] = np.arange(10).reshape(2, 5)
        y[np.where(x > 1)] = -x[np.where(x > 1)]
        y[np.eye(4, 5, dtype=bool)] = x[:, 0]
        picked = x[x > 0.5]
        picked[picked > 2] = 2
        picked -= 1
        block = x[rows]
        column = block[:, 1]
        column += 1
        return picked.sum(), block.sum(0)

    rng = np.random.default_rng(0)
    assert_like_numpy(f, *rng.normal(size=(2, 4, 5)), np.array([False, True, True, False]))


def test_a_row_picked_by_a_traced_index_is_a_view():
    def f(x):
        row = x[x[:, 0].argmax()]
        row[1:] = 7
        x *= 2
        part = x.flat[2:6]
        x.flat[::3] += 1
        np.einsum("ii->i", x[:, :4])[:] = 0
        return row, part

    assert_like_numpy(f, np.random.default_rng(0).normal(size=(4, 5)))


def test_an_array_made_inside_takes_traced_values_through_its_older_views():
    def f(x):
        table = np.zeros((3, 4))
        column, flat = table[:, 1], table.reshape(-1)
        flat[::5] = 1
        steps = int(table.sum())
        column[:] = x * steps
        return flat, table.T

    assert_like_numpy(f, np.arange(3.0))


OVERLAPS = {
    "the same array": lambda m: (m, m),
    "shifted": lambda m: (m[1:], m[:-1]),
    "reversed": lambda m: (m[::-1], m),
    "transposed": lambda m: (m, m.T),
    "interleaved": lambda m: (m[:, ::2], m[:, 1::2]),
    "apart": lambda m: (m, m.copy()),
}


def test_arguments_that_overlap_see_each_others_writes():
    def f(a, b):
        a += 1
        b[0] *= 2
        return a * b

    traced = Interpreted(f)
    for name, split in [*OVERLAPS.items(), *reversed(OVERLAPS.items())]:
        ours, theirs = (np.arange(16.0).reshape(4, 4) for _ in range(2))
        assert_same((traced(*split(ours)), ours), (f(*split(theirs)), theirs), name)
    assert len(traced.graphs) <= len(OVERLAPS)


def test_a_result_that_is_an_argument_or_a_view_of_one_shares_its_memory():
    x = np.arange(12.0).reshape(3, 4)
    traced = Interpreted(lambda x: (x, x[1:].T, (y := x + 1), y[0], y))
    for argument in (x, x[:, ::-1]):
        same, view, fresh, row, again = traced(argument)
        assert same is argument and again is fresh
        assert np.shares_memory(view, x) and np.shares_memory(row, fresh)
        np.testing.assert_array_equal(view, argument[1:].T)


def test_strides_alone_make_no_new_trace():
    traced, x = Interpreted(lambda x: x.reshape(-1) * 2), np.arange(16.0).reshape(4, 4)
    for argument in (x, x.T, x[::-1], np.broadcast_to(x[0], (4, 4))):
        assert_same(traced(argument), argument.reshape(-1) * 2)
    assert len(traced.graphs) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.trace(x),
        lambda x: np.roll(x, 2, 1),
        lambda x: np.pad(x, 2, "reflect"),
        lambda x: x[np.arange(6), np.arange(6)],
        lambda x: x[:, [4, 2, 0]],
        lambda x: np.lib.stride_tricks.sliding_window_view(x, (3, 3))[::2],
        lambda x: np.fill_diagonal(x, 0),
    ],
)
def test_known_indices_become_views_and_not_gathers(function):
    graph = Tracer(function).trace([np.ones((6, 6))], {}).graph
    assert graph.outputs
    assert not any(isinstance(term.op, ops.Gather | ops.Scatter) for term in graph.terms)


@pytest.mark.parametrize("seed", range(30))
def test_many_small_writes_and_reads_interleave_as_in_numpy(seed):
    draw = random.Random(seed)

    def part(extent):
        start = draw.randrange(extent)
        thin = slice(start, start + draw.randint(1, 3), draw.choice([1, 1, 2]))
        return draw.choices([start, thin, slice(None)], [4, 3, 1])[0]

    steps = [((part(16), part(12)), (part(16), part(12))) for _ in range(40)]

    def f(x):
        for written, read in steps:
            x[written] = x[written] * 3 + x[read].sum()

    assert_like_numpy(f, np.arange(16 * 12).reshape(16, 12))


def test_an_array_filled_row_by_row_is_a_concatenation():
    def f(row):
        table = np.zeros((100, 8))
        for t in range(1, 100):
            table[t, 1:] = table[t - 1, :-1] + row[1:]
            table[t, 0] = t
        return table

    assert_like_numpy(f, np.arange(8.0))
    terms = Tracer(f).trace([np.arange(8.0)], {}).graph.terms
    assert sum(term.shape == (100, 8) for term in terms) < 10


@pytest.mark.parametrize(
    "make",
    [
        lambda x: np.cumsum(x.T, 0),
        lambda x: np.sort(x.T, 1),
        lambda x: np.concatenate([x.T, x.T]),
        lambda x: np.stack([x.T, x.T], 1),
        lambda x: np.pad(x.T, 1),
        lambda x: np.roll(x.T, 1, 0) + 1,
        lambda x: x[:, [0, 2, 1]],
        lambda x: x.T.sum(1),
        lambda x: x[0].T[:, :, None] * x[0, 0],
        lambda x: np.divmod(x[:1].T, x[:, :1].T + 1)[1],
    ],
)
def test_a_new_array_lies_in_memory_as_numpys_does(make):
    def written(x):
        made = make(x)
        made.reshape(-1)[1] = -1
        return made

    for f in (written, lambda x: make(x).ravel("K")):
        traced = Interpreted(f)
        for rows in (2, 5):  # the second with an open size
            x = np.arange(rows * 12.0).reshape(rows, 3, 4)
            assert_like_numpy(f, x, traced=traced)
            assert_like_numpy(f, np.asfortranarray(x), traced=traced)
