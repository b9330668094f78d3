"""The memory behind traced arrays. A write makes a new term, which every view then sees."""

import weakref
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType

import numpy as np

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.numpy.values import journal, regions
from tensoregg.frontend.numpy.values.journal import Held
from tensoregg.frontend.numpy.values.layout import Layout
from tensoregg.frontend.numpy.values.patchwork import Patchwork
from tensoregg.ir import Axes, Shape, TensorType, Term, build, ops, scalar
from tensoregg.ir.complex import from_parts
from tensoregg.ir.dtypes import INT64, is_complex, offered


class Buffer:
    """Elements with no gaps between them, held as a term."""

    memory: np.ndarray | None = None
    """The elements themselves, for as long as they depend on no input."""

    lent: tuple["weakref.ref[np.ndarray]", ...] = ()
    """Views of `memory` that are of a subclass, and so have no stand-in."""

    written: tuple[slice, ...] | None = None
    """The least box that holds every write so far."""

    twins: "Mapping[Buffer, Term | None]" = MappingProxyType({})
    """The buffers that it may turn out to be, each with a flag for that: see `control/twins.py`."""

    debts: "tuple[Buffer | None, ...]" = ()
    """The twins with writes that it has yet to see. None stands for one that is gone."""

    def __init__(self, term: Term, order: Axes | None = None) -> None:
        self._contents, self.born = Patchwork(term), next(journal.clock)
        self.dtype = offered(term.dtype)
        self.layout = Layout.dense(term.shape, order)

    def read(self, view: Layout) -> Term:
        if view.size == 0:
            return scalar(0, self.dtype, view.shape)
        self.touch()
        return regions.read(self._load(), self.layout, view)

    def write(self, view: Layout, patch: Term) -> None:
        if view.size == 0:
            return
        self.touch()
        self._store(regions.write(self._load(), self.layout, view, patch))
        self.record([regions.bounds(self.layout, view)], ())
        self.indebt_twins()

    @property
    def is_written(self) -> bool:
        return self.written is not None

    @property
    def base(self) -> "Buffer":
        """The buffer that holds its elements."""
        return self

    @property
    def contents(self) -> Term:
        """All the elements, whatever it owes."""
        journal.note(self)
        return self._load().whole()

    def hold(self, term: Term) -> None:
        """Takes other contents, as a loop or a branch gives them."""
        journal.note(self)
        self._store(Patchwork(term))

    def record(
        self, boxes: Iterable[tuple[slice, ...] | None], debts: "Iterable[Buffer | None]"
    ) -> None:
        """Adds to what has been written, and says what is owed now."""
        journal.note(self)
        self.debts = tuple(dict.fromkeys(debts))
        for box in (box for box in boxes if box is not None):
            self.written = tuple(
                slice(min(a.start, b.start), a.stop and b.stop and max(a.stop, b.stop))
                for a, b in zip(box, self.written or box, strict=True)
            )

    def touch(self) -> None:
        """Comes before any use of the elements."""
        journal.note(self)
        if self.debts and not self.settle():
            raise UnsupportedError(
                "after a loop or a branch, two variables may or may not hold one array, and the "
                "function writes to one and then reads the other. Rebind the variable to a copy, "
                "as in `y = x.copy()`, or write into the array, as in `y[...] = x`."
            )

    def settle(self, waiting: "tuple[Buffer, ...]" = ()) -> bool:
        """Takes in the writes to its twins. False if that cannot be done."""
        if not self.debts:
            return True
        flags = {x: flag for x in self.debts if x and (flag := self.twins.get(x))}
        if len(flags) < len(self.debts) or self in waiting:
            return False
        if not all(twin.settle((*waiting, self)) for twin in flags):
            return False
        for twin, flag in flags.items():
            self.hold(build.where(flag, twin.contents, self.contents))
        self.record([regions.bounds(self.layout, self.layout)], ())
        return True

    def indebt_twins(self) -> None:
        for twin in self.twins:
            twin.record([], [*twin.debts, self])

    def pair_with(self, twin: "Buffer", flag: Term | None) -> None:
        for a, b in ((self, twin), (twin, self)):
            journal.note(a)
            a.twins = {**a.twins, b: flag}

    @property
    def held(self) -> Held:
        if self.memory is None:
            return Held(self._load().whole(), None, self.written, self.twins, self.debts)
        known = self.memory, self.memory.tobytes()
        return Held(None, known, self.written, self.twins, self.debts)

    def changed_from(self, held: Held) -> Held | None:
        """What it holds now, unless that is the same. What NumPy has written becomes a term."""
        now = self.held
        if now.known and held.known:
            is_same = now.known[1] == held.known[1]
            now = now if is_same else now._replace(term=self._load().whole(), known=None)
        is_same = now.term is held.term and now.twins is held.twins and now.debts == held.debts
        return None if is_same else now

    def restore(self, held: Held) -> None:
        if held.term is not None:
            self._store(Patchwork(held.term))
        elif held.known:
            self.memory, elements = held.known
            if self.memory.tobytes() != elements:
                self.memory[...] = np.frombuffer(elements, self.dtype)
        self.written, self.twins, self.debts = held.written, held.twins, held.debts

    def _load(self) -> Patchwork:
        return self._contents

    def _store(self, contents: Patchwork) -> None:
        self._contents = contents


class KnownBuffer(Buffer):
    """A buffer that NumPy itself works on, until a value that depends on an input is stored."""

    def __init__(self, array: np.ndarray) -> None:
        """Takes over `array`, which has no gaps and no negative strides."""
        order = Layout.of(array, 0).order
        self.dtype, self.born = array.dtype, next(journal.clock)
        self.layout = Layout.dense(array.shape, order)
        self.memory = array.transpose(order).reshape(-1)

    def read(self, view: Layout) -> Term:
        self.touch()
        if self.memory is None or not view.is_static:
            return super().read(view)
        return known(view.view_of(self.memory))

    def _load(self) -> Patchwork:
        if self.memory is None:
            return self._contents
        return Patchwork(known(self.layout.view_of(self.memory)))

    def _store(self, contents: Patchwork) -> None:
        if kept := [type(view).__name__ for ref in self.lent if (view := ref()) is not None]:
            raise UnsupportedError(
                f"a traced value is stored in an array that a {kept[0]} is a view of. "
                "Make that of a copy."
            )
        self._contents, self.memory = contents, None


class DerivedBuffer(Buffer):
    """Part of another buffer that no strides describe: the row `x[i]`, for a traced `i`."""

    def __init__(self, load: Callable[[], Term], store: Callable[[Term], None]) -> None:
        super().__init__(load())
        self._loader, self._storer = load, store

    @property
    def base(self) -> Buffer:
        with (reads := journal.Journal()).open():
            self._loader()
        return next(iter(reads.before), self)

    def touch(self) -> None:
        """It holds nothing of its own."""

    def record(self, boxes: object, debts: object) -> None:
        """Its base keeps the record."""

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
    if is_complex(array.dtype):
        real, imag = known(array.real), known(array.imag)
        if isinstance(real.op, ops.Scalar) and isinstance(imag.op, ops.Scalar):
            return scalar(array.flat[0], array.dtype, array.shape)
        return from_parts(real, imag)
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
