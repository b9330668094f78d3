"""A cache on disk of folders of files, which any number of processes may share.

An entry is written under a staging name, listed in a manifest, and renamed into place, so it is
whole or absent. Nobody waits for a process that may have been killed: those that race each do the
work, and all then use the entry that was renamed first.
"""

import atexit
import contextlib
import fcntl
import hashlib
import os
import re
import shutil
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tensoregg.errors import ArgumentError

DEFAULT_LIMIT_BYTES = 4 * 2**30

# A hit must be quick, and a CRC is not: files are read in chunks that stay in cache, and the CRC is
# of the sums of their pages. Any change within one word changes its page's sum.
_CHUNK_BYTES, _PAGE_BYTES = 2**19, 4096
# Eviction reads every entry, so it runs about this often while a limit's worth is written.
_SWEEPS_PER_FILL = 100
# An entry used this recently may be between its lookup and its loading, so it is not evicted.
_IN_USE_SECONDS = 60
# A staging folder this old belongs to a process that was killed.
_ABANDONED_SECONDS = 3600

_MANIFEST = ".manifest"
_STAGING = ".staging-"
_ENTRY_NAME = re.compile(r"entry-[0-9a-f]{40}")


@dataclass(frozen=True)
class Cache:
    folder: Path
    limit_bytes: int = DEFAULT_LIMIT_BYTES

    @classmethod
    def default(cls) -> "Cache":
        """The cache in `TENSOREGG_CACHE`, of at most `TENSOREGG_CACHE_MB` mebibytes."""
        setting = os.environ.get("TENSOREGG_CACHE") or _user_cache()
        folder = Path(os.path.expanduser(setting)).absolute()  # noqa: PTH111, never raises
        limit = os.environ.get("TENSOREGG_CACHE_MB", "").strip()
        if limit and not limit.isdecimal():
            raise ArgumentError(f"TENSOREGG_CACHE_MB is {limit!r}. Set it to a whole number.")
        return cls(folder, int(limit) * 2**20 if limit else DEFAULT_LIMIT_BYTES)

    def entry(self, key: str, produce: Callable[[Path], None]) -> Path:
        """The folder of files for `key`, which `produce` writes if no sound one exists.

        `produce` is given an empty folder that is renamed afterwards. If the cache cannot be
        written, it is called (perhaps again) on a folder that lasts as long as this process.
        """
        name = _name(key)
        with contextlib.suppress(OSError):
            return self._private()._entry(name, produce)
        return Cache(_temporary_folder(), self.limit_bytes)._entry(name, produce)

    def keep(self, key: str, produce: Callable[[Path], None]) -> Path | None:
        """As `entry`, for what the caller can do without: None if it cannot be kept."""
        with contextlib.suppress(OSError):
            return self._private()._entry(_name(key), produce)
        return None

    def forget(self, key: str) -> None:
        with contextlib.suppress(OSError):
            private = self._private()
            private._remove(private.folder / _name(key))

    def find(self, key: str) -> Path | None:
        """The folder of files for `key`, if a sound one exists."""
        with contextlib.suppress(OSError):
            if _is_usable(entry := self._private().folder / _name(key)):
                return entry
        return None

    def read(self, key: str, block: np.ndarray) -> bool:
        """Fills `block` with the one file of an entry, which is checked in the same pass."""
        with contextlib.suppress(OSError):
            return _is_usable(self._private().folder / _name(key), block)
        return False

    def sizes(self) -> list[int]:
        """The bytes of each entry."""
        return list(self._entries().values())

    def clear(self) -> list[int]:
        """Remove every entry, and nothing else that the folder holds. Returns their sizes."""
        entries = self._entries()
        for path in entries:
            self._remove(path)
        return list(entries.values())

    def _entries(self) -> dict[Path, int]:
        sizes = {}
        for path in self._private().folder.iterdir() if self.folder.exists() else ():
            with contextlib.suppress(FileNotFoundError):  # another process has just evicted it
                if _ENTRY_NAME.fullmatch(path.name):
                    sizes[path] = _size(path)
        return sizes

    def _entry(self, name: str, produce: Callable[[Path], None]) -> Path:
        entry = self.folder / name
        if _is_usable(entry):
            return entry
        staging = Path(tempfile.mkdtemp(prefix=_STAGING, dir=self.folder))
        try:
            produce(staging)
            (staging / _MANIFEST).write_bytes(_manifest(staging))
            self._publish(staging, entry)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        # The name is a hash, so its last digits are a fair draw.
        if int(name[-8:], 16) / 16**8 * self.limit_bytes <= _size(entry) * _SWEEPS_PER_FILL:
            self._evict()
        return entry

    def _private(self) -> "Cache":
        """This cache, or if other users could plant a library in it, one of our own inside it."""
        for folder in (self.folder, self.folder / f"user-{os.geteuid()}"):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = folder.stat()
            if status.st_uid == os.geteuid() and not status.st_mode & 0o022:
                return Cache(folder, self.limit_bytes)
        raise PermissionError(f"other users can write to {folder}")

    def _publish(self, staging: Path, entry: Path) -> None:
        if entry.exists():
            # Or two processes that found it damaged would each remove the other's replacement.
            with _locked(self.folder):
                if entry.exists() and not _is_sound(entry):
                    self._remove(entry)
        try:
            staging.rename(entry)
        except OSError:
            if not _is_sound(entry):
                raise

    def _remove(self, entry: Path) -> None:
        """Rename first, so that no process sees half an entry."""
        doomed = Path(tempfile.mkdtemp(prefix=_STAGING, dir=self.folder))
        with contextlib.suppress(FileNotFoundError):
            entry.rename(doomed / entry.name)
        shutil.rmtree(doomed, ignore_errors=True)

    def _evict(self) -> None:
        """Remove what killed processes left, and the least recently used entries over the limit."""
        entries = []
        for path in self.folder.iterdir():
            with contextlib.suppress(OSError):
                age = time.time() - path.stat().st_mtime
                if _ENTRY_NAME.fullmatch(path.name):
                    entries.append((age, _size(path), path))
                elif path.name.startswith(_STAGING) and age > _ABANDONED_SECONDS:
                    shutil.rmtree(path, ignore_errors=True)
        total = 0
        for age, size, path in sorted(entries):
            total += size
            if total > self.limit_bytes and age > _IN_USE_SECONDS:
                with contextlib.suppress(OSError):
                    self._remove(path)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Exclude other processes. The system releases the lock if this one is killed."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        with contextlib.suppress(OSError):  # closing is not enough if another thread has forked
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def _user_cache() -> str:
    if sys.platform == "darwin":
        return "~/Library/Caches/tensoregg"
    home = os.environ.get("XDG_CACHE_HOME", "")  # its specification ignores a relative path
    return f"{home if home.startswith('/') else '~/.cache'}/tensoregg"


