"""Restates a graph's complex terms as real ones, so that no later stage needs to know of them.

A complex tensor becomes two planes, of its real and its imaginary parts, or one tensor of pairs,
which is how NumPy lays it out. Inputs and outputs are pairs. Arithmetic makes planes, and loops
carry them. What only moves elements leaves them in the form in which it finds them.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from tensoregg.errors import UnsupportedError
from tensoregg.ir import build, ops
from tensoregg.ir.control import Control, If, While, graphs_in
from tensoregg.ir.dims import hint
from tensoregg.ir.dtypes import BOOL, is_complex, part_of
from tensoregg.ir.elementwise import Fn
from tensoregg.ir.graph import Graph
from tensoregg.ir.ops.complex import FromPairs, FromParts, Pairs, Part, pairs_in
from tensoregg.ir.ops.tuples import Result, TupleType
from tensoregg.ir.term import Term, apply, scalar
from tensoregg.ir.types import TensorType, without

Planes: TypeAlias = tuple[Term, Term]
Form: TypeAlias = tuple[Term, ...]
"""Two planes, or one term: the pairs of a complex tensor, or a real tensor itself."""


def in_real_terms(graph: Graph) -> Graph:
    """Each complex input and output gains a last axis of two."""
    if not _has_complex(graph):
        return graph
    inputs = [_leaves(x, count=1) for x in graph.inputs]
    return _Lowering(graph, inputs).graph(as_planes=False)


def _has_complex(graph: Graph) -> bool:
    terms = (term for x in graphs_in(graph) for term in (*x.inputs, *x.terms))
    return any(is_complex(term.dtype) for term in terms)


def _leaves(x: Term, count: int) -> Form:
    """An input or a parameter, in a form of `count` terms."""
    op = x.op
    assert isinstance(op, ops.Input)
    if not is_complex(x.dtype):
        return (x,)
    if count == 1:
        return (Term(replace(op, type=TensorType(part_of(x.dtype), (*x.shape, 2)))),)
    plane = x.type.with_dtype(part_of(x.dtype))
    return tuple(Term(type(op)(f"{op.name}.{part}", plane)) for part in ("real", "imag"))


class _Lowering:
    def __init__(self, graph: Graph, inputs: Sequence[Form]) -> None:
        self._graph = graph
        self._forms = dict(zip(graph.inputs, inputs, strict=True))
        for term in graph.terms:
            if term not in self._forms:
                self._forms[term] = self._lowered(term)

    def graph(self, *, as_planes: bool) -> Graph:
        old, forms = self._graph, self._forms
        outputs = (self._flat(y) if as_planes else (self._whole(y),) for y in old.outputs)
        return replace(
            old,
            inputs=tuple(part for x in old.inputs for part in forms[x]),
            outputs=tuple(part for form in outputs for part in form),
            sizes=tuple((symbol, self._whole(term)) for symbol, term in old.sizes),
            checks=tuple(part for term in old.checks for part in forms[term]),
        )

    def _whole(self, term: Term) -> Term:
        """Its pairs, or if it is real, itself."""
        form = self._forms[term]
        return form[0] if len(form) == 1 else build.concatenate([x[..., None] for x in form], -1)

    def _planes(self, term: Term) -> Planes:
        form = self._forms[term]
        return (form[0], form[1]) if len(form) == 2 else (form[0][..., 0], form[0][..., 1])

    def _flat(self, term: Term) -> Form:
        return self._planes(term) if is_complex(term.dtype) else self._forms[term]

    def _is_in_pairs(self, term: Term) -> bool:
        return len(self._forms[term]) == 1

    def _lowered(self, term: Term) -> Form:
        op, args = term.op, term.args
        match op:
            case Control():
                return (self._control(op, args),)
            case Result(index) if isinstance(args[0].op, Control):
                return self._result(args[0], index)
            case _ if not any(is_complex(x.dtype) for x in (term, *args)):
                return (Term(op, *map(self._whole, args)),)
            case ops.Constant():
                return tuple(build.constant(pairs_in(op.data)[..., i]) for i in range(2))
            case Part(index):
                return (self._planes(args[0])[index],)
            case FromParts() | FromPairs() | Pairs():
                return tuple(map(self._whole, args))
            case ops.Cast():
                return self._cast(term, args[0])
            case ops.Map(fn) if fn in _ARITHMETIC:
                return _ARITHMETIC[fn](*map(self._planes, args))
            case ops.MatMul():
                return self._product(*args)
            case ops.Reduce(Fn.MUL, axes):
                return _product_over(self._planes(args[0]), axes)
            case ops.Scan(Fn.MUL, axis):
                return _running_product(self._planes(args[0]), axis)
            case ops.Conv():
                (a, b), (c, d) = map(self._planes, args)
                return Term(op, a, c) - Term(op, b, d), Term(op, a, d) + Term(op, b, c)
        return self._linear(term)

    def _linear(self, term: Term) -> Form:
        """For an operator that treats the two parts alike, and each by itself."""
        op, args = term.op, term.args
        moved = args if isinstance(op, ops.Concat) else args[:1]
        if all(map(self._is_in_pairs, moved)) and (on_pairs := _on_pairs(op)):
            return (Term(on_pairs, *map(self._whole, args)),)
        if not _is_linear(op):
            raise UnsupportedError(
                f"{op.label} does not take complex numbers. Apply it to .real and .imag."
            )
        forms = [self._flat(x) for x in args]
        return tuple(_applied(op, *(form[i] for form in forms)) for i in (0, -1))

    def _cast(self, term: Term, x: Term) -> Form:
        if term.dtype == BOOL:
            real, imag = self._planes(x)
            return (real.astype(BOOL) | imag.astype(BOOL),)
        dtype = part_of(term.dtype)
        form = tuple(part.astype(dtype) for part in self._forms[x])
        return form if is_complex(x.dtype) else (*form, scalar(0, dtype, x.shape))

    def _product(self, left: Term, right: Term) -> Form:
        (a, b), (c, d) = self._planes(left), self._planes(right)
        if _is_zero(b):
            return a @ c, a @ d
        if _is_zero(d):
            return a @ c, b @ c
        if not self._is_in_pairs(left) or hint(left.size) < hint(right.size):
            return a @ c - b @ d, a @ d + b @ c
        # The larger factor is read once, as it lies: (a, b) times ((c, d), (-d, c)).
        *batch, depth, columns = c.shape
        rows = (
            build.concatenate([x[..., None, :, None] for x in row], -1) for row in ((c, d), (-d, c))
        )
        blocks = build.concatenate([*rows], -3).reshape((*batch, 2 * depth, 2 * columns))
        product = self._whole(left).reshape((*a.shape[:-1], 2 * depth)) @ blocks
        return (product.reshape((*a.shape[:-1], columns, 2)),)

    def _control(self, op: Control, args: Sequence[Term]) -> Term:
        carried = op.carried if isinstance(op, While) else 0
        forms = [self._flat(x) if i < carried else self._forms[x] for i, x in enumerate(args)]
        passed = forms[isinstance(op, If) :]

        def lowered(body: Graph) -> Graph:
            pairs = zip(body.inputs, passed, strict=True)
            inputs = [_leaves(x, len(form)) for x, form in pairs]
            return _Lowering(body, inputs).graph(as_planes=True) if _has_complex(body) else body

        operands = (part for form in forms for part in form)
        return Term(op.with_bodies([*map(lowered, op.bodies)]), *operands)

    def _result(self, control: Term, index: int) -> Form:
        assert isinstance(control.type, TupleType)
        counts = [1 + is_complex(part.dtype) for part in control.type.parts]
        first = sum(counts[:index])
        return tuple(Term(Result(first + i), self._whole(control)) for i in range(counts[index]))


def _is_linear(op: ops.Op) -> bool:
    match op:
        case ops.Reduce(fn) | ops.Scan(fn) | ops.Scatter(fn):
            return fn in (Fn.ADD, None)
        case ops.Broadcast() | ops.Pad() | ops.Windows() | ops.Combine() | ops.Map(Fn.WHERE):
            return True
    return _on_pairs(op) is not None


def _on_pairs(op: ops.Op) -> ops.Op | None:
    """The operator that moves pairs as `op` moves numbers."""
    match op:
        case ops.Reshape(shape):
            return ops.Reshape((*shape, 2))
        case ops.Transpose(permutation):
            return ops.Transpose((*permutation, len(permutation)))
        case ops.Slice():
            return replace(op, starts=(*op.starts, 0), steps=(*op.steps, 1), shape=(*op.shape, 2))
        case ops.Update():
            return replace(op, starts=(*op.starts, 0), steps=(*op.steps, 1))
        case ops.Concat() | ops.Gather() | ops.Scatter(Fn.ADD | None):
            return op
    return None


def _applied(op: ops.Op, *args: Term) -> Term:
    """`Term(op, *args)`, but a literal that is only given another shape stays one."""
    term, is_view = Term(op, *args), isinstance(op, ops.Broadcast | ops.Reshape | ops.Transpose)
    if is_view and isinstance(literal := args[0].op, ops.Scalar):
        return scalar(literal.value, term.dtype, term.shape)
    return term


def _is_zero(x: Term) -> bool:
    return isinstance(x.op, ops.Scalar) and x.op.value == 0


def _times(z: Planes, w: Planes) -> Planes:
    (a, b), (c, d) = z, w
    return a * c - b * d, a * d + b * c


def _over(z: Planes, w: Planes) -> Planes:
    """By Smith's method, which scales by the divisor's larger part so that nothing overflows."""
    (a, b), (c, d) = z, w
    is_wide = apply(Fn.ABS, c) >= apply(Fn.ABS, d)

    def ordered(x: Term, y: Term) -> Iterator[Term]:
        return (build.where(is_wide, *choices) for choices in ((x, y), (y, x)))

    (large, small), (u, v) = ((c, d), (a, b)) if _is_zero(d) else (ordered(c, d), ordered(a, b))
    ratio = build.where(apply(Fn.EQ, large, 0), 0, small / large)
    scale = 1 / (large + small * ratio)
    imag = v - u * ratio if _is_zero(d) else build.where(is_wide, v - u * ratio, u * ratio - v)
    return (u + v * ratio) * scale, imag * scale


_ARITHMETIC: dict[Fn, Callable[..., Form]] = {
    Fn.ADD: lambda z, w: (z[0] + w[0], z[1] + w[1]),
    Fn.SUB: lambda z, w: (z[0] - w[0], z[1] - w[1]),
    Fn.NEG: lambda z: (-z[0], -z[1]),
    Fn.MUL: _times,
    Fn.DIV: _over,
    Fn.EQ: lambda z, w: (apply(Fn.EQ, z[0], w[0]) & apply(Fn.EQ, z[1], w[1]),),
    Fn.NE: lambda z, w: (apply(Fn.NE, z[0], w[0]) | apply(Fn.NE, z[1], w[1]),),
}


def _product_over(z: Planes, axes: Sequence[int]) -> Form:
    """Halves are multiplied until one element is left."""
    shape = z[0].shape
    rest, count = without(shape, tuple(axes)), int(math.prod(shape[axis] for axis in axes))
    order = (*axes, *without(tuple(range(len(shape))), tuple(axes)))
    a, b = (x.transpose(order).reshape((count, *rest)) for x in z)
    if not count:
        return scalar(1, a.dtype, rest), scalar(0, a.dtype, rest)
    while half := a.shape[0] // 2:
        products = _times((a[:half], b[:half]), (a[half : 2 * half], b[half : 2 * half]))
        a, b = map(_followed, products, (a[2 * half :], b[2 * half :]))
    return a[0], b[0]


def _running_product(z: Planes, axis: int) -> Form:
    """After each step, every element is the product of twice as many that end in it."""
    a, b = (x.moveaxis(axis, 0) for x in z)
    for step in (2**i for i in range(max(int(a.shape[0]) - 1, 0).bit_length())):
        products = _times((a[:-step], b[:-step]), (a[step:], b[step:]))
        a, b = map(_followed, (a[:step], b[:step]), products)
    return a.moveaxis(0, axis), b.moveaxis(0, axis)


def _followed(x: Term, y: Term) -> Term:
    return build.concatenate([x, y], 0) if y.shape[0] else x
