"""RNN, GRU and LSTM, as loops. The inputs of all steps are multiplied by their weights at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, TypedDict, Unpack

from tensoregg.errors import ModelError, ShapeError, UnsupportedError
from tensoregg.frontend import layers
from tensoregg.frontend.onnx.operators import activations as functions
from tensoregg.frontend.onnx.operators.qlinear import dynamic_matmul
from tensoregg.frontend.onnx.table import Flag, Floats, operator
from tensoregg.frontend.positions import sliced, stacked
from tensoregg.ir import Fn, Shape, Term, apply, build, scalar
from tensoregg.ir.dtypes import INT64
from tensoregg.ir.scopes import Scope

_Activation = Callable[[Term], Term]
_Direction = Literal["forward", "reverse", "bidirectional"]

# Each activation, with the default of each parameter that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Term], dict[str, float]]] = {
    "relu": (layers.relu, {}),
    "tanh": (partial(apply, Fn.TANH), {}),
    "sigmoid": (layers.sigmoid, {}),
    "softsign": (functions.softsign, {}),
    "softplus": (layers.softplus, {}),
    "elu": (functions.elu, {"alpha": 1.0}),
    "leakyrelu": (functions.leaky_relu, {"alpha": 0.01}),
    "thresholdedrelu": (functions.thresholded_relu, {"alpha": 1.0}),
    "hardsigmoid": (functions.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "affine": (lambda x, alpha, beta: x * alpha + beta, {"alpha": 1.0, "beta": 0.0}),
    "scaledtanh": (
        lambda x, alpha, beta: apply(Fn.TANH, x * beta) * alpha,
        {"alpha": 1, "beta": 1},
    ),
}


@dataclass(frozen=True)
class Matrices:
    """A layer's weights for its input or its state, and how a product with them is made."""

    values: Term
    """[directions, gates * hidden, features]"""

    def times(self, x: Term, direction: int, columns: slice = slice(None)) -> Term:
        return x @ self.values[direction, columns].mT


@dataclass(frozen=True)
class _Cell:
    """One direction of a layer."""

    weights: Matrices
    direction: int
    bias: Term
    peepholes: Term | None
    activations: Sequence[_Activation]
    clip: float | None

    def gate(self, activation: int, x: Term) -> Term:
        x = x if self.clip is None else layers.clip(x, -self.clip, self.clip)
        return self.activations[activation](x)

    def recalled(self, h: Term, columns: slice = slice(None)) -> Term:
        return self.weights.times(h, self.direction, columns) + self.bias[columns]

    def parts(self, x: Term) -> list[Term]:
        hidden = self.weights.values.shape[-1]
        return [x[..., start : start + hidden] for start in range(0, x.shape[-1], hidden)]


def _rnn_step(cell: _Cell, x: Term, h: Term) -> list[Term]:
    return [cell.gate(0, x + cell.recalled(h))]


def _gru_step(cell: _Cell, x: Term, h: Term, *, linear_before_reset: Flag) -> list[Term]:
    (xz, xr, xn), gated = cell.parts(x), slice(None if linear_before_reset else 2 * h.shape[-1])
    hz, hr, *hn = cell.parts(cell.recalled(h, gated))
    update, reset = cell.gate(0, xz + hz), cell.gate(0, xr + hr)
    if linear_before_reset:
        recalled = reset * hn[0]
    else:
        recalled = cell.recalled(reset * h, slice(gated.stop, None))
    return [(1 - update) * cell.gate(1, xn + recalled) + update * h]


def _lstm_step(cell: _Cell, x: Term, h: Term, c: Term, *, input_forget: Flag) -> list[Term]:
    def peeping(gate: int, memory: Term) -> Term:
        if cell.peepholes is None:
            return cell.gate(0, sums[gate])
        return cell.gate(0, sums[gate] + cell.parts(cell.peepholes)[gate] * memory)

    sums = cell.parts(x + cell.recalled(h))  # input, output, forget, candidate
    admitted = peeping(0, c)
    c = (1 - admitted if input_forget else peeping(2, c)) * c + admitted * cell.gate(1, sums[3])
    return [peeping(1, c) * cell.activations[2](c), c]


def _plain(w: Term, r: Term) -> tuple[Matrices, Matrices]:
    return Matrices(w), Matrices(r)


@dataclass(frozen=True)
class _Kind:
    step: Callable[..., list[Term]]
    """The next states, from a cell, the weighted input and the states."""
    gates: int
    states: int
    activations: tuple[str, ...]
    matrices: Callable[[Term, Term], tuple[Matrices, Matrices]] = _plain
    """Of the weights for the input and for the state."""


