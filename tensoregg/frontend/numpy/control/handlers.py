"""A function's own `except` and `with`, which can see only what is raised while it is traced."""

import contextlib
import inspect
import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tensoregg.errors import Error, UnsupportedError, noted_refusals
from tensoregg.frontend.numpy.control.failures import is_raised_by_user
from tensoregg.frontend.numpy.control.flow import Escaping
from tensoregg.frontend.numpy.diagnostics import Line, TracedGlobals, at, innermost_users
from tensoregg.frontend.numpy.frames import is_ours
from tensoregg.frontend.numpy.recording import current, is_recording
from tensoregg.frontend.numpy.values.symbolic import Symbolic, TypeStandIn, real_of

# Most code in C names the class that it turns away. `hashlib` and `struct` say this instead.
_NAMELESS = ("buffer API", "required argument is not")
# What Python says of a real number too, and a function may catch to tell one from a sequence.
_NO_NUMBER = "iterable|subscriptable|callable|has no len"


@contextlib.contextmanager
def trying(caught: Callable[[], Any]) -> Iterator[None]:
    """The body of a `try`. What NumPy would not have raised goes past its handlers."""
    if not is_recording():
        yield
        return
    recording = current()
    recording.handlers.append(caught)
    try:
        yield
    except Exception as error:
        if (refusal := _refusal_behind(error)) and recording.catches(type(error)):
            raise Escaping(refusal) from None
        is_in_block = isinstance(error, TypeError) and recording.sizes.bodies
        is_tracers = isinstance(error, UnsupportedError) or is_in_block
        if is_tracers and not is_raised_by_user(error):
            raise Escaping(error) from None
        raise
    finally:
        recording.handlers.remove(caught)


def _refusal_behind(error: BaseException | None) -> Error | None:
    """If Python, or code in C, has turned a stand-in away where it may take the real value."""
    if error is None or type(error) not in (TypeError, AttributeError, struct.error):
        return None
    signs = "|".join([*_NAMELESS, *(kind.__name__ for kind in _subclasses(Symbolic))])
    blames_us = re.search(rf"\b({signs})\b", str(error)) and not re.search(_NO_NUMBER, str(error))
    if not blames_us or is_raised_by_user(error):
        return None
    place = innermost_users(error)
    refusal = UnsupportedError(
        f"this step does not take a traced value ({error}). Mark it with tensoregg.outside."
    )
    return at(place and Line(place.tb_frame.f_code, place.tb_lasti), refusal)


def _subclasses(kind: type) -> list[type]:
    children: list[type] = kind.__subclasses__()
    return [x for child in children for x in (child, *_subclasses(child))]


def managed(manager: Any) -> Any:
    """That of a `with`. The trace learns of one that may swallow an exception."""
    kinds = _swallowed_by(manager) if is_recording() else ()
    return _Swallowing(manager, kinds) if kinds else manager


def _swallowed_by(manager: Any) -> tuple[type, ...]:
    if isinstance(manager, contextlib.suppress):
        return tuple(map(real_of, vars(manager)["_exceptions"]))
    if isinstance(manager, contextlib._GeneratorContextManager):
        frame = getattr(manager.gen, "gi_frame", None)
        return (Exception,) if frame and isinstance(frame.f_globals, TracedGlobals) else ()
    is_open = isinstance(type(manager), TypeStandIn) or isinstance(manager, contextlib.ExitStack)
    return (Exception,) if is_open and inspect.ismethod(manager.__exit__) else ()


@dataclass
class _Swallowing:
    manager: Any
    kinds: tuple[type, ...]

    def __enter__(self) -> Any:
        entered, self._open = self.manager.__enter__(), current().managers
        self._open.append(self.kinds)
        return entered

    def __exit__(self, *raised: Any) -> Any:
        self._open.remove(self.kinds)
        is_swallowed = self.manager.__exit__(*raised)
        if is_swallowed and (refusal := _refusal_behind(raised[1])):
            raise Escaping(refusal) from None
        return is_swallowed and not isinstance(raised[1], UnsupportedError | Escaping)


@contextlib.contextmanager
def refusals_stand() -> Iterator[None]:
    """Raises a refusal that the traced code has caught, and so taken a way that NumPy does not."""
    refusals: list[BaseException] = []
    token = noted_refusals.set(refusals)
    try:
        yield
    except UnsupportedError:
        raise
    except Exception:
        _raise_caught(refusals)
        raise
    else:
        _raise_caught(refusals)
    finally:
        noted_refusals.reset(token)


def _raise_caught(refusals: list[BaseException]) -> None:
    """An exception's traceback starts at the frame that caught it."""
    for refusal in refusals:
        if (trace := refusal.__traceback__) and not is_ours(trace.tb_frame):
            raise refusal from None
