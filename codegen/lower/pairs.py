"""Exact products of bytes on a CPU that sums them only in pairs, and saturates that sum at 16 bits.

The weights are known, and so are the few pairs of them that some input could saturate. The second
of each such pair is *spilled*: it is left out of its step, and gets an extra step to itself. Each
vector of columns has its own list of extra steps.
"""

from typing import NamedTuple

import numpy as np

from tensoregg.ir import Term, build
from tensoregg.ir.dtypes import INT16, INT32, UINT8
from tensoregg.ir.interpreter import value_of
from tensoregg.ir.ops.quantized import WORD
from tensoregg.ir.types import ceil_div
from tensoregg.machine.tiles import Tile

# Times any unsigned bytes, two weights fit an int16 if their sum is no larger than this.
MAX_PAIR = np.iinfo(INT16).max // np.iinfo(UINT8).max
# With extra steps for a larger share of the steps, it is faster to widen the bytes.
MAX_SPILLED_SHARE = 0.5


class Spills(NamedTuple):
    counts: Term
    """[*batch, 1, panels]: how many extra steps each panel takes."""
    steps: Term
    """[*batch, extra steps, vectors]: the step whose first factors each one multiplies."""
    weights: Term
    """[*batch, extra steps * 4, columns]: zeros, but for what was spilled."""


def without_saturation(matrices: Term, tile: Tile) -> tuple[Term, Spills | None] | None:
    """int8 [*batch, depth, columns] as safe pairs, and their spills; None if those are too many."""
    *batch, depth, columns = matrices.shape
    panels, steps = ceil_div(columns, tile.columns), depth // WORD
    padding = [(0, 0)] * (len(batch) + 1) + [(0, panels * tile.columns - columns)]
    pairs = np.pad(value_of(matrices), padding).reshape(-1, steps, 2, 2, panels * tile.columns)
    saturates = abs(pairs[:, :, :, 0].astype(INT16) + pairs[:, :, :, 1]) > MAX_PAIR
    if not saturates.any():
        return matrices, None
    has_spills = saturates.reshape(-1, steps, 2, panels * tile.vectors, tile.width).any((2, 4))
    counts = has_spills.sum(1).reshape(-1, panels, tile.vectors).max(2)
    if counts.mean() > MAX_SPILLED_SHARE * steps:
        return None
    spilled = np.zeros_like(pairs)
    spilled[:, :, :, 1] = pairs[:, :, :, 1] * saturates
    # Layers of one shape share their code, if their tables are of one size too.
    room = steps // 2 if counts.max() <= steps // 2 else steps
    chosen = np.argsort(~has_spills, axis=1, kind="stable")[:, :room]
    by_vectors = spilled.reshape(-1, steps, WORD, panels * tile.vectors, tile.width)
    extra = np.take_along_axis(by_vectors, chosen[:, :, None, :, None], axis=1)
    spills = Spills(
        build.constant(counts.astype(INT32).reshape(*batch, 1, panels)),
        build.constant(chosen.astype(INT32).reshape(*batch, room, -1)),
        build.constant(extra.reshape(*batch, room * WORD, -1)),
    )
    return build.constant((pairs - spilled).reshape(*batch, depth, -1)[..., :columns]), spills