def _name(key: str) -> str:
    return "entry-" + hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()[:40]


def _files(entry: Path) -> dict[str, int]:
    """The size of each, by its path within the entry."""
    sizes: dict[str, int] = {}
    with os.scandir(entry) as items:
        for item in sorted(items, key=lambda item: item.name):
            if item.is_dir(follow_symlinks=False):
                sizes |= {f"{item.name}/{x}": n for x, n in _files(entry / item.name).items()}
            elif item.is_file() and item.name != _MANIFEST:
                sizes[item.name] = item.stat().st_size
    return sizes


def _size(entry: Path) -> int:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return sum(_files(entry).values())
    return 0


def _manifest(entry: Path, into: np.ndarray | None = None) -> bytes:
    files = _files(entry)
    if into is not None and [*files.values()] != [len(into)]:
        raise FileNotFoundError(f"{entry} does not hold one file of {len(into)} bytes")
    lines = [f"{name} {size} {_checksum(entry / name, into):08x}\n" for name, size in files.items()]
    return os.fsencode("".join(lines))


def _checksum(path: Path, into: np.ndarray | None) -> int:
    checksum, room = 0, np.empty(_CHUNK_BYTES, np.uint8) if into is None else into
    with path.open("rb") as file:
        while count := file.readinto((chunk := room[:_CHUNK_BYTES]).data):
            room = room if into is None else room[count:]
            whole = count - count % _PAGE_BYTES
            sums = chunk[:whole].view(np.uint64).reshape(-1, _PAGE_BYTES // 8).sum(axis=1)
            checksum = zlib.crc32(chunk[whole:count].data, zlib.crc32(sums.data, checksum))
    return checksum


def _is_usable(entry: Path, into: np.ndarray | None = None) -> bool:
    """Whether it is sound. If so, it now counts as just used."""
    if is_sound := _is_sound(entry, into):
        with contextlib.suppress(OSError):
            os.utime(entry)
    return is_sound


def _is_sound(entry: Path, into: np.ndarray | None = None) -> bool:
    try:
        is_ours = entry.stat().st_uid == os.geteuid()
        return is_ours and (entry / _MANIFEST).read_bytes() == _manifest(entry, into)
    except OSError:
        return False


_temporary_folders: dict[int, Path] = {}


def _temporary_folder() -> Path:
    """A folder of this process, not shared with those it forks, and removed when it ends."""

    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)

    owner = os.getpid()
    if owner not in _temporary_folders or not _temporary_folders[owner].is_dir():
        folder = _temporary_folders[owner] = Path(tempfile.mkdtemp(prefix="tensoregg-"))
        atexit.register(remove)
    return _temporary_folders[owner]
