"""A function's own `except` and `with`, which can see only what is raised while it is traced."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tensoregg.errors import UnsupportedError, noted_refusals
from tensoregg.frontend.numpy.control.failures import is_raised_by_user
from tensoregg.frontend.numpy.control.flow import Escaping
from tensoregg.frontend.numpy.diagnostics import TracedGlobals
from tensoregg.frontend.numpy.frames import is_ours
from tensoregg.frontend.numpy.recording import current, is_recording
from tensoregg.frontend.numpy.values.symbolic import TypeStandIn, real_of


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
    except (UnsupportedError, TypeError) as error:
        is_tracers = isinstance(error, UnsupportedError) or recording.sizes.bodies
        if is_tracers and not is_raised_by_user(error):
            raise Escaping(error) from None
        raise
    finally:
        recording.handlers.remove(caught)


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
        return self.manager.__exit__(*raised) and not isinstance(
            raised[1], UnsupportedError | Escaping
        )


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
