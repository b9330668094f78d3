"""The terms of a loop's body, computed for all the steps at once."""

from dataclasses import replace

from tensoregg.ir import Axes, Shape, Term, build, ops, postorder
from tensoregg.ir.spans import Span
from tensoregg.rules.dsl.guards import GuardFailed, prefer, require
from tensoregg.rules.dsl.loops.steps import Steps


class Batches:
    """A term's batch has a row for each step, or one if they agree. Operators keep their marks."""

    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        self.known: dict[Term, Term] = {}
        """The batches of the terms that vary. A parameter that is not here is the same in all."""
        self._invariant: set[Term] = set()

    def of(self, root: Term) -> Term:
        for term in postorder([root], lambda x: x in self.known or x in self._invariant):
            if term in self.known or term in self._invariant:
                continue
            if self.steps.vary(term.op.dims) or not self._invariant.issuperset(term.args):
                self.known[term] = self._batched(term)
            else:
                self._invariant.add(term)
        return self._batch(root)

    def _batch(self, term: Term) -> Term:
        return self.known[term] if term in self.known else term[None]

    def _batched(self, term: Term) -> Term:
        steps, args = self.steps, list(map(self._batch, term.args))
        frame = steps.frame(term.shape)
        match op := term.op:
            case ops.Size(value):
                return steps.values(value)
            case ops.Iota(extent):
                return build.iota(frame[0])[None] - steps.values(steps.offset(extent))[:, None]
            case ops.Scalar():
                return Term(ops.Scalar.of(op.value, (1, *frame)))
            case ops.Reshape():
                is_kept = self._cut(term.shape) == self._cut(term.args[0].shape)
                require(is_kept, "a reshape mixes an axis whose length follows the index")
                return args[0].reshape((args[0].shape[0], *frame))
            case ops.Transpose(permutation):
                return args[0].transpose((0, *_shifted(permutation)))
            case ops.Broadcast():
                return args[0].broadcast_to((args[0].shape[0], *frame))
            case ops.Slice():
                return self._sliced(args[0], term.args[0].shape, op)
            case ops.Reduce(fn, axes):
                x = steps.masked(args[0], term.args[0].shape, axes, fn.identity(term.dtype))
                return Term(replace(op, axes=_shifted(axes)), x)
            case ops.MatMul():
                return self._product(term, *args)
            case ops.Windows(axes) if not steps.vary([*op.dims, *_at(term.args[0], axes)]):
                return Term(replace(op, axes=_shifted(axes)), *args)
            case ops.Map() | ops.Cast():
                return Term(op, *self._aligned(args))
        extents = (extent for x in (term, *term.args) for extent in x.shape)
        require(not steps.vary([*op.dims, *extents]), f"the sizes of {op.label} follow the index")
        return self._regular(term, args)

    def _regular(self, term: Term, args: list[Term]) -> Term:
        """For the operators that take no ragged axis."""
        match op := term.op:
            case ops.Concat() | ops.Scan() | ops.Sort() | ops.ArgReduce() | ops.Combine():
                return Term(replace(op, axis=op.axis + 1), *self._aligned(args))
            case ops.Position():
                return Term(op, *args)
            case ops.Update(starts, strides):
                return Term(ops.Update((0, *starts), (1, *strides)), *self._aligned(args))
            case ops.Pad(low, high) if term.args[1] in self._invariant:
                return Term(ops.Pad((0, *low), (0, *high)), args[0], term.args[1])
            case ops.Gather(axis) if term.args[0] in self._invariant:
                return Term(op, term.args[0], args[1]).moveaxis(axis, 0)
            case ops.Gather(axis) if term.args[1] in self._invariant:
                return Term(ops.Gather(axis + 1), args[0], term.args[1])
        raise GuardFailed(f"{op.label} has no form for all the steps at once")

    def _aligned(self, args: list[Term]) -> list[Term]:
        return args if all(x.shape[0] == 1 for x in args) else list(map(self.steps.spread, args))

    def _cut(self, shape: Shape) -> list[int]:
        """The ragged extents, between the products of the others."""
        pieces = [1]
        for extent in shape:
            pieces[-1:] = (
                [pieces[-1], extent, 1] if self.steps.vary([extent]) else [pieces[-1] * extent]
            )
        return pieces

    def _sliced(self, x: Term, shape: Shape, op: ops.Slice) -> Term:
        steps = self.steps
        spans = [
            steps.framed(replace(span, start=span.start + steps.offset(extent)))
            for span, extent in zip(op.spans, shape, strict=True)
        ]
        own_row = Span(1, 0 if x.shape[0] == 1 else steps.index.dim)
        taken = steps.taken(x, [own_row, *spans])
        return taken.reshape((taken.shape[0], *taken.shape[2:]))

    def _product(self, term: Term, a: Term, b: Term) -> Term:
        """The steps become more rows or more columns, if one factor is the same in all."""
        left, right = (x.shape for x in term.args)
        if self.steps.vary(left[-1:]):
            sides = (a, left[-2]), (b, right[-1])
            is_copied = any(x.shape[0] == 1 and free != 1 for x, free in sides)
            prefer(not is_copied, "each step would need a masked copy of a matrix")
        a = self.steps.masked(a, left, [len(left) - 1], 0)  # both, since 0 * NaN is no zero
        b = self.steps.masked(b, right, [len(right) - 2], 0)
        *stack, rows, depth = a.shape[1:]
        count, columns = self.steps.count, b.shape[-1]
        if (a.shape[0] == 1) == (b.shape[0] == 1):
            return Term(term.op, a, b)
        if b.shape[0] == 1:
            a = a.moveaxis(0, -3).reshape((*stack, count * rows, depth))
            product = Term(term.op, a, b.reshape(b.shape[1:]))
            return product.reshape((*stack, count, rows, columns)).moveaxis(-3, 0)
        b = b.moveaxis(0, -2).reshape((*stack, depth, count * columns))
        product = Term(term.op, a.reshape(a.shape[1:]), b)
        return product.reshape((*stack, rows, count, columns)).moveaxis(-2, 0)


def _shifted(axes: Axes) -> Axes:
    return tuple(axis + 1 for axis in axes)


def _at(x: Term, axes: Axes) -> list[int]:
    return [x.shape[axis] for axis in axes]
