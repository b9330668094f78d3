"""Finds the system's C compiler, and builds shared libraries with it."""

import os
import shlex
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tensoregg.errors import CompilerError
from tensoregg.runtime.cache import Cache
from tensoregg.runtime.jobs import Job, Jobs

BASE_FLAGS = (
    "-std=gnu11",
    "-O2",
    "-fPIC",
    "-fwrapv",
    "-fno-fast-math",  # even if CC asks for it
    "-fno-math-errno",
    "-fno-strict-aliasing",  # one arena holds every element type
)

_CANDIDATES = ("cc", "gcc", "clang")
_HOMEBREW_OPENMP = (Path("/opt/homebrew/opt/libomp"), Path("/usr/local/opt/libomp"))
_REMEDY = (
    "Install gcc or clang (`apt install gcc`, `dnf install gcc` or `xcode-select --install`), "
    "and set the environment variable CC if it is not `cc`."
)

_PLAIN_PROBE = "#include <stdint.h>\nint32_t probe(void) { return 1; }\n"
_IDENTITY, _OBJECT = "compiler.txt", "unit.o"
_OPENMP_PROBE = "#include <omp.h>\nint probe(void) { return omp_get_max_threads(); }\n"


@dataclass(frozen=True)
class _Flags:
    compile: tuple[str, ...] = ()
    link: tuple[str, ...] = ()

    def __add__(self, other: "_Flags") -> "_Flags":
        return _Flags(self.compile + other.compile, self.link + other.link)


class Objects:
    """Units of C on their way to being objects, in a folder.

    Each is cached by its text, so a model whose weights alone are new needs only to be linked.
    """

    def __init__(self, command: Sequence[str], identity: str, folder: Path, jobs: Jobs) -> None:
        self._command, self._identity, self._folder, self.jobs = command, identity, folder, jobs
        self.sources: dict[Path, str] = {}
        self._new: dict[str, Path] = {}

    def add(self, source: str | None) -> None:
        """Starts on a unit. With None, it only gives the free cores those that wait."""
        self.jobs.start(self._missing(self._command, [] if source is None else [source]))

    def finish(self, command: Sequence[str], sources: Sequence[str]) -> str | None:
        """Compiles these too. Returns the compiler's first complaint, if any."""
        if complaint := self.jobs.finish(self._missing(command, sources)):
            return complaint
        for key, path in self._new.items():
            Cache.default().keep(key, partial(_copy_object, path))
        return None

    def _missing(self, command: Sequence[str], sources: Sequence[str]) -> list[Job]:
        jobs = []
        for source in sources:
            path, key = self.written(source), repr(("object", self._identity, command, source))
            if not _recall_object(key, output := path.with_suffix(".o")):
                self._new[key] = output
                jobs.append(Job([*command, "-c", path], output, source))
        return jobs

    def written(self, source: str) -> Path:
        path = self._folder / f"unit{len(self.sources)}.c"
        path.write_text(source, encoding="utf-8")
        self.sources[path] = source
        return path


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

    @contextmanager
    def compiling(self, flags: Sequence[str]) -> Iterator[Objects]:
        """For units that need no OpenMP, and can be begun before the others are written."""
        with tempfile.TemporaryDirectory(prefix="tensoregg-") as folder, Jobs() as jobs:
            yield Objects([*self.command, *BASE_FLAGS, *flags], self.identity, Path(folder), jobs)

    def build(
        self,
        sources: Sequence[str],
        flags: Sequence[str],
        output: Path,
        *,
        openmp: bool,
        begun: Objects | None = None,
    ) -> None:
        """Compile the C texts `sources`, in parallel, and link them and `begun` into `output`.

        If the compiler has no OpenMP, this warns and builds a library that uses one thread.
        Raises `Overdue` if it takes too long over one of the texts.
        """
        serial, whole = _Flags(tuple(flags)), [*(begun.sources.values() if begun else ()), *sources]
        # Success is the rule, so the compiler is probed only to explain a failure.
        complaint = self._try(sources, serial + _Flags(("-fopenmp",) * openmp), output, begun)
        if complaint is None:
            return
        self._check_works(serial)
        if openmp and self._probe(_OPENMP_PROBE, _Flags(("-fopenmp",))) is not None:
            complaint = self._try(whole, serial + self._openmp_substitute(), output)
        if complaint is not None:
            raise CompilerError(
                f"`{self}` could not build the generated code:\n{complaint}\n"
                "Set CC to another compiler, and report this as a bug in tensoregg."
            )

    def accepts(self, source: str, flags: Sequence[str]) -> bool:
        """Whether it builds `source` with `flags`. Raises if it cannot build anything."""
        return self.complaint(source, flags) is None

    def complaint(self, source: str, flags: Sequence[str]) -> str | None:
        """What it has against `source`, if anything. Raises if it cannot build anything."""
        if (complaint := self._probe(source, _Flags(tuple(flags)))) is not None:
            self._check_works(_Flags())
        return complaint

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

    def _try(
        self, sources: Sequence[str], flags: _Flags, output: Path, begun: Objects | None = None
    ) -> str | None:
        """Build, and return the compiler's complaint if it fails."""
        command = [*self.command, *BASE_FLAGS, *flags.compile]
        with nullcontext(begun) if begun else self.compiling(()) as objects:
            if len(sources) == 1 and not objects.sources:
                inputs, text = [objects.written(sources[0])], sources[0]
            elif complaint := objects.finish(command, sources):
                return complaint
            else:
                inputs, text = [path.with_suffix(".o") for path in objects.sources], ""
            link: list[str | Path] = [*command, "-shared", *inputs, *flags.link, "-lm"]
            return objects.jobs.finish([Job(link, output, text)])


def built(key: str, produce: Callable[[Toolchain, Path], None]) -> Path:
    """The cache's entry for what the C compiler makes of `key`.

    Each compiler has an entry of its own. Where there is no compiler, the first one's serves.
    """

    def signed(folder: Path) -> None:
        toolchain = Toolchain.find()
        produce(toolchain, folder)
        (folder / _IDENTITY).write_bytes(os.fsencode(toolchain.identity))

    first = Cache.default().entry(key, signed)
    try:
        identity = Toolchain.find().identity
    except CompilerError:
        return first
    if (first / _IDENTITY).read_bytes() == os.fsencode(identity):
        return first
    return Cache.default().entry(repr((key, identity)), signed)


def _copy_object(path: Path, entry: Path) -> None:
    shutil.copyfile(path, entry / _OBJECT)


def _recall_object(key: str, path: Path) -> bool:
    with suppress(FileNotFoundError):  # another process may have just evicted it
        if entry := Cache.default().find(key):
            shutil.copyfile(entry / _OBJECT, path)
    return path.exists()
