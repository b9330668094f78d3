"""The caller's objects that an outside function is given, as they are and not as copies.

A call reads an object when it starts and stores to it when it ends, while the outside function
runs in between. So neither sees what the other changes, and a function that would is refused.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.numpy.capture.mirror import Mirror
from tensoregg.frontend.numpy.capture.source import Shadow, Source
from tensoregg.frontend.numpy.recording import current

_REMEDY = "Pass it the values that it needs, and store what it returns."


@dataclass
class _Loan:
    original: Any
    source: Source
    before: dict[str, Any]
    """Its attributes before any trial."""
    is_repeated: bool = False


class Loans:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror, self._loans = mirror, dict[int, _Loan]()

    def lend(self, stand_in: Any) -> tuple[Any, Source] | None:
        """The object that it stands for, and its source. None if the trace made it."""
        if found := self._mirror.original_of(stand_in):
            original, source = found
            if id(original) not in self._loans:
                self._loans[id(original)] = _Loan(original, source, _attributes(original))
            self._loans[id(original)].is_repeated |= bool(current().sizes.bodies)
            self._refuse_stores(source)
        return found

    def settle(self) -> None:
        """When the trace ends. In a loop, what follows an outside call comes before the next."""
        for loan in self._loans.values():
            if loan.is_repeated:
                self._refuse_stores(loan.source)
            now = _attributes(loan.original)
            shadows = (x for x in self._mirror.shadows if x.source.path == loan.source.path)
            for name in (name for x in shadows if isinstance(x, Shadow) for name in x.read):
                if not _is_unchanged(loan.before.get(name), now.get(name)):
                    raise UnsupportedError(
                        f"an outside function changes {loan.source.path}.{name}, which the "
                        f"compiled function reads when a call starts. {_REMEDY}"
                    )

    def _refuse_stores(self, source: Source) -> None:
        changed = [x.source.path for x in self._mirror.shadows if any(x.changes())]
        changed += (x.source.path for x in self._mirror.arrays.inputs if x.is_changed)
        for path in changed:
            if f"{path}.".startswith((f"{source.path}.", f"{source.path}[")):
                raise UnsupportedError(
                    f"the function changes {path}, and an outside function is given "
                    f"{source.path} as it was when the call started. {_REMEDY}"
                )


def _attributes(original: Any) -> dict[str, Any]:
    held = getattr(original, "__dict__", {}).items()
    return {name: (x, x.tobytes() if isinstance(x, np.ndarray) else None) for name, x in held}


def _is_unchanged(before: Any, now: Any) -> bool:
    return before is now or bool(before and now and before[0] is now[0] and before[1] == now[1])
