"""A traced array's `flags`, which are worked out when they are asked for."""

from typing import TYPE_CHECKING, Any

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.numpy.recording import current

if TYPE_CHECKING:
    from tensoregg.frontend.numpy.values.array import Traced

_ABBREVIATIONS = {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable"}


class Flags:
    __slots__ = ("_array",)

    def __init__(self, array: "Traced") -> None:
        self._array = array

    @property
    def c_contiguous(self) -> bool:
        return self._is_contiguous("C")

    @property
    def f_contiguous(self) -> bool:
        return self._is_contiguous("F")

    contiguous, fortran = c_contiguous, f_contiguous

    @property
    def fnc(self) -> bool:
        return self.f_contiguous and not self.c_contiguous

    @property
    def writeable(self) -> bool:
        current().reads_writeable = True
        return self._array.writeable

    @writeable.setter
    def writeable(self, value: object) -> None:
        self._array.permit_writes(bool(value))

    def __getitem__(self, key: str) -> bool:
        return getattr(self, _attribute(key))

    def __setitem__(self, key: str, value: object) -> None:
        setattr(self, _attribute(key), value)

    def __getattr__(self, name: str) -> bool:
        if name.startswith("_"):
            raise AttributeError(name)
        raise _refusal(f"the flag {name}")

    def __eq__(self, other: Any) -> bool:
        raise _refusal("the whole of `flags`")

    def __str__(self) -> str:
        raise _refusal("the whole of `flags`")

    def _is_contiguous(self, order: str) -> bool:
        current().reads_strides = True
        return self._array.is_contiguous(order)


def _attribute(key: str) -> str:
    return _ABBREVIATIONS.get(key, key.lower())


def _refusal(what: str) -> UnsupportedError:
    return UnsupportedError(f"{what} is not traced. Read it outside the function.")
