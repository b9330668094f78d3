"""A line on the terminal that says what a long compile is doing."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# A smaller program is compiled before anyone would wonder.
MIN_TERMS = 300
_ERASE_LINE = "\r\x1b[K"


@contextmanager
def status_line(*, is_wanted: bool = True) -> Iterator[Callable[[str], None]]:
    """Yields the function that replaces the line, on a terminal. It is erased at the end."""
    stream = sys.stderr
    is_shown = is_wanted and stream is not None and stream.isatty()

    def write(text: str) -> None:
        if is_shown:
            print(_ERASE_LINE + text, end="", file=stream, flush=True)

    try:
        yield write
    finally:
        write("")


@contextmanager
def progress(terms: int) -> Iterator[Callable[[str], None]]:
    """Yields the function that announces each step."""
    started = time.monotonic()
    with status_line(is_wanted=terms >= MIN_TERMS) as write:
        yield lambda step: write(
            f"tensoregg: {step} ({terms:,} terms, {time.monotonic() - started:.0f} s so far)"
        )
