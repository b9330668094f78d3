import errno
import os
import signal
import subprocess
import sys
import time

import pytest

from tensoregg.errors import ArgumentError
from tensoregg.runtime.cache import Cache


class Producer:
    """Writes one file, and counts how often it was asked to."""

    def __init__(self, content=b"library"):
        self.content, self.calls = content, 0

    def __call__(self, folder):
        self.calls += 1
        (folder / "file").write_bytes(self.content)


def backdate(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def start(folder, body):
    """A process that prints the file of an entry, whose `produce` ends with `body`."""
    script = f"""
import os, pathlib, sys
from tensoregg.runtime.cache import Cache
def produce(folder):
    (folder / "file").write_text(str(os.getpid()))
    {body}
print((Cache(pathlib.Path(sys.argv[1])).entry("key", produce) / "file").read_text())
"""
    command = [sys.executable, "-c", script, folder]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_an_entry_is_produced_once_for_each_key(tmp_path):
    produce = Producer()
    entries = [Cache(tmp_path).entry(key, produce) for key in ("a", "a", "../b", "../b")]
    assert produce.calls == len(set(entries)) == 2
    assert all(entry.parent == tmp_path for entry in entries)
    assert (entries[0] / "file").read_bytes() == b"library"


@pytest.mark.parametrize("size", [100, 9 * 2**20])
@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.unlink(),
        lambda file: os.truncate(file, 50),
        lambda file: file.write_bytes(file.read_bytes()[:-1] + b"!"),
        lambda file: file.with_name(".manifest").write_bytes(b"\xff"),
    ],
    ids=["deleted", "truncated", "changed", "manifest"],
)
def test_a_damaged_entry_is_produced_again(tmp_path, damage, size):
    cache, produce = Cache(tmp_path), Producer(b"x" * size)
    damage(cache.entry("key", produce) / "file")
    assert (cache.entry("key", produce) / "file").read_bytes() == produce.content
    assert list(tmp_path.iterdir()) == [cache.entry("key", produce)]
    assert produce.calls == 2


@pytest.mark.parametrize("error", [ValueError, FileNotFoundError, KeyboardInterrupt])
def test_an_exception_propagates_and_leaves_nothing(tmp_path, error):
    def produce(folder):
        (folder / "file").touch()
        raise error

    with pytest.raises(error):
        Cache(tmp_path).entry("key", produce)
    assert not list(tmp_path.iterdir())


def test_entries_nest(tmp_path):
    cache = Cache(tmp_path)

    def outer(folder):
        (folder / "copy").write_bytes((cache.entry("inner", Producer()) / "file").read_bytes())

    assert (cache.entry("outer", outer) / "copy").read_bytes() == b"library"
    assert len(list(tmp_path.iterdir())) == 2


def test_a_folder_that_cannot_be_made_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    entry = Cache(tmp_path / "file" / "cache").entry(str(tmp_path), Producer())
    assert (entry / "file").read_bytes() == b"library"


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_costs_only_time(tmp_path, number):
    def produce(folder):
        if folder.is_relative_to(tmp_path):
            raise OSError(number, os.strerror(number))
        Producer()(folder)

    assert (Cache(tmp_path).entry(str(tmp_path), produce) / "file").read_bytes() == b"library"
    assert not list(tmp_path.iterdir())


def test_eight_racing_processes_share_one_replacement_of_a_damaged_entry(tmp_path):
    (Cache(tmp_path).entry("key", Producer()) / "file").unlink()
    racers = [start(tmp_path, "print(flush=True); input()") for _ in range(8)]
    for racer in racers:  # all are inside `produce` before any leaves it
        racer.stdout.readline()
    for racer in racers:
        print(file=racer.stdin, flush=True)
    (winner,) = {racer.communicate()[0] for racer in racers}
    assert int(winner) in [racer.pid for racer in racers]
    assert len(list(tmp_path.iterdir())) == 1


def test_a_killed_process_leaves_no_entry_and_is_cleaned_up_after(tmp_path):
    killed = start(tmp_path, "os.kill(os.getpid(), 9)")
    killed.communicate()
    assert killed.returncode == -signal.SIGKILL
    (remains,) = tmp_path.iterdir()
    backdate(remains, 86400)
    entry = Cache(tmp_path, limit_bytes=100).entry("key", Producer())
    assert (entry / "file").read_bytes() == b"library"
    assert list(tmp_path.iterdir()) == [entry]


def test_the_least_recently_used_entries_make_room_and_other_files_stay(tmp_path):
    cache, produce = Cache(tmp_path, limit_bytes=3500), Producer(b"x" * 1000)
    strangers = [tmp_path / "notes", tmp_path / ("0" * 40)]
    for stranger in strangers:
        stranger.mkdir()
        (stranger / "file").write_bytes(b"x" * 5000)
        backdate(stranger, 86400)
    entries = [cache.entry(key, produce) for key in "abc"]
    for entry, age in zip(entries, (3000, 2000, 1000), strict=True):
        backdate(entry, age)
    cache.entry("a", produce)
    cache.entry("d", produce)
    assert [entry.exists() for entry in entries] == [True, False, True]
    assert all(stranger.exists() for stranger in strangers)


def test_an_entry_larger_than_the_limit_can_still_be_used(tmp_path):
    assert (Cache(tmp_path, limit_bytes=0).entry("key", Producer()) / "file").exists()


def test_entries_are_private_and_a_shared_folder_keeps_its_mode(tmp_path):
    shared = tmp_path / "shared"
    shared.mkdir()
    shared.chmod(0o777)
    for folder in (tmp_path / "new", shared):
        entry = Cache(folder).entry("key", Producer())
        assert entry.is_relative_to(folder)
        assert entry.stat().st_mode & 0o077 == entry.parent.stat().st_mode & 0o077 == 0
    assert shared.stat().st_mode & 0o777 == 0o777


def test_the_environment_is_read_at_each_call(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSOREGG_CACHE", str(tmp_path))
    monkeypatch.setenv("TENSOREGG_CACHE_MB", "3")
    assert Cache.default() == Cache(tmp_path, 3 * 2**20)
    monkeypatch.setenv("TENSOREGG_CACHE_MB", "lots")
    with pytest.raises(ArgumentError, match="TENSOREGG_CACHE_MB"):
        Cache.default()
