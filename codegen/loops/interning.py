"""Hash-consing, so that equal expressions are one object and compare in constant time."""

import weakref
from typing import Any


class Interned(type):
    """The metaclass of immutable classes whose instances are unique for their arguments."""

    def __init__(cls, *args: Any) -> None:
        super().__init__(*args)
        cls._instances: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()

    def __call__(cls, *fields: Any) -> Any:
        known = cls._instances.get(fields)
        if known is None:
            known = cls._instances.setdefault(fields, super().__call__(*fields))
        return known
