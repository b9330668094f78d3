"""Which axes of the caller's arrays are open: those that are named, or that have changed."""

from typing import NamedTuple

from tensoregg.frontend.numpy.capture.source import Source
from tensoregg.ir import Shape, dims


class Open(NamedTuple):
    name: str
    """That of its symbol."""
    usual: int
    """The greatest extent that it is known to have had."""


class OpenAxes:
    """What the traces of one function have seen of each array."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, bool, int, int], set[int]] = {}

    @property
    def has_seen_any(self) -> bool:
        return bool(self._seen)

    def changed(self, source: Source, shape: Shape) -> dict[int, Open]:
        found, prefix = {}, "" if source.is_argument else "captured "
        for axis, extent in enumerate(shape):
            seen = self._seen.setdefault((source.path, source.is_argument, len(shape), axis), set())
            seen |= {extent}
            seen &= {min(seen), max(seen)}
            if len(seen) > 1:
                found[axis] = Open(f"{prefix}{source.path}.shape[{axis}]", max(seen))
        return found


def named_in(shape: Shape) -> dict[int, Open]:
    symbols = enumerate(map(dims.as_symbol, shape))
    return {axis: Open(symbol.name, symbol.hint) for axis, symbol in symbols if symbol}
