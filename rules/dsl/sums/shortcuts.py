"""Factors with which a product is less work than its indices say."""

import math
from dataclasses import replace

from tensoregg.ir import Fn, Term, build, ops, scalar
from tensoregg.ir.dims import hint, is_static
from tensoregg.ir.dtypes import INT64
from tensoregg.ir.labelled import Labelled, Labels, among, outside
from tensoregg.ir.ordering import MOVE_WORK, LabelSet, Step, sum_work
from tensoregg.ir.types import long_axes, without
from tensoregg.rules.dsl.shapes import picked
from tensoregg.rules.dsl.structure import OneHot, one_hot_of
from tensoregg.rules.dsl.sums.form import Factor, Indices, size_of

# The work of finding a row by its index, beside that of moving it.
LOOKUP_WORK = 16 * MOVE_WORK


def shortcut_for(
    factor: Factor, other: Step, kept: LabelSet, indices: Indices, *, may_choose: bool
) -> Step | None:
    """`factor` times `other`, summed to `kept`, if the factor's structure offers a way."""
    term = factor.term
    if isinstance(term.op, ops.Windows) and _has_own_axes(factor, indices):
        axes = dict(zip(factor.indices, long_axes(term.shape), strict=True))
        arguments = factor, axes, other, kept, indices
        return _filtered(*arguments) or _convolved(*arguments)
    if may_choose and (choice := _choice(factor, indices)):
        return _chosen(choice, factor, other, kept, indices)
    return None


def validity_of(factor: Factor, indices: Indices) -> list[Factor]:
    """The factor that must stand beside a one-hot one, to zero the rows that choose no class."""
    choice = _choice(factor, indices)
    if choice is None or choice.is_valid is None:
        return []
    return [Factor(choice.is_valid.astype(factor.term.dtype), factor.indices[:-1])]


def _has_own_axes(factor: Factor, indices: Indices) -> bool:
    shape = picked(factor.term.shape, long_axes(factor.term.shape))
    return indices.shape(factor.indices) == shape and len(set(factor.indices)) == len(shape)


def _choice(factor: Factor, indices: Indices) -> OneHot | None:
    x = factor.term
    if not _has_own_axes(factor, indices) and len(set(factor.indices)) == len(factor.indices):
        x = x.reshape(indices.shape(factor.indices))
    has_classes = x.shape[-1:] != (1,) and _has_own_axes(replace(factor, term=x), indices)
    return one_hot_of(x) if has_classes else None


def _filtered(
    factor: Factor, axes: dict[int, int], taps: Step, kept: LabelSet, indices: Indices
) -> Step | None:
    """Weights for one axis of a window are applied once, before the other axes' windows repeat."""
    windows, (x,) = factor.term.op, factor.term.args
    assert isinstance(windows, ops.Windows)
    tap = next((index for index in axes if taps.labels == {index}), None)
    if tap is None or tap in kept or axes[tap] < x.ndim or len(windows.axes) < 2:
        return None
    which, labels = axes[tap] - x.ndim, tuple(index for index in axes if index != tap)
    if kept != set(labels):
        return None
    settings = windows.axes, windows.sizes, windows.strides, windows.dilations
    first = Term(ops.Windows(*(picked(values, [which]) for values in settings)), x)

    def make(taps: Labelled) -> Labelled:
        others = ops.Windows(*(without(values, (which,)) for values in settings))
        result = Term(others, (first * taps.term).sum(-1))
        return Labelled(result.reshape(indices.shape(labels)), labels)

    work = taps.work + sum_work(hint(first.size), hint(first.size))
    return Step(kept, work, False, make, (taps,))


def _convolved(
    factor: Factor, axes: dict[int, int], weights: Step, kept: LabelSet, indices: Indices
) -> Step | None:
    """Weights for all of each window are a convolution, which copies no window."""
    windows, (x,) = factor.term.op, factor.term.args
    assert isinstance(windows, ops.Windows)
    taps = tuple(index for index in axes if axes[index] >= x.ndim)
    places = tuple(index for index in axes if axes[index] in windows.axes)
    rest = tuple(index for index in axes if index not in taps + places)
    is_whole = len(taps) == len(places) == len(windows.axes) and weights.labels >= set(taps)
    batch, shared = outside(rest, weights.labels), among(rest, weights.labels)
    if not is_whole or kept & set(taps) or weights.labels & set(places):
        return None
    if not kept >= {*batch, *places}:
        return None
    groups, inputs = among(shared, kept), outside(shared, kept)
    if not is_static(x.shape[axes[index]] for index in axes if index in shared):
        return None

    def make(w: Labelled) -> Labelled:
        outputs = outside(w.labels, factor.indices)
        labels = [*outside(tuple(axes), taps)]
        image = Labelled(x.reshape(x.shape[axes[i]] for i in axes if i in labels), tuple(labels))
        space, kernel = [(i,) for i in places], [(i,) for i in taps]
        count = math.prod(image.extents[label] for label in groups)
        settings = windows.strides, windows.dilations, (0,) * len(taps), (0,) * len(taps), count
        if shared or outputs:
            operands = image.grouped(batch, *space, groups + inputs)
            filters = w.grouped(*kernel, inputs, groups + outputs)
        else:
            operands, filters = image.grouped(batch, (), *space), w.grouped((), (), *kernel)
        result = Term(ops.Conv(*settings, bool(shared or outputs)), operands, filters)
        order = (*batch, *places, *groups, *outputs)
        extents = w.extents | factor.labelled(indices).extents
        return Labelled(result.reshape(extents[label] for label in order), order)

    products, result = (hint(size_of(g, indices)) for g in (weights.labels | set(axes), kept))
    work = weights.work + sum_work(products, hint(x.size), result)
    return Step(kept, work, False, make, (weights,))


def _chosen(
    choice: OneHot, factor: Factor, other: Step, kept: LabelSet, indices: Indices
) -> Step | None:
    """A sum over the classes of a one-hot factor is a look-up. One over its rows is a scatter."""
    rows, column = factor.indices[:-1], factor.indices[-1]
    shape, classes = indices.shape(rows), indices.extents[column]
    positions = Labelled(choice.positions.reshape(shape), rows)

    def looked_up(x: Labelled) -> Labelled:
        both, rest = among(rows, x.labels), outside(x.labels, factor.indices)
        extents = [x.extents[label] for label in both]
        starts = Labelled(build.iota(math.prod(extents)).reshape(extents) * classes, both)
        places = positions.term + starts.arranged(rows) if both else positions.term
        table = x.grouped((*both, column), *((label,) for label in rest))
        return Labelled(build.gather(table, places), rows + rest).summed(kept)

    def scattered(x: Labelled) -> Labelled:
        rest: Labels = outside(x.labels, rows)
        updates = x.grouped(rows, *((label,) for label in rest))
        zeros = scalar(0, updates.dtype, (classes, *updates.shape[1:]))
        places = positions.term.reshape(updates.shape[:1]).astype(INT64)
        return Labelled(build.scatter(zeros, places, updates, Fn.ADD), (column, *rest)).summed(kept)

    moved = hint(size_of([*rows, *other.labels - {column}], indices))
    work = other.work + sum_work(LOOKUP_WORK * hint(math.prod(shape)), moved, moved)
    if column in other.labels and column not in kept:
        return Step(kept, work, False, looked_up, (other,))
    if column not in other.labels and other.labels >= set(rows) and kept.isdisjoint(rows):
        return Step(kept, work, False, scattered, (other,))
    return None
