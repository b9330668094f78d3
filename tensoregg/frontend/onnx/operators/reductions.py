"""Operators that run along whole axes."""

import math
from collections.abc import Callable
from functools import partial

from tensoregg.frontend import layers
from tensoregg.frontend.onnx.operators.arithmetic import div, in_floats
from tensoregg.frontend.onnx.table import Flag, Ints, operator
from tensoregg.frontend.positions import flipped, with_axis
from tensoregg.ir import Axes, Fn, Term, apply, build, scalar
from tensoregg.ir.elementwise import logic_on_bools
from tensoregg.ir.types import without


def _over(fn: Fn, x: Term, axes: Axes) -> Term:
    return x.reduce(fn, axes, keepdims=True) if axes else x


def _mean(x: Term, axes: Axes) -> Term:
    return div(_over(Fn.ADD, x, axes), scalar(math.prod(x.shape[axis] for axis in axes), x.dtype))


def norm(x: Term, axes: Axes, p: int) -> Term:
    """The p-norm over `axes`, which are kept with extent one."""
    return root(_over(Fn.ADD, powers(x, p), axes), p)


def powers(x: Term, p: int) -> Term:
    return x * x if p == 2 else apply(Fn.ABS, x) if p == 1 else apply(Fn.ABS, x) ** p


def root(x: Term, p: int) -> Term:
    return apply(Fn.SQRT, x) if p == 2 else x if p == 1 else x ** (1 / p)


# Each keeps the axes that it reduces.
_REDUCTIONS: dict[str, Callable[[Term, Axes], Term]] = {
    "Sum": partial(_over, Fn.ADD),
    "Prod": partial(_over, Fn.MUL),
    "Max": lambda x, axes: _over(logic_on_bools(Fn.MAX, x.dtype), x, axes),
    "Min": lambda x, axes: _over(logic_on_bools(Fn.MIN, x.dtype), x, axes),
    "Mean": _mean,
    "SumSquare": lambda x, axes: _over(Fn.ADD, x * x, axes),
    "L1": lambda x, axes: norm(x, axes, 1),
    "L2": lambda x, axes: norm(in_floats(x), axes, 2),
    "LogSum": lambda x, axes: apply(Fn.LOG, _over(Fn.ADD, in_floats(x), axes)),
    "LogSumExp": lambda x, axes: layers.log_sum_exp(in_floats(x), axes),
}


def _reduce(
    reduction: Callable[[Term, Axes], Term],
    x: Term,
    axes: Ints = (),
    *,
    keepdims: Flag,
    noop_with_empty_axes: Flag = 0,
) -> Term:
    over = x.axes(set(x.axes(axes)) if axes or noop_with_empty_axes else None)
    y = reduction(layers.widened(x), over).astype(x.dtype)
    return y if keepdims else y.reshape(without(x.shape, over))


def _arg_reduce(fn: Fn, x: Term, *, axis: int, keepdims: Flag, select_last_index: Flag = 0) -> Term:
    if select_last_index:
        y = (x.shape[x.axis(axis)] - 1) - build.arg_reduce(fn, flipped(x, axis), axis)
    else:
        y = build.arg_reduce(fn, x, axis)
    return with_axis(y, axis) if keepdims else y


def _cumulative(fn: Fn, x: Term, axis: int, *, exclusive: Flag, reverse: Flag) -> Term:
    y = build.scan(fn, layers.widened(flipped(x, axis) if reverse else x), axis).astype(x.dtype)
    if exclusive:
        step = [int(other == x.axis(axis)) for other in range(x.ndim)]
        y = layers.pad_or_crop(y, step, [-n for n in step], fn.identity(x.dtype))
    return flipped(y, axis) if reverse else y


for _name, _reduction in _REDUCTIONS.items():
    operator(f"Reduce{_name}")(partial(_reduce, _reduction))
operator("ArgMax")(partial(_arg_reduce, Fn.MAX))
operator("ArgMin")(partial(_arg_reduce, Fn.MIN))
operator("CumSum")(partial(_cumulative, Fn.ADD))
operator("CumProd")(partial(_cumulative, Fn.MUL))
