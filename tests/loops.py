"""Programs with loops and branches, each beside its meaning in NumPy and some arguments."""

import numpy as np
import pytest

from tensoregg.ir import Fn, apply, build, scalar
from tensoregg.ir.scopes import Scope
from tensoregg.ir.spans import Span

CASES = []


class Negative(ValueError):
    pass


def case(function):
    CASES.append(function)
    return function


def expect_same(run, reference, arguments):
    """For each list of arguments, the same results or the same class of error."""
    for values in arguments:
        try:
            expected = reference(*map(np.array, values))
        except (IndexError, ValueError) as error:
            with pytest.raises(type(error)):
                run(*map(np.array, values))
            continue
        for got, want in zip(run(*map(np.array, values)), expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6, strict=True)


def inputs(*arrays):
    arrays = map(np.asarray, arrays)
    return [build.placeholder(f"x{i}", x.dtype, x.shape) for i, x in enumerate(arrays)]


def put(x, key, value):
    """`x[key] = value`, for a key of integers and slices."""
    spans = [Span(n)[item] for n, item in zip(x.shape, key, strict=True)]
    patch = value.broadcast_to(x[key].shape).reshape(span.count for span in spans)
    return build.update(x, spans, patch)


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape)


@case
def lu(n=9):
    values = normal(n, n) + n * np.eye(n)
    (x,), root = inputs(values), Scope()
    rows = root.loop(n)
    i, a = rows.index, rows.carry(x)
    left = rows.loop(i)
    j, b = left.index, left.carry(a)
    (a,) = left.close([put(b, (i, j), (b[i, j] - b[i, :j] @ b[:j, j]) / b[j, j])])
    right = rows.loop(n - i)
    j, b = i + right.index, right.carry(a)
    (a,) = right.close([put(b, (i, j), b[i, j] - b[i, :i] @ b[:i, j])])

    def reference(a):
        for i in range(n):
            for j in range(i):
                a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j]) / a[j, j]
            for j in range(i, n):
                a[i, j] -= a[i, :i] @ a[:i, j]
        return [a]

    return root.graph([x], rows.close([a]), {0: 0}), reference, [[values]]


@case
def halving():
    (x,), root = inputs(np.ones(5)), Scope()
    loop = root.loop(None, condition=x.max() > 1)
    y, _ = loop.carry(x), loop.carry(build.size(0))
    after = [y / 2, build.size(loop.index + 1)]

    def reference(x):
        steps = 0
        while x.max() > 1:
            x, steps = x / 2, steps + 1
        return x, np.int64(steps)

    graph = root.graph([x], loop.close(after, condition=after[0].max() > 1))
    return graph, reference, [[np.arange(5.0) * scale] for scale in (0.1, 1, 1e6)]


@case
def sparse_product():
    rows, columns = np.array([0, 2, 2, 23, 24]), np.arange(24) % 7 - 3
    arrays = [rows, columns, normal(24), normal(5)]
    (starts, places, data, x), root = inputs(*arrays), Scope()
    loop = root.loop(4)
    i, y = loop.index, loop.carry(scalar(0, "f8", [4]))
    start = loop.size(starts[i], high=24)
    taken = [Span(loop.size(starts[i + 1] - starts[i], high=24 - start), start)]
    y = put(y, (i,), data.select(taken) @ build.gather(x, places.select(taken)))

    def reference(rows, columns, data, x):
        taken = [np.arange(rows[i], rows[i + 1]) for i in range(4)]
        return [np.array([data[k] @ x[columns[k]] for k in taken])]

    wrong = [[rows + 1, *arrays[1:]], [rows, columns * 2, *arrays[2:]]]
    return root.graph([starts, places, data, x], loop.close([y])), reference, [arrays, *wrong]


@case
def raising():
    (x,), root = inputs(np.ones(6)), Scope()
    loop = root.loop(6)
    i, y = loop.index, loop.carry(x)
    then = loop.branch()
    then.check(False, Negative, "element {} is {:.1f}", i, y[i])
    rooted = put(y, (i,), apply(Fn.SQRT, y[i]))
    after = loop.choose(y[i] < 0, (then, [y]), (loop.branch(), [rooted]))

    def reference(x):
        if (x < 0).any():
            raise Negative
        return [np.sqrt(x)]

    arguments = [[np.arange(6.0)], [3 - np.arange(6.0)]]
    return root.graph([x], loop.close(after), {0: 0}), reference, arguments


