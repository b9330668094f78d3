"""Runs of the C compiler: as many at once as there are cores, and each with a deadline."""

import errno
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from tensoregg.errors import ArgumentError, CompilerError
from tensoregg.runtime.cores import usable_cores

# Compilers take about 100,000 characters of our C a second, so a healthy run is far within this.
BASE_SECONDS, CHARACTERS_PER_SECOND = 40, 10_000
# On a busy machine a deadline's clock runs slower, by at most this factor.
MAX_CROWDING = 20
_POLL_SECONDS = 0.002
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


def run_jobs(jobs: Sequence[Job]) -> str | None:
    """The compiler's first complaint, if any. No process outlives the call, however it ends."""
    # Longest first, so that no core is left to finish a large unit alone.
    waiting, cores = sorted(jobs, key=lambda job: len(job.source)), usable_cores()
    running: list[_Run] = []
    with ExitStack() as cleanup:
        while waiting or running:
            while waiting and len(running) < cores:
                try:
                    running.append(_Run(waiting.pop(), cleanup))
                except OSError as error:
                    return f"    {error}"
            time.sleep(_POLL_SECONDS)
            for run in [run for run in running if run.has_ended()]:
                running.remove(run)
                if complaint := run.complaint():
                    return complaint
    return None


def _crowding() -> float:
    """How many threads wait for each core. A compiler that only waits its turn has not stalled."""
    try:
        return min(max(os.getloadavg()[0] / (os.cpu_count() or 1), 1), MAX_CROWDING)
    except OSError:
        return 1


class _Run:
    def __init__(self, job: Job, cleanup: ExitStack) -> None:
        self._job, self._left, self._looked = job, float(job.seconds), time.monotonic()
        self._log = cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._process = subprocess.Popen(
            [*job.command, "-o", job.output],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=self._log,
            env=os.environ | {"LC_ALL": "C"},
            process_group=0,  # the work is done by its children, which must stop with it
        )
        cleanup.callback(self._stop)

    def has_ended(self) -> bool:
        before, self._looked = self._looked, time.monotonic()
        self._left -= (self._looked - before) / _crowding()
        if self._process.poll() is None and self._left < 0:
            compiler, seconds = self._job.command[0], self._job.seconds
            raise Overdue(f"`{compiler}` did not finish in {seconds} s", self._job.source)
        return self._process.returncode is not None

    def complaint(self) -> str | None:
        self._log.seek(0)
        text, status = self._log.read().decode(errors="replace"), self._process.returncode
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
