"""What a part of each operator's result needs of its operands, and how it is made from that."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from tensoregg.ir import Fn, Term, build, ops
from tensoregg.ir.dims import hint, is_static, proved
from tensoregg.ir.dtypes import is_narrow
from tensoregg.ir.labelled import Labelled, among, contract_pair
from tensoregg.ir.ops.quantized import BlockMatMul
from tensoregg.ir.spans import Span
from tensoregg.rules.dsl.parts.demands import Axis, Digit, Part
from tensoregg.rules.dsl.support import support_of
from tensoregg.rules.dsl.uses import current_uses


class Recipe(NamedTuple):
    needs: Sequence[tuple[int, Part]]
    """The position of an operand, and the part of it."""
    make: Callable[..., Labelled]


def recipe_for(term: Term, wanted: Part, finite: bool | None) -> tuple[Part, Recipe] | None:
    """The least part of `term` that holds `wanted` and can be made alone, if not all of it."""
    part = None if any(x.size == 0 for x in term.args) else _fitted(term, wanted)
    if part is None or hint(part.size) >= hint(term.size):
        return None
    recipe = _recipe(term, part, finite)
    return recipe and (part, recipe)


def _fitted(term: Term, part: Part) -> Part | None:
    """`part`, widened along the axes on which the operator cannot follow it."""
    x = term.args[0]
    cut = [i for i, (old, new) in enumerate(zip(x.shape, term.shape, strict=False)) if old != new]
    match op := term.op:
        case ops.Map() | ops.Cast() | ops.Reshape() | ops.Transpose() | ops.Broadcast():
            return part
        case ops.Reduce() | ops.MatMul():
            return _boxed(part) if is_narrow(term.dtype) else part
        case ops.Slice():
            sliced = (i for i, span in enumerate(op.spans) if span != Span(x.shape[i]))
            rough = [i for i in sliced if len(part.axes[i]) > 1]
            return _boxed(part, whole=rough) if rough else part
        case ops.ArgReduce():
            return _boxed(part)
        case ops.Scan() | ops.Sort() | ops.Combine():
            return _boxed(part, whole=[op.axis])
        case ops.Position(extent) if _lie_within(x, extent):
            return part
        case ops.Gather(axis) if _lie_within(term.args[1], x.shape[axis]):
            return _boxed(part)
        case ops.Gather(axis):  # every index is still checked
            return _boxed(part, whole=range(axis, axis + term.args[1].ndim))
        case ops.Solve(is_complex=False):
            return _boxed(part, whole=range(term.ndim - 1))
        case BlockMatMul():
            return _boxed(part, whole=[1])
        case ops.Pad():
            return _boxed(part, runs=cut, may_step=False)
        case ops.Concat(axis):
            return _boxed(part, runs=[axis])
        case ops.Windows(axes):
            return _boxed(part, whole=range(x.ndim, term.ndim), runs=axes)
        case ops.Conv():
            return _boxed(part, whole=[op.channel_axis] * (op.groups > 1), runs=op.spatial_axes)
    return None


def _lie_within(indices: Term, extent: int) -> bool:
    """Whether they need no check, as those of a sort do not."""
    low, high = current_uses().ranges[indices]
    return low >= 0 and high < math.inf and proved(int(high) < extent)


def _boxed(
    part: Part, whole: Collection[int] = (), runs: Collection[int] = (), may_step: bool = True
) -> Part:
    """With no axes that move together, all of some axes, and rising positions along others."""
    tied = [i for i, labels in enumerate(part.groups) if not part.shared.isdisjoint(labels)]
    part = part.widened([*whole, *tied])
    for axis in runs:
        span = part.span(axis)
        if span is None or not is_static([span.start, span.count]):
            part = part.widened([axis])
        elif span.step != 1 and not (may_step and type(span.step) is int and span.step > 0):
            (digit,), low, high = part.axes[axis], span.least, span.greatest
            part = part.with_axes({axis: (Digit(digit.extent, Span(high + 1 - low, low)),)})
    return part


def _recipe(term: Term, part: Part, finite: bool | None) -> Recipe | None:
    x, axes = term.args[0], part.axes
    match op := term.op:
        case ops.Map() | ops.Cast() | ops.Position():
            needs = [(i, part) for i in range(len(term.args))]
            return Recipe(needs, lambda *xs: part.labelled(Term(op, *map(part.filled_by, xs))))
        case ops.Reshape():
            if inner := part.regrouped(x.shape):
                return Recipe([(0, inner)], lambda x: part.labelled(x.term))
        case ops.Transpose(order):
            return _view(Part(tuple(axes[order.index(i)] for i in range(x.ndim))))
        case ops.Broadcast():
            inner = part.with_axes({i: () for i, n in enumerate(x.shape) if n == 1})
            return (
                _view(inner) if part.shared else _on_boxes(ops.Broadcast(part.shape), part, inner)
            )
        case ops.Slice():
            return _view(Part(tuple(map(_composed, op.spans, x.shape, axes))))
        case ops.Reduce(fn, reduced):
            inner = _inserted(part, x, reduced)
            if finite is not None and reduced == (x.ndim - 1,):
                inner = _masked(inner, x, fn, finite)
            if not part.shared:
                return _on_boxes(op, part, inner)
            return Recipe([(0, inner)], lambda x: _reduced(op, x, part))
        case ops.ArgReduce(axis=axis):
            return _on_boxes(op, part, _inserted(part, x, [axis]))
        case ops.Scan() | ops.Sort() | ops.Combine():
            return _on_boxes(op, part, part.with_axes({op.axis: _all(x, op.axis)}))
        case ops.Gather(axis):
            end = axis + term.args[1].ndim
            table = Part((*axes[:axis], _all(x, axis), *axes[end:]))
            return _on_boxes(op, part, table, Part(axes[axis:end]))
        case ops.Solve():
            return _on_boxes(op, part, part, *(Part.whole(y.shape) for y in term.args[1:]))
        case ops.MatMul():
            return _product(term, part)
        case BlockMatMul():  # every other operand has something for each row
            wholes = enumerate(Part.whole(x.shape) for x in term.args)
            return _on_boxes(
                op, part, *(w if i % 2 else w.with_axes({0: axes[0]}) for i, w in wholes)
            )
        case ops.Pad():
            return _padded(term, op, part)
        case ops.Concat(axis):
            return _joined(term, axis, part)
        case ops.Windows():
            under = _under(op, part, x, (0,) * x.ndim)
            return under and _on_boxes(replace(op, strides=_strides(op, part)), part, under[0])
        case ops.Conv():
            return _convolved(term, op, part)
    return None


def _view(inner: Part) -> Recipe:
    return Recipe([(0, inner)], lambda x: x)


def _on_boxes(op: ops.Op, part: Part, *inner: Part) -> Recipe:
    """`op` itself, on parts that have the ranks of their wholes."""

    def make(*operands: Labelled) -> Labelled:
        x, *others = map(Part.filled_by, inner, operands)
        is_idle = isinstance(op, ops.Broadcast | ops.Pad) and x.shape == part.shape
        return part.labelled(x if is_idle else Term(op, x, *others))

    return Recipe(list(enumerate(inner)), make)


def _all(x: Term, axis: int) -> Axis:
    return (Digit.whole(x.shape[axis]),)


def _inserted(part: Part, x: Term, reduced: Collection[int]) -> Part:
    kept = iter(part.axes)
    return Part(tuple(_all(x, i) if i in reduced else next(kept) for i in range(x.ndim)))


def _reduced(op: ops.Reduce, x: Labelled, part: Part) -> Labelled:
    axes = tuple(axis for axis, label in enumerate(x.labels) if label not in part.counts)
    term = Term(replace(op, axes=axes), x.term) if axes else x.term
    return Labelled(term, among(x.labels, part.counts))


def _masked(part: Part, x: Term, fn: Fn, finite: bool) -> Part:
    """Only those columns of the rows that hold more than the identity of `fn`."""
    rows = part.span(-2) if x.ndim > 1 else None
    if rows and (support := support_of(x, fn.identity(x.dtype).item(), finite=finite)):
        columns = support.of_rows(range(rows.start, rows.at(rows.count), rows.step))
        if columns:
            return part.with_axes({x.ndim - 1: (Digit(x.shape[-1], Span.of(columns)),)})
    return part


def _composed(span: Span, extent: int, axis: Axis) -> Axis:
    if span == Span(extent):
        return axis
    (digit,) = axis or [Digit.whole(1)]
    at = digit.positions
    moved = Span.of(span.take(at)) if isinstance(at, Span) else at * span.step + span.start
    return (Digit(extent, moved, digit.label),)


def _product(term: Term, part: Part) -> Recipe:
    (*batch, rows, columns), inner = part.axes, _all(term.args[0], -1)
    left, right = Part((*batch, rows, inner)), Part((*batch, inner, columns))
    if not part.shared:
        return _on_boxes(term.op, part, left, right)
    labels = tuple(part.counts)
    return Recipe([(0, left), (1, right)], lambda a, b: contract_pair(a, b, labels, labels))


def _clipped(span: Span | None, start: int, extent: int) -> tuple[Axis, int, int] | None:
    """What `span` meets of `extent` positions from `start`, and how far it passes each end."""
    if span is None or not is_static([span.start, span.count, start, extent]):
        return None
    low, high = max(span.start - start, 0), min(span.start + span.count - start, extent)
    inside = Digit(extent, Span(high - low, low))
    before = low - (span.start - start)
    return ((inside,), before, span.count - before - inside.count) if low < high else None


def _padded(term: Term, op: ops.Pad, part: Part) -> Recipe | None:
    x, low, high, axes = term.args[0], list(op.low), list(op.high), {}
    for i in (i for i, n in enumerate(x.shape) if n != term.shape[i]):
        if part.span(i) == Span(term.shape[i]):
            axes[i] = _all(x, i)
        elif met := _clipped(part.span(i), low[i], x.shape[i]):
            axes[i], low[i], high[i] = met
        else:
            return None
    return _on_boxes(ops.Pad(tuple(low), tuple(high)), part, part.with_axes(axes), Part(()))


def _among(span: Span | None, start: int, extent: int) -> range:
    """The rising positions of `span` that are among `extent` from `start`, counted from there."""
    assert span is not None
    first = span.start - start
    return range(max(first, first % span.step), min(span.greatest + 1 - start, extent), span.step)


def _joined(term: Term, axis: int, part: Part) -> Recipe | None:
    needs, start, span = [], 0, part.span(axis)
    is_whole = span == Span(term.shape[axis])
    if not is_whole and not is_static(x.shape[axis] for x in term.args):
        return None
    for i, x in enumerate(term.args):
        if is_whole:
            needs.append((i, part.with_axes({axis: _all(x, axis)})))
        elif met := _among(span, start, x.shape[axis]):
            needs.append((i, part.with_axes({axis: (Digit(x.shape[axis], Span.of(met)),)})))
        start += x.shape[axis]

    def make(*parts: Labelled) -> Labelled:
        terms = [inner.filled_by(x) for (_, inner), x in zip(needs, parts, strict=True)]
        return part.labelled(build.concatenate(terms, axis))

    return Recipe(needs, make)


def _strides(windows: ops.Windows, part: Part) -> tuple[int, ...]:
    """Those at which the windows of `part` follow each other."""
    spans = map(part.span, windows.axes)
    return tuple(
        n * (span.step if span else 1) for n, span in zip(windows.strides, spans, strict=True)
    )


def _under(
    windows: ops.Windows, part: Part, x: Term, pads: Sequence[int]
) -> tuple[Part, dict[int, tuple[int, int]]] | None:
    """What some windows cover of `x` after its first `pads`, and the padding that they meet."""
    axes, padding = dict(enumerate(part.axes[: x.ndim])), {}
    settings = windows.axes, windows.strides, _strides(windows, part), windows.spans
    for axis, stride, wider, width in zip(*settings, strict=True):
        span = part.span(axis)
        if all(digit.is_whole for digit in axes[axis]):
            axes[axis] = _all(x, axis)
            continue
        assert span is not None
        covered = Span((span.count - 1) * wider + width, span.start * stride)
        if (met := _clipped(covered, pads[axis], x.shape[axis])) is None:
            return None
        axes[axis], padding[axis] = met[0], met[1:]
    return Part(tuple(axes.values())), padding


def _convolved(term: Term, op: ops.Conv, part: Part) -> Recipe | None:
    (x, w), channel = term.args, op.channel_axis
    windows = op.windows(op.filter_shape(w.shape)[0])
    if (under := _under(windows, part, x, op.padding()[0])) is None:
        return None
    image, padding = under
    old = zip(op.spatial_axes, zip(op.low, op.high, strict=True), strict=True)
    low, high = zip(*(padding.get(axis, pads) for axis, pads in old), strict=True)
    outputs = w.ndim - 1 if op.channels_last else 0
    filters = Part.whole(w.shape).with_axes({outputs: part.axes[channel]})
    image = image.with_axes({channel: _all(x, channel)})
    return _on_boxes(
        replace(op, strides=_strides(windows, part), low=low, high=high), part, image, filters
    )
