"""Arrays and constants that tempt a rule to be wrong."""

from enum import Enum

import numpy as np

from tensoregg.errors import ShapeError
from tensoregg.ir import TensorType, Term, scalar
from tensoregg.ir.build import constant
from tensoregg.ir.dims import is_static, least
from tensoregg.ir.dtypes import BOOL, INT8, INT32, UINT8, is_float, is_signed
from tensoregg.rules.checker.choices import Choices
from tensoregg.rules.checker.operators import Wanted

# No tensor of a match is larger, even where an axis is long.
MAX_ELEMENTS = 20_000

_ORDINARY_NUMBERS = (2, 1, 0, -1, 3, 0.5, 4, 0.1, -2, -0.5, 1.5, -7.3)


class Data(Enum):
    """Kinds of input, the easiest to read first."""

    WHOLE = "small whole numbers"
    ORDINARY = "ordinary numbers"
    MID_RANGE = "tens and hundreds"
    NANS = "NaNs and zeros of both signs"
    INFINITIES = "infinities"
    OFFSET = "numbers that are large and nearly equal"
    HUGE = "numbers whose squares overflow"
    TINY = "numbers whose squares underflow"
    LIMITS = "the limits of the dtype"


def array(wanted: Wanted, data: Data, rng: np.random.Generator) -> np.ndarray:
    dtype, shape = wanted.type.dtype, wanted.type.shape
    if wanted.indexes is not None:
        end = min(wanted.indexes, np.iinfo(dtype).max)
        return rng.integers(-end if is_signed(dtype) else 0, max(end, 1), shape).astype(dtype)
    if dtype == BOOL:
        return np.asarray(rng.random(shape) < (0.95 if data is Data.MID_RANGE else 0.5))
    values = (
        _floats(dtype, shape, data, rng) if is_float(dtype) else _integers(dtype, shape, data, rng)
    )
    return np.asarray(values).astype(dtype)


def random_scalar(tensor: TensorType, choices: Choices) -> Term:
    dtype = tensor.dtype
    if dtype == BOOL:
        return scalar(choices.one_in(2), dtype, tensor.shape)
    if choices.one_in(4):
        return scalar(choices.pick(_special_numbers(dtype)), dtype, tensor.shape)
    number = np.array(choices.pick(_ORDINARY_NUMBERS))
    number = number if is_float(dtype) else number.astype(np.int64)
    return scalar(number.astype(dtype).flat[0], dtype, tensor.shape)


def random_constant(wanted: Wanted, choices: Choices) -> Term:
    """A constant as programs hold them: one number, of rank one, repeated, quantized, with a
    structure, or dense."""
    if not is_static((*wanted.type.shape, wanted.indexes)):
        shape = tuple(n if is_static([n]) else 1 for n in wanted.type.shape)
        indexes = None if wanted.indexes is None else max(least(wanted.indexes), 0)
        core = random_constant(Wanted(wanted.type.with_shape(shape), indexes), choices)
        return core.broadcast_to(wanted.type.shape)
    tensor, form = wanted.type, choices.below(7)
    if tensor.size > MAX_ELEMENTS:
        raise ShapeError(f"{tensor} is too large to check")
    if form == 0 and wanted.indexes is None:
        number = random_scalar(tensor, choices)
        return constant(number.op.evaluate()) if choices.one_in(2) else number
    rng = np.random.default_rng(choices.below(1000))
    data = choices.pick([Data.WHOLE, *[Data.ORDINARY] * 6, *Data])

    def along(axes: tuple[int, ...]) -> np.ndarray:
        shape = tuple(n if axis in axes else 1 for axis, n in enumerate(tensor.shape))
        return array(wanted._replace(type=tensor.with_shape(shape)), data, rng)

    if form == 1 and is_float(tensor.dtype):
        product = np.ones(tensor.shape, tensor.dtype)
        with np.errstate(all="ignore"):
            for axis in range(tensor.ndim):
                product *= along((axis,))
        return constant(product)
    if form == 4 and wanted.indexes is None and tensor.dtype.itemsize > 2:
        return _quantized(tensor, choices, rng)
    if form == 6 and wanted.indexes is None and tensor.ndim > 1:
        return constant(_structured(array(wanted, data, rng), choices, rng))
    if form in (2, 3):
        axes = choices.subset(tensor.ndim) if form == 2 else (choices.below(tensor.ndim + 1),)
        return constant(along(axes)).broadcast_to(tensor.shape)
    return constant(along(tuple(range(tensor.ndim))))


