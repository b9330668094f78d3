"""The traced array: a buffer, and a view of it."""

import enum
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tensoregg.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from tensoregg.frontend.numpy.recording import apply, current, is_recording
from tensoregg.frontend.numpy.values import journal, regions
from tensoregg.frontend.numpy.values.buffer import Buffer, DerivedBuffer, KnownBuffer, known, spread
from tensoregg.frontend.numpy.values.cuts import Cut, gap_in
from tensoregg.frontend.numpy.values.flags import Flags
from tensoregg.frontend.numpy.values.hazards import is_finite, keeps_finite, watch
from tensoregg.frontend.numpy.values.integers import check_limits
from tensoregg.frontend.numpy.values.layout import Layout, same_shape
from tensoregg.frontend.numpy.values.methods import Methods
from tensoregg.frontend.numpy.values.number import (
    Number,
    Size,
    among_sizes,
    is_python_number,
    is_size,
    vector_of,
)
from tensoregg.frontend.numpy.values.symbolic import (
    UFUNC_OF_OPERATOR,
    Symbolic,
    leaves,
    static,
)
from tensoregg.ir import Axes, Fn, Shape, Term, build, dims, ops, scalar
from tensoregg.ir.complex import from_parts, parts
from tensoregg.ir.dtypes import BOOL, COMPLEX128, FLOAT64, INT64, UINT64, is_complex, kind_of

# Costs are estimated as if a size that data decides, and nothing bounds, were this.
_USUAL_SIZE = 256
_PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
_PYTHON_DTYPES = {bool: BOOL, int: INT64, float: FLOAT64, complex: COMPLEX128}


class Kind(enum.Enum):
    """What a traced array would be, had the function been called as it is."""

    ARRAY = enum.auto()
    SCALAR = enum.auto()
    """A NumPy scalar, such as `x.sum()`."""
    PYTHON = enum.auto()
    """A Python number, such as `float(x.sum())`, which is weak in promotion."""


