import itertools
import math

import numpy as np
import pytest

from tensoregg.errors import ShapeError
from tensoregg.ir import Fn, Graph, build, scalar
from tensoregg.ir.dims import Symbol, Undecided, assuming
from tensoregg.ir.folding import folded_terms
from tensoregg.ir.fusion import partition
from tensoregg.ir.interpreter import interpret
from tensoregg.ir.traits import Role
from tensoregg.ir.types import axis_groups

N, M = Symbol("n", hint=4), Symbol("m", hint=6)
n, m = N.dim, M.dim


def placeholder(*shape, name="x", dtype="f8"):
    return build.placeholder(name, dtype, shape)


def counting(*shape):
    return np.arange(math.prod(shape), dtype="f8").reshape(shape)


def test_slices_mean_what_they_do_in_numpy_at_every_length():
    x, ends = placeholder(n), [None, 0, 1, 3, -1, -3, 2**63 - 1]
    keys = [slice(*key) for key in itertools.product(ends, ends, [1, 2, -1, -3])]
    graph = Graph((x,), tuple(x[key] for key in keys))
    for length in range(6):
        results = interpret(graph, [counting(length)])
        assert [y.tolist() for y in results] == [counting(length)[key].tolist() for key in keys]


def test_slices_of_equal_length_have_one_shape_and_require_nothing():
    x = placeholder(n)
    assert not Graph((x,), (x[2:] + x[1:-1] + x[:-2] + x[1:][1:], x[::-1] + x)).requirements


def test_a_broken_requirement_names_the_axis():
    x = placeholder(3, n)
    graph = Graph((x,), (x[:, 2],))
    assert interpret(graph, [counting(3, 3)])[0].tolist() == [2, 5, 8]
    with pytest.raises(ShapeError, match=r"needs n >= 3, where n is 2 \(axis 1 of input 'x'\)"):
        interpret(graph, [counting(3, 2)])


def test_a_rewritten_graph_keeps_the_requirements_as_written():
    x = placeholder(n)
    graph = Graph((x,), (x.reshape((-1, 2)).reshape((n,)),)).with_roots([x])
    with pytest.raises(ShapeError, match="reshape"):
        interpret(graph, [counting(3)])
    with pytest.raises(ShapeError, match="reshape"):
        graph.specialized({N: 3})


def test_sizes_that_contradict_each_other_are_refused():
    x, y = placeholder(n), placeholder(n + 1, name="y")
    with pytest.raises(ShapeError, match="axis 0 must be 3, where n is 2"):
        interpret(Graph((x, y), (x,)), [counting(2), counting(2)])


def test_extents_that_may_differ_are_undecided_unless_assumed_equal():
    x, y = placeholder(n), placeholder(Symbol("k", hint=4).dim, name="y")
    with pytest.raises(Undecided):
        x + y
    with assuming() as assumed:
        assert (x + y).shape == (n,)
    assert not all(condition.given({N: 4, Symbol("k", hint=4): 5}) for condition in assumed)


@pytest.mark.parametrize(
    ("old", "new", "groups"),
    [
        ((n, m, 12), (n * m, 3, 4), [((0, 1), (0,)), ((2,), (1, 2))]),
        ((n, 1, 6), (n, 2, 3), [((0,), (0,)), ((2,), (1, 2))]),
        ((n, m), (m, n), [((0, 1), (0, 1))]),
        ((3, n), (3,), [((0, 1), (0,))]),
        ((5, n), (5, n // 2, 2), [((0,), (0,)), ((1,), (1, 2))]),
    ],
)
def test_a_reshape_groups_symbolic_axes(old, new, groups):
    assert axis_groups(old, new) == groups


def test_only_what_repeats_along_a_symbolic_axis_is_constant_and_none_of_it_folds():
    row = build.constant(counting(3))
    rows = row.broadcast_to((n, m, 3))
    repeating = [rows, rows * 2, rows.reshape((-1, 3)), scalar(1, "f8", (n,))]
    varying = [rows.sum(0), rows.mT.reshape((n, -1)), build.iota(n), build.size(n), row[:n]]
    assert all(term.is_constant and not term.is_known for term in repeating)
    assert not any(term.is_constant for term in varying)
    assert all(term.is_known for term in folded_terms(Graph((), (*repeating, *varying))))


def test_a_symbolic_sum_is_never_unrolled():
    x = placeholder(5, n)
    assert [stage.anchor.traits.role for stage in partition(Graph((x,), (x.sum(1) / n,)))] == [
        Role.REDUCTION
    ]


def test_a_strided_convolution_specializes_to_the_static_one():
    def graph(height, width):
        x, w = placeholder(1, 2, height, width), build.constant(counting(4, 2, 3, 3))
        y = build.conv(x, w, strides=(2, 2), low=(1, 1), high=(1, 1))
        return Graph((x,), (y.reshape((1, 4, -1)).max(2),))

    assert graph(n, m).specialized({N: 7, M: 10}) == graph(7, 10)
    expected = interpret(graph(7, 10), [counting(1, 2, 7, 10)])
    np.testing.assert_array_equal(interpret(graph(n, m), [counting(1, 2, 7, 10)]), expected)


def test_data_decides_a_size():
    x, count = placeholder(n), Symbol("count", 0, n)
    mask = x > 2
    taken = build.gather(x, build.nonzero(mask, count.dim))
    graph = Graph((x,), (taken,), ((count, mask.astype("i8").reduce(Fn.ADD)),))
    for length in (0, 2, 5):
        assert interpret(graph, [counting(length)])[0].tolist() == list(range(3, length))
    assert interpret(graph.specialized({N: 5}), [counting(5)])[0].tolist() == [3, 4]


def test_a_size_from_data_is_checked_against_its_range():
    k = placeholder(name="k", dtype="i8")
    graph = Graph((k,), (build.iota(n),), ((N, k),))
    with pytest.raises(ShapeError, match="n must be at least 0, where n is -1"):
        interpret(graph, [np.int64(-1)])


def test_the_digest_tells_ranges_apart():
    xs = [placeholder(Symbol("n", low).dim) for low in (0, 1)]
    assert len({Graph((x,), (x,)).digest for x in xs}) == 2
