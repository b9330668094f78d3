"""Sorting networks."""

from collections.abc import Iterator


def comparators(count: int) -> Iterator[tuple[int, int]]:
    """Batcher's odd-even merge sort: runs of each length are merged, by ever smaller gaps."""
    for level in range((count - 1).bit_length()):
        run = 1 << level
        for gap in (run >> shift for shift in range(level + 1)):
            for i in range(count - gap):
                if (i // gap) % 2 == (gap != run) and i // (2 * run) == (i + gap) // (2 * run):
                    yield i, i + gap
