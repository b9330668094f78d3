"""Array programs in plain NumPy, each with the arguments that it is timed on."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class ArrayProgram:
    function: Callable
    dtype: type[np.generic]
    shapes: dict[str, tuple[int, ...]]

    def arguments(self) -> dict[str, np.ndarray]:
        """Seeded: standard normal floats, or integers over their whole range."""
        rng = np.random.default_rng(0)
        return {name: self._draw(rng, shape) for name, shape in self.shapes.items()}

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        if issubclass(self.dtype, np.floating):
            return rng.standard_normal(shape, self.dtype)
        limits = np.iinfo(self.dtype)
        return rng.integers(limits.min, limits.max, shape, self.dtype, endpoint=True)


PROGRAMS: dict[str, ArrayProgram] = {}


def timed_with(dtype: type[np.generic], **shapes: tuple[int, ...]) -> Callable:
    def register(function: Callable) -> Callable:
        PROGRAMS[function.__name__] = ArrayProgram(function, dtype, shapes)
        return function

    return register


@timed_with(np.float32, logits=(2048, 4096), targets=(2048, 4096))
def cross_entropy(logits, targets):
    shifted = logits - logits.max(axis=1, keepdims=True)
    log_p = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return -(np.abs(targets) * log_p).sum(axis=1)


@timed_with(np.float32, x=(4096, 1024), gain=(1024,))
def rms_norm_silu(x, gain):
    y = x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-6) * gain
    return y / (1 + np.exp(-y))


@timed_with(np.float32, q=(12, 512, 64), k=(12, 512, 64), v=(12, 512, 64))
def causal_attention(q, k, v):
    time = np.arange(q.shape[1])
    scores = np.where(time <= time[:, None], q @ k.transpose(0, 2, 1) * 0.125, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True) @ v


@timed_with(np.float32, x=(512, 1536), w=(1536, 768), bias=(768,))
def dense_layer(x, w, bias):
    return np.maximum(x @ w + bias, 0)


@timed_with(np.float64, basis=(2000, 300), x=(2000, 8))
def projection(basis, x):
    return basis @ basis.T @ x


@timed_with(np.float32, x=(2000, 256), a=(256, 256))
def quadratic_forms(x, a):
    return np.diagonal(x @ a @ x.T)


@timed_with(np.float32, u=(1500, 1500))
def heat_steps(u):
    for _ in range(4):
        neighbours = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u = 0.2 * u[1:-1, 1:-1] + 0.2 * neighbours
    return u


@timed_with(np.float32, position=(1500, 3), mass=(1500,))
def gravity(position, mass):
    offset = position[None, :, :] - position[:, None, :]
    squared = (offset * offset).sum(axis=-1) + 0.01
    return (offset * (mass / (squared * np.sqrt(squared)))[:, :, None]).sum(axis=1)


@timed_with(np.float64, grid=(1000,), samples=(4000,))
def kernel_density(grid, samples):
    return np.exp(-8.0 * (grid[:, None] - samples) ** 2).mean(axis=1)


@timed_with(np.float64, t=(1000000,), phase=(1000000,))
def damped_wave(t, phase):
    return np.exp(-0.5 * np.abs(t)) * np.cos(7.0 * t + phase) + 0.1 * np.tanh(phase)


@timed_with(np.int8, x=(1024, 512), w=(512, 512), bias=(512,))
def quantized_layer(x, w, bias):
    total = x.astype(np.int32) @ w.astype(np.int32) + bias.astype(np.int32)
    return np.clip((total + 1024) >> 11, -128, 127).astype(np.int8)


@timed_with(np.float32, x=(4, 32), h=(4, 48), w=(80, 48))
def recurrent_cell(x, h, w):
    return 0.9 * h + 0.1 * np.tanh(np.concatenate([x, h], axis=1) @ w)
