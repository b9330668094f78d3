import weakref

import numpy as np

from tensoregg.ir import TensorType
from tensoregg.ir.dims import Symbol
from tensoregg.runtime import memory
from tensoregg.runtime.memory import PATIENCE, Arena, ResultPool

MIB = 1 << 20


def test_an_arena_grows_at_once_and_shrinks_only_after_a_run_of_small_requests():
    arena = Arena(lambda block: block)
    small, large = arena.holding(100), arena.holding(40 * MIB)
    assert small.nbytes < 40 * MIB <= large.nbytes
    assert (large := arena.holding(40 * MIB)).ctypes.data % memory.HUGE_PAGE == 0
    assert arena.holding(41 * MIB) is large
    assert all(arena.holding(100) is large for _ in range(PATIENCE))
    assert 100 <= arena.holding(100).nbytes < MIB


def test_a_large_results_memory_serves_a_longer_one_and_goes_after_a_run_of_small_ones(monkeypatch):
    blocks = []

    def allocate(nbytes):
        blocks.append(weakref.ref(block := np.empty(nbytes, np.uint8)))
        return block

    monkeypatch.setattr(memory, "allocate", allocate)
    pool = ResultPool(TensorType(np.dtype("float32"), (Symbol("n").dim,)))
    assert [pool.maker((n,))().shape for n in (MIB, MIB + 9, 3)] == [(MIB,), (MIB + 9,), (3,)]
    (block,) = blocks
    assert block() is not None
    for _ in range(PATIENCE):
        pool.maker((3,))()
    assert block() is None


def test_bursts_share_their_memory_but_never_with_one_that_is_alive():
    pool = ResultPool(TensorType(np.dtype("float32"), (Symbol("n").dim,)))

    def burst(size):
        for _ in range(PATIENCE + 1):
            pool.maker((3,))()
        return pool.maker((size,))()

    burst(2 * MIB)[:] = 7
    view = burst(3 * MIB)[5:9]
    assert (view == 7).all()
    burst(MIB)[:] = 0
    assert (view == 7).all()


def test_a_burst_that_recurs_is_pooled():
    pool = ResultPool(TensorType(np.dtype("float32"), (Symbol("n").dim,)))
    pool.maker((3,))()
    _, second, third = (pool.maker((MIB,))().ctypes.data for _ in range(3))
    assert second == third and second % memory.HUGE_PAGE == 0
