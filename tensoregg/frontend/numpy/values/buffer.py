"""The memory behind traced arrays. A write makes a new term, which every view then sees."""

from collections.abc import Callable

import numpy as np

from tensoregg.frontend.numpy.values import regions
from tensoregg.frontend.numpy.values.layout import Layout
from tensoregg.frontend.numpy.values.patchwork import Patchwork
from tensoregg.ir import Axes, Shape, TensorType, Term, build, ops, scalar
from tensoregg.ir.dtypes import INT64, offered


class Buffer:
    """Elements with no gaps between them, held as a term."""

    memory: np.ndarray | None = None
    """The elements themselves, for as long as they depend on no input."""

    written: tuple[slice, ...] | None = None
    """The least box that holds every write so far."""

    def __init__(self, term: Term, order: Axes | None = None) -> None:
        self._contents = Patchwork(term)
        self.dtype = offered(term.dtype)
        self.layout = Layout.dense(term.shape, order)

    def read(self, view: Layout) -> Term:
        if view.size == 0:
            return scalar(0, self.dtype, view.shape)
        return regions.read(self._load(), self.layout, view)

    def write(self, view: Layout, patch: Term) -> None:
        if view.size == 0:
            return
        self._store(regions.write(self._load(), self.layout, view, patch))
        box = regions.bounds(self.layout, view)
        pairs = zip(box, self.written or box, strict=True)
        self.written = tuple(
            slice(min(a.start, b.start), a.stop and b.stop and max(a.stop, b.stop))
            for a, b in pairs
        )

    @property
    def is_written(self) -> bool:
        return self.written is not None

    def _load(self) -> Patchwork:
        return self._contents

    def _store(self, contents: Patchwork) -> None:
        self._contents = contents


class KnownBuffer(Buffer):
    """A buffer that NumPy itself works on, until a value that depends on an input is stored."""

    def __init__(self, array: np.ndarray) -> None:
        """Takes over `array`, which has no gaps and no negative strides."""
        order = Layout.of(array, 0).order
        self.dtype = array.dtype
        self.layout = Layout.dense(array.shape, order)
        self.memory = array.transpose(order).reshape(-1)

    def read(self, view: Layout) -> Term:
        if self.memory is None or not view.is_static:
            return super().read(view)
        return known(view.view_of(self.memory))

    def _load(self) -> Patchwork:
        return self._contents if self.memory is None else Patchwork(self.read(self.layout))

    def _store(self, contents: Patchwork) -> None:
        self._contents, self.memory = contents, None


class DerivedBuffer(Buffer):
    """Part of another buffer that no strides describe: the row `x[i]`, for a traced `i`."""

    def __init__(self, load: Callable[[], Term], store: Callable[[Term], None]) -> None:
        super().__init__(load())
        self._loader, self._storer = load, store

    def _load(self) -> Patchwork:
        return Patchwork(self._loader())

    def _store(self, contents: Patchwork) -> None:
        self._storer(contents.whole())


def spread(term: Term, shape: Shape) -> Term:
    """`term.broadcast_to(shape)`, but a literal stays one."""
    if isinstance(term.op, ops.Scalar) and not term.ndim:
        return scalar(term.op.value, term.dtype, shape)
    return term.broadcast_to(shape)


def known(array: np.ndarray) -> Term:
    """The smallest term for `array`: what it repeats along an axis is broadcast, not stored."""
    if not TensorType(offered(array.dtype), array.shape).size:
        return scalar(0, array.dtype, array.shape)
    bits = array.view(f"u{array.itemsize}")
    for axis in range(array.ndim):
        first, last = (bits[(*[slice(None)] * axis, end)] for end in (slice(1), slice(-1, None)))
        if not bits.strides[axis] or ((first == last).all() and (first == bits).all()):
            bits = first
    core = bits.view(array.dtype)
    if core.size == 1:
        return scalar(core.flat[0], array.dtype, array.shape)
    is_iota = core.dtype == INT64 and np.array_equal(core.ravel(), np.arange(core.size))
    term = build.iota(core.size).reshape(core.shape) if is_iota else build.constant(core)
    return term.broadcast_to(array.shape)
