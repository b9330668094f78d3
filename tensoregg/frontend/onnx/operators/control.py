"""Branches, which are resolved, and loops, which are unrolled."""

from collections.abc import Sequence
from functools import partial
from itertools import count

from tensoregg.errors import DTypeError, ShapeError, UnsupportedError
from tensoregg.frontend.onnx.limits import STEPS
from tensoregg.frontend.onnx.table import Context, Ints, Subgraph, Value, operator
from tensoregg.frontend.positions import flipped, stacked
from tensoregg.ir import Term, build, scalar
from tensoregg.ir.dtypes import INT64


@operator("If")
def branch(condition: bool, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    return then_branch() if condition else else_branch()


@operator("Loop", note="Unrolled. The condition of each step is a setting.")
def loop(
    trips: int | None = None,
    condition: Term | None = None,
    *initial: Value,
    body: Subgraph,
    node: Context,
) -> list[Value]:
    going = build.constant(True) if condition is None else condition
    state, emitted = list(initial), []
    for step in count() if trips is None else range(trips):
        if condition is not None and not node.known(going).item():
            break
        steps = trips if trips and condition is None else step + 1
        again, *results = body(build.constant(step, INT64), going, *state, steps=steps)
        going, state = _tensor(again), results[: len(state)]
        emitted.append(results[len(state) :])
    if emitted or node.outputs == len(state):
        return [*state, *_collected(emitted)]
    return [*state, *_nothing_like(body(build.constant(0, INT64), going, *state)[1 + len(state) :])]


@operator("Scan", since=9, note="Unrolled.")
def scan(
    *inputs: Term,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> list[Value]:
    if not 0 < num_scan_inputs <= len(inputs):
        raise ShapeError(f"it cannot scan {num_scan_inputs} of its {len(inputs)} inputs")
    state: list[Value] = list(inputs[:-num_scan_inputs])
    sources = [
        flipped(x.moveaxis(axis, 0), 0) if backward else x.moveaxis(axis, 0)
        for x, axis, backward in _each(inputs[len(state) :], scan_input_axes, scan_input_directions)
    ]
    steps, emitted = sources[0].shape[0], []
    if any(source.shape[0] != steps for source in sources):
        raise ShapeError(f"it scans inputs of unequal lengths {[x.shape[0] for x in sources]}")
    for step in range(steps):
        results = body(*state, *(source[step] for source in sources), steps=steps)
        state = results[: len(state)]
        emitted.append(results[len(state) :])
    if steps:
        outputs = _collected(emitted)
    else:
        blanks = (scalar(0, source.dtype, source.shape[1:]) for source in sources)
        outputs = _nothing_like(body(*state, *blanks)[len(state) :])
    return state + [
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
) -> list[Term]:
    if lengths is not None:
        raise UnsupportedError("`sequence_lens` is not supported. Export the model at opset 9.")
    batch = inputs[0].shape[0]
    STEPS.check(batch * inputs[-1].shape[1], "steps of an unrolled loop")
    run = partial(
        scan, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
    )
    return _collected([run(*(x[item] for x in inputs)) for item in range(batch)])


def _each(terms: Sequence[Term], axes: Ints, directions: Ints) -> list[tuple[Term, int, int]]:
    zeros = (0,) * len(terms)
    return list(zip(terms, axes or zeros, directions or zeros, strict=True))


def _collected(emitted: list[list[Value]]) -> list[Term]:
    """What the steps gave for each output, along a new first axis."""
    return [stacked(list(map(_tensor, values)), 0) for values in zip(*emitted, strict=True)]


def _nothing_like(samples: list[Value]) -> list[Term]:
    return [scalar(0, x.dtype, (0, *x.shape)) for x in map(_tensor, samples)]


def _tensor(value: Value) -> Term:
    if not isinstance(value, Term):
        raise DTypeError("its body gives a sequence or an optional where a tensor must be")
    return value
