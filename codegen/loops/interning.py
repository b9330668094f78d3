"""Hash-consing, so that equal expressions are one object and compare in constant time."""

from typing import Any

from tensoregg.support.unique import Unique


class Interned(type):
    """The metaclass of immutable classes whose instances are unique for their arguments."""

    def __init__(cls, *args: Any) -> None:
        super().__init__(*args)
        cls._instances = Unique[Any]()

    def __call__(cls, *fields: Any) -> Any:
        if (found := cls._instances.reference(fields)) and (known := found()) is not None:
            return known
        return cls._instances.add(fields, type.__call__(cls, *fields))
