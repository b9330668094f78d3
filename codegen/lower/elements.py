"""One element of a term, as a value: views become index arithmetic, and maps are inlined."""

import itertools
from collections.abc import Callable, Container, Mapping, Sequence
from functools import reduce

from tensoregg.codegen.loops import affine
from tensoregg.codegen.loops.affine import Index
from tensoregg.codegen.loops.values import (
    Buffer,
    Conditions,
    IndexValue,
    Literal,
    Lookup,
    MultiplyAdd,
    Value,
    apply,
    conjunction,
    convert,
    literal,
    load,
    where,
    within,
)
from tensoregg.ir import Fn, Term, ops
from tensoregg.ir.dtypes import INT64
from tensoregg.ir.fusion import summed_shape
from tensoregg.ir.types import inverse

Indices = tuple[Index, ...]


class Elements:
    """Builds the values of one stage.

    `buffers` holds the terms that the stage reads. `fusible` holds the products that may be
    rounded together with the sum that uses them.
    """

    def __init__(self, buffers: Mapping[Term, Buffer], fusible: Container[Term]) -> None:
        self.buffers = buffers
        self._fusible = fusible
        self._known: dict[tuple[Term, Indices, Conditions], Value] = {}

    def at(self, term: Term, indices: Sequence[Index], conditions: Sequence[Value] = ()) -> Value:
        """`term[indices]`. Unless the conditions hold it may be anything, but no load strays."""
        still_open = conjunction(conditions)
        if still_open is None or not term.size:
            return literal(0, term.dtype)
        key = (term, tuple(indices), still_open)
        if key not in self._known:
            self._known[key] = self._element(*key)
        return self._known[key]

    def mapped(self, term: Term, operand: Callable[[Term], Value]) -> Value:
        """A map or a cast, given the value of each of its operands."""
        values = [operand(arg) for arg in term.args]
        if isinstance(term.op, ops.Cast):
            return convert(term.dtype, values[0])
        assert isinstance(term.op, ops.Map)
        fn = term.op.fn
        products = [
            i for i, arg in enumerate(term.args) if arg in self._fusible and arg not in self.buffers
        ]
        # a * b - a * b must stay zero, so a difference of two products is left alone.
        if products and (fn is Fn.ADD or (fn is Fn.SUB and len(products) == 1)):
            side = products[-1]
            if len(values[side].operands) == 2:
                (a, b), c = values[side].operands, values[1 - side]
                if fn is Fn.SUB:
                    a, c = (apply(Fn.NEG, a), c) if side else (a, apply(Fn.NEG, c))
                return MultiplyAdd(a, b, c)
        return apply(fn, *values)

    def reduced(
        self, term: Term, indices: Indices, inner: Indices, conditions: Conditions = ()
    ) -> tuple[Value, ...]:
        """What a reduction takes in at position `inner`: an element, or a product's two factors."""
        match op := term.op:
            case ops.Reduce():
                kept, summed = iter(indices), iter(inner)
                full = [next(summed if a in op.axes else kept) for a in range(term.args[0].ndim)]
                return (self.at(term.args[0], full, conditions),)
            case ops.MatMul():
                *batch, _, column = indices
                weight = self.at(term.args[1], (*batch, *inner, column), conditions)
            case ops.Conv():
                *taps, channel = inner
                output = indices[op.channel_axis]
                position = (*inner, output) if op.channels_last else (output, channel, *taps)
                weight = self.at(term.args[1], position, conditions)
        return self.first_factor(term, indices, inner, conditions), weight

    def first_factor(
        self, term: Term, indices: Indices, inner: Indices, conditions: Conditions = ()
    ) -> Value:
        """The element of a contraction's first operand that position `inner` multiplies."""
        x, w = term.args
        if not isinstance(op := term.op, ops.Conv):
            return self.at(x, (*indices[:-1], *inner), conditions)
        _, inputs, outputs = op.filter_shape(w.shape)
        *taps, channel = inner
        source = list(indices)
        group = indices[op.channel_axis] // (outputs // op.groups)
        source[op.channel_axis] = group * inputs + channel
        for i, axis in enumerate(op.spatial_axes):
            source[axis] = indices[axis] * op.strides[i] + taps[i] * op.dilations[i] - op.low[i]
        return self._inside(x, source, conditions, literal(0, x.dtype))

    def _element(self, term: Term, indices: Indices, conditions: Conditions) -> Value:
        if term in self.buffers:
            offset = affine.flatten(indices, term.shape)
            # Behind guards that differ by lane, one fixed element would be loaded for each lane.
            is_fixed = not offset.terms and offset.lies_within(0, term.size)
            return load(self.buffers[term], offset, () if is_fixed else conditions)
        x = term.args[0] if term.args else term
        match op := term.op:
            case ops.Scalar():
                return Literal(ops.Scalar.of(op.value, ()))
            case ops.Iota():
                return IndexValue(indices[0])
            case ops.Map() | ops.Cast():
                return self.mapped(term, lambda arg: self.at(arg, indices, conditions))
            case ops.Position():
                return _clamped(self.at(x, indices, conditions), op.extent)
            case ops.Combine():
                return self._combination(op, x, indices, conditions)
            case ops.Reduce() | ops.MatMul() | ops.Conv():
                return self._unrolled(term, indices, conditions)
            case ops.Pad():
                source = [index - low for index, low in zip(indices, op.low, strict=True)]
                return self._inside(x, source, conditions, self.at(term.args[1], ()))
            case ops.Concat():
                return self._joined(term.args, op.axis, indices, conditions)
            case ops.Update():
                return self._updated(op, x, term.args[1], indices, conditions)
            case ops.Gather():
                after = op.axis + term.args[1].ndim
                position = self.at(term.args[1], indices[op.axis : after], conditions)
                found = Lookup(position, x.shape[op.axis]).index
                return self.at(x, (*indices[: op.axis], found, *indices[after:]), conditions)
        return self.at(x, _source(term, indices), conditions)

    def _inside(
        self, x: Term, indices: Sequence[Index], conditions: Conditions, outside: Value
    ) -> Value:
        inside = [within(index, 0, extent) for index, extent in zip(indices, x.shape, strict=True)]
        return where(inside, self.at(x, indices, (*conditions, *inside)), outside)

    def _joined(
        self, parts: Sequence[Term], axis: int, indices: Indices, conditions: Conditions
    ) -> Value:
        index = indices[axis]
        starts = [0, *itertools.accumulate(part.shape[axis] for part in parts)]

        def bisect(first: int, last: int) -> Value:
            if last - first == 1:
                local = (*indices[:axis], index - starts[first], *indices[axis + 1 :])
                inside = within(index, starts[first], starts[last])
                return self.at(parts[first], local, (*conditions, inside))
            middle = (first + last) // 2
            is_early = within(index, starts[first], starts[middle])
            return where([is_early], bisect(first, middle), bisect(middle, last))

        return bisect(0, len(parts))

    def _updated(
        self, op: ops.Update, x: Term, patch: Term, indices: Indices, conditions: Conditions
    ) -> Value:
        inside: list[Value] = []
        source: list[Index] = []
        for index, start, step, count in zip(
            indices, op.starts, op.steps, patch.shape, strict=True
        ):
            distance, stride = (index - start) * (1 if step > 0 else -1), abs(step)
            inside += [within(distance, 0, count * stride), within(distance % stride, 0, 1)]
            source.append(distance // stride)
        new = self.at(patch, source, (*conditions, *inside))
        return where(inside, new, self.at(x, indices, conditions))

    def _combination(
        self, op: ops.Combine, x: Term, indices: Indices, conditions: Conditions
    ) -> Value:
        before, after = indices[: op.axis], indices[op.axis + 1 :]
        result: Value = literal(0, x.dtype)
        for i, row in enumerate(op.matrix):
            parts = [
                (coefficient, self.at(x, (*before, Index.of(j), *after), conditions))
                for j, coefficient in enumerate(row)
                if coefficient
            ]
            total = _linear(parts) if parts else literal(0, x.dtype)
            result = where([within(indices[op.axis], i, i + 1)], total, result) if i else total
        return result

    def _unrolled(self, term: Term, indices: Indices, conditions: Conditions) -> Value:
        fn = term.op.fn if isinstance(term.op, ops.Reduce) else Fn.ADD
        extents = summed_shape(term)
        # A float sum starts from +0.0, as NumPy's does, so that negative zeros sum to +0.0.
        total: Value = literal(fn.identity(term.dtype), term.dtype)
        if 0 in extents:
            return total
        steps = (
            self.reduced(term, indices, tuple(map(Index.of, inner)), conditions)
            for inner in itertools.product(*map(range, extents))
        )
        if fn is not Fn.ADD:
            (total,) = next(steps)
        return reduce(lambda so_far, step: folded(fn, so_far, step), steps, total)


def folded(fn: Fn, total: Value, step: Sequence[Value]) -> Value:
    """`total` after it takes in one element, or the product of two."""
    return MultiplyAdd(step[0], step[1], total) if len(step) == 2 else apply(fn, total, *step)


def _source(view: Term, indices: Indices) -> Sequence[Index]:
    """The indices in its operand of an element of a view."""
    x = view.args[0]
    match op := view.op:
        case ops.Reshape():
            return affine.reshape(indices, view.shape, x.shape)
        case ops.Transpose():
            return [indices[axis] for axis in inverse(op.permutation)]
        case ops.Broadcast():
            return [i if n > 1 else Index.of(0) for i, n in zip(indices, x.shape, strict=True)]
        case ops.Slice():
            return [i * s + o for i, s, o in zip(indices, op.steps, op.starts, strict=True)]
        case ops.Windows():
            source = list(indices[: x.ndim])
            for i, axis in enumerate(op.axes):
                source[axis] = indices[axis] * op.strides[i] + indices[x.ndim + i] * op.dilations[i]
            return source
    raise AssertionError(f"{view} is neither stored nor a view")


def _linear(parts: list[tuple[float, Value]]) -> Value:
    """The sum of coefficient * value, led if it can be by a part that needs no product."""
    (coefficient, total), *rest = sorted(parts, key=lambda part: part[0] != 1)
    if coefficient != 1:
        total = apply(Fn.MUL, literal(coefficient, total.dtype), total)
    for coefficient, value in rest:
        if abs(coefficient) == 1:
            total = apply(Fn.ADD if coefficient > 0 else Fn.SUB, total, value)
        else:
            total = MultiplyAdd(literal(coefficient, value.dtype), value, total)
    return total


def _clamped(index: Value, extent: int) -> Value:
    """An index as a position that is safe to read. The runtime reports one that had to move."""
    zero, length, last = (literal(n, INT64) for n in (0, extent, max(extent - 1, 0)))
    index = convert(INT64, index)
    wrapped = apply(Fn.WHERE, apply(Fn.LT, index, zero), apply(Fn.ADD, index, length), index)
    return apply(Fn.MIN, apply(Fn.MAX, wrapped, zero), last)
