"""Weights kept in fewer bits than they are computed in, so that a product reads less memory."""

import numpy as np

from tensoregg.ir import encodings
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

    def narrow() -> Tensor:
        prefer(w.size >= encodings.MIN_ENCODED, "the weights stay in cache as they are")
        return a @ _narrow(w).astype(FLOAT32)

    return a @ w, narrow


@rule(
    numerics="exact",
    examples=[Example("m<n nk", lambda i, table: gather(_whole_numbers(table), i))],
)
def store_table_narrow(table: Constant, indices: Tensor) -> Rewrite:
    """The same for a table whose rows are looked up."""

    def narrow() -> Tensor:
        prefer(table.size >= encodings.MIN_ENCODED, "the table stays in cache as it is")
        return gather(_narrow(table), indices).astype(FLOAT32)

    return gather(table, indices), narrow


def _narrow(w: Tensor) -> Tensor:
    narrow = encodings.narrowest(w)
    require(narrow is not w, "no narrower type holds the weights")
    return narrow
