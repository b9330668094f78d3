"""Branches and loops. Where one cannot be a term, it is resolved or unrolled at import.

That is so if it passes sequences, changes a shape, or takes a shape from what varies in it.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tensoregg.errors import DTypeError, Error, ShapeError, UnsupportedError
from tensoregg.frontend.onnx.table import Context, Ints, Subgraph, Value, operator
from tensoregg.frontend.positions import flipped, stacked
from tensoregg.ir import Term, build, dims, scalar
from tensoregg.ir.dims import MAX_EXTENT
from tensoregg.ir.interpreter import value_of
from tensoregg.ir.scopes import Scope, Truth
from tensoregg.ir.spans import Span

# A loop that may end early gets room for the outputs of all its steps, if they take no more bytes.
# Otherwise it runs twice: first to count them.
MAX_SPARE_BYTES = 1 << 24


@operator("If", note="Resolved at import if sizes or settings decide it, or its shapes differ.")
def branch(
    condition: Term, *, then_branch: Subgraph, else_branch: Subgraph, node: Context
) -> list[Value]:
    holds = _one(condition, "condition")
    if not node.is_settled(holds):
        with suppress(Error):
            scopes = node.scope.branch(), node.scope.branch()
            sides = [
                (scope, list(map(_tensor, body(scope=scope))))
                for scope, body in zip(scopes, (then_branch, else_branch), strict=True)
            ]
            if len(sides[0][1]) == len(sides[1][1]):
                known = [*then_branch.captured, *else_branch.captured]
                return [*node.scope.choose(holds, *sides, known=known)]
    return then_branch() if node.known(holds).item() else else_branch()


@operator("Loop", note="Unrolled if it carries a sequence or changes a shape.")
def loop(
    trips: Term | None = None,
    condition: Term | None = None,
    *initial: Value,
    body: Subgraph,
    node: Context,
) -> list[Value]:
    def step(index: int, state: Sequence[Value], scope: Scope, steps: int) -> _Step:
        counter, going = build.size(index), build.truth(True)
        given = (x[None] if body.takes_vector(i) else x for i, x in enumerate([counter, going]))
        again, *results = body(*given, *state, scope=scope, steps=steps)
        return _Step(_truth(_tensor(again)), results[: len(state)], results[len(state) :])

    most = MAX_EXTENT
    if trips is not None:
        most = node.count(build.minimum(build.maximum(_one(trips, "trip count"), 0), most), most)
    first = True if condition is None else _truth(condition)
    return _Loop(step, initial, most, first, body.captured, node).results()


@operator("Scan", since=9)
def scan(
    *inputs: Term,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
    node: Context,
) -> list[Value]:
    if not 0 < num_scan_inputs <= len(inputs):
        raise ShapeError(f"it cannot scan {num_scan_inputs} of its {len(inputs)} inputs")
    initial = inputs[:-num_scan_inputs]
    sources = [
        flipped(x.moveaxis(axis, 0), 0) if backward else x.moveaxis(axis, 0)
        for x, axis, backward in _each(
            inputs[len(initial) :], scan_input_axes, scan_input_directions
        )
    ]
    length = sources[0].shape[0]
    if not all(dims.equal(source.shape[0], length) for source in sources):
        raise ShapeError(f"it scans inputs of unequal lengths {[x.shape[0] for x in sources]}")

    def step(index: int, state: Sequence[Value], scope: Scope, steps: int) -> _Step:
        results = body(*state, *(_row(x, index) for x in sources), scope=scope, steps=steps)
        return _Step(True, results[: len(state)], results[len(state) :])

    results = _Loop(step, initial, length, True, [*body.captured, *inputs], node).results()
    outputs = list(map(_tensor, results[len(initial) :]))
    return results[: len(initial)] + [
        (flipped(y, 0) if backward else y).moveaxis(0, axis)
        for y, axis, backward in _each(outputs, scan_output_axes, scan_output_directions)
    ]


@operator("Scan", note="At opset 8, no `sequence_lens`.")
def batched_scan(
    lengths: Term | None = None,
    *inputs: Term,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Ints = (),
    node: Context,
) -> list[Value]:
    if lengths is not None:
        raise UnsupportedError("`sequence_lens` is not supported. Export the model at opset 9.")

    def item(index: int, _: Sequence[Value], scope: Scope, __: int) -> _Step:
        rows, inner = (_row(x, index) for x in inputs), node.within(scope)
        run = partial(scan, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)
        return _Step(True, [], run(*rows, body=body, node=inner))

    return _Loop(item, (), inputs[0].shape[0], True, [*body.captured, *inputs], node).results()


class _Step(NamedTuple):
    again: Truth
    state: Sequence[Value]
    emitted: Sequence[Value]


@dataclass(frozen=True)
class _Loop:
    step: Callable[[int, Sequence[Value], Scope, int], _Step]
    """Of its index, the state, the scope that it is in, and how many times it is imported."""
    initial: Sequence[Value]
    most: int
    condition: Truth
    known: Sequence[Term]
    node: Context

    def results(self) -> list[Value]:
        """The last state, and then what the steps emitted, along a new first axis."""
        if self.most != 0 and self.condition is not False:
            with suppress(Error):
                return [*self._as_term()]
        return self._unrolled()

    def _as_term(self) -> list[Term]:
        state, trails, taken = self._closed(self.most, self.condition)
        if taken is None or self.node.outputs <= len(state):
            return [*state, *trails]
        steps = self.node.count(taken, self.most)
        if not trails:
            state, trails, _ = self._closed(steps, None)
        return [*state, *(x.select([Span(steps), *map(Span, x.shape[1:])]) for x in trails)]

    def _closed(
        self, most: int, condition: Truth | None
    ) -> tuple[list[Term], list[Term], Term | None]:
        """The state, any trails that there is room for, and the steps taken if it may end early.

        With no condition, not even a true one, it takes all its steps.
        """
        loop = self.node.scope.loop(most, condition=None if condition is True else condition)
        carried = [loop.carry(_tensor(x)) for x in self.initial]
        again, state, emitted = self.step(loop.index, carried, loop, 1)
        again = True if condition is None else again
        is_counted = again is True and not isinstance(condition, Term)
        rows = list(map(_tensor, emitted))
        if not (
            is_counted or dims.proved(most * sum(x.type.nbytes for x in rows) <= MAX_SPARE_BYTES)
        ):
            rows = []
        blanks = [loop.carry(scalar(0, x.dtype, (most, *x.shape))) for x in rows]
        after = [*map(_tensor, state), *map(build.with_row, blanks, [loop.index] * len(rows), rows)]
        if not is_counted:
            loop.carry(build.size(0))
            after.append(build.size(loop.index + 1))
        results = loop.close(after, condition=again, known=self.known)
        taken = None if is_counted else results.pop()
        return results[: len(carried)], results[len(carried) :], taken

    def _unrolled(self) -> list[Value]:
        node, going, state, emitted = self.node, self.condition, self.initial, []
        for index in range(self.most):
            if not (node.known(going) if isinstance(going, Term) else going):
                break
            going, state, rows = self.step(index, state, node.scope, index + 1)
            emitted.append(rows)
        if emitted or node.outputs <= len(state):
            trails = (list(map(_tensor, rows)) for rows in zip(*emitted, strict=True))
            return [*state, *(stacked(rows, 0) for rows in trails)]
        samples = map(_tensor, self.step(0, state, node.scope.branch(), 1).emitted)
        return [*state, *(scalar(0, x.dtype, (0, *x.shape)) for x in samples)]


def _each(terms: Sequence[Term], axes: Ints, directions: Ints) -> list[tuple[Term, int, int]]:
    zeros = (0,) * len(terms)
    return list(zip(terms, axes or zeros, directions or zeros, strict=True))


def _row(x: Term, index: int) -> Term:
    """With no rows, one that shows only its type."""
    return scalar(0, x.dtype, x.shape[1:]) if x.shape[0] == 0 else x[index]


def _one(x: Term, name: str) -> Term:
    if x.size != 1:
        raise ShapeError(f"its {name} must be one value, but is {x.type}")
    return x.reshape(())


def _truth(x: Term) -> Truth:
    holds = _one(x, "condition")
    return bool(value_of(holds)) if holds.is_known else holds


def _tensor(value: Value) -> Term:
    if not isinstance(value, Term):
        raise DTypeError("its body gives a sequence or an optional where a tensor must be")
    return value
