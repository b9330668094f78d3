"""Runs of the C compiler: as many at once as there are cores, and each with a deadline."""

import errno
import os
import re
import selectors
import signal
import subprocess
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from tensoregg.errors import ArgumentError, CompilerError
from tensoregg.runtime.cores import usable_cores

# Compilers take about 100,000 characters of our C a second, so a healthy run is far within this.
BASE_SECONDS, CHARACTERS_PER_SECOND = 40, 10_000
# On a busy machine a deadline's clock runs slower, by at most this factor.
MAX_CROWDING = 20
_LOOK_SECONDS = 0.1  # between looks at the deadlines
_SHOWN_LINES = 20


class Overdue(CompilerError):
    """The compiler was stopped at its deadline, while it worked on `source`."""

    def __init__(self, message: str, source: str = "") -> None:
        super().__init__(message)
        self.source = source


@dataclass(frozen=True)
class Job:
    command: Sequence[str | Path]
    output: Path
    source: str
    """The C that it compiles, if any."""

    @property
    def seconds(self) -> int:
        base = os.environ.get("TENSOREGG_CC_SECONDS", "").strip() or str(BASE_SECONDS)
        if not base.isdecimal():
            raise ArgumentError(f"TENSOREGG_CC_SECONDS is {base!r}. Set it to a whole number.")
        return int(base) + len(self.source) // CHARACTERS_PER_SECOND


class Jobs:
    """A context, which no process outlives. Its jobs advance whenever it is given another."""

    def __init__(self) -> None:
        self._waiting: list[Job] = []
        self._running: list[_Run] = []
        self._failure: str | Exception | None = None
        self._cleanup = ExitStack()
        self._selector = self._cleanup.enter_context(selectors.DefaultSelector())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def start(self, jobs: Iterable[Job]) -> None:
        """Returns at once. What goes wrong is for `finish` to say."""
        # Longest first, so that no core is left to finish a large unit alone.
        self._waiting = sorted([*self._waiting, *jobs], key=lambda job: len(job.source))
        self._advance(0)

    def finish(self, jobs: Iterable[Job] = ()) -> str | None:
        """Runs these too. Returns the compiler's first complaint, if any."""
        self.start(jobs)
        while self._running and not self._failure:
            self._advance(_LOOK_SECONDS)
        if isinstance(self._failure, Exception):
            raise self._failure
        return self._failure

    def _advance(self, seconds: float) -> None:
        try:
            self._failure = self._failure or self._reap(seconds) or self._launch()
        except (Overdue, OSError) as error:
            self._failure = error

    def _reap(self, seconds: float) -> str | None:
        for key, _ in self._selector.select(seconds):
            key.data.listen()
        for run in [run for run in self._running if run.has_ended()]:
            self._running.remove(run)
            self._selector.unregister(run.messages)
            if complaint := run.complaint():
                return complaint
        return None

    def _launch(self) -> str | None:
        while self._waiting and (not self._running or len(self._running) < self._cores):
            try:
                self._running.append(run := _Run(self._waiting.pop(), self._cleanup))
            except OSError as error:
                return f"    {error}"
            self._selector.register(run.messages, selectors.EVENT_READ, run)
        return None

    @cached_property
    def _cores(self) -> int:
        return usable_cores()


def run_jobs(jobs: Iterable[Job]) -> str | None:
    with Jobs() as running:
        return running.finish(jobs)


def _crowding() -> float:
    """How many threads wait for each core. A compiler that only waits its turn has not stalled."""
    try:
        return min(max(os.getloadavg()[0] / (os.cpu_count() or 1), 1), MAX_CROWDING)
    except OSError:
        return 1


class _Run:
    def __init__(self, job: Job, cleanup: ExitStack) -> None:
        self._job, self._left, self._looked = job, float(job.seconds), time.monotonic()
        self._log = bytearray()
        self._process = subprocess.Popen(
            [*job.command, "-o", job.output],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            bufsize=0,
            env=os.environ | {"LC_ALL": "C"},
            process_group=0,  # the work is done by its children, which must stop with it
        )
        cleanup.callback(self._stop)
        assert self._process.stderr
        self.messages = cleanup.enter_context(self._process.stderr)

    def listen(self) -> None:
        """Takes what it has written. The pipe closes when it ends, so there is no polling."""
        if text := self.messages.read(1 << 16):
            self._log += text
        else:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_LOOK_SECONDS)

    def has_ended(self) -> bool:
        before, self._looked = self._looked, time.monotonic()
        self._left -= (self._looked - before) / _crowding()
        if self._process.poll() is None and self._left < 0:
            compiler, seconds = self._job.command[0], self._job.seconds
            raise Overdue(f"`{compiler}` did not finish in {seconds} s", self._job.source)
        return self._process.returncode is not None

    def complaint(self) -> str | None:
        os.set_blocking(self.messages.fileno(), False)  # a server that it started may hold the pipe
        self._log += self.messages.read() or b""
        self.messages.close()
        text, status = self._log.decode(errors="replace"), self._process.returncode
        if full := re.search("No space left on device|Disk quota exceeded", text):
            # Not the compiler's fault: the cache answers this by building somewhere else.
            raise OSError(errno.ENOSPC, full[0])
        if status == 0:
            return None if self._job.output.exists() else "    it wrote no output"
        lines = text.splitlines()[:_SHOWN_LINES] or [f"it ended with status {status}"]
        return "\n".join(f"    {line}" for line in lines)

    def _stop(self) -> None:
        if self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
