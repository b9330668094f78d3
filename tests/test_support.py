"""What keeps a compile short must leave the process as it found it."""

import gc
import threading
from functools import partial

import pytest

from tensoregg.support import collector
from tensoregg.support.errands import alongside
from tensoregg.support.unique import Unique

MUCH = 1 << 30


@pytest.mark.parametrize("cores", [1, 3])
def test_each_errand_is_run_once(cores):
    done = []
    with alongside([partial(done.append, i) for i in range(50)], MUCH, cores):
        pass
    assert sorted(done) == list(range(50))


def test_a_helpers_error_reaches_the_caller_and_no_thread_is_left():
    begun = threading.Event()

    def fail():
        begun.set()
        raise MemoryError

    with pytest.raises(MemoryError), alongside([fail], MUCH, 2):
        assert begun.wait(60)
    assert "tensoregg" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize("was_enabled", [True, False])
def test_the_collector_is_left_as_it_was(was_enabled):
    (gc.enable if was_enabled else gc.disable)()
    try:
        with pytest.raises(KeyError), collector.paused():
            with collector.paused():
                pass
            assert not gc.isenabled()
            raise KeyError
        assert gc.isenabled() == was_enabled
    finally:
        gc.enable()


def test_a_table_gives_the_first_object_for_as_long_as_it_lives():
    table, first, second = Unique(), {1}, {2}
    assert table.add("key", first) is table.add("key", second) is first
    del first
    assert table.reference("key") is None
    assert table.add("key", second) is second