def _structured(dense: np.ndarray, choices: Choices, rng: np.random.Generator) -> np.ndarray:
    """Matrices that are diagonal, triangular, banded, in blocks, one-hot or symmetric."""
    rows, columns = dense.shape[-2:]
    i, j = np.ogrid[:rows, :columns]
    order = rng.permutation(max(rows, columns))[:rows, None]
    masks = i == j, i == j, i >= j, i <= j, abs(i - j) < 2, i // 2 == j // 2, j == order
    if rows == columns and choices.one_in(len(masks)):
        return np.where(i >= j, dense, dense.swapaxes(-1, -2))
    held = dense if choices.one_in(2) else np.ones_like(dense)
    return np.where(choices.pick(masks), held, np.zeros_like(dense))


def _quantized(tensor: TensorType, choices: Choices, rng: np.random.Generator) -> Term:
    """(bytes - zero point) · scale, each of which is one number, a row or a column."""
    codes = array(
        Wanted(tensor.with_dtype(choices.pick((INT8, UINT8)))), choices.pick(list(Data)), rng
    )
    axis = choices.pick((None, 0, tensor.ndim - 1))
    shape = [n if i == axis else 1 for i, n in enumerate(tensor.shape)]
    whole = constant(codes).astype(INT32)
    if choices.one_in(2):
        whole -= constant(rng.integers(0, choices.pick((1, 3, 129)), shape), INT32)
    scale = constant(rng.uniform(0.01, 2, shape), tensor.dtype)
    return (
        whole.astype(tensor.dtype) * scale if is_float(tensor.dtype) else whole.astype(tensor.dtype)
    )


def _special_numbers(dtype: np.dtype) -> list[np.generic]:
    if not is_float(dtype):
        info = np.iinfo(dtype)
        return [dtype.type(n) for n in (info.max, info.min, info.max // 2 + 1, 8)]
    limits = np.finfo(dtype)
    extremes = (limits.max, limits.max**0.6, -(limits.tiny**0.6), limits.smallest_subnormal)
    return [dtype.type(x) for x in (-0.0, np.inf, -np.inf, np.nan, -_offset(dtype), *extremes)]


def _offset(dtype: np.dtype) -> float:
    return round(float(np.finfo(dtype).eps) ** -0.6)


def _floats(
    dtype: np.dtype, shape: tuple[int, ...], data: Data, rng: np.random.Generator
) -> np.ndarray:
    limits, normal = np.finfo(dtype), rng.standard_normal(shape)
    match data:
        case Data.WHOLE:
            return rng.integers(-4, 10, shape)
        case Data.MID_RANGE:
            return normal * 10 ** rng.uniform(0.5, 2.3)
        case Data.NANS:
            return _sprinkled(normal, [np.nan, np.nan, 0.0, -0.0], rng)
        case Data.INFINITIES:
            return _sprinkled(normal, [np.inf, -np.inf, 0.0, -0.0], rng)
        case Data.OFFSET:
            return normal + _offset(dtype)
        case Data.HUGE:
            return normal * float(limits.max) ** 0.6
        case Data.TINY:
            return normal * float(limits.tiny) ** 0.6
        case Data.LIMITS:
            return rng.choice(
                [limits.max, limits.min, limits.tiny, limits.smallest_subnormal], shape
            )
    return normal


def _integers(
    dtype: np.dtype, shape: tuple[int, ...], data: Data, rng: np.random.Generator
) -> np.ndarray:
    info = np.iinfo(dtype)
    match data:
        case Data.MID_RANGE:
            end = 1 << int(rng.integers(4, info.bits - 1))
            return rng.integers(max(info.min, -end // 2), end, shape, dtype)
        case Data.HUGE | Data.OFFSET:
            return rng.integers(info.min, info.max, shape, dtype, endpoint=True)
        case Data.LIMITS | Data.INFINITIES:
            return rng.choice(
                np.array([info.min, info.max, info.max - 1, max(info.min, -1), 0, 1], dtype), shape
            )
    return rng.integers(max(info.min, -4), 10, shape)


def _sprinkled(values: np.ndarray, specials: list[float], rng: np.random.Generator) -> np.ndarray:
    """About two specials in each array: more would leave nothing but NaN in a sum."""
    chosen = rng.random(np.shape(values)) < 2 / (np.size(values) + 2)
    return np.where(chosen, rng.choice(specials, np.shape(values)), values)
