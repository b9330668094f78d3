"""A Python value as terms, in a form that other values can take too.

A variable that a branch or a loop changes needs one form for all that it may hold. A form is
widened by each value that it meets, and gives up with a `Mismatch`.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from tensoregg.frontend.numpy.calls.steps import same
from tensoregg.frontend.numpy.capture import classes, library
from tensoregg.frontend.numpy.control.jumps import FALSE, TRUE, Missing
from tensoregg.frontend.numpy.control.state import Mismatch, Slot, State
from tensoregg.frontend.numpy.control.views import View
from tensoregg.frontend.numpy.recording import current, fail_unless
from tensoregg.frontend.numpy.values.array import Kind, Traced, as_term, is_weak
from tensoregg.frontend.numpy.values.buffer import Buffer
from tensoregg.frontend.numpy.values.journal import Journal
from tensoregg.frontend.numpy.values.layout import Layout
from tensoregg.frontend.numpy.values.number import Number
from tensoregg.frontend.numpy.values.operands import weak_specimen
from tensoregg.frontend.numpy.values.selection import Selection
from tensoregg.frontend.numpy.values.symbolic import Symbolic, real_of
from tensoregg.ir import Axes, Shape, Term, dims, scalar
from tensoregg.ir.dtypes import INT64, is_element, is_integer

Form: TypeAlias = "Fixed | Array | Selected | Parts | View"
IsOld: TypeAlias = Callable[[Any], bool]
"""Whether a value was there before the block, and so means the same after it."""

_LITERALS = (type(None), bool, int, float, complex, str, bytes, range, np.generic, np.dtype)


class _Unsure(Buffer):
    """The value of a variable that may have none."""

    def __init__(self, term: Term, order: Axes | None, is_bound: Term, name: str) -> None:
        super().__init__(term, order)
        self.is_bound, self._name = is_bound, name

    def read(self, view: Layout) -> Term:
        complaint = f"the variable {self._name} is read, but has not been given a value"
        fail_unless(self.is_bound, UnboundLocalError, complaint)
        return super().read(view)


@dataclass(frozen=True, eq=False)
class Fixed:
    """One value."""

    value: Any

    def terms(self, value: Any) -> list[Term]:
        return []

    def built(self, terms: Iterator[Term], name: str) -> Any:
        return self.value

    def arrays(self, value: Any) -> list[Any]:
        return []


@dataclass(frozen=True)
class Array:
    """An array, a NumPy scalar or a Python number."""

    dtype: np.dtype
    shape: Shape
    kind: Kind
    order: Axes | None = None
    writeable: bool = True
    may_be_unbound: bool = False

    def terms(self, value: Any) -> list[Term]:
        buffer = getattr(value, "buffer", None) if isinstance(value, Traced) else None
        if type(value) is Missing:
            term, is_bound = scalar(0, self.dtype, self.shape), FALSE
        elif isinstance(buffer, _Unsure):
            term, is_bound = Buffer.read(buffer, value.layout), buffer.is_bound
        else:
            term, is_bound = as_term(value, self.dtype), TRUE
        return [term.astype(self.dtype).reshape(self.shape), *[is_bound] * self.may_be_unbound]

    def built(self, terms: Iterator[Term], name: str) -> Traced:
        term, is_bound = next(terms), next(terms) if self.may_be_unbound else TRUE
        is_sure = is_bound is TRUE
        buffer = Buffer(term, self.order) if is_sure else _Unsure(term, self.order, is_bound, name)
        return Traced(buffer, kind=self.kind, writeable=self.writeable)

    def arrays(self, value: Any) -> list[Any]:
        """The parts of `value` that can be written to."""
        return [value] if self.kind is Kind.ARRAY else []


@dataclass(frozen=True)
class Selected:
    """`x[mask]`."""

    whole: Array
    axis: int

    def terms(self, value: Any) -> list[Term]:
        if type(value) is Missing:
            return [*self.whole.terms(value), scalar(False, bool, [self.whole.shape[self.axis]])]
        return [value.whole, value.keep]

    def built(self, terms: Iterator[Term], name: str) -> Selection:
        return Selection(next(terms), next(terms), self.axis)

    def arrays(self, value: Any) -> list[Any]:
        return [value.array if isinstance(value, Selection) else value]


@dataclass(frozen=True)
class Parts:
    """A tuple, a list, a dict or a record, which is made anew."""

    kind: type
    keys: tuple[tuple[bool, Any], ...]
    forms: tuple[Form, ...]

    def terms(self, value: Any) -> list[Term]:
        return [term for form, part in self._paired(value) for term in form.terms(part)]

    def built(self, terms: Iterator[Term], name: str) -> Any:
        parts = [(*key, x.built(terms, name)) for key, x in zip(self.keys, self.forms, strict=True)]
        items = {key: part for is_item, key, part in parts if is_item}
        attributes = {key: part for is_item, key, part in parts if not is_item}
        is_dict = issubclass(self.kind, dict)
        return classes.rebuild(self.kind, items if is_dict else items.values(), attributes)

    def arrays(self, value: Any) -> list[Any]:
        return [array for form, part in self._paired(value) for array in form.arrays(part)]

    def _paired(self, value: Any) -> Iterator[tuple[Form, Any]]:
        parts = _parts_of(value) or dict.fromkeys(self.keys, value)
        return zip(self.forms, parts.values(), strict=True)


def widened(form: Form, value: Any, is_old: IsOld, name: str) -> Form:
    """The least form that `value` has, and all that have `form`."""
    if value is Missing.DEAD or (isinstance(form, Fixed) and _are_one(form.value, value)):
        return form
    if isinstance(form, Fixed) and type(form.value) is Missing:
        found = _own_form(value, is_old, name)
        return found if form.value is Missing.DEAD else widened(found, form.value, is_old, name)
    if view := _as_view(form, is_old):
        if joined := view.joined(View.of(value)):
            return joined
        if isinstance(form, View):
            form = _copied(form)
    literal = value
    if isinstance(form, Fixed):
        literal = form.value if type(form.value) is int else value
        form = _open_form(form.value) or form
    match form, _open_form(value):
        case Array(), _ if value is Missing.UNBOUND:
            return replace(form, may_be_unbound=True)
        case Fixed() | Parts() | Selected(), _ if value is Missing.UNBOUND:
            return form
        case Array(), Array() as other if both := _common(form, other, literal):
            return both
        case Selected(), Selected() as other if form == other:
            return form
        case Parts(), Parts() as other if (form.kind, form.keys) == (other.kind, other.keys):
            pairs = form._paired(value)
            return replace(form, forms=tuple(widened(*pair, is_old, name) for pair in pairs))
    raise Mismatch(
        f"{name} may be {_described(form)} or {_described(_open_form(value) or Fixed(value))}. "
        "Give it one type and one shape."
    )


def common(a: Any, b: Any, is_old: IsOld, name: str) -> Form:
    return widened(widened(Fixed(Missing.DEAD), a, is_old, name), b, is_old, name)


def terms_of(forms: Mapping[Slot, Form], values: Mapping[Slot, Any]) -> list[Term]:
    return [term for slot, form in forms.items() for term in form.terms(values[slot])]


def arrays_of(forms: Mapping[Slot, Form], values: Mapping[Slot, Any]) -> dict[Hashable, Any]:
    """The parts that can be written to, each by its slot and its position there."""
    found = ((slot, form.arrays(values[slot])) for slot, form in forms.items())
    return {(slot, i): array for slot, arrays in found for i, array in enumerate(arrays)}


def is_old(state: State, journal: Journal, value: Any) -> bool:
    if isinstance(value, Traced):
        layout = value.layout
        places = (*layout.shape, *layout.strides, layout.offset)
        is_fixed = layout == value.buffer.layout or current().sizes.are_given(*places)
        return journal.predates(value.buffer) and is_fixed
    return isinstance(value, Number) or state.had(value)


def size_in(value: Any) -> int | None:
    is_plain = isinstance(value, Traced) and not isinstance(value.buffer, _Unsure)
    return value.as_size if is_plain else None


def may_start(form: Form, value: Any) -> bool:
    """Whether a loop's first step gives the same for `value` in that form, as for `s = 0`."""
    match form, _open_form(value):
        case Array(dtype), Array(kind=Kind.PYTHON):
            return dtype.kind in "bfc" or dtype == INT64 or (type(value) is int and value == 0)
        case Parts(), Parts():
            return all(may_start(*pair) for pair in form._paired(value))
    return is_exact(form, value)


