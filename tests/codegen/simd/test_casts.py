import itertools

import ml_dtypes
import numpy as np

from tensoregg.ir.dtypes import DTYPES, FLOAT16, FLOAT32, FLOAT64
from tensoregg.ir.elementwise import convert
from tests.codegen.simd.harness import mapped, on_every_platform, operands

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
ALL_HALVES = np.arange(2**16, dtype=np.uint16).view(FLOAT16)


def converted(x, destination, lanes):
    with np.errstate(all="ignore"):
        expected = convert(x, destination)

    def expression(simd, value):
        return simd.cast(x.dtype, destination, lanes, value)

    return mapped(f"{x.dtype} to {destination}", lanes, expression, [x], expected)


def with_neighbours(x):
    return np.concatenate([np.nextafter(x, -np.inf), x, np.nextafter(x, np.inf), -x])


def awkward_values(dtype):
    """Edge values, those at the integers' limits, and integers that two roundings get wrong."""
    (x,) = operands(dtype, 1, 448)
    with np.errstate(all="ignore"):
        if dtype.kind == "f":
            limits = np.array(
                [sign * 2.0**n for n in (7, 8, 15, 16, 31, 32, 63, 64) for sign in (1, -1)]
            )
            return np.concatenate([x, with_neighbours(limits.astype(dtype))])
        ties = np.array([(2**25 + 2 << shift) + 1 for shift in range(7, 39)] * 2, np.uint64)
        return np.concatenate([x, ties.astype(dtype)])


@on_every_platform
def test_every_pair_of_dtypes_converts_as_the_interpreter_does(platform):
    platform.check(
        [
            converted(awkward_values(source), destination, lanes)
            for turn, (source, destination) in enumerate(itertools.permutations(DTYPES, 2))
            for lanes in {1, *platform.lane_counts(source, destination, turn=turn)}
        ]
    )


@on_every_platform
def test_float16_widens_exactly_and_rounds_once_to_even(platform):
    finite = ALL_HALVES[: 0x7C00 + 1].astype(FLOAT64).clip(max=65536)
    ties = (finite[1:] + finite[:-1]) / 2
    cases = []
    for dtype in (FLOAT32, FLOAT64):
        for lanes in (1, platform.widest(dtype)):
            cases.append(converted(ALL_HALVES, dtype, lanes))
            cases.append(converted(with_neighbours(ties.astype(dtype)), FLOAT16, lanes))
    platform.check(cases)


@on_every_platform
def test_bfloat16_converts_as_ml_dtypes_does(platform):
    every = ALL_HALVES.view(BFLOAT16)
    lower_halves = np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)
    floats = (np.arange(2**16, dtype=np.uint32)[:, None] << 16 | lower_halves).view(FLOAT32).ravel()
    cases = [converted(floats, BFLOAT16, lanes) for lanes in (1, platform.widest(FLOAT32))]
    for turn, dtype in enumerate(DTYPES):
        for lanes in {1, *platform.lane_counts(dtype, BFLOAT16, turn=turn)}:
            cases.append(converted(every, dtype, lanes))
            cases.append(converted(awkward_values(dtype), BFLOAT16, lanes))
    with np.errstate(invalid="ignore"):  # ml_dtypes warns when it compares a signalling NaN
        platform.check(cases)
