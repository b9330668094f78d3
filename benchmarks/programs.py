"""Array programs in plain NumPy. Each parameter's annotation is the type that it is timed with."""

# ruff: noqa: F821  (the annotations are descriptions, such as "float32[3, 4]", and name nothing)

import inspect
import re
from collections.abc import Callable

import numpy as np


def cross_entropy(logits: "float32[2048, 4096]", targets: "float32[2048, 4096]"):
    shifted = logits - logits.max(axis=1, keepdims=True)
    log_p = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return -(np.abs(targets) * log_p).sum(axis=1)


def rms_norm_silu(x: "float32[4096, 1024]", gain: "float32[1024]"):
    y = x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-6) * gain
    return y / (1 + np.exp(-y))


def causal_attention(
    q: "float32[12, 512, 64]", k: "float32[12, 512, 64]", v: "float32[12, 512, 64]"
):
    time = np.arange(q.shape[1])
    scores = np.where(time <= time[:, None], q @ k.transpose(0, 2, 1) * 0.125, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True) @ v


def dense_layer(x: "float32[512, 1536]", w: "float32[1536, 768]", bias: "float32[768]"):
    return np.maximum(x @ w + bias, 0)


def projection(basis: "float64[2000, 300]", x: "float64[2000, 8]"):
    return basis @ basis.T @ x


def quadratic_forms(x: "float32[2000, 256]", a: "float32[256, 256]"):
    return np.diagonal(x @ a @ x.T)


def heat_steps(u: "float32[1500, 1500]"):
    for _ in range(4):
        neighbours = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u = 0.2 * u[1:-1, 1:-1] + 0.2 * neighbours
    return u


def gravity(position: "float32[1500, 3]", mass: "float32[1500]"):
    offset = position[None, :, :] - position[:, None, :]
    squared = (offset * offset).sum(axis=-1) + 0.01
    return (offset * (mass / (squared * np.sqrt(squared)))[:, :, None]).sum(axis=1)


def kernel_density(grid: "float64[1000]", samples: "float64[4000]"):
    return np.exp(-8.0 * (grid[:, None] - samples) ** 2).mean(axis=1)


def damped_wave(t: "float64[1000000]", phase: "float64[1000000]"):
    return np.exp(-0.5 * np.abs(t)) * np.cos(7.0 * t + phase) + 0.1 * np.tanh(phase)


def quantized_layer(x: "int8[1024, 512]", w: "int8[512, 512]", bias: "int8[512]"):
    total = x.astype(np.int32) @ w.astype(np.int32) + bias.astype(np.int32)
    return np.clip((total + 1024) >> 11, -128, 127).astype(np.int8)


def recurrent_cell(x: "float32[4, 32]", h: "float32[4, 48]", w: "float32[80, 48]"):
    return 0.9 * h + 0.1 * np.tanh(np.concatenate([x, h], axis=1) @ w)


PROGRAMS: dict[str, Callable] = {
    function.__name__: function
    for function in (
        *(cross_entropy, rms_norm_silu, causal_attention, dense_layer, projection, quadratic_forms),
        *(heat_steps, gravity, kernel_density, damped_wave, quantized_layer, recurrent_cell),
    )
}


def arguments(function: Callable) -> dict[str, np.ndarray]:
    """Seeded random arguments: standard normal floats, and integers over their whole range."""
    rng, arrays = np.random.default_rng(0), {}
    for name, description in inspect.get_annotations(function).items():
        dtype, *extents = re.findall(r"\w+", description)
        shape = tuple(map(int, extents))
        if np.dtype(dtype).kind == "f":
            arrays[name] = rng.standard_normal(shape, dtype)
        else:
            limits = np.iinfo(dtype)
            arrays[name] = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    return arrays