@case
def bubble_sort():
    (x,), root = inputs(normal(7)), Scope()
    passes = root.loop(6)
    inner = passes.loop(6 - passes.index)
    j, y = inner.index, inner.carry(passes.carry(x))
    swapped = put(put(y, (j,), y[j + 1]), (j + 1,), y[j])
    after = inner.choose(y[j] > y[j + 1], (inner.branch(), [swapped]), (inner.branch(), [y]))
    graph = root.graph([x], passes.close(inner.close(after)))
    return graph, lambda x: [np.sort(x)], [[normal(7)]]


@case
def fibonacci():
    (a, b, n), root = inputs(np.ones(3), np.ones(3), 0), Scope()
    loop = root.loop(root.size(build.maximum(n, 0), likely=5))
    first, second = loop.carry(a), loop.carry(b)

    def reference(a, b, n):
        for _ in range(n):
            a, b = b, a + b
        return a, b

    graph = root.graph([a, b, n], loop.close([second, first + second]))
    return graph, reference, [[normal(3), np.ones(3), n] for n in (-1, 0, 1, 2, 7)]


@case
def prefixes():
    """It can fail both before and after the size of its result is known."""
    (x, n), root = inputs(np.ones(6), 0), Scope()
    root.check(n >= 0, Negative, "no length")
    doubled = (x * 2).select([Span(root.size(build.minimum(n, 6), high=6, likely=4))])
    root.check(doubled.sum() >= 0, Negative, "no sum")

    def reference(x, n):
        if n < 0 or x[:n].sum() < 0:
            raise Negative
        return x * 2, x[:n] * 2

    arguments = [[2 - np.arange(6.0), n] for n in (-1, 0, 3, 9)]
    return root.graph([x, n], [x * 2, doubled], {0: 0}), reference, arguments


@case
def two_ways(n=300, steps=200):
    """Each loop overwrites the array that the other reads."""
    arrays, root = inputs(np.ones(n), np.ones(n)), Scope()
    results = []
    for x, other in (arrays, arrays[::-1]):
        loop = root.loop(steps)
        results += loop.close([apply(Fn.TANH, loop.carry(x)[::-1] / 2 + other)])

    def reference(a, b):
        x, y = a, b
        for _ in range(steps):
            x, y = np.tanh(x[::-1] / 2 + b), np.tanh(y[::-1] / 2 + a)
        return x, y

    return root.graph(arrays, results, {0: 0, 1: 1}), reference, [[normal(n), np.ones(n)]]


@case
def diffusion(n=12, steps=3):
    (x,), root = inputs(normal(n, n)), Scope()
    loop = root.loop(steps)
    u, inside = loop.carry(x), (slice(1, -1), slice(1, -1))

    def mean(u):
        return (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4

    def reference(u):
        for _ in range(steps):
            u[inside] = mean(u)
            u[0] = u[1]
        return [u]

    u = put(u, inside, mean(u))
    after = put(u, (0, slice(None)), u[1])
    return root.graph([x], loop.close([after]), {0: 0}), reference, [[normal(n, n)]]


@case
def recurrence(hidden=24):
    w = normal(hidden, hidden) / hidden
    (x,), root = inputs(normal(5, 2, hidden)), Scope()
    loop = root.loop(5)
    h, trail = loop.carry(scalar(0, "f8", [2, hidden])), loop.carry(scalar(0, "f8", x.shape))
    h = apply(Fn.TANH, h @ build.constant(w) + x[loop.index])

    def reference(x):
        states = [np.zeros((2, hidden))]
        for row in x:
            states.append(np.tanh(states[-1] @ w + row))
        return states[-1], np.stack(states[1:])

    after = [h, put(trail, (loop.index, slice(None), slice(None)), h)]
    return root.graph([x], loop.close(after)), reference, [[normal(5, 2, hidden)]]


@case
def histogram(bins=4):
    (counts, keys), root = inputs(np.zeros(bins), np.zeros(9, "i4")), Scope()
    loop = root.loop(9)
    h, at = loop.carry(counts), build.position(keys[loop.index][None], bins, "counting.py:3")
    after = build.scatter(h, at, build.gather(h, at) + 1)

    def reference(counts, keys):
        np.add.at(counts, keys, 1)
        return [counts]

    arguments = [[np.ones(4), np.arange(9, dtype="i4") % n - 4] for n in (7, 9)]
    return root.graph([counts, keys], loop.close([after]), {0: 0}), reference, arguments
