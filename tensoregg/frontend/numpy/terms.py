"""One NumPy call on terms, outside any trace. It builds what a traced function would get."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.numpy import dispatch
from tensoregg.frontend.numpy.control.flow import Flow
from tensoregg.frontend.numpy.recording import Recording
from tensoregg.frontend.numpy.sizes import symbols_of
from tensoregg.frontend.numpy.values.array import Traced, as_term
from tensoregg.frontend.numpy.values.buffer import Buffer
from tensoregg.frontend.numpy.values.symbolic import Symbolic, leaves, substitute
from tensoregg.ir import Term, dims


def call_on_terms(
    function: Callable[..., Any], args: Any, kwargs: Any, wrap: Callable[[Term, Any], Any]
) -> Any:
    """Its results are `wrap(term, array)`. Given that array, a later call composes its views."""
    with Recording(dispatch.call).active(), Flow().active():
        args, kwargs = substitute((args, kwargs), _as_array)
        given = {*symbols_of(list(map(as_term, leaves((args, kwargs)))))}

        def finished(value: Any) -> Any:
            if not isinstance(value, Symbolic):
                return value
            if not {*symbols_of([term := as_term(value)])} <= given:
                raise UnsupportedError("the data would decide the size of the result")
            if isinstance(value, Traced):
                value.writeable = False
            return wrap(term, value)

        # No call is there to guard, so a question about an open size has no answer.
        with dims.asking(None) if given else nullcontext():
            return substitute(function(*args, **kwargs), finished)


def _as_array(value: Any) -> Any:
    return Traced(Buffer(value), writeable=False) if isinstance(value, Term) else value
