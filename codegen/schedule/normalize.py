"""Reshapes a nest's loops so that its indices are plain and its loops are few and long."""

import itertools
from dataclasses import replace
from typing import TypeVar

from tensoregg.codegen.loops.affine import Index, Var
from tensoregg.codegen.loops.sizes import ample, magnitude, quotient
from tensoregg.codegen.loops.values import Load, Substitution, Value, Within, within
from tensoregg.codegen.lower.nests import Contraction, Nest, Reduction
from tensoregg.ir.dims import Dim, is_static, proved

N = TypeVar("N", bound=Nest)

# A loop up to this long is written out if that settles a choice between expressions...
MAX_UNROLLED_EXTENT = 8
# ...(the innermost only up to this, since vectors would run along it)...
MAX_UNROLLED_INNERMOST = 4
# ...and leaves the nest with no more values than this.
MAX_UNROLLED_VALUES = 1200


def normalize(nest: N) -> N:
    while (finer := _split_once(nest)) is not None:
        nest = finer
    if type(nest) is Nest:
        nest = _unroll_choices(nest)
    if isinstance(nest, Contraction):
        nest = in_order_of(nest.stores[0].index, nest)
    while (coarser := _merge_once(nest)) is not None:
        nest = coarser
    return nest


def _free_loops(nest: Nest) -> list[tuple[Var, ...]]:
    """The runs of variables that may be split and merged."""
    if isinstance(nest, Contraction):
        return [nest.axes[:-1], nest.inner]
    return [nest.axes, nest.inner] if isinstance(nest, Reduction) else [nest.axes]


def _split_once(nest: N) -> N | None:
    """The nest with a variable split in two, so that a division of it falls away."""
    free = [var for run in _free_loops(nest) for var in run]
    guards = {division for guard in nest.guards for division in guard.index.divisions()}
    for division in (d for index in nest.indices() for d in index.divisions()):
        for var in free:
            stride = division.dividend.stride(var)
            stride = None if stride is None else magnitude(stride)
            factor = None if stride is None else quotient(division.divisor, stride)
            if factor is None or factor == 1 or proved(factor >= var.extent):
                continue
            if quotient(var.extent, factor) is not None:
                return _split(nest, var, factor)
            can_overrun = type(nest) is Nest and not nest.has_lookups and is_static([factor])
            if can_overrun and division in guards and factor <= MAX_UNROLLED_EXTENT:
                return _split(nest, var, factor)
    return None


def _split(nest: N, var: Var, factor: int) -> N:
    """The nest with var = outer * factor + inner. What then runs past its end is guarded."""
    count = quotient(var.extent, factor)
    outer = Var.fresh((var.extent + factor - 1) // factor if count is None else count)
    inner = Var.fresh(factor)
    joined = outer.index * factor + inner.index
    nest = nest.rebound({var: joined}, {var: [outer, inner]})
    valid = within(joined, 0, var.extent)
    if not isinstance(valid, Within):
        return nest

    def guarded(read: Load) -> Value:
        is_safe = read.index.lies_within(0, read.buffer.size)
        return read if is_safe else read.moved(read.buffer, read.index, (*read.conditions, valid))

    nest = nest.substituted(Substitution(on_load=guarded))
    stores = (replace(store, conditions=(*store.conditions, valid)) for store in nest.stores)
    return replace(nest, stores=tuple(stores))


def _unroll_choices(nest: N) -> N:
    """Writes out the short loops that select among expressions, which then share their parts."""
    for var in reversed(nest.axes):
        guards = (guard for guard in nest.guards if guard.variables == {var})
        if isinstance(var.extent, Dim) or var.extent > MAX_UNROLLED_EXTENT or not any(guards):
            continue
        is_long_alone = all(ample(other.extent) <= var.extent for other in nest.axes)
        if var is nest.axes[-1] and (is_long_alone or var.extent > MAX_UNROLLED_INNERMOST):
            continue  # vectors will run along it
        copies = [Substitution({var: Index.of(i)}) for i in range(var.extent)]
        stores = (new for c in copies for store in nest.stores for new in store.substituted(c))
        axes = tuple(axis for axis in nest.axes if axis is not var)
        unrolled = replace(nest, axes=axes, stores=tuple(stores))
        # A choice's expressions are all there already, so settling it adds next to nothing.
        if len(unrolled.values) <= min(MAX_UNROLLED_VALUES, 2 * len(nest.values)):
            nest = unrolled
    return nest


def in_order_of(index: Index, nest: N) -> N:
    """A contraction's rows and batches, in the order in which the memory at `index` holds them."""
    *rows, column = nest.axes
    strides = {var: s for var in rows if (s := index.stride(var)) is not None}
    if len(strides) < len(rows):
        return nest
    return replace(nest, axes=(*sorted(rows, key=lambda var: -ample(strides[var])), column))


def _merge_once(nest: N) -> N | None:
    """The nest with two neighbouring loops as one, if every index runs on from one to the next."""
    indices = list(nest.indices())
    for outer, inner in (pair for run in _free_loops(nest) for pair in itertools.pairwise(run)):
        strides = ((index.stride(outer), index.stride(inner)) for index in indices)
        if all(step is not None and leap == step * inner.extent for leap, step in strides):
            merged = Var.fresh(outer.extent * inner.extent)
            bindings = {outer: Index.of(0), inner: merged.index}
            return nest.rebound(bindings, {outer: [], inner: [merged]})
    return None
