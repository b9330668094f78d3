"""The approximate functions, against the bounds that docs/numerics.md states."""

import numpy as np
import pytest

from tensoregg.ir.dtypes import FLOAT32, FLOAT64
from tensoregg.ir.elementwise import Fn
from tests.codegen.simd.harness import (
    documented_bounds,
    edge_values,
    mapped,
    on_every_platform,
    same,
)

LONG_DOUBLE_IS_WIDER = np.finfo(np.longdouble).nmant > 52


def long_erf(x):
    """2/sqrt(pi) exp(-x^2) (x + 2 x^3/3 + 4 x^5/15 + ...), whose terms do not cancel."""
    x = np.clip(x, -7, 7)
    series = np.ones_like(x)
    for k in range(160, 0, -1):
        series = 1 + series * (2 * x * x) / (2 * k + 1)
    return x * series * np.exp(-x * x) / np.sqrt(np.arctan(np.longdouble(1)))


def reference(fn, inputs):
    wide = [x.astype(FLOAT64 if x.dtype == FLOAT32 else np.longdouble) for x in inputs]
    with np.errstate(all="ignore"):
        return (long_erf if fn is Fn.ERF and inputs[0].dtype == FLOAT64 else fn.meaning)(*wide)


def ulps(result, exact):
    """The error of each result. A NaN, an infinity or a zero must be the right one."""
    info = np.finfo(result.dtype)
    with np.errstate(all="ignore"):
        nearest = exact.astype(result.dtype)
        exponent = np.maximum(np.frexp(exact)[1] - 1, info.minexp) - info.nmant
        error = np.abs(np.ldexp(result - exact, -exponent)).astype(FLOAT64)
    special = ~np.isfinite(nearest) | ~np.isfinite(result) | (exact == 0)
    return np.where(special, np.where(same(result, nearest), 0, np.inf), error)


def arguments(fn, dtype, count, seed=0):
    """Edge values, and `count` from each of eight regions."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)

    def regions():
        limit = info.maxexp * np.log(2)
        yield from (rng.uniform(-reach, reach, count) for reach in (1, 7, 1.6 * limit))
        yield 1 + rng.normal(size=count) * 2.0 ** rng.uniform(-info.nmant, -1, count)
        yield rng.normal(size=count) * 2.0 ** rng.uniform(-info.nmant, info.nmant, count)
        yield np.rint(2.0 ** rng.uniform(0, info.nmant, count)) * (np.pi / 2)
        yield rng.choice([-limit, limit], count) + rng.uniform(-1, 1, count)
        bits = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
        yield np.where(np.isnan(bits), np.nan, bits)

    def column():
        return np.concatenate([region.astype(dtype) for region in regions()])

    edges = np.meshgrid(*[edge_values(dtype)] * fn.arity)
    columns = [column()]
    if fn.arity == 2:
        columns.append(np.where(rng.random(8 * count) < 0.5, column(), rng.permutation(column())))
    if fn is Fn.POW:  # exponents that spread the results over the whole range
        with np.errstate(all="ignore"):
            spread = rng.uniform(-1.1, 1.1, 8 * count) * info.maxexp / np.log2(abs(columns[0]))
            columns[1][::2] = np.where(columns[0] < 0, np.rint(spread), spread)[::2]
    padding = -edges[0].size % 16
    return [
        np.concatenate([edge.ravel(), np.ones(padding, dtype), column])
        for edge, column in zip(edges, columns, strict=True)
    ]


def applied(fn, lanes, inputs, expected=None):
    def expression(simd, *args):
        return simd.apply(fn, inputs[0].dtype, lanes, args)

    expected = inputs[0] if expected is None else expected.astype(inputs[0].dtype)
    return mapped(f"{fn.name} {inputs[0].dtype}", lanes, expression, inputs, expected)


@on_every_platform
@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_errors_are_within_the_documented_bounds_and_alike_in_scalars(platform, dtype):
    if dtype == FLOAT64 and not LONG_DOUBLE_IS_WIDER:
        pytest.skip("the reference needs a long double that is wider than a double")
    bounds = {fn: bound for (fn, of), bound in documented_bounds().items() if of == dtype}
    assert len(bounds) == 23
    inputs = {fn: arguments(fn, dtype, 512) for fn in bounds}
    widths = sorted({1, *platform.lane_counts(dtype)})
    results = iter(platform.run([applied(fn, n, inputs[fn]) for fn in bounds for n in widths]))
    for fn, bound in bounds.items():
        scalar, *vectors = (next(results) for _ in widths)
        errors = ulps(scalar, reference(fn, inputs[fn]))
        worst = errors.argmax()
        assert errors[worst] <= bound, (fn, [x[worst] for x in inputs[fn]], scalar[worst])
        assert all(same(vector, scalar).all() for vector in vectors), fn


@on_every_platform
def test_results_that_people_rely_on_are_exact(platform):
    cases = []
    for dtype in (FLOAT32, FLOAT64):
        info = np.finfo(dtype)
        octaves = np.arange(info.minexp - info.nmant, info.maxexp)
        decades = np.arange(11 if dtype == FLOAT32 else 23)
        pairs = [(b, n) for b in range(-40, 41) for n in range(60) if abs(b) ** n < 2**info.nmant]
        pairs += [(10, n) for n in decades.tolist()] + [(n * n, 0.5) for n in range(500)]
        facts = [
            (Fn.EXP2, [octaves], 2.0**octaves),
            (Fn.LOG2, [2.0**octaves], octaves),
            (Fn.LOG10, [10.0**decades], decades),
            (Fn.POW, [np.full(len(octaves), 2), octaves], 2.0**octaves),
            (Fn.POW, np.array(pairs, FLOAT64).T, [b**n for b, n in pairs]),
            (Fn.HYPOT, [[3, 5, 8], [4, 12, 15]], [5, 13, 17]),
            (Fn.EXP, [[0, -np.inf, info.min, -1e9, 1e9]], [1, 0, 0, 0, np.inf]),
            (Fn.COS, [[0, np.pi]], [1, -1]),
            (Fn.ATAN2, [[0, 1, 1], [-1, 0, 1]], [np.pi, np.pi / 2, np.pi / 4]),
            *((fn, [[20, -np.inf]], [1, -1]) for fn in (Fn.TANH, Fn.ERF)),
        ]
        for fn, inputs, expected in facts:
            *inputs, expected = (
                np.resize(np.array(x, dtype), -(-len(x) // 16) * 16) for x in (*inputs, expected)
            )
            cases.append(applied(fn, platform.widest(dtype), inputs, expected))
    platform.check(cases)
