"""An extremum or an order is found without the functions that keep it."""

import math
from itertools import pairwise

import numpy as np

from tensoregg.rules.conditions import is_float, unrepeated
from tensoregg.rules.dsl import *

# The sign of a value is told from so many of the terms that it is made of.
MAX_TERMS = 128

_RISING = frozenset({Fn.EXP, Fn.EXP2, Fn.EXPM1, Fn.TANH, Fn.ERF, Fn.SINH, Fn.ASINH, Fn.ATAN})
_RISING_IF_POSITIVE = frozenset({Fn.SQRT, Fn.LOG, Fn.LOG2, Fn.LOG10, Fn.LOG1P})


def _softmax(x: Tensor) -> Tensor:
    e = exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


@rule(
    numerics="finite",
    phase="plan",
    examples=[
        Example("mn", lambda x: apply(ops.ArgReduce(Fn.MAX, 1), _softmax(x))),
        Example("mn", lambda x: apply(ops.ArgReduce(Fn.MIN, 0), 1 / (1 + exp(x * -0.5)))),
    ],
)
def find_extreme_before_monotone(op: ops.ArgReduce, x: Tensor) -> Rewrite:
    """argmax(f(x)) = argmax(x) for a rising f, such as softmax, if its rounding makes no tie."""

    def of_keys() -> Tensor:
        (*_, keys), falls = _chain(x, (op.axis,))
        return apply(ops.ArgReduce(_extremum(op.fn, falls), op.axis), keys)

    return apply(op, x), of_keys


@rule(
    numerics="finite",
    phase="plan",
    examples=[Example("mn", lambda x: apply(ops.Sort(1, positions=True), -log(_softmax(x))))],
)
def sort_before_monotone(op: ops.Sort, x: Tensor) -> Rewrite:
    """argsort(f(x)) = argsort(x), in the same way."""

    def of_keys() -> Tensor:
        require(op.positions, "the values are wanted")
        (*_, keys), falls = _chain(x, (op.axis,))
        return apply(op, -keys if falls else keys)

    return apply(op, x), of_keys


@rule(
    numerics="rounding",
    phase="plan",
    examples=[
        Example("mn", lambda x: exp(x).max(0)),
        Example("m4", lambda x: apply(Fn.TANH, x).reshape((x.shape[0], 2, 2)).mT.min(1)),
        Example("5n", lambda x: apply(ops.Windows((0,), (3,), (2,), (1,)), exp(x)).max(2)),
    ],
)
def pull_monotone_from_extremum(fn: Fn, x: Tensor, axes: Axes) -> Rewrite:
    """max(f(x)) = f(max(x)) for a rising f, such as exp or tanh, and so for min and for pooling."""

    def afterwards() -> Tensor:
        views, y = [], x
        while isinstance(y.op, ops.Reshape | ops.Transpose | ops.Windows):
            views.append(y.op)
            y = y.args[0]
        require(fn in (Fn.MAX, Fn.MIN) and applies(y, *_RISING), "it is of no rising function")
        require(math.prod(picked(x.shape, axes)) > 0, "it may be of nothing")
        keys = y.args[0]
        for view in reversed(views):
            keys = apply(view, keys)
        return apply(y.op, keys.reduce(fn, axes))

    return x.reduce(fn, axes), afterwards


@rule(
    numerics="finite",
    phase="plan",
    examples=[
        Example("mn", lambda x: _softmax(x / 64).max(1)),
        Example("mn", lambda x: (1 / (1 + exp(x / -64))).min()),
    ],
)
def reduce_before_monotone(fn: Fn, x: Tensor, axes: Axes) -> Rewrite:
    """The same for a chain of them, such as a sigmoid or a softmax, which may also fall."""

    def afterwards() -> Tensor:
        require(fn in (Fn.MAX, Fn.MIN), "it is no extremum")
        require(math.prod(picked(x.shape, axes)) > 0, "it may be of nothing")
        chain, falls = _chain(x, axes)
        y = chain[-1].reduce(_extremum(fn, falls), axes, keepdims=True)
        for step, operand in reversed(list(pairwise(chain))):
            operands = (y if arg is operand else unrepeated(arg) for arg in step.args)
            y = apply(step.op, *(arg.broadcast_to(y.shape) for arg in operands))
        return y.reshape(without(x.shape, axes))

    return x.reduce(fn, axes), afterwards


def _extremum(fn: Fn, falls: bool) -> Fn:
    return Fn.MIN if falls == (fn is Fn.MAX) else Fn.MAX


def _chain(x: Tensor, axes: Axes) -> tuple[list[Tensor], bool]:
    """The steps down to what `x` is a monotone function of along `axes`, and whether it falls."""
    chain, falls = [x], False
    while is_float(chain[-1]) and (step := _monotone_step(chain[-1], axes)):
        chain.append(step[0])
        falls ^= step[1]
    require(not all(applies(y, Fn.NEG) for y in chain[:-1]), "it is no monotone function")
    return chain, falls


def _monotone_step(y: Tensor, axes: Axes) -> tuple[Tensor, bool] | None:
    if not isinstance(y.op, ops.Map):
        return None
    fn, cores = y.op.fn, map(unrepeated, y.args)
    varying = [i for i, x in enumerate(cores) if set(picked(x.shape, axes)) != {1}]
    if len(varying) != 1:
        return None
    x, other, is_second = y.args[varying[0]], y.args[-1 - varying[0]], varying[0] == 1
    match fn:
        case Fn.NEG | Fn.ADD | Fn.SUB:
            return x, fn is Fn.NEG or (fn is Fn.SUB and is_second)
        case Fn.MUL | Fn.DIV if sign := _sign(other):
            is_divisor = fn is Fn.DIV and is_second
            return None if is_divisor and not _sign(x) else (x, (sign < 0) != is_divisor)
    return (x, False) if fn in _RISING | _RISING_IF_POSITIVE else None


def _sign(x: Tensor) -> int:
    """That of every element, if they have one and are not zero, underflow aside."""
    if x.is_constant:
        number = as_scalar(x)
        return 0 if number is None else int(np.sign(np.nan_to_num(number_of(number))))
    pending = [x]
    for term in pending:
        match term.op:
            case ops.Map(Fn.EXP | Fn.EXP2):
                pass
            case ops.Map(Fn.ADD | Fn.MUL | Fn.DIV | Fn.SQRT) if len(pending) < MAX_TERMS:
                pending += term.args
            case ops.Reduce(Fn.ADD) | ops.Reshape() | ops.Broadcast():
                pending += term.args
            case _ if not term.is_constant or _sign(term) <= 0:
                return 0
    return 1
