"""Batching leaves axes of extent one and runs of views, of which rules would breed more forms."""

from collections.abc import Sequence
from dataclasses import replace

from tensoregg.ir import Axes, Shape, Term, ops, postorder


def tidied(roots: Sequence[Term]) -> list[Term]:
    """The same values, with unit axes only where an operator needs them."""
    new: dict[Term, Term] = {}
    for term in postorder(roots, lambda term: term.is_constant):
        args = [] if term.is_constant else [new[arg] for arg in term.args]
        new[term] = _reshaped(_rebuilt(term, args) if args else term, _squeezed(term.shape))
    return [_reshaped(new[root], root.shape) for root in roots]


def _rebuilt(term: Term, args: Sequence[Term]) -> Term:
    """Its elements in any shape, from operands that have no unit axis."""
    x, shape = args[0], term.args[0].shape
    kept = _long(shape)
    match op := term.op:
        case ops.Reshape():
            return x
        case ops.Transpose(permutation):
            return _transposed(x, [kept.index(axis) for axis in permutation if axis in kept])
        case ops.Broadcast():
            axes = _long(term.shape)
            return _stretched(x, [axes.index(axis) for axis in kept], _squeezed(term.shape))
        case ops.Map() | ops.Cast():
            return Term(op, *args)
        case ops.Slice() if {*_long(term.shape)} <= {*kept}:
            source = [op.spans[axis] for axis in kept]
            if isinstance(x.op, ops.Slice):
                return x.args[0].select(a.take(b) for a, b in zip(x.op.spans, source, strict=True))
            return x.select(source)
        case ops.Reduce(axes=axes) if {*axes} & {*kept}:
            return Term(replace(op, axes=tuple(kept.index(a) for a in axes if a in kept)), x)
        case ops.Windows(axes) if {*axes} <= {*kept}:
            return _windows(x, replace(op, axes=tuple(map(kept.index, axes))))
    return Term(op, *(_reshaped(new, old.shape) for new, old in zip(args, term.args, strict=True)))


def _reshaped(x: Term, shape: Shape) -> Term:
    if x.shape == shape:
        return x
    return (x.args[0] if isinstance(x.op, ops.Reshape) else x).reshape(shape)


def _transposed(x: Term, order: Sequence[int]) -> Term:
    if list(order) == sorted(order):
        return x
    if isinstance(x.op, ops.Transpose):
        return x.args[0].transpose(x.op.permutation[axis] for axis in order)
    if isinstance(x.op, ops.Broadcast):
        source, kept = _source(x)
        moved = [axis for axis in order if axis in kept]
        source = _transposed(source, [kept.index(axis) for axis in moved])
        return _stretched(source, list(map(order.index, moved)), tuple(x.shape[a] for a in order))
    return x.transpose(order)


def _stretched(x: Term, places: Sequence[int], shape: Shape) -> Term:
    """`x` with its axes at these places in `shape`, and repeated along the others."""
    if isinstance(x.op, ops.Broadcast):
        x, kept = _source(x)
        places = [places[axis] for axis in kept]
    return _reshaped(x, tuple(n if a in places else 1 for a, n in enumerate(shape))).broadcast_to(
        shape
    )


def _windows(x: Term, op: ops.Windows) -> Term:
    """Windows of windows along other axes are one operator, which rules know for a convolution."""
    order = list(x.op.permutation if isinstance(x.op, ops.Transpose) else range(x.ndim))
    source = x.args[0] if isinstance(x.op, ops.Transpose) else x
    axes, inner = [order[axis] for axis in op.axes], source.op
    if not isinstance(inner, ops.Windows):
        return Term(op, x)
    rank = source.args[0].ndim
    if any(axis in inner.axes or axis >= rank for axis in axes):
        return Term(op, x)
    rows = [
        *zip(inner.axes, inner.sizes, inner.strides, inner.dilations, strict=True),
        *zip(axes, op.sizes, op.strides, op.dilations, strict=True),
    ]
    ranked = sorted(rows, key=lambda row: row[0])
    places = [*range(rank), *(rank + ranked.index(row) for row in rows)]
    joined = Term(ops.Windows(*zip(*ranked, strict=True)), source.args[0])
    return joined.transpose(places[axis] for axis in [*order, *range(x.ndim, joined.ndim)])


def _source(x: Term) -> tuple[Term, Axes]:
    """What a broadcast repeats, with no unit axis, and the places of its axes."""
    (source,) = x.args
    return _reshaped(source, _squeezed(source.shape)), _long(source.shape)


def _long(shape: Shape) -> Axes:
    return tuple(axis for axis, extent in enumerate(shape) if extent != 1)


def _squeezed(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)
