"""Work for the idle cores: copying, hashing and NumPy's loops, none of which holds the GIL."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

# Errands that move fewer bytes than this in all are done before a thread would have started.
BYTES_PER_THREAD = 2 << 20
# They are bound by memory, which a few cores saturate.
MAX_THREADS = 3

Errand = Callable[[], object]


@contextmanager
def alongside(errands: Iterable[Errand], nbytes: int, cores: int) -> Iterator[None]:
    """Other threads run `errands` while the block runs, and at its end this one helps them.

    An exception in either drops the errands that have not begun. No thread outlives the block.
    """
    waiting, errors, helpers = deque(errands), list[BaseException](), []

    def work() -> None:
        while not errors:
            try:
                errand = waiting.popleft()
            except IndexError:
                return
            errand()

    def help() -> None:
        try:
            work()
        except BaseException as error:
            errors.append(error)

    try:
        with suppress(RuntimeError):  # the process is out of threads, or is ending
            for _ in range(min(cores - 1, nbytes // BYTES_PER_THREAD, MAX_THREADS)):
                (helper := threading.Thread(target=help, name="tensoregg")).start()
                helpers.append(helper)
        yield
        work()
    finally:
        waiting.clear()
        for helper in helpers:
            helper.join()
    if errors:
        raise errors[0]
