"""Random programs on an imaginary machine so cramped that small shapes take every large path.

For a long run: python -m tests.codegen.test_cramped --only written --threads 3 --count 3000
"""

import sys
from dataclasses import replace

import pytest

from tensoregg.codegen.lower import forms, legalize
from tensoregg.codegen.schedule import (
    contractions,
    jamming,
    maps,
    microkernel,
    regions,
    transposing,
)
from tensoregg.ir import fusion
from tensoregg.machine import tiles
from tensoregg.machine.machine import Speeds
from tensoregg.machine.target import Target
from tests.soundness import fuzz


def cramp(patch):
    tiny = replace(Target.host(), l1_bytes=256, l2_bytes=4096, l3_bytes=8192)
    patch.setattr(Target, "host", staticmethod(lambda: tiny))
    patch.setattr(legalize, "CHUNK", 16)
    patch.setattr(forms, "MAX_VERSIONS", 1)
    # With so slow a barrier, whatever can run in blocks does.
    speeds, machine = Speeds(team=0, least_part=1, barrier=10**6), Target.machine
    patch.setattr(Target, "machine", lambda *given: replace(machine(*given), speeds=speeds))
    patch.setattr(contractions, "MIN_BLOCK_TILES", 2)
    patch.setattr(microkernel, "MIN_PREFETCHED", 0)
    patch.setattr(maps, "LARGE_BYTES", 0)
    patch.setattr(transposing, "MIN_BYTES", 0)
    patch.setattr(regions, "MIN_REGION_SIZE", 1)
    patch.setattr(jamming, "MIN_DOT_VECTORS", 0)
    patch.setattr(tiles, "MIN_STREAMED_ROW", 0)
    patch.setattr(tiles, "STREAMED_SHARE", 0.01)
    patch.setattr(fusion, "MIN_SLENDER_ROWS", 8)
    patch.setattr(legalize, "SLENDER_CHUNK", 32)


def test_chunks_slabs_blocks_and_threads_keep_random_programs_right(monkeypatch):
    cramp(monkeypatch)
    assert not list(fuzz.failures("written", range(7000, 7040), threads=3))


if __name__ == "__main__":
    cramp(pytest.MonkeyPatch())
    sys.exit(fuzz.main())
