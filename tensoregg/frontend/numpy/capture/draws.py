"""NumPy's random generators. Each draw is an outside call, so it is NumPy's own at every call."""

import copy
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.numpy.calls.steps import Value
from tensoregg.frontend.numpy.capture.builtins import converter
from tensoregg.frontend.numpy.outside import Passed, call_outside
from tensoregg.frontend.numpy.recording import current
from tensoregg.frontend.numpy.values.number import Number
from tensoregg.frontend.numpy.values.symbolic import static

_GENERATORS = ("Generator", "RandomState")
# The methods that give or take something other than numbers.
_OF_STATE = {"bit_generator", "spawn", "bytes", "get_state", "set_state"}

_serials = itertools.count()


class Generator:
    """Stands in for a generator. The trace draws from a copy, and leaves the real one as it is."""

    def __init__(self, real: Any, variable: Value) -> None:
        self._copy, self._variable = copy.deepcopy(real), variable

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._copy)

    def __passed__(self) -> Passed:
        return Passed(self._variable, self._copy)

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise UnsupportedError(
            "a generator cannot be copied in a compiled function. Pass a copy in."
        )

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._copy, name)
        if name in _OF_STATE or name.startswith("_"):
            raise UnsupportedError(
                f"a generator's `{name}` cannot be used in a compiled function. "
                "Use it in a function that is marked with tensoregg.outside."
            )
        if name == "shuffle":
            return self._shuffle
        passed = Passed(current().script.let(getattr, self._variable, name), method)

        def draw(*args: Any, out: Any = None, **kwargs: Any) -> Any:
            if out is not None and name != "permuted":
                kwargs["size"] = kwargs.get("size") or out.shape
            if "size" in kwargs:
                kwargs["size"] = static(kwargs["size"], "the size of a draw")
            drawn = call_outside(f"np.random.{name}", passed, args, kwargs)
            if out is None:
                return drawn
            out[...] = drawn
            return out

        return draw

    def _shuffle(self, x: Any, **axis: int) -> None:
        if not isinstance(x, np.ndarray):
            raise UnsupportedError("only an array can be shuffled in a compiled function")
        x[...] = self.permutation(x, **axis)


def is_generator(value: Any) -> bool:
    """By its name, since importing `np.random` takes a while."""
    kind = type(value)
    return kind.__module__.startswith("numpy.random") and kind.__name__ in _GENERATORS


def stand_in(value: Any) -> Any:
    """For a function or a class of `np.random`. None for one that has no stand-in."""
    if value is np.random.default_rng:
        return _maker(value)
    if value is np.random.RandomState:
        return converter(value, lambda kind, /, *args, **kwargs: _maker(kind)(*args, **kwargs))
    is_global = any(value is getattr(np.random, name) for name in ("seed", "ranf", "sample"))
    owner = getattr(np.random.rand if is_global else value, "__self__", None)
    if not is_generator(owner):
        return None
    name = "random_sample" if value.__name__ in ("ranf", "sample") else value.__name__

    def draw(*args: Any, **kwargs: Any) -> Any:
        return getattr(Generator(owner, current().script.constant(owner)), name)(*args, **kwargs)

    return draw


def _maker(make: Callable[..., Any]) -> Callable[..., Any]:
    """`np.random.default_rng` and its like, which then make a new generator at each call."""

    def made(seed: Any = None) -> Generator:
        if type(seed) is Generator and make is np.random.default_rng:
            return seed
        recording = current()
        if recording.sizes.bodies:
            raise UnsupportedError(
                "a generator is made within a loop or a branch. Make it before that."
            )
        if isinstance(seed, Number):
            example, variable = seed.value, seed.variable
        else:
            example = variable = static(seed, "a generator's seed")
        return Generator(
            make(example), recording.script.let(_fresh, make, variable, next(_serials))
        )

    return made


def _fresh(make: Callable[..., Any], seed: Any, serial: int) -> Any:
    """`serial` keeps two generators of one seed apart."""
    return make(seed)
