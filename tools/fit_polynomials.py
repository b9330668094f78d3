"""Fits the polynomials of the vector math functions, and prints them as tables. Needs mpmath.

python tools/fit_polynomials.py > codegen/simd/c/fitted.h
"""

import textwrap

import numpy as np
from mpmath import mp

mp.prec = 400
PRECISION = {32: 24, 64: 53}
NODES = 100
# name: (how many pieces one register holds, how many of them make a unit, the terms of each)
ERF_PIECES = {"erf_piece": (16, mp.mpf(3.875), 6), "erf_eighth": (8, mp.mpf(1.875), 7)}

HALF_LN2, EIGHTH_TURN = mp.ln2 / 2 + 1e-4, mp.pi / 4 + 0.005


def odd_series(function, *leading):
    """For `function(x) = x * (leading[0] + ... + z**n * p(z))` with `z = x * x`: `p`, and the
    weight that turns its error into the function's relative error."""

    def terms(z):
        whole, power = function(mp.sqrt(z)) / mp.sqrt(z), z ** len(leading)
        return (whole - mp.polyval(leading[::-1], z)) / power, power / whole

    return terms


def expm1_series(r):
    return (mp.expm1(r) - r) / r**2, r**2 / abs(mp.expm1(r))


def exp_series(r):
    return (mp.expm1(r) - r) / r**2, r**2 / mp.exp(r)


def exp2_series(r):
    return (2**r - 1) / r, abs(r) / 2**r


def cos_series(z):
    return (mp.cos(mp.sqrt(z)) - 1) / z, z / mp.cos(mp.sqrt(z))


def erf_series(z):
    whole = mp.erf(mp.sqrt(z)) / mp.sqrt(z)
    return whole - 1, 1 / whole


def log2_erfc(t):
    return mp.log(mp.erfc(t + 1), 2), mp.erfc(t + 1)


def twice_atanh(s):
    return 2 * mp.atanh(s)


# name: (what p is, its value and weight, its interval, its terms in float32 and in float64)
POLYNOMIALS = {
    "exp": ("exp(x) = 1 + x + x^2 p(x)", exp_series, (-HALF_LN2, HALF_LN2), 5, 10),
    "expm1": ("expm1(x) = x + x^2 p(x)", expm1_series, (-HALF_LN2, HALF_LN2), 5, 11),
    "exp2": ("2^x = 1 + x p(x)", exp2_series, (-0.5, 0.5), 6, 11),
    "log": ("2 atanh(s) = 2 s + s^3 p(s^2)", odd_series(twice_atanh, 2), (0, 0.04), 3, 8),
    "pow": (
        "2 atanh(s) = 2 s + 2/3 s^3 + s^5 p(s^2)",
        odd_series(twice_atanh, 2, mp.mpf(2) / 3),
        (0, 0.04),
        4,
        8,
    ),
    "sinh": ("sinh(a) = a + a^3 p(a^2)", odd_series(mp.sinh, 1), (0, 1), 3, 7),
    "sin": ("sin(r) = r + r^3 p(r^2)", odd_series(mp.sin, 1), (0, EIGHTH_TURN**2), 3, 6),
    "cos": ("cos(r) = 1 + r^2 p(r^2)", cos_series, (0, EIGHTH_TURN**2), 4, 7),
    "atan": ("atan(t) = t + t^3 p(t^2)", odd_series(mp.atan, 1), (0, 0.25), 5, 12),
    "erf": ("erf(a) = a + a p(a^2)", erf_series, (0, 1), 7, 12),
    "erfc": ("erfc(1 + x) = 2^p(x)", log2_erfc, None, 7, 17),
}
# From here on, erf rounds to 1.
ERF_LIMIT = {32: 3.96875, 64: 6}


def rounded(value, precision, rounding="n"):
    return mp.mpf(value, prec=precision, rounding=rounding)


