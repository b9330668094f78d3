import itertools

import numpy as np

from tensoregg.codegen.simd import Simd
from tensoregg.ir.dtypes import BOOL, DTYPES, FLOAT16, FLOAT32, FLOAT64, INT8, INT32, INT64, UINT16
from tensoregg.ir.elementwise import REDUCERS, Fn
from tensoregg.machine.target import Target
from tests.codegen.simd.harness import Case, edge_values, on_every_platform, random_values


def reduction(fn, dtype, lanes):
    """Rows of ordinary values, and rows in which each lane in turn decides the result."""
    rows = random_values(dtype, 2 * lanes * lanes).reshape(-1, lanes).copy()
    if dtype.kind == "f":  # whose sums and products are exact in any order
        rows = np.where(rows > 0, 2, -0.5).astype(dtype)
        np.fill_diagonal(rows[:lanes], np.nan)
    elif dtype == BOOL:
        rows[:lanes] = np.eye(lanes, dtype=bool) ^ (fn is Fn.AND)

    def body(simd):
        result = simd.reduce(fn, dtype, lanes, simd.load(dtype, lanes, f"in0 + i * {lanes}"))
        return f"for (int i = 0; i < {len(rows)}; i++) out[i] = {result};"

    return Case(f"{fn.name} {dtype} x{lanes}", body, [rows], fn.ufunc.reduce(rows, 1, dtype))


def transposition(dtype, lanes):
    square = random_values(dtype, lanes * lanes).reshape(lanes, lanes)

    def body(simd):
        rows = f"for (int i = 0; i < {lanes}; i++)"
        return f"""{simd.type(dtype, lanes)} rows[{lanes}];
            {rows} rows[i] = {simd.load(dtype, lanes, f"in0 + i * {lanes}")};
            {simd.transpose(dtype, lanes, "rows")};
            {rows} {simd.store(dtype, lanes, f"out + i * {lanes}", "rows[i]")};"""

    return Case(f"transpose {dtype} x{lanes}", body, [square], square.T.copy())


def reversal(dtype, lanes):
    x = random_values(dtype, lanes)

    def body(simd):
        vector = simd.load(dtype, lanes, "in0")
        scalars = [simd.lane(dtype, lanes, vector, f"{lanes - 1} - {k}") for k in range(lanes)]
        return simd.store(dtype, lanes, "out", simd.from_lanes(dtype, lanes, scalars)) + ";"

    return Case(f"reverse {dtype} x{lanes}", body, [x], x[::-1].copy())


def constants(dtype, lanes):
    values = edge_values(dtype)

    def body(simd):
        vectors = [simd.literal(value, lanes) for value in values]
        vectors += [simd.splat(dtype, lanes, f"in0[{k}]") for k in range(len(values))]
        vectors.append(simd.iota(dtype, lanes))
        stores = (simd.store(dtype, lanes, f"out + {k * lanes}", x) for k, x in enumerate(vectors))
        return ";\n".join(stores) + ";"

    expected = np.concatenate([np.tile(values.repeat(lanes), 2), np.arange(lanes).astype(dtype)])
    return Case(f"constants {dtype} x{lanes}", body, [values], expected)


def ranges(lanes):
    bounds = [-(2**63), -(2**32), -1, 0, 1, lanes // 2, lanes - 1, lanes, 256, 2**32, 2**63 - 1]
    low, high = np.array(list(itertools.product(bounds, bounds)), INT64).T.copy()

    def body(simd):
        mask = simd.lane_range(lanes, "in0[i]", "in1[i]")
        store = simd.store(BOOL, lanes, f"out + i * {lanes}", mask)
        return f"for (int i = 0; i < {len(low)}; i++) {store};"

    lane = np.arange(lanes)
    return Case(
        f"range x{lanes}", body, [low, high], (low[:, None] <= lane) & (lane < high[:, None])
    )


@on_every_platform
def test_a_reduction_combines_every_lane_and_keeps_a_nan(platform):
    reducers = [fn for fn in Fn if fn in REDUCERS]
    pairs = itertools.product(reducers, (BOOL, INT8, UINT16, INT32, INT64, FLOAT32, FLOAT64))
    platform.check(
        [
            reduction(fn, dtype, lanes)
            for turn, (fn, dtype) in enumerate(pairs)
            if dtype.kind in fn.kinds
            for lanes in platform.lane_counts(dtype, turn=turn)
        ]
    )


@on_every_platform
def test_lanes_are_built_read_ranged_and_transposed(platform):
    cases = [ranges(1 << power) for power in range(platform.widest(BOOL).bit_length())]
    for turn, dtype in enumerate(DTYPES):
        cases += [constants(dtype, lanes) for lanes in platform.lane_counts(dtype, turn=turn)]
    for turn, dtype in enumerate((FLOAT16, FLOAT32, INT8, FLOAT64, BOOL)):
        for lanes in platform.lane_counts(dtype, turn=turn + 2 * (turn % 2)):
            cases += [reversal(dtype, lanes), transposition(dtype, lanes)]
    platform.check(cases)


def test_literals_are_readable_whatever_numpy_prints():
    simd = Simd(Target.named("portable"))
    with np.printoptions(legacy="1.13", precision=2):
        values = [np.int32(59), np.float32(0.5), np.float32(1 / 3), np.int64(-(2**63))]
        assert [simd.literal(x, 1) for x in values] == ["59", "0.5f", "0.33333334f", "INT64_MIN"]


def test_a_unit_defines_only_what_it_used():
    simd = Simd(Target.named("avx2"))
    simd.apply(Fn.EXP, FLOAT32, 8, ["x"])
    assert "exp_f32x8" in simd.definitions()
    assert "f64" not in simd.definitions()
    assert "tanh" not in simd.definitions()
