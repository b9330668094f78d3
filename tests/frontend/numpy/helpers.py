"""A second module for traced functions to call into."""

from numpy import exp, zeros

GAIN = 2.0
TAPS = zeros(3) + 1


def smoothed(x):
    out = zeros(len(x))
    out[1:-1] = TAPS[0] * x[:-2] + TAPS[1] * x[1:-1] + TAPS[2] * x[2:]
    return GAIN * exp(-out)
