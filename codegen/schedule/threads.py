"""Divides a kernel's tiles into parts, one for each thread."""

import math
from collections.abc import Sequence
from dataclasses import replace

from tensoregg.codegen.loops.affine import Index, Var, unflatten
from tensoregg.codegen.loops.statements import Window
from tensoregg.codegen.schedule.tiling import Tiling

# An axis is preferred to a later one unless it leaves the threads this much less balanced.
TOLERATED_IMBALANCE = 1.04


def shared(tilings: Sequence[Tiling], part: Var) -> list[Tiling]:
    """The tilings with windows that give each value of `part` a near-equal box of tiles."""
    counts = part_counts(tilings, part.extent)
    coordinates = unflatten(part.index, counts)
    return list(map(confined, tilings, coordinates, counts))


def confined(tiling: Tiling, share: Index, shares: int) -> Tiling:
    """The tiling with a window on one of `shares` near-equal runs of its tiles."""
    return tiling if shares == 1 else replace(tiling, window=window(tiling.tiles, share, shares))


def part_counts(tilings: Sequence[Tiling], parts: int) -> list[int]:
    """Into how many parts to cut each axis. Each prime factor goes where it balances best."""
    counts = [1] * len(tilings)
    for prime in _prime_factors(parts) if tilings else ():
        shrinkage = [
            _largest_part(tiling, count * prime) / _largest_part(tiling, count)
            for tiling, count in zip(tilings, counts, strict=True)
        ]
        good_enough = min(shrinkage) * TOLERATED_IMBALANCE
        counts[next(i for i, ratio in enumerate(shrinkage) if ratio <= good_enough)] *= prime
    return counts


def window(tiles: int, part: Index, parts: int) -> Window:
    return part * tiles // parts, (part + 1) * tiles // parts


def _largest_part(tiling: Tiling, parts: int) -> int:
    edges = [tiling.tiles * p // parts * tiling.length for p in range(parts)]
    return max(b - a for a, b in zip(edges, [*edges[1:], tiling.axis.extent], strict=True))


def _prime_factors(number: int) -> list[int]:
    """Largest first."""
    for prime in range(2, math.isqrt(number) + 1):
        if number % prime == 0:
            return [*_prime_factors(number // prime), prime]
    return [number] if number > 1 else []
