"""Weights kept in fewer bits than they are computed in, so that a product reads less memory."""

import numpy as np

from tensoregg.rules.conditions import in_fewer_bits, prefer_streamed
from tensoregg.rules.dsl import *

FLOAT32 = np.dtype("float32")


def _whole_numbers(like: Tensor) -> Tensor:
    return constant(np.arange(like.size).reshape(like.shape) % 7 - 3, FLOAT32)


@rule(
    numerics="exact",
    examples=[Example("mk kn", lambda a, w: a.astype(FLOAT32) @ _whole_numbers(w))],
)
def store_weights_narrow(a: Tensor, w: Constant) -> Rewrite:
    """Float32 weights that all fit bfloat16 or float16 are stored in it. No bit changes."""
    return a @ w, lambda: a @ _narrow(w).astype(FLOAT32)


@rule(
    numerics="exact",
    examples=[Example("m<n nk", lambda i, table: gather(_whole_numbers(table), i))],
)
def store_table_narrow(table: Constant, indices: Tensor) -> Rewrite:
    """The same for a table whose rows are looked up."""
    return gather(table, indices), lambda: gather(_narrow(table), indices).astype(FLOAT32)


def _narrow(w: Tensor) -> Tensor:
    prefer_streamed(w)
    return in_fewer_bits(w)
