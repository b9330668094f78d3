import itertools

import numpy as np

from tensoregg.ir.dtypes import BOOL, DTYPES, FLOAT16, FLOAT32, FLOAT64
from tensoregg.ir.elementwise import Fn
from tests.codegen.simd.harness import (
    THOROUGH,
    documented_bounds,
    edge_values,
    mapped,
    on_every_platform,
    operands,
    random_values,
)

APPROXIMATE = {Fn.CBRT, *(fn for fn, _ in documented_bounds())}
COMPUTED = [dtype for dtype in DTYPES if dtype != FLOAT16]


def applied(fn, dtype, lanes, inputs, constant=None):
    """The case of `fn` on `inputs`, and then on `constant` if there is one."""
    values = inputs if constant is None else [*inputs, np.full_like(inputs[0], constant)]
    if fn in (Fn.MAX, Fn.MIN):  # either zero will do
        inputs, values = [x + 0 for x in inputs], [x + 0 for x in values]
    with np.errstate(all="ignore"):
        expected = fn.meaning(*values)

    def expression(simd, *args):
        if constant is None:
            return simd.apply(fn, dtype, lanes, args)
        return simd.apply(
            fn, dtype, lanes, [*args, simd.literal(constant, lanes)], [None, constant]
        )

    return mapped(f"{fn.name} {dtype} {constant}", lanes, expression, inputs, expected)


@on_every_platform
def test_exact_functions_match_numpy_on_edge_values(platform):
    cases = []
    for turn, (fn, dtype) in enumerate(itertools.product(Fn, COMPUTED)):
        if fn is Fn.WHERE:
            inputs = [random_values(BOOL, 2048), *operands(dtype, 2)]
        elif dtype.kind in fn.kinds and not (dtype.kind == "f" and fn in APPROXIMATE):
            inputs = operands(dtype, fn.arity)
        else:
            continue
        for lanes in platform.lane_counts(dtype, turn=turn):
            cases.append(applied(fn, dtype, lanes, inputs))
    platform.check(cases)


@on_every_platform
def test_a_literal_operand_changes_no_result(platform):
    cases = []
    integer_functions = [Fn.SHL, Fn.SHR, Fn.FLOOR_DIV, Fn.MOD, Fn.TRUNC_DIV, Fn.FMOD]
    for dtype in COMPUTED[1:]:
        functions = [Fn.MAX, Fn.MIN] if dtype.kind == "f" else integer_functions
        constants = [c for c in edge_values(dtype) if c != 0 or not np.signbit(c)]
        for fn, constant in itertools.product(functions, constants):
            cases.append((fn, dtype, constant))
    platform.check(
        [
            applied(fn, dtype, lanes, operands(dtype, 1, 256), constant)
            for turn, (fn, dtype, constant) in enumerate(cases[:: 1 if THOROUGH else 7])
            for lanes in {platform.widest(dtype) if turn % 3 else 1}
        ]
    )


@on_every_platform
def test_fma_rounds_once_where_the_target_has_it(platform):
    cases = []
    for turn, dtype in enumerate(COMPUTED[1:]):
        if dtype in (FLOAT32, FLOAT64):
            epsilon = np.finfo(dtype).eps
            a, b, c = (np.full(64, value, dtype) for value in (1 + epsilon, 1 - epsilon, -1))
            expected = np.full_like(a, 0 if platform.target.name == "portable" else -(epsilon**2))
        else:
            a, b, c = (random_values(dtype, 64, seed) for seed in range(3))
            expected = a * b + c
        for lanes in {1, *platform.lane_counts(dtype, turn=turn)}:

            def expression(simd, *args, dtype=dtype, lanes=lanes):
                return simd.fma(dtype, lanes, *args)

            cases.append(mapped(f"fma {dtype}", lanes, expression, [a, b, c], expected))
    platform.check(cases)
