"""Only what is read is computed.

A slice, a diagonal or a gather moves back through maps, views, products, reductions, windows and
convolutions, as far as every user of a value needs only a part of it.
"""

from tensoregg.rules.dsl import *


def _attended(x: Tensor, w: Tensor) -> Tensor:
    scores = (x @ w) @ x.mT
    return x + (scores - scores.max(-1, keepdims=True)) @ x


def _convolved(x: Tensor, w: Tensor) -> Tensor:
    return apply(ops.Conv((2,), (1,), (1,), (2,), 1, channels_last=False), x, w)


def _flat(x: Tensor) -> Tensor:
    return x.reshape((x.size,))


@rule(
    numerics="exact",
    phase="plan",
    examples=[
        Example("bmk kk", lambda x, w: _attended(x, w)[:, -1]),
        Example("nk nk", lambda a, b: _flat(exp(a @ b.mT))[:: a.shape[0] + 1]),
        Example("bc9 oc3", lambda x, w: _convolved(-x, w)[:, 1:, 1:3]),
        Example("bc9 oc2", lambda x, w: concatenate([_convolved(x, w)] * 2, 2)[:, :, 1::3]),
        Example("mn kn", lambda a, b: pad(concatenate([-a, b], 0), (2, 1), (1, 0))[1:4, ::-2]),
        Example("9n", lambda x: ((y := x * x)[2:] - y[:-2]).reshape((-1,))[1::3]),
    ],
)
def slice_before_work(op: ops.Slice, x: Tensor) -> Rewrite:
    """f(a @ b)[i, j] = f(a[i, :] @ b[:, j]), and so for a crop, a last token or a diagonal."""
    return apply(op, x), lambda: narrowed(apply(op, x))


@rule(
    numerics="exact",
    phase="plan",
    examples=[
        Example("bmk kk p<m", lambda x, w, i: gather(_attended(x, w), i, 1)),
        Example("mk nk 2<n", lambda a, b, i: gather(_flat(exp(a @ b.mT)), i)),
        Example("bcn oc2 1<b", lambda x, w, i: gather(_convolved(x, w)[::-1], i)),
    ],
)
def gather_before_work(x: Tensor, indices: Tensor, axis: int) -> Rewrite:
    """The same for positions that data gives: (u @ vᵀ)[i, j] = sum(u[i] · v[j])."""
    return gather(x, indices, axis), lambda: narrowed(gather(x, indices, axis))
