"""Where a value of the caller's was found, and a copy of one that the function may change."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Source:
    variable: str
    """The script's name for the value."""
    path: str
    """The user's name for it, such as `params['w']` or `config.rate`."""
    is_argument: bool


@dataclass
class Shadow:
    """The trace's copy of a dict's items or an object's attributes, which it may change."""

    source: Source
    holds_attributes: bool
    contents: Callable[[], dict[Any, Any]]
    """The copy, as it is now."""
    read: dict[Any, Any] = field(default_factory=dict)
    """The stand-ins for what has been read from the original."""
