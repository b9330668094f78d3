"""What the files in `saved` and `pickled` were made from, by the first release.

Those files are never made again. The pickles name this module, so its names stay as they are.
"""

import collections
import dataclasses
import enum
import math

import numpy as np

X = np.linspace(-1, 1, 12).reshape(4, 3)
W = np.arange(6.0).reshape(3, 2)

Pair = collections.namedtuple("Pair", "low high")
Mode = enum.Enum("Mode", "SUM MAX")


@dataclasses.dataclass
class Layer:
    w: np.ndarray
    gain: float = 2.0


def numbers(x, dt, i, *more, shift=1):
    """Saved after calls with 1 and 2 for `i`, so it may be any."""
    y = x[i : i + 2] * (dt / 2 + math.sqrt(dt)) ** 2 + more[0] + shift
    return y, max(dt, 1.0), float(x.sum()), np.average(x[0], weights=more[1])


def updates(state, layer, log):
    u = state["u"]
    u[1:] += layer.gain * u[:-1]
    state["y"] = state.pop("v") @ layer.w
    layer.w = layer.w / 2
    log.append(u.sum())
    return u[::-2]


def records(pair, mode, dtype, part):
    low = (pair.low[part] * mode.value).astype(dtype)
    return {"pair": Pair(pair.high, low), "layer": Layer(low @ W), "rest": [None, "text", W]}


def branches(x, n):
    """Saved after calls with 1, 2 and 3 for `n`."""
    return x[:, : len(range(n))] * n if n > 1 else -x


def affine(x, by=3):
    return x @ W + by


MODEL = """<ir_version: 9, opset_import: ["": 18]>
g (double[n, 3] x) => (double[n, 3] y) {
    total = ReduceSum <keepdims = 0> (x)
    zero = Constant <value = double {0}> ()
    up = Greater(total, zero)
    y = If <then_branch = a () => (r) { r = Add(x, x) },
            else_branch = b () => (s) { s = Neg(x) }> (up)
}"""
EXPRESSION = "y[N, M] +=! a[N, K] * b[K, M]"
