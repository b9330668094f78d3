"""What a call's tensors are beyond their types: which share memory, and whether weights changed."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from tensoregg.frontend.aten.importer import as_array

# So many elements of a frozen weight are compared at each call. Reading all would cost as much as
# the call itself.
SAMPLES = 16


class Overlap(NamedTuple):
    first: int
    second: int
    offsets: tuple[int, int] | None
    """Where each starts in the storage that they share. None if PyTorch knows of none."""


def overlaps(args: Sequence[Any]) -> tuple[Overlap, ...]:
    """Which tensors may share elements, and how: a write to one then changes the other."""
    tensors = {i: x for i, x in enumerate(args) if isinstance(x, torch.Tensor) and x.numel()}
    found, reaching = [], list[tuple[int, int]]()
    for start, j in sorted((x.data_ptr(), j) for j, x in tensors.items()):
        reaching = [(end, i) for end, i in reaching if end > start]
        found += [_overlap(min(i, j), max(i, j), args) for _, i in reaching]
        reaching.append((start + _reach(tensors[j]), j))
    return tuple(sorted(found, key=lambda overlap: overlap[:2]))


def _reach(x: Any) -> int:
    if x.is_contiguous():
        return x.nbytes
    last = sum((n - 1) * stride for n, stride in zip(x.shape, x.stride(), strict=True))
    return (last + 1) * x.itemsize


def _overlap(i: int, j: int, args: Sequence[Any]) -> Overlap:
    a, b = args[i], args[j]
    is_shared = a.untyped_storage() is b.untyped_storage()
    return Overlap(i, j, (a.storage_offset(), b.storage_offset()) if is_shared else None)


def is_weight(x: Any) -> bool:
    """Whether `x` is a module's parameter or buffer, and counts the changes made to it."""
    is_static = isinstance(x, torch.nn.Parameter) or hasattr(x, "_dynamo_static_input_type")
    return is_static and not x.is_inference()


class Frozen:
    """Tells whether some arguments are still the weights that they were."""

    def __init__(self, places: Sequence[int], args: Sequence[Any]) -> None:
        self._places = places
        self._versions = self._counted(args)
        # Holding a weight's memory also keeps another weight from getting its address.
        self._samples = [_spread(as_array(args[i])) for i in places]
        self._bytes = [sample.tobytes() for sample in self._samples]
        if places:
            _count_fused_steps()

    def holds(self, args: Sequence[Any]) -> bool:
        """The samples catch what PyTorch does not count, such as a write through `.data`."""
        is_counted_alike = self._counted(args) == self._versions
        return is_counted_alike and [sample.tobytes() for sample in self._samples] == self._bytes

    def _counted(self, args: Sequence[Any]) -> list[Hashable]:
        return [(args[i].data_ptr(), args[i]._version) for i in self._places]


def _spread(array: Any) -> Any:
    """A view of elements from all over the array."""
    flat = array.ravel("K")
    return flat[:: flat.size // SAMPLES | 1] if flat.base is not None else array


@functools.cache
def _count_fused_steps() -> None:
    """A fused optimizer writes weights without counting it, as the others do."""

    def count(optimizer: Any, *_: object) -> None:
        for group in filter(lambda group: group.get("fused"), optimizer.param_groups):
            torch.autograd.graph.increment_version(group["params"])

    register_optimizer_step_post_hook(count)
