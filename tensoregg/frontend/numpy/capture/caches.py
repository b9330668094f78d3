"""A function under `functools.lru_cache`, whose results outlive a call and can be changed."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.numpy.calls import steps
from tensoregg.frontend.numpy.capture.source import VALUES, Source
from tensoregg.frontend.numpy.values.symbolic import Symbolic, real_of, static

if TYPE_CHECKING:
    from tensoregg.frontend.numpy.capture.mirror import Mirror


class _NotTheCallersError(Exception):
    """An argument that the trace has made, and that no real cache may keep."""


def cached(
    mirror: "Mirror", real: Any, source: Source, copy: Callable[[], Any]
) -> Callable[..., Any]:
    """Each call asks the real cache, and takes its answer as a captured value.

    Where the real function would not see what the trace sees, `copy()` is traced instead.
    """
    script, copied = mirror.script, functools.cache(lambda: functools.cache(copy()))
    code = getattr(real.__wrapped__, "__code__", None)
    names = {*code.co_names, *code.co_freevars} if code else set()

    def located(value: Any) -> tuple[Any, Any, str]:
        """The real value, how the script finds it, and its name."""
        if isinstance(value, Symbolic):
            value = static(value, "a cache's key")
        if type(value) is tuple:
            reals, variables, paths = zip(*map(located, value), strict=True) if value else [()] * 3
            return reals, script.let(steps.tuple_of, *variables), f"({', '.join(paths)})"
        if isinstance(value, VALUES) or real_of(value) is not value:
            return real_of(value), real_of(value), repr(value)
        if (found := mirror.original_of(value)) is None:
            raise _NotTheCallersError
        return found[0], found[1].variable, found[1].path

    @functools.wraps(real, updated=())
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        try:
            if mirror.has_changed_any(names):
                raise _NotTheCallersError
            given, variable, path = located((args, tuple(kwargs.items())))
        except _NotTheCallersError:
            return copied()(*args, **kwargs)
        answer, variable = _asked(real, given), script.let(_asked, source.variable, variable)
        return mirror.of(answer, Source(variable, source.path + path))

    vars(stand_in).update(cache_clear=_refuse, cache_info=_refuse)
    return stand_in


def _asked(function: Any, given: tuple[Any, Any]) -> Any:
    return function(*given[0], **dict(given[1]))


def _refuse() -> None:
    raise UnsupportedError("a cache cannot be managed in a compiled function. Do that outside.")