def fit(terms, low, high, count, bits):
    """Coefficients, lowest first. Each is rounded in turn, and the rest make up for it.

    Least squares at Chebyshev's nodes comes close to the smallest worst error.
    """
    nodes = ((1 - mp.cospi((k + 0.5) / mp.mpf(NODES))) / 2 for k in range(NODES))
    points = [(x, *terms(x)) for x in (low + (high - low) * node for node in nodes)]
    basis = mp.matrix([[w * x**power for power in range(count)] for x, _, w in points])
    gram, wanted = basis.T * basis, basis.T * mp.matrix([w * y for _, y, w in points])
    coefficients = []
    for power in range(count):
        best = mp.lu_solve(gram[power:, power:], wanted[power:, :])
        coefficients.append(rounded(best[0], PRECISION[bits]))
        wanted -= gram[:, power] * coefficients[-1]
    return coefficients


def erf_piece(piece, per_unit, count):
    """erf around `piece / per_unit`, in units of a piece."""

    def terms(x):
        value = mp.erf((piece + x) / per_unit)
        return (value, 1 / value) if piece else (value / x, x / value)

    if piece == 0:
        return [0, *fit(terms, 0, 0.5, count - 1, 32)]
    return fit(terms, -0.5, 0.5, count, 32)


def constants(bits):
    """Single numbers, and those split into parts: each part is cut short, so all are positive."""
    precision = PRECISION[bits]
    # An exponent times a HIGH part of this many bits is exact.
    short = precision - {32: 8, 64: 11}[bits]
    yield from {"LOG2_E": 1 / mp.ln2, "LOG10_E": 1 / mp.ln10, "LN2": mp.ln2}.items()
    yield from {"TWO_OVER_PI": 2 / mp.pi, "ERF_LIMIT": ERF_LIMIT[bits]}.items()
    yield from ((f"{name.upper()}S_PER_UNIT", row[1]) for name, row in ERF_PIECES.items())
    for name, value, widths in [
        ("LN2", mp.ln2, {"HIGH": short}),
        ("LOG10_2", mp.log10(2), {"HIGH": short}),
        ("TWO_THIRDS", mp.mpf(2) / 3, {"HIGH": precision}),
        ("QUARTER_PI", mp.pi / 4, {"HIGH": precision - 2}),
        ("HALF_PI", mp.pi / 2, {"HIGH": precision, "MIDDLE": precision}),
    ]:
        for part, width in widths.items():
            yield f"{name}_{part}", rounded(value, width, "d")
            value -= rounded(value, width, "d")
        yield f"{name}_LOW", value


def literal(value, bits):
    return np.format_float_scientific(np.dtype(f"float{bits}").type(float(value)), trim="0")


def print_row(start, coefficients, bits, end):
    row = f"{start}{{{', '.join(literal(c, bits) for c in coefficients)}}}{end}"
    indent = " " * (len(start) - len(start.lstrip()) + 4)
    print(textwrap.fill(row, 100, subsequent_indent=indent))


def main():
    print("// Written by tools/fit_polynomials.py. Do not edit.")
    print("// Coefficients come lowest first, and polynomials.py evaluates them.\n")
    print("// In float32, and in float64")
    for (name, single), (_, double) in zip(constants(32), constants(64), strict=True):
        print(f"#define {name} BY_WIDTH({literal(single, 32)}, {literal(double, 64)})")
    for name, (comment, terms, interval, *counts) in POLYNOMIALS.items():
        print(f"\n// {comment}")
        for bits, count in zip(PRECISION, counts, strict=True):
            low, high = interval or (0, ERF_LIMIT[bits] - 1)
            coefficients = fit(terms, low, high, count, bits)
            print_row(f"const T {name}_polynomial_f{bits}[] = ", coefficients, bits, ";")
    for name, (pieces, *shape) in ERF_PIECES.items():
        print(f"\n// erf((piece + x) / {name.upper()}S_PER_UNIT), with a column for each piece")
        print(f"const T {name}_f32[][{pieces}] = {{")
        for row in zip(*(erf_piece(piece, *shape) for piece in range(pieces)), strict=True):
            print_row("    ", row, 32, ",")
        print("};")


if __name__ == "__main__":
    main()
