"""A user's text, and the messages of a program's checks, as C."""

import re
from collections.abc import Iterator, Sequence
from string import Formatter

from tensoregg.ir.ops.checks import NOTE, Failure

_FIELDS = {"q": ('"%lld"', "(long long)status[{}].integer"), "d": ('"%g"', "status[{}].real")}
# The place in the user's source, of which a message keeps the file's name and the line.
_SOURCE = re.compile(r'\s+File "(?:[^"]*/)?([^"/]*)"(, line \d+).*', re.DOTALL)


def quoted(words: str) -> str:
    """A string literal that is also harmless in a comment."""
    words = words.replace(" // ", " div ")
    return '"' + re.sub(r"[^\w .,:;()\[\]'=+<>!#*-]", "_", words, flags=re.ASCII)[:200] + '"'


def failure_reports(name: str, failures: Sequence[tuple[Failure, str]]) -> Iterator[str]:
    """The lines that turn a call's status into a message and a result."""
    for code, (failure, kinds) in enumerate(failures, 1):
        pieces, values = [quoted(f"{failure.error.partition(':')[0]}: ")], list[str]()
        for words, field, _, _ in Formatter().parse(_SOURCE.sub(r" (\1\2)", failure.message)):
            pieces.append(quoted(" ".join(words.replace(NOTE, "\n").split("\n"))))
            if field is not None:
                conversion, value = _FIELDS[kinds[len(values)]]
                pieces.append(conversion)
                values.append(value.format(1 + len(values)))
        arguments = ", ".join([" ".join(pieces), *values])
        result = "OUT_OF_RANGE" if failure.error == "IndexError" else "CHECK_FAILED"
        yield f"if (status[0].integer == {code}) {{"
        yield f"    snprintf(self->message, sizeof self->message, {arguments});"
        yield f"    return {name.upper()}_{result};"
        yield "}"
