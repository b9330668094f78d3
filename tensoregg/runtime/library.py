"""Shared libraries, which are unloaded when unused, and the OpenMP runtime, which must never be."""

import ctypes
import os
import re
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from tensoregg.errors import CompilerError
from tensoregg.machine.layout import ENTRY_POINT
from tensoregg.runtime import foreign

# cffi's engine parses plain types itself. Its parser of declarations takes 50 ms to start.
_RUN = re.sub(r"\w+(?=[,)])", "", ENTRY_POINT.replace("tensoregg_run", "(*)"))
_SYSTEM = {
    "dlopen": "void *(*)(const char *, int)",
    "dlsym": "void *(*)(void *, const char *)",
    "dladdr": "int (*)(void *, const char **)",
    "dlclose": "int (*)(void *)",
    "dlerror": "char *(*)(void)",
    "fegetenv": "int (*)(void *)",
    "fesetenv": "int (*)(const void *)",
    "malloc_trim": "int (*)(size_t)",
}
_DL_INFO_WORDS = 4  # of which the first is the name of a file
_FENV_WORDS = 16  # more than any system's fenv_t
# The bit of a Linux process's flags that says it was forked and has not called exec since.
_FORKED_WITHOUT_EXEC = 0x40


class Library:
    """`run` is valid only while this object lives."""

    def __init__(self, path: Path) -> None:
        # The system's own dlopen, since cffi's remembers every library for ever.
        ffi, system = _ffi(), _system()
        # Some flags in CC link in start-up code that makes the thread flush subnormals to zero.
        mode = ffi.new("int64_t[]", _FENV_WORDS)
        system.fegetenv(mode)
        handle = system.dlopen(os.fsencode(path), os.RTLD_NOW)
        system.fesetenv(mode)
        if not handle:
            raise CompilerError(
                f"the compiled program could not be loaded: "
                f"{os.fsdecode(ffi.string(system.dlerror()))}\n"
                "Set TENSOREGG_CACHE to a folder from which code may run."
            )
        _pin_openmp(handle)
        foreign.link(ffi, partial(system.dlsym, handle))
        self._handle = ffi.gc(handle, system.dlclose)
        self.run = ffi.cast(_RUN, system.dlsym(handle, b"tensoregg_run"))


def pointer_maker() -> Callable[[Any], Any]:
    """`FFI.from_buffer`, without a wrapper that costs as much as a small program."""
    import _cffi_backend

    return partial(_cffi_backend.from_buffer, _ffi().typeof("char[]"))


def callback(
    function: Callable[[], int], on_error: Callable[[BaseException], None]
) -> tuple[Any, int]:
    """An `int (*)(void)` that gives 1 if `function` raises, and its address."""
    made = _ffi().callback("int(void)", function, 1, lambda _, error, __: on_error(error))
    return made, int(_ffi().cast("uintptr_t", made))


def pointer_table(blocks: Sequence[Any]) -> Any:
    """A C array of pointers to the blocks, which is valid while they live."""
    return _ffi().new("void *[]", list(map(pointer_maker(), blocks)))


def trim_heap() -> None:
    """Return to the system the freed memory that glibc would keep."""
    if hasattr(_system(), "malloc_trim"):
        _system().malloc_trim(0)


def _pin_openmp(handle: Any) -> None:
    """Unloading its last user would take the runtime's code from under its idle threads."""
    system, place = _system(), _ffi().new("const char *[]", _DL_INFO_WORDS)
    symbol = system.dlsym(handle, b"omp_get_num_threads")
    if symbol and system.dladdr(symbol, place):
        system.dlopen(place[0], os.RTLD_NOW | os.RTLD_NODELETE)


@cache
def _ffi() -> Any:
    import _cffi_backend

    return _cffi_backend.FFI()


@cache
def _system() -> Any:
    """Those of the functions that this process has."""
    process, found = ctypes.CDLL(None), SimpleNamespace()
    for name, kind in _SYSTEM.items():
        if function := getattr(process, name, None):
            setattr(found, name, _ffi().cast(kind, ctypes.cast(function, ctypes.c_void_p).value))
    return found


def _has_openmp() -> bool:
    """Whether we, torch or anyone else may have started the threads of GNU's OpenMP runtime."""
    if sys.platform != "linux":
        return True
    try:
        ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def _was_forked() -> bool:
    try:
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    except OSError:
        return False
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


def _note_fork() -> None:
    global has_lost_threads
    has_lost_threads = _has_openmp()


# OpenMP's threads do not survive a fork, and a child that waits for them hangs. The fork may have
# come before this module was imported.
has_lost_threads = _was_forked() and _has_openmp()
os.register_at_fork(after_in_child=_note_fork)
