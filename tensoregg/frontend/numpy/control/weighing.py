"""Whether a loop that can be rolled is better left to Python, and unrolled."""

import math
from collections.abc import Iterable

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.numpy.control.jumps import TRUE, Way
from tensoregg.frontend.numpy.control.rolling import Step
from tensoregg.frontend.numpy.recording import current
from tensoregg.ir import Term, dims, ops, postorder
from tensoregg.ir.control import Control, While
from tensoregg.ir.dtypes import INT64
from tensoregg.ir.interpreter import evaluate

# Unrolled steps are optimized together. That is worth so many terms in all, and more if they fuse
# into one pass over arrays that are large.
_MAX_TERMS, _MAX_FUSED_TERMS, _LARGE = 256, 1024, 1 << 14
# A constant that the index picks can be packed for a product only once the index is known.
_MAX_TERMS_WITH_WEIGHTS = 4096
# So few steps are unrolled whatever their size, unless a nest of loops would multiply them.
_FEW = 4
# Sizes that double at each step do so no more often than this.
_MAX_STAGES = 32
# What is no map needs a kernel of its own, which takes as long to compile as this many terms.
_TERMS_A_KERNEL = 12
# Scalars gain nothing from it, since the C compiler sees all of a loop's step.
_MAX_SCALAR_TERMS = 32
# Python computes a result that no input affects, and once only, if it takes fewer steps than this.
MAX_CONSTANT_STEPS = 50_000
# An integer that grows by a factor at each step has overflowed by then.
_FORESIGHT = 128
_UNBOUNDED = "it needs Python's integers, which have no limit."
_FREE = ops.Input | ops.Size | ops.Reshape | ops.Broadcast | ops.Transpose


