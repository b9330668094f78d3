"""Where a graph's results lie in memory: with the strides, and the sharing, of eager mode."""

import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tensoregg.frontend.aten.arrays import as_tensor
from tensoregg.frontend.aten.sizes import Symbols, number_of
from tensoregg.ir import Axes, Term, dims
from tensoregg.ir.dims import Symbol
from tensoregg.ir.types import inverse

# The views in which two elements may be one.
_REPEATING = ("aten::expand", "aten::unfold", "aten::as_strided")


@dataclass(frozen=True)
class _Strided:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, node: Any, symbols: Symbols) -> "_Strided":
        x = node.meta["val"]
        shape, strides = ([number_of(n, symbols) for n in part] for part in (x.shape, x.stride()))
        return cls(tuple(shape), tuple(strides), number_of(x.storage_offset(), symbols))

    def at(self, sizes: Mapping[Symbol, int]) -> "_Strided":
        if not sizes:
            return self
        offset, *rest = (
            dims.substitute(n, sizes) for n in (self.offset, *self.shape, *self.strides)
        )
        return _Strided(tuple(rest[: len(self.shape)]), tuple(rest[len(self.shape) :]), offset)


class Results:
    """Results that share memory are views of one *carrier*, which the program stores."""

    def __init__(self, module: Any, symbols: Symbols) -> None:
        self._results = list(module.graph.output_node().args[0])
        chains = {y: _chain(y) for y in self._results if _is_tensor(y)}
        sharers = Counter(chain[-1] for chain in chains.values())
        self._carrier = {y: _carrier(chain, sharers[chain[-1]]) for y, chain in chains.items()}
        self.nodes = list(
            dict.fromkeys(self._carrier.get(y, y) for y in self._results if _is_node(y))
        )
        """Those whose values are needed: the carriers, and numbers."""
        self._orders: dict[Any, Axes] = {
            y: y.meta["val"].dim_order() for y in self._carrier.values()
        }
        self._layouts = {y: _Strided.of(y, symbols) for y in (*chains, *self._orders)}
        self._numbers: dict[Any, Any] = {}

    def stored(self, values: Sequence[Any]) -> tuple[Term, ...]:
        """The program's outputs, from the value of each of `nodes`."""
        known = dict(zip(self.nodes, values, strict=True))
        self._numbers = {y: value for y, value in known.items() if y not in self._orders}
        return tuple(known[y].transpose(order) for y, order in self._orders.items())

    def made(self, arrays: Sequence[np.ndarray], sizes: Mapping[Symbol, int]) -> list[Any]:
        """The graph's results, from the program's."""
        made: dict[Any, Any] = {
            y: dims.substitute(number, sizes) for y, number in self._numbers.items()
        }
        for (y, order), array in zip(self._orders.items(), arrays, strict=True):
            made[y] = _laid_out(
                as_tensor(array.transpose(inverse(order))), self._layouts[y].at(sizes)
            )
        for y, carrier in self._carrier.items():
            if y not in made:
                view, base = self._layouts[y].at(sizes), self._layouts[carrier].at(sizes)
                made[y] = made[carrier].as_strided(
                    view.shape, view.strides, view.offset - base.offset
                )
        return [made[y] if _is_node(y) else y for y in self._results]


def _laid_out(dense: Any, layout: _Strided) -> Any:
    if dense.stride() == layout.strides:
        return dense
    pairs = zip(dense.stride(), layout.strides, layout.shape, strict=True)
    if all(have == want or extent == 1 for have, want, extent in pairs):
        return dense.as_strided(layout.shape, layout.strides)
    return torch.empty_strided(layout.shape, layout.strides, dtype=dense.dtype).copy_(dense)


def _is_node(y: Any) -> bool:
    return isinstance(y, torch.fx.Node)


def _is_tensor(y: Any) -> bool:
    return _is_node(y) and isinstance(y.meta.get("val"), torch.Tensor)


def _chain(y: Any) -> list[Any]:
    """`y`, the node that it is a view of, and so on."""
    chain = [y]
    while True:
        step = chain[-1].args[0] if chain[-1].target is operator.getitem else chain[-1]
        if not getattr(step.target, "is_view", False):
            return chain
        chain.append(step.args[0])


def _carrier(chain: Sequence[Any], sharers: int) -> Any:
    """A lone view is stored alone, so that the rest of its base need not be computed."""
    repeats = [i for i, y in enumerate(chain) if getattr(y.target, "name", str)() in _REPEATING]
    if chain[-1].op == "placeholder":  # AOTAutograd makes the views of arguments itself
        return chain[-1] if repeats else chain[0]
    return chain[-1] if sharers > 1 or repeats else chain[0]
