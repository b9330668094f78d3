"""egglog, in a process of its own that lives for one optimization.

In the caller's process, egglog would hang every child forked after its import, ignore Ctrl-C and
time limits during a run, lose its determinism to RAYON_NUM_THREADS, and abort the interpreter
when an allocation fails.
"""

import marshal
import math
import os
import selectors
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, Self

from tensoregg.errors import Error

Row = tuple[int, ...]

# Selectors refuse a timeout much longer than this.
_LONGEST_WAIT = 1e6


class Insert(NamedTuple):
    table: str
    rows: Iterable[Row]


Step = str | Insert
RESET: Step = ""
"""The step that forgets every declaration and row."""


class OutOfTime(Exception):
    """The deadline passed before egglog answered."""


class Engine:
    """A context manager. Its process starts with the first request, and ends with the context."""

    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + min(seconds, _LONGEST_WAIT)
        self._cleanup = ExitStack()
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(BrokenPipeError):
            self._cleanup.close()

    def check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise OutOfTime

    def run(self, steps: Sequence[Step]) -> list[Row]:
        """Perform `steps`, and return the rows of every table that they print."""
        self.check_time()
        process = self._process = self._process or self._start()
        assert process.stdin and process.stdout
        try:
            marshal.dump([_plain(step) for step in steps], process.stdin)
            process.stdin.flush()
            with selectors.DefaultSelector() as selector:
                selector.register(process.stdout, selectors.EVENT_READ)
                if not selector.select(self._deadline - time.monotonic()):
                    raise OutOfTime
            reply = marshal.load(process.stdout)
        except (BrokenPipeError, EOFError):
            self.check_time()  # after the deadline, the process ends by itself
            last_words = process.communicate()[1].decode(errors="replace").strip()[-500:]
            raise _failure(f"ended with status {process.returncode}: {last_words}") from None
        if isinstance(reply, str):
            raise _failure(f"failed: {reply}")
        return [row for table in reply for row in _rows(table)]

    def _start(self) -> "subprocess.Popen[bytes]":
        spec = find_spec("egglog")
        if spec is None or not spec.submodule_search_locations:
            raise Error("egglog is not installed. Run `pip install egglog`, or pass rules=[].")
        worker, egglog = Path(__file__).with_name("worker.py"), spec.submodule_search_locations[0]
        seconds = max(1, math.ceil(self._deadline - time.monotonic()))
        try:
            facts = self._cleanup.enter_context(tempfile.NamedTemporaryFile(prefix="tensoregg"))  # noqa: SIM115
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", worker, egglog, facts.name, str(seconds)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**os.environ, "RAYON_NUM_THREADS": "1"},
                process_group=0,  # what Ctrl-C means is for the caller to say
            )
        except OSError as error:
            raise _failure(f"could not start: {error}") from error
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return process


def _plain(step: Step) -> str | tuple[str, str]:
    if isinstance(step, str):
        return step
    return step.table, "".join("\t".join(map(str, row)) + "\n" for row in step.rows)


def _rows(table: str) -> list[Row]:
    """The rows of a printed relation, each of which reads `(name 1 2 3) -> ...`."""
    lines = (line.partition(")")[0].split() for line in table.splitlines() if "->" in line)
    return [tuple(map(int, words[1:])) for words in lines]


def _failure(what: str) -> Error:
    return Error(
        f"the optimizer's egglog process {what}\nIf memory or temporary space ran out, free some "
        "or pass smaller `limits`. With rules=[] the program compiles as written."
    )
