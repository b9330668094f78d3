"""Sums of products, as matmuls and convolutions wherever they are such."""

import math
from collections.abc import Sequence
from functools import partial, reduce

from tensoregg.frontend.index import functions, tree
from tensoregg.frontend.index.domain import Domain
from tensoregg.frontend.index.lowering import Lowering, blamed
from tensoregg.frontend.index.tree import Node
from tensoregg.frontend.index.values import (
    Value,
    cast,
    common_dtype,
    elementwise,
    unfolded,
    windows_of,
)
from tensoregg.ir import Fn, Term, build, ops, scalar
from tensoregg.ir.dtypes import computed_in
from tensoregg.ir.labelled import Labelled, Labels, among, outside
from tensoregg.ir.ordering import contract


def total(node: Node, lowering: Lowering) -> Labelled:
    """The sum of `node` over the reduced axes."""
    whole = _factors(node, lowering)
    dtype = whole[0].term.dtype
    addends = [_factors(addend, lowering) for addend in tree.operands_of(node, "+")]
    # The addends are summed apart only where that frees a contraction from its bias.
    if any(x[0].term.dtype != dtype for x in addends) or not any(map(_is_contraction, addends)):
        addends = [whole]
    parts = [_sum_of_product(factors, lowering.domain) for factors in addends]
    return cast(reduce(partial(elementwise, Term.__add__), parts), dtype)


def reduction(fn: Fn, x: Labelled, domain: Domain) -> Labelled:
    """`fn` of `x` over the reduced axes, including those that it does not vary along."""
    x = unfolded(x)
    missing = [axis for axis in domain.reduced_axes if axis not in x.labels]
    shape = (*(axis.extent for axis in missing), *x.term.shape)
    return Labelled(x.term.broadcast_to(shape), (*missing, *x.labels)).reduced(fn, domain.kept_axes)


def _factors(node: Node, lowering: Lowering) -> list[Labelled]:
    """Values of one dtype whose product is `node`."""
    dtype = functions.number(lowering.tensor_value(node).term.dtype)
    factors: list[Value] = []
    pending = [node]
    while pending:
        x = lowering.value(part := pending.pop())
        is_product = isinstance(part, tree.Call) and part.function == "*"
        if is_product and isinstance(x, Labelled) and common_dtype(x) == dtype:
            pending.extend(reversed(part.children))
        else:
            factors.append(x)
    with blamed(node):
        return [cast(x, dtype) for x in factors]


def _is_contraction(factors: Sequence[Labelled]) -> bool:
    return len({frozenset(x.labels) for x in factors if x.labels}) > 1


def _sum_of_product(factors: Sequence[Labelled], domain: Domain) -> Labelled:
    """The sum of the product of `factors`, in the dtype that it is accumulated in."""
    wide = [cast(x, computed_in(x.term.dtype)) for x in factors]
    kept, reduced = domain.kept_axes, domain.reduced_axes
    varying = [x for x in wide if among(unfolded(x).labels, reduced)]
    covered = {label for x in varying for label in unfolded(x).labels}
    multiply = partial(elementwise, Term.__mul__)
    if len(varying) < 2 or not covered >= set(reduced):
        return reduction(Fn.ADD, reduce(multiply, wide), domain)
    result = None
    if len(varying) == 2:
        a, b = varying
        result = _convolution(a, b, kept) or _convolution(b, a, kept)
    result = result or contract(list(map(unfolded, varying)), kept)
    return reduce(multiply, (x for x in wide if x not in varying), result)


def _convolution(x: Labelled, w: Labelled, kept: Labels) -> Labelled | None:
    """The sum of x * w as a convolution, if w weighs the taps of each of x's windows."""
    windows = windows_of(x.labels)
    places, taps = tuple(v.position for v in windows), tuple(v.tap for v in windows)
    plain = outside(x.labels, windows)
    batch, shared = outside(plain, w.labels), among(plain, w.labels)
    groups, channels = among(shared, kept), outside(shared, kept)
    features = outside(w.labels, (*shared, *taps))
    results = (*batch, *places, *features)
    is_convolution = (
        among(results, kept) == results
        and outside(among(taps, w.labels), kept) == taps
        and not among(places, w.labels)
    )
    if not windows or not is_convolution:
        return None

    x, low, high = _without_padding(x)
    space, kernel = [(window,) for window in windows], [(tap,) for tap in taps]
    channels_last = x.labels[-1] in shared
    if channels_last:
        image = x.grouped(batch, *space, groups + channels)
        weights = w.grouped(*kernel, channels, groups + features)
        labels = (*batch, *places, *groups, *features)
    else:
        image = x.grouped(batch, groups + channels, *space)
        weights = w.grouped(groups + features, channels, *kernel)
        labels = (*batch, *groups, *features, *places)
    y = build.conv(
        image,
        weights,
        strides=(window.stride for window in windows),
        dilations=(window.dilation for window in windows),
        low=low,
        high=high,
        groups=math.prod(x.extents[label] for label in groups),
        channels_last=channels_last,
    )
    extents = x.extents | w.extents | {axis: axis.extent for axis in places}
    return Labelled(y.reshape(extents[label] for label in labels), labels)


def _without_padding(x: Labelled) -> tuple[Labelled, list[int] | None, list[int] | None]:
    """`x` less the zeros that pad its windows, and how many there were before and after."""
    axes = [x.labels.index(window) for window in windows_of(x.labels)]
    if isinstance(op := x.term.op, ops.Pad) and x.term.args[1] is scalar(0, x.term.dtype):
        low, high = [op.low[axis] for axis in axes], [op.high[axis] for axis in axes]
        if sum(low + high) == sum(op.low + op.high):
            return Labelled(x.term.args[0], x.labels), low, high
    return x, None, None