def _layer(
    kind: _Kind,
    x: Term,
    w: Term,
    r: Term,
    b: Term | None = None,
    lengths: Term | None = None,
    h: Term | None = None,
    c: Term | None = None,
    peepholes: Term | None = None,
    *,
    direction: _Direction,
    hidden_size: int | None = None,
    layout: Flag = 0,
    clip: float | None = None,
    activations: tuple[str, ...] = (),
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    linear_before_reset: Flag | None = None,
    input_forget: Flag | None = None,
) -> list[Term]:
    """The three operators differ in `kind`, and in which of these their schemas allow."""
    if x.ndim != 3:
        raise ShapeError(f"its input needs the axes time, batch and feature, but is {x.type}")
    x, hidden = x.moveaxis(layout, 0), hidden_size or r.shape[-1]
    (_, batch, features), width = x.shape, kind.gates * hidden
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    sides = len(backwards)

    state_shape = (batch, sides, hidden) if layout else (sides, batch, hidden)
    _check_shapes(
        W=(w, (sides, width, features)),
        R=(r, (sides, width, hidden)),
        B=(b, (sides, 2 * width)),
        P=(peepholes, (sides, 3 * hidden)),
        sequence_lens=(lengths, (batch,)),
        initial_h=(h, state_shape),
        initial_c=(c, state_shape),
    )
    b = scalar(0, x.dtype, (sides, 2 * width)) if b is None else b
    initial = [scalar(0, x.dtype, state_shape) if state is None else state for state in (h, c)]

    options = {"linear_before_reset": linear_before_reset, "input_forget": input_forget}
    step = partial(kind.step, **{name: flag for name, flag in options.items() if flag is not None})
    each = len(kind.activations)
    names = activations or kind.activations * sides
    chosen = list(_activations(names, iter(activation_alpha), iter(activation_beta)))
    if len(chosen) < each * sides:
        raise ModelError(f"it needs {each * sides} activations, but has {names}")

    input_weights, state_weights = kind.matrices(w, r)
    results = []
    for i, backward in enumerate(backwards):
        peeps = None if peepholes is None else peepholes[i]
        cell = _Cell(state_weights, i, b[i, width:], peeps, chosen[i * each :], clip)
        inputs = input_weights.times(x, i) + b[i, :width]
        states = [sliced(state, layout, i) for state in initial[: kind.states]]
        results.append(_repeated(partial(step, cell), inputs, states, lengths, backward))
    sequences, *finals = zip(*results, strict=True)
    y = stacked(sequences, 1)
    return [y.moveaxis(2, 0) if layout else y, *(stacked(final, layout) for final in finals)]


def _repeated(
    step: Callable[..., list[Term]],
    inputs: Term,
    initial: list[Term],
    lengths: Term | None,
    backward: bool,
) -> list[Term]:
    """The first state after each step, and then the last states.

    Past its length a sequence keeps its states and gives zeros, so backwards it starts at its end.
    """
    steps = inputs.shape[0]
    blank = scalar(0, inputs.dtype, (steps, *initial[0].shape))
    if steps == 0:
        return [blank, *initial]
    loop = Scope().loop(steps)
    time = steps - 1 - loop.index if backward else loop.index
    sequence, *states = map(loop.carry, [blank, *initial])
    new = step(inputs[time], *states)
    output = new[0]
    if lengths is not None:
        active = (lengths.astype(INT64) > build.size(time))[:, None]
        output = build.where(active, output, 0)
        new = [build.where(active, *pair) for pair in zip(new, states, strict=True)]
    sequence, *states = loop.close([build.with_row(sequence, time, output), *new], known=[inputs])
    if lengths is not None:  # as in ONNX Runtime, an empty sequence ends in zeros
        states = [build.where((lengths > 0)[:, None], state, 0) for state in states]
    return [sequence, *states]


def _check_shapes(**inputs: tuple[Term | None, Shape]) -> None:
    for name, (term, shape) in inputs.items():
        if term is not None and term.shape != shape:
            raise ShapeError(f"`{name}` is {term.type}, but must have the shape {shape}")


def _activations(
    names: Sequence[str], alphas: Iterator[float], betas: Iterator[float]
) -> Iterator[_Activation]:
    """Each activation that has parameters takes the next that are left."""
    left = {"alpha": alphas, "beta": betas}
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise UnsupportedError(f"the activation {name!r} is not supported")
        function, defaults = _ACTIVATIONS[name.lower()]
        yield partial(function, **{key: next(left[key], value) for key, value in defaults.items()})


_KINDS = {
    "RNN": _Kind(_rnn_step, gates=1, states=1, activations=("Tanh",)),
    "GRU": _Kind(_gru_step, gates=3, states=1, activations=("Sigmoid", "Tanh")),
    "LSTM": _Kind(_lstm_step, gates=4, states=2, activations=("Sigmoid", "Tanh", "Tanh")),
}
for _name, _kind in _KINDS.items():
    operator(_name)(partial(_layer, _kind))


@dataclass(frozen=True)
class _Quantized(Matrices):
    """Bytes. What they multiply is quantized too, in each direction and at each step apart."""

    scales: Term
    zeros: Term

    def times(self, x: Term, direction: int, columns: slice = slice(None)) -> Term:
        parts = self.values[direction].mT, self.scales[direction], self.zeros[direction]
        return dynamic_matmul(x, *parts)


class _LstmSettings(TypedDict, total=False):
    hidden_size: int
    clip: float
    activations: tuple[str, ...]
    activation_alpha: Floats
    activation_beta: Floats


@operator("com.microsoft.DynamicQuantizeLSTM")
def quantized_lstm(
    x: Term,
    w: Term,
    r: Term,
    b: Term | None,
    lengths: Term | None,
    h: Term | None,
    c: Term | None,
    peepholes: Term | None,
    w_scales: Term,
    w_zeros: Term,
    r_scales: Term,
    r_zeros: Term,
    *,
    direction: _Direction = "forward",
    input_forget: Flag = 0,
    **settings: Unpack[_LstmSettings],
) -> list[Term]:
    def matrices(w: Term, r: Term) -> tuple[Matrices, Matrices]:
        return _Quantized(w, w_scales, w_zeros), _Quantized(r, r_scales, r_zeros)

    kind = replace(_KINDS["LSTM"], matrices=matrices)
    given = x, w.mT, r.mT, b, lengths, h, c, peepholes
    return _layer(kind, *given, direction=direction, input_forget=input_forget, **settings)
