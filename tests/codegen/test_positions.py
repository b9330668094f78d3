"""Which indices go unchecked."""

import numpy as np
import pytest

from tensoregg.codegen.lower.positions import lies_within
from tensoregg.ir import build
from tensoregg.ir.dims import Symbol

N = Symbol("n").dim
INDICES, MASK = build.placeholder("i", np.int64, [N]), build.placeholder("m", bool, [N])
COUNT = Symbol("count", 0, N).dim


@pytest.mark.parametrize(
    ("indices", "least_extent"),
    [
        (build.nonzero(MASK, COUNT), N),
        (build.sort(INDICES, 0, positions=True)[None], N),
        (build.minimum(build.maximum(INDICES, 0), N), N + 1),
        (build.minimum(7, build.maximum(0, INDICES)), 8),
    ],
)
def test_positions_by_construction_lie_within_an_axis_that_is_long_enough(indices, least_extent):
    assert lies_within(indices, least_extent)
    assert not lies_within(indices, least_extent - 1)


@pytest.mark.parametrize(
    "indices",
    [
        INDICES,
        build.sort(INDICES, 0),
        build.nonzero(MASK, 1),
        build.minimum(INDICES, 0),
        build.minimum(build.maximum(INDICES, -1), 0),
        build.minimum(build.maximum(INDICES, 0), N - 1),
    ],
)
def test_other_indices_are_checked(indices):
    assert not lies_within(indices, N)
