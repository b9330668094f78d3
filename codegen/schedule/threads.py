"""Divides a kernel's tiles into parts, one for each thread."""

import math
from collections.abc import Sequence
from dataclasses import replace

from tensoregg.codegen.loops.affine import Index, Var, unflatten
from tensoregg.codegen.loops.sizes import ample
from tensoregg.codegen.loops.statements import Window
from tensoregg.codegen.schedule.tiling import Tiling
from tensoregg.ir.dims import Dim, is_static

# An axis is preferred to a later one unless it leaves the threads this much less balanced.
TOLERATED_IMBALANCE = 1.04
# Innermost loops with fewer tiles than this keep their fixed ends, and go whole to one thread.
MIN_DIVIDED_TILES = 64


def shared(tilings: Sequence[Tiling], part: Var) -> list[Tiling]:
    """The tilings with windows that give each value of `part` a near-equal box of tiles.

    Where sizes are symbolic no box suits them all, so each gets a run of tiles in row-major order.
    """
    if not is_static([part.extent, *(tiling.tiles for tiling in tilings)]):
        return in_runs(tilings, part, _divided(tilings))
    counts = part_counts(tilings, part.extent)
    coordinates = unflatten(part.index, counts)
    return list(map(confined, tilings, coordinates, counts))


def in_runs(tilings: Sequence[Tiling], part: Var, depth: int) -> list[Tiling]:
    """The tilings, with the tiles of the first `depth` in near-equal runs, one for each part."""
    if part.extent == 1:
        return list(tilings)
    tiles = math.prod(tiling.tiles for tiling in tilings[:depth])
    return [*within_run(tilings[:depth], window(tiles, part.index, part.extent)), *tilings[depth:]]


def within_run(tilings: Sequence[Tiling], run: Window) -> list[Tiling]:
    """The tilings, confined to a run of all their tiles in row-major order."""
    result, before = [], Index.of(0)
    for i, tiling in enumerate(tilings):
        inner, number = math.prod(t.tiles for t in tilings[i + 1 :]), Var.fresh(tiling.tiles)
        before *= tiling.tiles
        own = run[0] // inner - before, (run[1] + (inner - 1)) // inner - before
        result.append(replace(tiling, window=own, number=number))
        before += number.index
    return result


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


def _divided(tilings: Sequence[Tiling]) -> int:
    """How many of the outer loops to share out."""
    for depth in range(1, len(tilings)):
        tiles = math.prod(tiling.tiles for tiling in tilings[depth:])
        is_outer_long = (
            ample(math.prod(tiling.tiles for tiling in tilings[:depth])) >= MIN_DIVIDED_TILES
        )
        if not isinstance(tiles, Dim) and tiles < MIN_DIVIDED_TILES and is_outer_long:
            return depth
    return len(tilings)


def _largest_part(tiling: Tiling, parts: int) -> int:
    edges = [tiling.tiles * p // parts * tiling.length for p in range(parts)]
    return max(b - a for a, b in zip(edges, [*edges[1:], tiling.axis.extent], strict=True))


def _prime_factors(number: int) -> list[int]:
    """Largest first."""
    for prime in range(2, math.isqrt(number) + 1):
        if number % prime == 0:
            return [*_prime_factors(number // prime), prime]
    return [number] if number > 1 else []
