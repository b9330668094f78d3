"""Preprocessing and linear models of ai.onnx.ml. Text has become numbers by now: see `text.py`."""

import math
from typing import Literal

import numpy as np

from tensoregg.errors import ModelError, ShapeError
from tensoregg.frontend import layers
from tensoregg.frontend.onnx.operators.reductions import norm
from tensoregg.frontend.onnx.table import Context, Flag, Floats, Ints, operator
from tensoregg.frontend.positions import rows, stacked
from tensoregg.ir import Fn, Term, apply, build, scalar
from tensoregg.ir.dtypes import FLOAT32, FLOAT64, INT64, is_float

Transform = Literal["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]

# With no more keys than this, comparing with each is quicker than a search.
_FEW_KEYS = 8
# SOFTMAX_ZERO leaves out the scores that are this near to zero.
_NEAR_ZERO = 1e-7
# The constant of Winitzki's approximation of erf's inverse, which ONNX Runtime's PROBIT uses.
_WINITZKI = 0.147


def samples(x: Term) -> Term:
    """As floats, one sample a row."""
    if x.ndim not in (1, 2):
        raise ShapeError(f"it needs a sample, or one sample a row, but got {x.type}")
    return (x if x.ndim == 2 else x[None]).astype(FLOAT64 if x.dtype == FLOAT64 else FLOAT32)


def matrix(values: Floats, count: int, like: Term) -> Term:
    """`count` rows, each as wide as a sample of `like`. ONNX Runtime ignores any more values."""
    if count < 1 or count * (width := int(like.shape[1])) > len(values):
        raise ShapeError(f"{len(values)} numbers are not {count} rows as wide as {like.type}")
    return build.constant(np.reshape(values[: count * width], (count, width)), like.dtype)


def transformed(scores: Term, transform: Transform) -> Term:
    match transform:
        case "SOFTMAX":
            return layers.softmax(scores)
        case "LOGISTIC":
            return layers.sigmoid(scores)
        case "SOFTMAX_ZERO":
            powers = apply(Fn.EXP, scores - scores.max(-1, keepdims=True))
            powers = build.where(apply(Fn.ABS, scores) > _NEAR_ZERO, powers, 0)
            return powers / powers.sum(-1, keepdims=True)
        case "PROBIT":
            x = scores * 2 - 1
            log = apply(Fn.LOG, (1 - x) * (1 + x))
            shift = log * 0.5 + 2 / (math.pi * _WINITZKI)
            root = apply(Fn.SQRT, apply(Fn.SQRT, shift * shift - log / _WINITZKI) - shift)
            return apply(Fn.COPYSIGN, root, x) * math.sqrt(2)
    return scores


def labelled(classes: Term, labels: Ints, count: int) -> Term:
    if len(labels) != count:
        raise ModelError(f"it has {len(labels)} labels for {count} classes")
    return build.gather(build.constant(labels, INT64), classes.astype(INT64))


@operator("ai.onnx.ml.LinearRegressor")
def linear_regressor(
    x: Term,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    targets: int,
    post_transform: Transform,
) -> Term:
    y = _affine(samples(x), coefficients, intercepts, targets)
    return transformed(y, post_transform).astype(FLOAT32)


@operator("ai.onnx.ml.LinearClassifier")
def linear_classifier(
    x: Term,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    classlabels_ints: Ints = (),
    multi_class: Flag,  # the transform says the same
    post_transform: Transform,
) -> list[Term]:
    count = len(intercepts) or len(classlabels_ints)
    scores = _affine(samples(x), coefficients, intercepts, count).astype(FLOAT32)
    if count > 1:
        best = labelled(build.arg_reduce(Fn.MAX, scores, 1), classlabels_ints, count)
        return [best, transformed(scores, post_transform)]
    best = labelled(scores[:, 0] > 0, classlabels_ints if len(classlabels_ints) == 2 else (0, 1), 2)
    if len(classlabels_ints) != 2:
        return [best, transformed(scores, post_transform)]
    second = transformed(scores, post_transform)[:, 0]
    return [best, stacked([1 - second, second], 1)]


def _affine(x: Term, coefficients: Floats, intercepts: Floats, count: int) -> Term:
    y = x @ matrix(coefficients, count, x).mT
    return y + build.constant(intercepts, y.dtype).broadcast_to(y.shape) if intercepts else y


@operator("ai.onnx.ml.Scaler")
def scaler(x: Term, *, offset: Floats = (0.0,), scale: Floats = (1.0,)) -> Term:
    real = x.astype(FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
    return ((real - _per_feature(offset, real)) * _per_feature(scale, real)).astype(FLOAT32)


def _per_feature(values: Floats | Ints, x: Term) -> Term:
    return build.constant(values, x.dtype).broadcast_to(x.shape)


@operator("ai.onnx.ml.Normalizer")
def normalizer(x: Term, *, norm: Literal["MAX", "L1", "L2"]) -> Term:
    real = x.astype(FLOAT32)
    size = real.max(-1, keepdims=True) if norm == "MAX" else _norm(real, 1 + (norm == "L2"))
    return build.where(apply(Fn.EQ, size, 0), real, real / size)


def _norm(x: Term, order: int) -> Term:
    return norm(x, (x.axis(-1),), order)


@operator("ai.onnx.ml.Binarizer")
def binarizer(x: Term, *, threshold: float) -> Term:
    return ((x if is_float(x.dtype) else x.astype(FLOAT64)) > threshold).astype(x.dtype)


@operator("ai.onnx.ml.Imputer")
def imputer(
    x: Term,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float,
    replaced_value_int64: int,
) -> Term:
    values = imputed_value_floats if is_float(x.dtype) else imputed_value_int64s
    if not values:
        raise ModelError(f"it has no values to impute in {x.type}")
    missing = replaced_value_float if is_float(x.dtype) else replaced_value_int64
    return build.where(_matches(x, missing), _per_feature(values, x), x)


def _matches(x: Term, value: float) -> Term:
    return apply(Fn.NE, x, x) if math.isnan(value) else apply(Fn.EQ, x, value)


@operator("ai.onnx.ml.ArrayFeatureExtractor")
def feature_extractor(x: Term, indices: Term) -> Term:
    return build.gather(x[None] if x.ndim == 1 else x, rows(indices, indices.ndim), -1)


@operator("ai.onnx.ml.FeatureVectorizer")
def feature_vectorizer(*parts: Term, inputdimensions: Ints) -> Term:
    columns = []
    for part, width in zip(parts, inputdimensions, strict=True):
        flat = (
            part[None]
            if part.ndim == 1
            else part.reshape((part.shape[0], math.prod(part.shape[1:])))
        )
        columns.append(layers.pad_or_crop(flat.astype(FLOAT32), (0, 0), (0, width - flat.shape[1])))
    return build.concatenate(columns, 1)


@operator("ai.onnx.ml.OneHotEncoder")
def one_hot_encoder(x: Term, *, cats_int64s: Ints, zeros: Flag, node: Context) -> Term:
    is_hot = apply(Fn.EQ, x.astype(INT64)[..., None], build.constant(cats_int64s, INT64))
    if not zeros and not node.presumes(is_hot.reduce(Fn.OR, -1).reduce(Fn.AND)):
        raise ShapeError("a value is none of its categories, and it has zeros=0")
    return is_hot.astype(FLOAT32)


@operator("ai.onnx.ml.LabelEncoder")
def label_encoder(
    x: Term,
    *,
    keys_int64s: Ints = (),
    keys_floats: Floats = (),
    keys_tensor: Term | None = None,
    values_int64s: Ints = (),
    values_floats: Floats = (),
    values_tensor: Term | None = None,
    default_int64: int = -1,
    default_float: float = -0.0,
    default_string: str = "",  # the schema's default: text that is in use has become default_int64
    default_tensor: Term | None = None,
    node: Context,
) -> Term:
    listed = keys_int64s or keys_floats
    keys = np.asarray(listed if keys_tensor is None else node.known(keys_tensor)).astype(x.dtype)
    if values_tensor is None:
        values = (
            np.array(values_floats, FLOAT32) if values_floats else np.array(values_int64s, INT64)
        )
    else:
        values = node.known(values_tensor)
    if keys.shape != values.shape or keys.ndim != 1:
        raise ModelError(f"it has {keys.size} keys, but {values.size} values")
    default = default_float if is_float(values.dtype) else default_int64
    y = scalar(default, values.dtype) if default_tensor is None else default_tensor.reshape(())
    compared = np.isnan(keys) | (len(keys) <= _FEW_KEYS)
    if not compared.all():
        y = _searched(x, keys[~compared], values[~compared], y)
    for key, value in zip(keys[compared][::-1], values[compared][::-1], strict=True):
        y = build.where(_matches(x, key), value, y)
    return y.broadcast_to(x.shape)


def _searched(x: Term, keys: np.ndarray, values: np.ndarray, default: Term) -> Term:
    """A binary search, for the last key that is not above each element."""
    ordered, firsts = np.unique(keys, return_index=True)
    table, place = build.constant(ordered), scalar(0, INT64, x.shape)
    for bit in reversed(range((len(ordered) - 1).bit_length())):
        trial = build.minimum(place + 2**bit, len(ordered) - 1)
        place = build.where(build.gather(table, trial) <= x, trial, place)
    is_found = apply(Fn.EQ, build.gather(table, place), x)
    return build.where(is_found, build.gather(build.constant(values[firsts]), place), default)


@operator("ai.onnx.ml.ZipMap", note="Only as an output.")
def zip_map(
    x: Term, *, classlabels_int64s: Ints = (), classlabels_strings: tuple[str, ...] = ()
) -> Term:
    """The caller gets maps: see `coding.py`."""
    if (count := len(classlabels_int64s or classlabels_strings)) != x.shape[-1] or x.ndim > 2:
        raise ShapeError(f"{x.type} does not have a column for each of {count} labels")
    return x
