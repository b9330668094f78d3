"""Text for a terminal, in which a name from a model can do nothing but be read."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from tensoregg.driver.progress import status_line


def printable(text: str) -> str:
    """`text`, with control characters other than line breaks spelled as Python escapes them."""
    if text.replace("\n", "").isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def one_line(message: str) -> str:
    """A message of several lines as one, without the carets that point into the line above."""
    lines = [line.strip() for line in message.split("\n") if line.strip(" ^~")]
    ended = (line if re.search(r"[.:;,?]$", line) else f"{line};" for line in lines[:-1])
    return printable(" ".join([*ended, *lines[-1:]]))


@contextmanager
def passing(activity: str) -> Iterator[None]:
    """On a terminal, shows what is being done while it lasts."""
    with status_line() as write:
        write(f"tensoregg: {printable(activity)}")
        yield


def size(nbytes: int) -> str:
    units = ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB"))
    scaled = (f"{nbytes / scale:,.1f} {unit}" for scale, unit in units if nbytes >= scale)
    return next(scaled, f"{nbytes} bytes")