def is_exact(form: Form, value: Any) -> bool:
    """Whether `value` keeps its type in that form."""
    match form, _open_form(value):
        case Array(), Array() as own:
            return (form.dtype, form.kind) == (own.dtype, own.kind)
        case Parts(), Parts():
            return all(is_exact(*pair) for pair in form._paired(value))
    return True


def _own_form(value: Any, is_old: IsOld, name: str) -> Form:
    """Fixed, unless the value is made of terms that end with the block."""
    if type(value) is Missing or is_old(value):
        return Fixed(value)
    if view := _as_view(Fixed(value), is_old):
        return view
    match _open_form(value):
        case Parts() as form:
            forms = (_own_form(part, is_old, name) for _, part in form._paired(value))
            return replace(form, forms=tuple(forms))
        case Array() | Selected() as form if isinstance(value, Traced | Selection):
            return form
    if isinstance(value, (*_LITERALS, type)) or real_of(value) is not value:
        return Fixed(value)
    raise Mismatch(
        f"it leaves {_described(Fixed(value))} in {name}. Keep arrays and numbers there."
    )


def _as_view(form: Form, is_old: IsOld) -> View | None:
    view = View.of(form.value) if isinstance(form, Fixed) else form
    return view if isinstance(view, View) and is_old(Traced(view.buffer)) else None