class Traced(Methods):
    device = "cpu"
    _is_frozen = False
    """Whether it is the function that has made it read-only."""

    def __init__(
        self,
        buffer: Buffer,
        layout: Layout | None = None,
        *,
        kind: Kind = Kind.ARRAY,
        writeable: bool = True,
    ) -> None:
        self.buffer = buffer
        self.layout = layout or buffer.layout
        self.kind = kind
        self.writeable = writeable

    @classmethod
    def array(cls, term: Term, order: Axes | None = None) -> "Traced":
        """A new array that holds `term`."""
        return cls(Buffer(term, order))

    @classmethod
    def result(cls, term: Term, order: Axes | None = None) -> "Traced":
        """As `array`, but with no axes it is a scalar, as most of NumPy's results are."""
        return cls(Buffer(term, order), kind=Kind.ARRAY if term.ndim else Kind.SCALAR)

    @classmethod
    def python(cls, term: Term, kind: type | None = None) -> "Traced":
        """The one element of `term`, as a Python number."""
        dtype = _PYTHON_DTYPES[kind or _PYTHON_TYPES[kind_of(term.dtype)]]
        dtype = UINT64 if (term.dtype, dtype) == (UINT64, INT64) else dtype
        return cls(Buffer(term.reshape(()).astype(dtype)), kind=Kind.PYTHON)

    @classmethod
    def known(cls, array: np.ndarray, *, copy: bool = True) -> "Traced":
        """An array whose elements are the same in every call."""
        return cls(KnownBuffer(np.array(array) if copy else array))

    @property
    def term(self) -> Term:
        """The elements, as they are now."""
        return self.buffer.read(self.layout)

    def store(self, term: Term) -> None:
        """Overwrite the elements with `term`, cast and broadcast."""
        if not self.writeable:
            raise ArgumentError("assignment destination is read-only. Write to a copy of it.")
        extra, shape = term.ndim - self.ndim, self.extents
        is_led_by_ones = extra > 0 and all(dims.equal(n, 1) for n in term.shape[:extra])
        fitted = term.reshape(term.shape[extra:]) if is_led_by_ones else term
        pairs = zip(reversed(fitted.shape), reversed(shape), strict=False)
        fits = (n == 1 or dims.equal(n, wanted) or dims.equal(n, 1) for n, wanted in pairs)
        if fitted.ndim > self.ndim or not all(fits):
            raise ShapeError(f"could not broadcast shape {term.shape} into shape {shape}")
        self.buffer.write(self.layout, spread(fitted.astype(self.dtype), shape))

    @property
    def cut(self) -> Cut:
        return regions.as_cut(self.buffer.layout, self.layout)

    def through(self, cut: Cut, *, writeable: bool = True) -> "Traced":
        """The view that a cut of `self.cut` describes."""
        buffer = self.buffer if self.kind is Kind.ARRAY else Buffer(self.term)
        is_all = cut == Cut.whole(buffer.layout)
        return Traced(buffer, None if is_all else cut, writeable=writeable and self.writeable)

    def is_contiguous(self, order: str = "C") -> bool:
        if self.layout.is_contiguous(order):
            return True
        if not self.layout.is_static:
            axes = range(self.ndim)
            gap = gap_in(self.layout, axes if order == "C" else reversed(axes))
            current().gaps += gap.conditions if gap else [dims.differ(self.layout.size, 1)]
        return False

    def viewed(self, function: Callable[[np.ndarray], Any]) -> Any:
        """The views that `function` takes, which must not read elements. None for a copy.

        Of a symbolic array, it must take one view, and not go by the extents.
        """
        if not self.layout.is_static:
            return self.through(self.cut.rearranged(function))
        source = self if self.kind is Kind.ARRAY else Traced.array(self.term)

        def view(phantom: np.ndarray) -> Traced | None:
            if not phantom.size:
                return Traced.array(scalar(0, self.dtype, phantom.shape))
            if (layout := Layout.of_phantom(phantom)) is None:
                return None
            return Traced(source.buffer, layout, writeable=phantom.flags.writeable)

        found = function(source.layout.phantom(writeable=source.writeable))
        return view(found) if isinstance(found, np.ndarray) else type(found)(map(view, found))

    @property
    def is_known(self) -> bool:
        return self.buffer.memory is not None and self.layout.is_static and not self.buffer.debts

    @property
    def as_size(self) -> int | None:
        op = self.term.op if self.kind is Kind.PYTHON else None
        return op.value if isinstance(op, ops.Size) else None

    def __extent__(self) -> int:
        if (size := self.as_size) is not None:
            return size
        if self.ndim or self.dtype.kind not in "iu" or not current().is_data(self.term):
            return operator.index(self)
        return current().sizes.of_data(self.term.astype(INT64), hint=_USUAL_SIZE)

    def concrete(self, need: str, remedy: str) -> Any:
        self.buffer.touch()
        if self.buffer.memory is not None and self.layout.is_static:
            view = self.layout.view_of(self.buffer.memory)
            view.flags.writeable = self.writeable
            return view
        if (value := current().specialise(self.term)) is None:
            raise UnsupportedError(
                f"{need} needs the value of {self!r}, which depends on the data in the "
                f"function's arguments and is not known while it is compiled. {remedy}"
            )
        value.flags.writeable = False  # a write to this copy would be lost
        if self.kind is Kind.ARRAY:
            return value
        return value[()] if self.kind is Kind.SCALAR else value.item()

    def operate(self, function: Callable[..., Any], *operands: Any) -> Any:
        if dims.Dim in map(type, operands):
            return apply(function, *operands)
        if all(is_weak(x) for x in operands):
            return _python_operation(function, *operands)
        if self.kind is Kind.PYTHON and any(isinstance(x, list | tuple | range) for x in operands):
            return NotImplemented
        if function is pow and is_python_number(power := operands[1]):
            # An integer exponent is worth a program of its own, which multiplies.
            power = operator.index(power) if power.__class__ is int else power
            if type(power) is int and power == 2:
                return apply(np.square, self)
        return super().operate(function, *operands)

    def operate_in_place(self, function: Callable[..., Any], other: Any) -> Any:
        if self.kind is not Kind.ARRAY:
            return function(self, other)
        return apply(UFUNC_OF_OPERATOR[function], self, other, out=self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        if self.kind is Kind.ARRAY:
            return np.ndarray
        return self.dtype.type if self.kind is Kind.SCALAR else _PYTHON_TYPES[kind_of(self.dtype)]

    @property
    def dtype(self) -> np.dtype:
        return self.buffer.dtype

    @property
    def extents(self) -> Shape:
        """The shape as terms have it. Its `==` says only what is proved, unlike that of `shape`."""
        return self.layout.shape

    @property
    def shape(self) -> Shape:
        extents = self.layout.shape
        return extents if dims.is_static(extents) else tuple(map(shown, extents))

    @shape.setter
    def shape(self, shape: Any) -> None:
        self._refuse_in_block("shape", "Use reshape instead.")
        reshaped = self.reshape(shape, copy=False)
        self.buffer, self.layout = reshaped.buffer, reshaped.layout

    @property
    def ndim(self) -> int:
        return len(self.layout.shape)

    @property
    def size(self) -> int:
        return shown(self.layout.size)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        current().reads_strides = True
        return tuple(operator.index(stride) * self.itemsize for stride in self.layout.strides)

    @property
    def flags(self) -> Flags:
        return Flags(self)

    def permit_writes(self, writeable: bool) -> None:
        """Sets `flags.writeable`."""
        if writeable and not (self.writeable or self._is_frozen):
            raise UnsupportedError("the function makes a read-only array writeable. Copy it.")
        if writeable != self.writeable:
            self._refuse_in_block("flags", "Set them before or after it.")
            self.writeable, self._is_frozen = writeable, not writeable

    def _refuse_in_block(self, attribute: str, remedy: str) -> None:
        """The journal can undo changes to a buffer, but not to the array that views it."""
        if (block := journal.innermost()) and block.predates(self.buffer):
            raise UnsupportedError(f"a loop or a branch sets an array's {attribute}. {remedy}")

    @property
    def T(self) -> "Traced":
        return apply(np.transpose, self)

    @property
    def mT(self) -> "Traced":
        return apply(np.matrix_transpose, self)

    @property
    def real(self) -> "Traced":
        return self.part(0) if self._has_parts else apply(np.real, self)

    @real.setter
    def real(self, values: Any) -> None:
        self.real[...] = values

    @property
    def imag(self) -> "Traced":
        return self.part(1) if self._has_parts else apply(np.imag, self)

    @imag.setter
    def imag(self, values: Any) -> None:
        if not is_complex(self.dtype):
            raise DTypeError(f"an array of {self.dtype} has no imaginary part to set")
        self.imag[...] = values

    @property
    def _has_parts(self) -> bool:
        return self.kind is Kind.ARRAY and is_complex(self.dtype)

    def part(self, index: int) -> "Traced":
        """The real parts (0) or the imaginary ones (1) of complex numbers. Of an array, a view."""

        def store(term: Term) -> None:
            x, y = parts(self.term)
            self.store(from_parts(x, term) if index else from_parts(term, y))

        if self.kind is not Kind.ARRAY:
            return Traced(Buffer(parts(self.term)[index]), kind=self.kind)
        buffer = DerivedBuffer(lambda: parts(self.term)[index], store)
        return Traced(buffer, writeable=self.writeable)

    @property
    def flat(self) -> "Traced":
        def store(term: Term) -> None:
            self.store(term.reshape(self.shape))

        if self.is_known and self.layout.is_contiguous():
            return _Flat(self.buffer, self.reshape(-1).layout, writeable=self.writeable)
        return _Flat(DerivedBuffer(lambda: self.term.reshape([self.size]), store))

    @flat.setter
    def flat(self, values: Any) -> None:
        self[...] = apply(np.resize, values, self.shape)

    def __len__(self) -> int:
        if not self.ndim:
            raise DTypeError(f"{self!r} has no axes, and so no len()")
        return operator.index(self.extents[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __round__(self, digits: int | None = None) -> Any:
        if digits is None:
            return python_integer(asarray(apply(np.round, self)).term)
        rounded = apply(np.round, self, digits)
        return Traced.python(rounded.term) if self.kind is Kind.PYTHON else rounded

    def __str__(self) -> str:
        is_hidden = self.kind is Kind.PYTHON and is_recording() and current().hides_numbers
        return str(self.concrete("a string", "")) if is_hidden else self._text(str)

    def __format__(self, specification: str) -> str:
        is_hidden = self.kind is Kind.PYTHON and is_recording() and current().hides_numbers
        if is_hidden:
            return format(self.concrete("a string", ""), specification)
        return self._text(format, specification)

    @property
    def placeholder(self) -> str | None:
        extents = ", ".join(map(str, self.extents))
        return None if self.is_known else f"<traced {self.dtype}[{extents}]>"


class _Flat(Traced):
    """`x.flat`, whose parts are copies."""

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(key).copy()


def python_integer(term: Term) -> Traced:
    """`int` of the one element of `term`."""
    watch(lambda: is_finite(term).reduce(Fn.AND), ValueError, OverflowError)
    return Traced.python(term, int)


def _python_operation(function: Callable[..., Any], *operands: Any) -> Any:
    """Python's arithmetic on numbers of which one is traced."""
    form = among_sizes(function, *operands) if any(map(is_size, operands)) else None
    if isinstance(form, dims.Condition):
        return Traced.python(build.truth(form))
    if form is not None:
        return shown(form)
    if function not in (operator.and_, operator.or_, operator.xor):
        operands = tuple(
            Traced.python(as_term(x), int) if isinstance(x, bool) else x for x in operands
        )
    if all(isinstance(x, int) for x in operands):
        check_limits(function, *map(as_term, operands))
    result = apply(UFUNC_OF_OPERATOR[function], *operands)
    if function in (operator.truediv, operator.floordiv, operator.mod, divmod):
        watch(lambda: as_term(operands[1]).astype(BOOL), ZeroDivisionError)
    elif function is pow:
        errors = ZeroDivisionError, OverflowError
        watch(lambda: keeps_finite(result.term, *map(as_term, operands)), *errors)
    if isinstance(result, tuple):
        return tuple(Traced.python(part.term) for part in result)
    return Traced.python(result.term)


def shown(value: Any) -> Any:
    """`value`, or if it is a symbolic size, the integer that stands for it in Python."""
    if type(value) is not dims.Dim:
        return value
    return Size(value) if current().sizes.are_given(value) else Traced.python(build.size(value))


def is_weak(value: object) -> bool:
    """Whether `value` is a Python number, which takes the dtype of the array beside it."""
    if isinstance(value, Traced):
        return value.kind is Kind.PYTHON
    return is_python_number(value)


def asarray(value: Any) -> Traced:
    """`value` itself if it is a traced array or scalar, and else what `np.asarray` makes of it."""
    if isinstance(value, Methods):
        return value.packed()
    if isinstance(value, np.ndarray) and not isinstance(value, Symbolic):
        return Traced.known(value)
    return Traced.result(as_term(value))


def as_term(value: Any, dtype: DTypeLike | None = None) -> Term:
    """`np.asarray(value, dtype)`, of anything array-like, traced or plain."""
    wanted, value = None if dtype is None else np.dtype(dtype), shown(value)
    if isinstance(value, Methods):
        term = value.packed().term
        return term if wanted is None else term.astype(wanted)
    if isinstance(value, Number):
        return value.term(_PYTHON_DTYPES[value.__class__] if wanted is None else wanted)
    if all(x.is_known for x in leaves(value)):
        return known(np.asarray(static(value, "an array"), wanted))
    if all(map(is_python_number, value)):
        return vector_of(value, wanted)
    rows = [as_term(item, wanted) for item in value]
    if not all(same_shape(row.shape, rows[0].shape) for row in rows):
        shapes = " and ".join(dict.fromkeys(str(row.shape) for row in rows))
        raise ShapeError(f"the items of an array need one shape, but they have {shapes}")
    common = np.result_type(*{row.dtype for row in rows})
    return build.concatenate([row.astype(common).reshape((1, *rows[0].shape)) for row in rows], 0)
