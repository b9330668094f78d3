"""A line on the terminal that says what a long compile is doing."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# A smaller program is compiled before anyone would wonder.
MIN_TERMS = 300
ERASE_LINE = "\r\x1b[K"


@contextmanager
def progress(terms: int) -> Iterator[Callable[[str], None]]:
    """Yields the function that announces each step. The line is erased at the end."""
    stream, started = sys.stderr, time.monotonic()
    is_shown = terms >= MIN_TERMS and stream is not None and stream.isatty()

    def write(text: str) -> None:
        if is_shown:
            print(ERASE_LINE + text, end="", file=stream, flush=True)

    def announce(step: str) -> None:
        write(f"tensoregg: {step} ({terms:,} terms, {time.monotonic() - started:.0f} s so far)")

    try:
        yield announce
    finally:
        write("")
