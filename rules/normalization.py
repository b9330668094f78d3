"""The divisions of softmax and of norms, done once for a row and not once for an element."""

from tensoregg.rules.conditions import out_of_sum
from tensoregg.rules.dsl import *


def _softmax(x: Tensor, axes: Axes) -> tuple[Tensor, Tensor]:
    e = exp(x - x.max(axes, keepdims=True))
    return e, e.sum(axes, keepdims=True)


@rule(numerics="rounding", trades_infinities=True, phase="explore")
def softmax_divides_after_matmul(x: Tensor, axes: Axes, v: Tensor) -> Rewrite:
    """(e / sum(e)) @ v = (e @ v) / sum(e). The weights e are at most one, so nothing overflows."""
    e, total = _softmax(x, axes)

    def afterwards() -> Tensor:
        require(axes == (x.ndim - 1,), "the softmax is not along the rows")
        return (e @ v) * out_of_sum(1 / total, x.shape[-1], (e @ v).shape)

    return (e / total) @ v, afterwards


@rule(numerics="rounding", phase="explore")
def softmax_by_reciprocal(x: Tensor, axes: Axes) -> Rewrite:
    """e / sum(e) = e · (1 / sum(e)). The sum is at least one, so its reciprocal is safe."""
    e, total = _softmax(x, axes)
    return e / total, e * (1 / total)


@rule(numerics="rounding")
def divide_by_root(x: Tensor, y: Tensor, shape: Shape) -> Rewrite:
    """x / √y = x · (1 / √y), for a repeated y. A root is far from overflow, either way up."""
    return x / sqrt(y).broadcast_to(shape), x * (1 / sqrt(y)).broadcast_to(shape)


@rule(numerics="finite")
def divide_by_repeated(x: Tensor, y: Tensor, shape: Shape) -> Rewrite:
    """x / y = x · (1 / y), for a repeated y, assuming that 1 / y is a normal number."""
    return x / y.broadcast_to(shape), x * (1 / y).broadcast_to(shape)
