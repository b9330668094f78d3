"""Finds the system's C compiler, and builds shared libraries with it."""

import errno
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tensoregg.errors import CompilerError

BASE_FLAGS = (
    "-std=gnu11",
    "-O2",
    "-fPIC",
    "-fwrapv",
    "-fno-fast-math",  # even if CC asks for it
    "-fno-math-errno",
    "-fno-strict-aliasing",  # one arena holds every element type
)

CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")

_CANDIDATES = ("cc", "gcc", "clang")
_HOMEBREW_OPENMP = (Path("/opt/homebrew/opt/libomp"), Path("/usr/local/opt/libomp"))
_REMEDY = (
    "Install gcc or clang (`apt install gcc`, `dnf install gcc` or `xcode-select --install`), "
    "and set the environment variable CC if it is not `cc`."
)
_SHOWN_LINES = 20

_PLAIN_PROBE = "#include <stdint.h>\nint32_t probe(void) { return 1; }\n"
_OPENMP_PROBE = "#include <omp.h>\nint probe(void) { return omp_get_max_threads(); }\n"


@dataclass(frozen=True)
class _Flags:
    compile: tuple[str, ...] = ()
    link: tuple[str, ...] = ()

    def __add__(self, other: "_Flags") -> "_Flags":
        return _Flags(self.compile + other.compile, self.link + other.link)


@dataclass(frozen=True)
class Toolchain:
    command: tuple[str, ...]
    """The compiler's path, and any arguments that came with it in `CC`."""

    @classmethod
    def find(cls) -> "Toolchain":
        """The compiler that `CC` names, or else the first of cc, gcc and clang."""
        setting = os.environ.get("CC", "").strip()
        if not setting:
            for name in _CANDIDATES:
                if path := shutil.which(name):
                    return cls((path,))
            raise CompilerError(f"no C compiler was found on PATH. {_REMEDY}")
        try:
            name, *arguments = [setting] if shutil.which(setting) else shlex.split(setting)
        except ValueError as error:
            raise CompilerError(f"CC={setting!r} is no command: {error}. Correct it.") from None
        if path := shutil.which(name):
            return cls((str(Path(path).absolute()), *arguments))
        raise CompilerError(f"the C compiler CC={setting!r} was not found. {_REMEDY}")

    @property
    def identity(self) -> str:
        """A text that changes when the compiler or its flags do, found without running it."""
        words = [*self.command, *BASE_FLAGS]
        # A wrapper such as ccache is followed by the compiler itself.
        for program in filter(None, map(shutil.which, self.command)):
            status = Path(program).stat()
            words.append(f"{Path(program).resolve()}:{status.st_size}:{status.st_mtime_ns}")
        return " ".join(words)

    def build(
        self, sources: Sequence[str], flags: Sequence[str], output: Path, *, openmp: bool
    ) -> None:
        """Compile the C texts `sources`, in parallel, into the shared library `output`.

        If the compiler has no OpenMP, this warns and builds a library that uses one thread.
        """
        serial = _Flags(tuple(flags))
        # Success is the rule, so the compiler is probed only to explain a failure.
        complaint = self._try(sources, serial + _Flags(("-fopenmp",) if openmp else ()), output)
        if complaint is None:
            return
        self._check_works(serial)
        if openmp and self._probe(_OPENMP_PROBE, _Flags(("-fopenmp",))) is not None:
            complaint = self._try(sources, serial + self._openmp_substitute(), output)
        if complaint is not None:
            raise CompilerError(
                f"`{self}` could not build the generated code:\n{complaint}\n"
                "Set CC to another compiler, and report this as a bug in tensoregg."
            )

    def __str__(self) -> str:
        return shlex.join(self.command)

    def _check_works(self, flags: _Flags) -> None:
        if (complaint := self._probe(_PLAIN_PROBE, _Flags())) is not None:
            raise CompilerError(f"the C compiler `{self}` does not work:\n{complaint}\n{_REMEDY}")
        if (complaint := self._probe(_PLAIN_PROBE, flags)) is not None:
            raise CompilerError(
                f"the C compiler `{self}` does not accept `{shlex.join(flags.compile)}`:\n"
                f"{complaint}\nSet CC to a recent gcc or clang for this CPU, "
                'or pass target="portable".'
            )

    def _openmp_substitute(self) -> _Flags:
        """The flags for a compiler that refuses -fopenmp, as Apple's does."""
        for root in filter(Path.is_dir, _HOMEBREW_OPENMP):
            flags = _Flags(
                ("-Xpreprocessor", "-fopenmp", f"-I{root}/include"), (f"-L{root}/lib", "-lomp")
            )
            if self._probe(_OPENMP_PROBE, flags) is None:
                return flags
        remedy = "`brew install libomp`" if sys.platform == "darwin" else "libomp-dev, or gcc"
        warnings.warn(
            f"the C compiler `{self}` has no OpenMP, so programs will run on one thread. "
            f"Install it ({remedy}), then empty tensoregg's cache.",
            RuntimeWarning,
            stacklevel=3,
        )
        return _Flags()

    def _probe(self, source: str, flags: _Flags) -> str | None:
        with tempfile.TemporaryDirectory(prefix="tensoregg-") as folder:
            return self._try([source], flags, Path(folder, "probe.so"))

    def _try(self, sources: Sequence[str], flags: _Flags, output: Path) -> str | None:
        """Build, and return the compiler's complaint if it fails."""
        options = [*BASE_FLAGS, *flags.compile]
        with tempfile.TemporaryDirectory(prefix="tensoregg-") as folder:
            inputs = [Path(folder, f"unit{index}.c") for index in range(len(sources))]
            for path, source in zip(inputs, sources, strict=True):
                path.write_text(source, encoding="utf-8")
            if len(inputs) > 1:
                # Longest first, so that no core is left to finish a large unit alone.
                queue = sorted(inputs, key=lambda path: -path.stat().st_size)
                jobs = [[*options, "-c", path, "-o", path.with_suffix(".o")] for path in queue]
                with ThreadPoolExecutor(usable_cores()) as pool:
                    if complaint := next(filter(None, pool.map(self._run, jobs)), None):
                        return complaint
                inputs = [path.with_suffix(".o") for path in inputs]
            return self._run([*options, "-shared", *inputs, "-o", output, *flags.link, "-lm"])

    def _run(self, arguments: Sequence[str | Path]) -> str | None:
        try:
            run = subprocess.run(
                [*self.command, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                env=os.environ | {"LC_ALL": "C"},
            )
        except OSError as error:
            return f"    {error}"
        if full := re.search("No space left on device|Disk quota exceeded", run.stderr):
            # Not the compiler's fault: the cache answers this by building somewhere else.
            raise OSError(errno.ENOSPC, full[0])
        if run.returncode == 0:
            product = Path(arguments[arguments.index("-o") + 1])
            return None if product.exists() else "    it wrote no output"
        lines = run.stderr.splitlines()[:_SHOWN_LINES] or [f"it ended with status {run.returncode}"]
        return "\n".join(f"    {line}" for line in lines)


def usable_cores() -> int:
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
        return min(cores, _cores_in_quota() or cores)
    return os.cpu_count() or 1


def _cores_in_quota() -> int | None:
    """A container sees every core of its host, and threads beyond its quota only wait."""
    try:
        quota, period = map(int, CPU_QUOTA.read_text().split())
    except (OSError, ValueError):  # no cgroup v2, or a quota of "max"
        return None
    return max(1, quota // period)