class Weight:
    def __init__(self, step: Step) -> None:
        self._step = step
        known = {term for term in step.region.journal.terms if not term.is_constant}
        below = postorder(step.roots, lambda term: term in known or term.is_constant)
        self._below = below
        self._given = [x for x in below if x in known or isinstance(x.op, ops.Input)]
        self._own = [
            x for x in below if not (x in known or x.is_constant or isinstance(x.op, _FREE))
        ]
        self._symbols = dims.symbols_in(size for term in below for size in term.op.dims)
        self._controls = [term for term in self._own if isinstance(term.op, Control)]
        self.steps = self._foreseen_steps()
        """How many it takes, if that is known."""

    @property
    def is_constant(self) -> bool:
        """Whether it depends on no input and no other loop, and Python would not take too long."""
        step = self._step
        starts = [*step.initial.values(), step.condition or TRUE]
        own = {dims.as_symbol(step.scope.index), *(symbol for symbol, _ in step.scope.sizes)}
        is_closed = set(self._given) <= step.initial.keys() and own.issuperset(self._symbols)
        if not (is_closed and all(x.is_known for x in starts) and dims.is_static([step.count])):
            return False
        inner = math.prod(
            _FORESIGHT if x.is_conditional else x.runs for x in _loops_in(self._controls)
        )
        return len(step.jump.ways) > 1 or (step.count or 0) * inner <= MAX_CONSTANT_STEPS

    @property
    def fuses(self) -> bool:
        """Whether unrolled steps would save passes over memory."""
        arrays = [term for term in self._own if dims.hint(term.size) >= _LARGE]
        carried = {x for x in self._step.initial if x.size != 1}
        for term in self._below:
            if not carried.isdisjoint(term.args):
                if not term.traits.is_elementwise:  # the next step would need all of this one
                    return False
                carried.add(term)
        return bool(arrays) and all(map(_is_map, arrays))

    @property
    def is_short(self) -> bool:
        if self.steps is None or self._controls:
            return False
        if self.steps <= _MAX_STAGES and self._has_stages:
            return True
        if all(term.size == 1 or isinstance(term.op, ops.Update) for term in self._own):
            return self.steps * len(self._own) <= _MAX_SCALAR_TERMS
        if self.steps <= _FEW and not current().sizes.bodies:
            return True
        terms = sum(1 if _is_map(term) else _TERMS_A_KERNEL for term in self._own)
        if any(map(_takes_weights, self._own)):
            return self.steps * terms <= _MAX_TERMS_WITH_WEIGHTS
        return self.steps * terms <= (_MAX_FUSED_TERMS if self.fuses else _MAX_TERMS)

    @property
    def is_unbounded(self) -> bool:
        """Whether a step makes an array whose size has no bound, by which to plan its memory."""
        shaping = dims.symbols_in(extent for term in self._own for extent in term.shape)
        return any(x in shaping and x.high == dims.MAX_EXTENT for x, _ in self._step.scope.sizes)

    @property
    def _has_stages(self) -> bool:
        """Whether its index gives it shapes or tables, as in an FFT, that unrolling would fix."""
        made = self._foreseeable(scalars_only=True)[1]
        shaping = dims.symbols_in(extent for term in self._own for extent in term.shape)
        tables = (x for x in self._own if x in made and isinstance(x.op, ops.Map))
        has_shapes = any(x in shaping and term in made for x, term in self._step.scope.sizes)
        return has_shapes or any(dims.hint(table.size) >= _LARGE for table in tables)

    @property
    def gives_numbers(self) -> bool:
        """Whether a result depends on no data, so that Python could have known it."""
        return bool(self._foreseeable(scalars_only=False)[0])

    @property
    def is_ended_by_data(self) -> bool:
        go_on = self._step.jump.flag(Way.ON)
        return go_on is not TRUE and go_on not in self._foreseeable(scalars_only=False)[1]

    def _foreseeable(self, *, scalars_only: bool) -> tuple[list[Term], set[Term]]:
        """The carried values that no data affects, and all the terms that are made of them."""
        step, index = self._step, dims.as_symbol(self._step.scope.index)
        heads = [x for x, first in step.initial.items() if first.is_known]
        known = set(step.region.journal.terms)
        terms = postorder(step.roots, lambda term: term in known or term.is_known)
        while True:
            made = {x for x in heads if x.size == 1 or not scalars_only}
            for term in terms:
                is_own = not isinstance(term.op, ops.Input) and term not in known
                is_own &= not (scalars_only and _loops_in([term]))  # it might never end
                is_of_index = set(dims.symbols_in(term.op.dims)) <= {index}
                if term.is_known or (is_own and is_of_index and made.issuperset(term.args)):
                    made.add(term)
            kept = [x for x in heads if x in made and step.following[x] in made]
            if kept == heads:
                return heads, made
            heads = kept

    def _foreseen_steps(self) -> int | None:
        """Runs the first steps of what no data affects. Raises if that parts from Python's ways."""
        step, index = self._step, dims.as_symbol(self._step.scope.index)
        go_on, count = step.jump.flag(Way.ON), step.count
        is_static = count is not None and dims.is_static([count])
        checks = [x for x in step.scope.checks if getattr(x.op, "error", "") == "OverflowError"]
        growing = [x for x in step.initial if x.dtype == INT64 and _may_grow(x, step.following[x])]
        if go_on is TRUE and not checks and not growing:
            return count if is_static and step.condition is None else None
        heads, made = self._foreseeable(scalars_only=True)
        is_foreseen = go_on in made and step.condition is None
        roots = [go_on if is_foreseen else TRUE, *(x for x in checks if x in made)]
        values = dict(zip(heads, evaluate([step.initial[x] for x in heads]), strict=True))
        growing = [x for x in growing if x in made]
        following = [step.following[x] for x in heads]
        horizon = min(count or 0, _FORESIGHT) if is_static else _FORESIGHT
        for i in range(horizon if (roots != [TRUE] or growing) and self._could_unroll else 0):
            try:
                found = evaluate([*roots, *following], values, {index: i} if index else {})
            except OverflowError:
                raise UnsupportedError(_UNBOUNDED) from None
            values = dict(zip(heads, found[len(roots) :], strict=True))
            if any(abs(values[x].item()) > dims.MAX_EXTENT for x in growing):
                raise UnsupportedError(_UNBOUNDED)
            if not found[0]:
                return i + 1
        return count if is_static and is_foreseen else None

    @property
    def _could_unroll(self) -> bool:
        step = self._step
        if step.count is not None:
            return current().sizes.are_given(step.count)
        return step.condition is None


def _loops_in(terms: Iterable[Term]) -> list[While]:
    """Those that these terms are or hold."""
    controls = [term.op for term in terms if isinstance(term.op, Control)]
    for op in controls:
        controls += op.nested
    return [op for op in controls if isinstance(op, While)]


def _is_map(term: Term) -> bool:
    return term.traits.is_elementwise or isinstance(term.op, ops.Slice)


def _takes_weights(term: Term) -> bool:
    for operand in term.args[1:] if isinstance(term.op, ops.MatMul | ops.Conv) else ():
        source = operand
        while isinstance(source.op, ops.Slice | ops.Reshape | ops.Transpose):
            source = source.args[0]
        is_matrix = operand.type.is_static and min(operand.shape[-2:]) > 1
        if is_matrix and source.is_constant and not operand.is_constant:
            return True
    return False


def _may_grow(head: Term, following: Term) -> bool:
    """Whether a carried scalar is more than a counter."""
    is_counter = following.args and all(x is head or x.is_constant for x in following.args)
    return not head.ndim and not (is_counter and following.args.count(head) == 1)
