"""Whole functions, written as people in several fields write them."""

import itertools
import math

import numpy as np
import pytest
from numpy import linalg, newaxis

import tensoregg
from tests.frontend.numpy.support import assert_like_numpy

RNG = np.random.default_rng(0)
PROGRAMS = []


def program(*args):
    return lambda function: PROGRAMS.append(pytest.param(function, args, id=function.__name__))


def normal(*shape):
    return RNG.normal(size=shape)


@program(normal(4), np.eye(4), normal(2), 0.1)
def kalman_step(x, covariance, z, dt):
    motion = np.array([[1, 0, dt, 0], [0, 1, 0, dt], [0, 0, 1, 0], [0, 0, 0, 1]])
    sensor, noise = np.eye(2, 4), np.diag([dt**4 / 4] * 2 + [dt**2] * 2)
    x, covariance = motion @ x, motion @ covariance @ motion.T + noise
    gain = covariance @ sensor.T @ linalg.inv(sensor @ covariance @ sensor.T + 0.1 * np.identity(2))
    return x + gain @ (z - sensor @ x), (np.eye(4) - gain @ sensor) @ covariance


@program(normal(20, 4), normal(20))
def ridge_regression(x, y, penalty=0.1):
    x = np.c_[np.ones(len(x)), x]
    gram = x.T @ x
    gram.flat[:: len(gram) + 1] += penalty
    return linalg.solve(gram, x.T @ y)


@program(np.linspace(-2, 1, 20), np.linspace(-1, 1, 15))
def mandelbrot(xs, ys):
    cr, ci = np.meshgrid(xs, ys)
    zr, zi = np.zeros_like(cr), np.zeros_like(ci)
    counts, on = np.zeros(cr.shape, int), np.full(cr.shape, True)
    for step in range(10):
        zr[on], zi[on] = zr[on] ** 2 - zi[on] ** 2 + cr[on], 2 * zr[on] * zi[on] + ci[on]
        escaped = on & (zr**2 + zi**2 > 4)
        counts[escaped] = step
        on &= ~escaped
    return counts


@program(RNG.integers(0, 256, (20, 30), np.uint8))
def equalise(image):
    cdf = np.bincount(image.ravel(), minlength=256).cumsum()
    least = cdf[cdf > 0].min()
    return np.round((cdf - least) / (image.size - least) * 255).clip(0).astype("uint8")[image]


@program(normal(30, 2), np.arange(30) % 3)
def centroids(points, labels):
    return np.array([points[labels == k].mean(axis=0) for k in range(3)]), np.eye(3)[labels]


@program(normal(12, 3), normal(3, 3))
def viterbi(emissions, transitions):
    best, back = emissions[0], np.zeros(emissions.shape, dtype=np.intp)
    for t in range(1, len(emissions)):
        scores = best[:, newaxis] + transitions
        back[t], best = scores.argmax(0), scores.max(0) + emissions[t]
    path = np.empty(len(emissions), int)
    path[-1] = best.argmax()
    for t in reversed(range(1, len(path))):
        path[t - 1] = back[t, path[t]]
    return path


@program(abs(normal(5, 5)))
def shortest_paths(distance):
    for k in range(len(distance)):
        np.minimum(distance, distance[:, k, None] + distance[k], out=distance)


@program(RNG.integers(0, 4, 5), RNG.integers(0, 4, 6))
def edit_distance(a, b):
    d = np.zeros((len(a) + 1, len(b) + 1), int)
    d[:, 0], d[0] = range(len(a) + 1), np.arange(len(b) + 1)
    for i, j in itertools.product(range(len(a)), range(len(b))):
        d[i + 1, j + 1] = min(d[i, j + 1] + 1, d[i + 1, j] + 1, d[i, j] + (a[i] != b[j]))
    return d[-1, -1]


@program(normal(3), 0.01)
def driven_lorenz(state, h):
    def slope(t, state):
        x, y, z = state
        return np.array([10 * (y - x), x * (28 - z) - y + math.sin(t), x * y - 8 / 3 * z])

    t, states = 0.0, [state]
    while t < 0.035:
        middle = states[-1] + h / 2 * slope(t, states[-1])
        states.append(states[-1] + h * slope(t + h / 2, middle))
        t += h
    return np.asarray(states), t


@program(RNG.random((5, 6, 3)))
def hue(rgb):
    peak, spread, out = rgb.max(-1), np.ptp(rgb, -1), np.zeros_like(rgb)
    for c in range(3):
        here = (rgb[..., c] == peak) & (spread > 0)
        out[here, 0] = 2 * c + (rgb[here, (c + 1) % 3] - rgb[here, (c + 2) % 3]) / spread[here]
    return out[..., 0] / 6 % 1


@program(normal(10, 3), normal(10, 3))
def forces_within_a_cutoff(position, velocity):
    fast = linalg.norm(velocity, axis=1) > 1
    velocity[fast] /= linalg.norm(velocity[fast], axis=1)[:, None]
    i, j = np.triu_indices(len(position), k=1)
    delta = position[i] - position[j]
    squared = np.einsum("ij,ij->i", delta, delta)
    near, force = squared < 2, np.zeros_like(position)
    np.add.at(force, i[near], delta[near] / squared[near, None])
    np.subtract.at(force, j[near], delta[near] / squared[near, None])
    return force


@program(RNG.integers(0, 256, 12, np.uint8))
def crc32(data):
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = np.where(table & 1, (table >> 1) ^ np.uint32(0xEDB88320), table >> 1)
    crc = np.uint32(0xFFFFFFFF)
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    return ~crc


@program(normal(20))
def peaks(x):
    at = np.where((x[1:-1] > x[:-2]) & (x[1:-1] > x[2:]))[0] + 1
    marked = np.zeros_like(x)
    marked[at] = x[at]
    return marked, at[0], at.size, np.diff(at).mean(), np.mean(x[at] - x[at - 1])


@program(normal(4, 4))
def eliminate_with_pivots(a):
    for k in range(len(a)):
        pivot = k + np.argmax(abs(a[k:, k]))
        a[[k, pivot]] = a[[pivot, k]]
        a[k + 1 :] -= np.outer(a[k + 1 :, k] / a[k, k], a[k])


@pytest.mark.parametrize(("function", "args"), PROGRAMS)
def test_a_program_gives_numpys_results(function, args):
    assert_like_numpy(function, *args, traced=tensoregg.jit(function))
