"""Activation functions."""

from collections.abc import Callable
from functools import partial
from typing import Literal

from tensoregg.errors import UnsupportedError
from tensoregg.frontend import layers
from tensoregg.frontend.onnx.operators.shapes import flatten
from tensoregg.frontend.onnx.table import Context, operator
from tensoregg.frontend.positions import coordinates, with_axis
from tensoregg.ir import Fn, Term, apply, build, scalar
from tensoregg.ir.dtypes import FLOAT64, is_float

operator("Relu")(layers.relu)
operator("Sigmoid")(layers.sigmoid)
operator("Softplus")(layers.softplus)


@operator("LeakyRelu")
def leaky_relu(x: Term, *, alpha: float) -> Term:
    return build.where(x < 0, x * alpha, x)


@operator("PRelu")
def parametric_relu(x: Term, slope: Term) -> Term:
    return build.where(x < 0, x * slope.broadcast_to(x.shape), x)


@operator("ThresholdedRelu")
def thresholded_relu(x: Term, *, alpha: float) -> Term:
    return build.where(x > alpha, x, 0)


@operator("Elu")
def elu(x: Term, *, alpha: float) -> Term:
    return build.where(x < 0, apply(Fn.EXPM1, x) * alpha, x)


@operator("Celu")
def continuous_elu(x: Term, *, alpha: float) -> Term:
    """The standard's function, an Elu of x / alpha, is this only for a positive alpha."""
    wide = layers.widened(x)
    return build.where(x < 0, (apply(Fn.EXPM1, wide / alpha) * alpha).astype(x.dtype), x)


@operator("Shrink")
def shrink(x: Term, *, bias: float, lambd: float) -> Term:
    """In floats, since the standard's function would round and wrap the attributes of integers."""
    real = x if is_float(x.dtype) else x.astype(FLOAT64)
    rest = build.where(real > lambd, real - bias, 0)
    return build.where(real < -lambd, real + bias, rest).astype(x.dtype)


@operator("Selu")
def selu(x: Term, *, alpha: float, gamma: float) -> Term:
    return elu(x, alpha=alpha) * gamma


@operator("HardSigmoid")
def hard_sigmoid(x: Term, *, alpha: float, beta: float) -> Term:
    return layers.clip(x * alpha + beta, 0, 1)


@operator("Softsign")
def softsign(x: Term) -> Term:
    return x / (apply(Fn.ABS, x) + 1)


@operator("Gelu")
def gelu(x: Term, *, approximate: Literal["none", "tanh"]) -> Term:
    return layers.gelu(x, approximate=approximate == "tanh")


@operator("Dropout", note="Not in training mode, unless the ratio is zero.")
def dropout(
    x: Term, ratio: Term | None = None, training: bool = False, *, seed: int = 0, node: Context
) -> list[Term]:
    if training and (ratio is None or node.known(ratio) != 0):
        raise UnsupportedError("in training mode it is random. Export the model for inference.")
    return [x, scalar(True, bool if node.opset >= 10 else x.dtype, x.shape)]


def _hardmax(x: Term, axis: int) -> Term:
    if x.size == 0:
        return x
    first = with_axis(build.arg_reduce(Fn.MAX, x, axis), axis)
    return apply(Fn.EQ, coordinates(x.shape)[axis], first).astype(x.dtype)


def _along_axis(layer: Callable[[Term, int], Term], x: Term, *, axis: int) -> Term:
    return layer(x, axis)


def _from_axis_on(layer: Callable[[Term, int], Term], x: Term, *, axis: int) -> Term:
    """Before opset 13, all the axes from `axis` on count as one."""
    if x.axis(axis) == x.ndim - 1:
        return layer(x, axis)
    return layer(flatten(x, axis=axis), 1).reshape(x.shape)


_NORMALISERS: dict[str, Callable[[Term, int], Term]] = {
    "Softmax": layers.softmax,
    "LogSoftmax": layers.log_softmax,
    "Hardmax": _hardmax,
}
for _name, _layer in _NORMALISERS.items():
    operator(_name)(partial(_from_axis_on, _layer))
    operator(_name, since=13)(partial(_along_axis, _layer))
