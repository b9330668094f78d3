"""Constants evaluated in slabs."""

import numpy as np

from tensoregg.ir import build, slabs


def test_slabs_give_what_numpy_gives_for_the_whole(monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_BYTES", 200)
    codes = np.random.default_rng(0).integers(-128, 128, (7, 3, 31), np.int8)

    def results(x):
        wide = x.astype(np.int32) - 3
        centred = wide - wide.max(1, keepdims=True)
        return wide.sum(0), wide.sum((0, 2)), wide.sum(), (wide * centred).astype(np.int8).mT

    for term, expected in zip(results(build.constant(codes)), results(codes), strict=True):
        np.testing.assert_array_equal(slabs.value_in_slabs(term), expected)
