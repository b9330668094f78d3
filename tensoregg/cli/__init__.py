"""The `tensoregg` command."""

import json
import os
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout

from tensoregg.cli.parser import parser
from tensoregg.cli.text import one_line, printable
from tensoregg.errors import Error

# As shells report a process that SIGINT or SIGPIPE ended.
ERROR, INTERRUPTED, BROKEN_PIPE = 2, 130, 141


def main(command_line: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    try:
        return _run(command_line)
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # Or Python would complain again, when it flushes on the way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except (Error, OSError, MemoryError) as error:
        if os.environ.get("TENSOREGG_TRACEBACK"):
            traceback.print_exc()
        print(f"tensoregg: error: {one_line(_message(error))}", file=sys.stderr)
        return ERROR


def _run(command_line: Sequence[str] | None) -> int:
    settings = parser().parse_args(command_line)
    from tensoregg.cli.commands import COMMANDS  # --help does not wait for the code generator

    # Whatever the user's own code prints stays out of the result.
    with redirect_stdout(sys.stderr):
        outcome = COMMANDS[settings.command](settings)
    text = json.dumps(outcome.record, indent=2) if settings.json else printable(outcome.text)
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    return outcome.status


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__


__all__ = ["main"]