def _copied(view: View) -> Form:
    """The form of its elements, if they have one shape."""
    shape = tuple(extent for extent in view.shape if extent is not None)
    order = tuple(range(len(shape))) if len(shape) > 1 else None
    is_fixed = len(shape) == len(view.shape)
    return Array(view.buffer.dtype, shape, Kind.ARRAY, order, view.writeable) if is_fixed else view


def _open_form(value: Any) -> "Array | Selected | Parts | None":
    """A form that leaves its elements open, if it has one."""
    if isinstance(value, Selection):
        return Selected(Array(value.dtype, value.whole.shape, Kind.ARRAY), value.axis)
    if isinstance(value, Traced):
        order = value.layout.order if value.ndim > 1 else None
        is_unsure = isinstance(value.buffer, _Unsure)
        return Array(value.dtype, value.extents, value.kind, order, value.writeable, is_unsure)
    if is_weak(value):
        return Array(np.result_type(weak_specimen(value)), (), Kind.PYTHON)
    if isinstance(value, np.generic) and is_element(value.dtype):
        return Array(value.dtype, (), Kind.SCALAR)
    if (parts := _parts_of(value)) is not None:
        kind = value.__class__ if isinstance(value, list) else type(value)
        return Parts(kind, tuple(parts), tuple(map(Fixed, parts.values())))
    return None


def _parts_of(value: Any) -> dict[tuple[bool, Any], Any] | None:
    """Its items and its attributes."""
    kind = list if value.__class__ is list else type(value)
    is_record = classes.can_copy(kind) and library.has_state(real_of(kind))
    if kind not in classes.CONTAINERS and not is_record:
        return None
    if isinstance(value, classes.Instance):
        vars(value)  # fetches all of the caller's attributes
    items = list(value) if kind is list else classes.items_of(value)
    pairs = items.items() if isinstance(items, dict) else enumerate(items)
    attributes = classes.attributes_of(value).items() if is_record else ()
    return {(True, key): x for key, x in pairs} | {(False, key): x for key, x in attributes}


def _common(a: Array, b: Array, literal: Any) -> Array | None:
    """Numbers are promoted as the operands of a sum are. `literal` may be the value of one."""
    both = {"may_be_unbound": a.may_be_unbound or b.may_be_unbound}
    if Kind.ARRAY in (a.kind, b.kind) and (a.shape or b.shape):
        if a.dtype != b.dtype or not _are_equal(a.shape, b.shape):
            return None
        order = a.order if a.order == b.order else None
        return replace(a, order=order, writeable=a.writeable and b.writeable, **both)  # type: ignore[arg-type]
    weak, strong = (a, b) if a.kind is Kind.PYTHON else (b, a)
    dtype = np.result_type(a.dtype, b.dtype)
    if weak.kind is Kind.PYTHON and strong.kind is not Kind.PYTHON:
        narrow = np.result_type(strong.dtype, weak.dtype.type(0).item())
        may_wrap = is_integer(narrow) and weak.dtype == INT64 and not _fits(literal, narrow)
        dtype = dtype if may_wrap else narrow
    kind = a.kind if a.kind is b.kind else Kind.SCALAR
    return Array(dtype, (), kind, **both)  # type: ignore[arg-type]


def _fits(value: Any, dtype: np.dtype) -> bool:
    return type(value) is int and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max


def _are_equal(a: Shape, b: Shape) -> bool:
    if len(a) != len(b) or not current().sizes.are_given(*a, *b):
        return a == b
    return all(map(dims.equal, a, b))


def _are_one(a: Any, b: Any) -> bool:
    if isinstance(a, Traced) and isinstance(b, Traced):
        return (a.buffer, a.layout, a.kind, a.writeable) == (
            b.buffer,
            b.layout,
            b.kind,
            b.writeable,
        )
    return a is b or (not isinstance(a, Symbolic) and isinstance(a, _LITERALS) and same(a, b))


def _described(form: Form) -> str:
    match form:
        case Array(dtype, shape, kind):
            if kind is Kind.ARRAY:
                return f"an array of {dtype}[{', '.join(map(str, shape))}]"
            return f"a number ({dtype})"
        case View():
            return "a view whose shape varies"
        case Selected(whole):
            return f"a selection from {_described(whole)}"
        case Parts(kind, keys):
            return f"a {kind.__name__} of {len(keys)}"
    is_short = form.value is None or isinstance(form.value, str)
    return repr(form.value) if is_short else f"a {form.value.__class__.__name__}"
