import itertools
from dataclasses import replace

import numpy as np
import pytest

from tensoregg.ir.dtypes import INT8, INT32, UINT8
from tensoregg.ir.encodings import IN_HALVES, IN_PAIRS, OF_HALVES
from tensoregg.machine.target import Target
from tests.codegen.simd.harness import mapped, on_every_platform, operands

FEATURES = {"avx512": "vnni", "avx2": "vnni", "neon": "dotprod"}
KINDS = {"i": INT8, "u": UINT8, "s": UINT8, "p": INT8}


def dots(kinds, lanes):
    """Lanes of four equal edge values, which saturate a careless sum, and then mixed lanes."""
    a, b = (np.concatenate([x[:256].repeat(4), x]) for x in operands(UINT8, 2, 1024))
    (total,) = operands(INT32, 1, len(a) // 4)
    b = b & 15 if kinds[1] == "s" else b
    b = (b.view(INT8) >> 1).view(UINT8) if kinds[1] == "p" else b
    products = a.view(KINDS[kinds[0]]).astype(INT32) * b.view(KINDS[kinds[1]])
    expected = total + products.reshape(-1, 4).sum(axis=1, dtype=INT32)

    def expression(simd, *args):
        return simd.dot(kinds, lanes, *args)

    inputs = [a.view(INT32), b.view(INT32), total]
    return mapped(f"dot {kinds}", lanes, expression, inputs, expected)


def dots_in_halves(lanes):
    """A run of eight steps, in which the extremes fill an int16."""
    a, b = (np.concatenate([x[:256].repeat(4), x]) for x in operands(UINT8, 2, 1024))
    (total,) = operands(INT32, 1, len(a) // 4)
    products = a.view(INT8).astype(INT32) * (b & 15)
    expected = total + 8 * products.reshape(-1, 4).sum(axis=1, dtype=INT32)

    def expression(simd, a, b, total):
        halves = simd.literal(np.int32(0), lanes)
        for _ in range(8):
            halves = simd.dot(IN_HALVES, lanes, a, b, halves)
        return simd.dot(OF_HALVES, lanes, halves, simd.literal(np.int32(0x10001), lanes), total)

    inputs = [a.view(INT32), (b & 15).view(INT32), total]
    return mapped("dot in halves", lanes, expression, inputs, expected)


@on_every_platform
@pytest.mark.parametrize("extended", [False, True], ids=["plain", "extended"])
def test_byte_products_are_summed_exactly(platform, extended):
    target = replace(platform.target, features=frozenset())
    if extended:
        name = target.name
        target = Target.named(f"{name}+{FEATURES[name]}") if name in FEATURES else None
        if not target or not (target.runs_here or platform.emulator):
            pytest.skip("no dot product instruction")
    pairs = [*itertools.product("iu", "ius"), IN_PAIRS]
    widths = {1, 2, platform.widest(INT32)}
    cases = [dots(a + b, n) for a, b in pairs for n in widths]
    replace(platform, target=target).check([*cases, *map(dots_in_halves, widths)])
