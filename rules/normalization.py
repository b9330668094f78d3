"""The divisions of softmax and of norms, done once for a row and not once for an element."""

from tensoregg.rules.conditions import out_of_sum
from tensoregg.rules.dsl import *

# A root that is shifted or scaled by no less than this stays far from the limits of a float32.
MIN_EPSILON = 2.0**-42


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


@rule(
    numerics="rounding",
    phase="plan",
    examples=[
        Example("mn", lambda x: x / (sqrt((x * x).sum(1, keepdims=True) / 4) + 1e-5)),
        Example("mn", lambda x: x / maximum(sqrt((x * x).sum(0)), 1e-6)),
        Example("mn m", lambda x, v: x / (sqrt(v)[:, None] * 0.25)),
    ],
)
def divide_by_norm(x: Tensor, y: Tensor, shape: Shape) -> Rewrite:
    """The same for a root that is scaled, or kept from zero: x / (std + ε), x / max(‖x‖, ε)."""

    def product() -> Tensor:
        root = y
        while isinstance(root.op, ops.Reshape) or applies(root, Fn.ABS, Fn.ADD, Fn.MAX, Fn.MUL):
            root, *others = sorted(root.args, key=lambda arg: arg.is_constant)
            numbers = [as_scalar(c) if c.is_constant else None for c in others]
            is_mild = all(s and MIN_EPSILON <= number_of(s) <= 1 / MIN_EPSILON for s in numbers)
            require(is_mild, "the divisor is no root with a positive constant")
        require(applies(root, Fn.SQRT), "the divisor is no root")
        return x * (1 / y).broadcast_to(shape)

    return x / y.broadcast_to(shape), product


@rule(numerics="finite")
def divide_by_repeated(x: Tensor, y: Tensor, shape: Shape) -> Rewrite:
    """x / y = x · (1 / y), for a repeated y, assuming that 1 / y is a normal number."""
    return x / y.broadcast_to(shape), x * (1 / y).broadcast_to(shape)
