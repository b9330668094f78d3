"""One element of a term, as a value: views become index arithmetic, and maps are inlined."""

import itertools
from collections.abc import Container, Mapping, Sequence
from functools import partial, reduce, singledispatch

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
    centred,
    conjunction,
    convert,
    field_of,
    is_positive,
    literal,
    load,
    where,
    within,
)
from tensoregg.errors import UnsupportedError
from tensoregg.ir import Fn, Term, ops
from tensoregg.ir.dims import Dim, maximum
from tensoregg.ir.dtypes import FLOAT32, INT32, INT64
from tensoregg.ir.ops.quantized import WORD, Dequantize, Words, code_shifts
from tensoregg.ir.types import inverse

Indices = tuple[Index, ...]
_Strided = ops.Reshape | ops.Transpose | ops.Broadcast | ops.Slice | ops.Windows
_Sum = ops.Reduce | ops.MatMul | ops.Conv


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
        if still_open is None or term.size == 0:
            return literal(0, term.dtype)
        key = (term, tuple(indices), still_open)
        if key not in self._known:
            self._known[key] = self._element(*key)
        return self._known[key]

    def assume(self, term: Term, indices: Indices, value: Value) -> None:
        """Says that `term[indices]` is at hand, as an anchor's total is in its epilogue."""
        self._known[term, indices, ()] = value

    def is_fusible(self, term: Term) -> bool:
        return term in self._fusible and term not in self.buffers

    def reduced(
        self, term: Term, indices: Indices, inner: Indices, conditions: Conditions = ()
    ) -> tuple[Value, ...]:
        """What a reduction takes in at position `inner`: an element, or a product's two factors."""
        match op := term.op:
            case ops.Reduce():
                kept, summed = iter(indices), iter(inner)
                full = [next(summed if a in op.axes else kept) for a in range(term.args[0].ndim)]
                (x,) = term.args
                factors = x.args if self.is_fusible(x) else (x,)
                return tuple(self.at(factor, full, conditions) for factor in factors)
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
        return self.inside(x, source, conditions, literal(0, x.dtype))

    def inside(
        self, x: Term, indices: Sequence[Index], conditions: Conditions, outside: Value
    ) -> Value:
        inside = [within(index, 0, extent) for index, extent in zip(indices, x.shape, strict=True)]
        return where(inside, self.at(x, indices, (*conditions, *inside)), outside)

    def _element(self, term: Term, indices: Indices, conditions: Conditions) -> Value:
        if term not in self.buffers:
            return element.dispatch(type(term.op))(term.op, self, term, indices, conditions)
        offset = affine.flatten(indices, term.shape)
        # Behind guards that differ by lane, one fixed element would be loaded for each lane.
        is_fixed = not offset.terms and offset.lies_within(0, term.size)
        return load(self.buffers[term], offset, () if is_fixed else conditions)


def folded(fn: Fn, total: Value, step: Sequence[Value]) -> Value:
    """`total` after it takes in one element, or the product of two."""
    return MultiplyAdd(step[0], step[1], total) if len(step) == 2 else apply(fn, total, *step)


@singledispatch
def element(op: ops.Op, elements: Elements, term: Term, at: Indices, given: Conditions) -> Value:
    """`term[at]`, where the conditions `given` hold. Each view and map registers its own."""
    raise UnsupportedError(
        f"{op.label} has no lowering. Register one for {type(op).__name__} with `elements.element`."
    )


@element.register(ops.Scalar | ops.Iota)
def _leaf(op: ops.Scalar | ops.Iota, _: Elements, term: Term, at: Indices, __: Conditions) -> Value:
    return Literal(ops.Scalar.of(op.value, ())) if isinstance(op, ops.Scalar) else IndexValue(at[0])


@element.register(ops.Size)
def _size(op: ops.Size, _: Elements, term: Term, at: Indices, __: Conditions) -> Value:
    return IndexValue(Index.of(op.value))


@element.register(ops.Map)
def _map(op: ops.Map, elements: Elements, term: Term, at: Indices, given: Conditions) -> Value:
    values, fn = [elements.at(arg, at, given) for arg in term.args], op.fn
    products = [i for i, arg in enumerate(term.args) if elements.is_fusible(arg)]
    if products:
        side = products[-1]
        if len(values[side].operands) == 2:
            (a, b), c = values[side].operands, values[1 - side]
            if fn is Fn.SUB:
                a, c = (apply(Fn.NEG, a), c) if side else (a, apply(Fn.NEG, c))
            return MultiplyAdd(a, b, c)
    return apply(fn, *values)


@element.register(ops.Cast)
def _cast(op: ops.Cast, elements: Elements, term: Term, at: Indices, given: Conditions) -> Value:
    return convert(op.dtype, elements.at(term.args[0], at, given))


@element.register(_Strided)
def _view(op: _Strided, elements: Elements, term: Term, at: Indices, given: Conditions) -> Value:
    x = term.args[0]
    source: Sequence[Index]
    match op:
        case ops.Reshape():
            source = affine.reshape(at, term.shape, x.shape)
        case ops.Transpose():
            source = [at[axis] for axis in inverse(op.permutation)]
        case ops.Broadcast():
            source = [i if n != 1 else Index.of(0) for i, n in zip(at, x.shape, strict=True)]
        case ops.Slice():
            source = [i * s + o for i, s, o in zip(at, op.steps, op.starts, strict=True)]
        case ops.Windows():
            source = list(at[: x.ndim])
            for i, axis in enumerate(op.axes):
                source[axis] = at[axis] * op.strides[i] + at[x.ndim + i] * op.dilations[i]
    return elements.at(x, source, given)


