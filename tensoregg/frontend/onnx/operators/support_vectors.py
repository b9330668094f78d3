"""Support vector machines, as libsvm defines them."""

import itertools
from typing import Literal

import numpy as np

from tensoregg.errors import ModelError
from tensoregg.frontend import layers
from tensoregg.frontend.onnx.limits import TABLE
from tensoregg.frontend.onnx.operators.features import (
    Transform,
    labelled,
    matrix,
    samples,
    transformed,
)
from tensoregg.frontend.onnx.table import Context, Flag, Floats, Ints, operator
from tensoregg.frontend.positions import stacked
from tensoregg.ir import Fn, Term, apply, build, scalar
from tensoregg.ir.dtypes import FLOAT32, INT32

_Kernel = Literal["LINEAR", "POLY", "RBF", "SIGMOID"]

# libsvm's: the least probability of a pair, and when the coupling of pairs stops.
_LEAST, _MAX_SWEEPS, _TOLERANCE = 1e-7, 100, 0.005


def _likeness(x: Term, vectors: Term, kernel: _Kernel, parameters: Floats) -> Term:
    """[samples, vectors]."""
    gamma, offset, degree = parameters or (0.0, 0.0, 0.0)
    if kernel == "RBF":
        gaps = x[:, None, :] - vectors
        return apply(Fn.EXP, (gaps * gaps).sum(2) * -gamma)
    products = x @ vectors.mT
    if kernel == "LINEAR":
        return products
    shifted = products * gamma + offset
    return shifted**degree if kernel == "POLY" else apply(Fn.TANH, shifted)


@operator("ai.onnx.ml.SVMRegressor")
def regressor(
    x: Term,
    *,
    coefficients: Floats,
    rho: Floats,
    support_vectors: Floats = (),
    n_supports: int,
    one_class: Flag,
    kernel_type: _Kernel,
    kernel_params: Floats = (),
    post_transform: Transform,
) -> Term:
    x = samples(x)
    if n_supports:
        x = _likeness(x, matrix(support_vectors, n_supports, x), kernel_type, kernel_params)
    y = (x @ matrix(coefficients, 1, x).mT + rho[0]).astype(FLOAT32)
    return (
        build.where(y > 0, scalar(1, FLOAT32), -1) if one_class else transformed(y, post_transform)
    )


@operator("ai.onnx.ml.SVMClassifier")
def classifier(
    x: Term,
    *,
    classlabels_ints: Ints,
    coefficients: Floats,
    rho: Floats,
    support_vectors: Floats = (),
    vectors_per_class: Ints = (),
    kernel_type: _Kernel,
    kernel_params: Floats = (),
    prob_a: Floats = (),
    prob_b: Floats = (),
    post_transform: Transform,
    node: Context,
) -> list[Term]:
    """Each pair of classes has a margin, and gives a vote to one of the two."""
    x, count = samples(x), len(classlabels_ints)
    if not sum(vectors_per_class):  # a linear model, of one row a class
        scores = (x @ matrix(coefficients, count, x).mT + rho[0]).astype(FLOAT32)
        best = labelled(build.arg_reduce(Fn.MAX, scores, 1), classlabels_ints, count)
        return [best, transformed(scores, post_transform)]
    if len(vectors_per_class) != count:
        raise ModelError(f"it has {count} labels, and vectors for {len(vectors_per_class)} classes")
    TABLE.check(count**2 * max(count, sum(vectors_per_class)), "weights of pairs of classes")
    pairs = np.array(list(itertools.combinations(range(count), 2)))
    vectors = matrix(support_vectors, sum(vectors_per_class), x)
    weights = build.constant(_pair_weights(pairs, coefficients, vectors_per_class), x.dtype)
    margins = _likeness(x, vectors, kernel_type, kernel_params) @ weights
    margins = (margins + build.constant(rho, x.dtype)).astype(FLOAT32)
    winners = build.where(margins > 0, *(build.constant(side) for side in pairs.T))
    votes = apply(Fn.EQ, winners[..., None], build.iota(count)).astype(INT32).sum(1)
    best = labelled(build.arg_reduce(Fn.MAX, votes, 1), classlabels_ints, count)
    if prob_a:
        slope, shift = (build.constant(values, FLOAT32) for values in (prob_a, prob_b))
        odds = layers.clip(layers.sigmoid(-(margins * slope + shift)), _LEAST, 1 - _LEAST)
        margins = _coupled(odds, pairs, count, node)
    elif count == 2:
        margins = stacked([-margins[:, 0], margins[:, 0]], 1)
    return [best, transformed(margins, post_transform)]


def _pair_weights(pairs: np.ndarray, coefficients: Floats, counts: Ints) -> np.ndarray:
    """[vectors, pairs]. A vector has a coefficient against each class but its own."""
    against = np.reshape(coefficients, (len(counts) - 1, sum(counts)))
    owners = np.repeat(np.arange(len(counts)), counts)[:, None]
    first, second = pairs.T
    return (owners == first) * against[second - 1].T + (owners == second) * against[first].T


def _coupled(odds: Term, pairs: np.ndarray, count: int, node: Context) -> Term:
    """Each class's probability from those of the pairs, by the sweeps of Wu, Lin and Weng."""
    places = np.zeros((count, count), np.int64)
    places[tuple(pairs.T)] = places[tuple(pairs.T[::-1])] = np.arange(len(pairs))
    row, column = build.iota(count)[:, None], build.iota(count)
    of_pair = build.gather(odds, build.constant(places), 1)
    beats = build.where(row < column, of_pair, build.where(row > column, 1 - of_pair, 0))
    diagonal = (beats * beats).sum(1)
    q = build.where(apply(Fn.EQ, row, column), diagonal[:, None], -(beats * beats.mT))

    def residuals(p: Term) -> Term:
        qp = (q * p[:, None]).sum(2)
        return qp - (p * qp).sum(1, keepdims=True)

    def is_open(p: Term) -> Term:
        return apply(Fn.ABS, residuals(p)).max(1, keepdims=True) >= _TOLERANCE / count

    start = scalar(1 / count, FLOAT32, (odds.shape[0], count))
    sweeps = node.scope.loop(_MAX_SWEEPS, condition=is_open(start).reduce(Fn.OR))
    before = sweeps.carry(start)
    steps = sweeps.loop(count)
    p = steps.carry(before)
    change = build.where(apply(Fn.EQ, column, steps.index), -residuals(p) / diagonal, 0)
    (after,) = steps.close([(p + change) / (1 + change.sum(1, keepdims=True))])
    after = build.where(is_open(before), after, before)
    return sweeps.close([after], condition=is_open(after).reduce(Fn.OR))[0]