@element.register(ops.Pad)
def _pad(op: ops.Pad, elements: Elements, term: Term, at: Indices, given: Conditions) -> Value:
    source = [index - low for index, low in zip(at, op.low, strict=True)]
    return elements.inside(term.args[0], source, given, elements.at(term.args[1], ()))


@element.register(ops.Concat)
def _join(op: ops.Concat, elements: Elements, term: Term, at: Indices, given: Conditions) -> Value:
    index = at[op.axis]
    starts = [0, *itertools.accumulate(part.shape[op.axis] for part in term.args)]

    def bisect(first: int, last: int) -> Value:
        if last - first == 1:
            local = (*at[: op.axis], index - starts[first], *at[op.axis + 1 :])
            inside = within(index, starts[first], starts[last])
            return elements.at(term.args[first], local, (*given, inside))
        middle = (first + last) // 2
        is_early = within(index, starts[first], starts[middle])
        return where([is_early], bisect(first, middle), bisect(middle, last))

    return bisect(0, len(term.args))


@element.register(ops.Update)
def _patch(op: ops.Update, elements: Elements, term: Term, at: Indices, given: Conditions) -> Value:
    x, patch = term.args
    inside: list[Value] = []
    source: list[Index] = []
    for index, start, step, count in zip(at, op.starts, op.steps, patch.shape, strict=True):
        distance, stride = (index - start) * (1 if step > 0 else -1), abs(step)
        inside += [within(distance, 0, count * stride), within(distance % stride, 0, 1)]
        source.append(distance // stride)
    return where(inside, elements.at(patch, source, (*given, *inside)), elements.at(x, at, given))


@element.register(ops.Gather)
def _take(op: ops.Gather, elements: Elements, term: Term, at: Indices, given: Conditions) -> Value:
    x, positions = term.args
    after = op.axis + positions.ndim
    place = at[op.axis : after]
    # Guards that it does not need would make a position seem to differ from lane to lane.
    is_inside = all(i.lies_within(0, n) for i, n in zip(place, positions.shape, strict=True))
    found = Lookup(
        elements.at(positions, place, () if is_inside else given), x.shape[op.axis]
    ).index
    return elements.at(
        x, (*at[: op.axis], found, *at[after:]), (*given, is_positive(x.shape[op.axis]))
    )


@element.register(ops.Position)
def _clamped(
    op: ops.Position, elements: Elements, term: Term, at: Indices, given: Conditions
) -> Value:
    """An index as a position that is safe to read. The runtime reports one that had to move."""
    zero, length, last = (
        IndexValue(Index.of(n)) if isinstance(n, Dim) else literal(n, INT64)
        for n in (0, op.extent, maximum(op.extent - 1, 0))
    )
    index = convert(INT64, elements.at(term.args[0], at, given))
    wrapped = apply(Fn.WHERE, apply(Fn.LT, index, zero), apply(Fn.ADD, index, length), index)
    return apply(Fn.MIN, apply(Fn.MAX, wrapped, zero), last)


@element.register(ops.Combine)
def _mix(op: ops.Combine, elements: Elements, term: Term, at: Indices, given: Conditions) -> Value:
    before, after = at[: op.axis], at[op.axis + 1 :]
    result: Value = literal(0, term.dtype)
    for i, row in enumerate(op.matrix):
        parts = [
            (coefficient, elements.at(term.args[0], (*before, Index.of(j), *after), given))
            for j, coefficient in enumerate(row)
            if coefficient
        ]
        total = _linear(parts) if parts else literal(0, term.dtype)
        result = where([within(at[op.axis], i, i + 1)], total, result) if i else total
    return result


@element.register(Words)
def _word(op: Words, elements: Elements, term: Term, at: Indices, given: Conditions) -> Value:
    codes = []
    for i, shift in enumerate(code_shifts(op.bits)):
        byte, low = divmod(i * op.bits, 8)
        read = elements.at(term.args[0], (*at[:-1], at[-1] * WORD + byte), given)
        code = field_of(convert(INT32, read), Index.of(low), op.mask)
        codes.append(apply(Fn.SHL, code, literal(shift, INT32)))
    return reduce(partial(apply, Fn.OR), codes)


@element.register(Dequantize)
def _decode(
    op: Dequantize, elements: Elements, term: Term, at: Indices, given: Conditions
) -> Value:
    (words, *parameters), (step, column) = term.args, at
    block = step // (term.shape[0] // parameters[0].shape[0])
    scale, zero = (elements.at(x, (block, column), given) for x in parameters)
    shift = convert(INT32, IndexValue(step % WORD * 8 + step % op.per_word // WORD * op.bits))
    low = apply(Fn.SHR, elements.at(words, (step // op.per_word, column), given), shift)
    return apply(Fn.MUL, centred(low, Index.of(0), op.mask, zero), convert(FLOAT32, scale))


@element.register(_Sum)
def _unrolled(op: _Sum, elements: Elements, term: Term, at: Indices, given: Conditions) -> Value:
    fn, extents = op.fn if isinstance(op, ops.Reduce) else Fn.ADD, term.traits.summed
    # A float sum starts from +0.0, as NumPy's does, so that negative zeros sum to +0.0.
    total: Value = literal(fn.identity(term.dtype), term.dtype)
    if 0 in extents:
        return total
    steps = (
        elements.reduced(term, at, tuple(map(Index.of, inner)), given)
        for inner in itertools.product(*map(range, extents))
    )
    if fn is not Fn.ADD:
        (total,) = next(steps)
    return reduce(lambda so_far, step: folded(fn, so_far, step), steps, total)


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
