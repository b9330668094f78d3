import itertools

import numpy as np

from tensoregg.ir.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT8, INT32, INT64
from tests.codegen.simd.harness import THOROUGH, Case, on_every_platform, random_values

STRIDES = (1, -1, 2, 3, 4, -2, -3, -4, 7)
DTYPES = (FLOAT32, INT8, FLOAT64, BOOL, FLOAT16, *([INT32, INT64] if THOROUGH else []))


def accesses(dtype, lanes, stride, active):
    """A load and a store of the lanes in `active`, on an array that holds only their span.

    With every lane active there is no mask.
    """
    offsets = np.flatnonzero(active) * stride
    first = -offsets.min()
    memory = random_values(dtype, np.ptp(offsets) + 1, seed=1)
    vector = random_values(dtype, lanes, seed=2)
    loaded, stored = np.zeros_like(vector), memory.copy()
    loaded[active], stored[first + offsets] = memory[first + offsets], vector[active]
    masks = [] if active.all() and lanes > 1 else [active]

    def mask(simd):
        return simd.load(BOOL, lanes, "in1") if masks else None

    def load(simd):
        value = simd.load(dtype, lanes, f"in0 + {first}", mask(simd), stride)
        return simd.store(dtype, lanes, "out", value) + ";"

    def store(simd):
        value = simd.load(dtype, lanes, "in0")
        return simd.store(dtype, lanes, f"out + {first}", value, mask(simd), stride) + ";"

    name = f"{dtype} x{lanes} stride {stride} lanes {np.flatnonzero(active).tolist()}"
    yield Case(f"load {name}", load, [memory, *masks], loaded)
    yield Case(f"store {name}", store, [vector, *masks], stored, initial=memory)


@on_every_platform
def test_an_access_touches_only_the_span_of_its_active_lanes(platform):
    rng, cases = np.random.default_rng(0), []
    for turn, (stride, dtype) in enumerate(itertools.product(STRIDES, DTYPES)):
        if not THOROUGH and stride != 1 and turn % 3:
            continue
        for lanes in platform.lane_counts(dtype, turn=turn):
            some = rng.random(lanes) < 0.7
            some[[0, -1]], some[lanes // 2] = False, True
            for active in (np.ones(lanes, bool), some):
                cases += accesses(dtype, lanes, stride, active)
    platform.check(cases)


@on_every_platform
def test_strided_doubles_escape_the_shuffle_that_gcc_12_miscompiles(platform):
    lanes = platform.widest(FLOAT64)
    platform.check(list(accesses(FLOAT64, lanes, 4, np.ones(lanes, bool))))


@on_every_platform
def test_streaming_stores_what_a_store_does(platform):
    def case(dtype, lanes):
        def body(simd):
            stream = simd.stream(dtype, lanes, "out + i", simd.load(dtype, lanes, "in0 + i"))
            return f"for (int i = 0; i < 128; i += {lanes}) {stream};\n{simd.stream_fence()};"

        x = random_values(dtype, 128)
        return Case(f"stream {dtype} x{lanes}", body, [x], x)

    platform.check([case(dtype, n) for dtype in DTYPES for n in {1, 2, platform.widest(dtype)}])


@on_every_platform
def test_a_constant_mask_or_an_empty_one_touches_no_other_memory(platform):
    def case(dtype, lanes, count):
        def body(simd):
            mask = simd.lane_range(lanes, "0", str(count))
            value = simd.load(dtype, lanes, "in0" if count else "in0 + 1", mask)
            return simd.store(dtype, lanes, "out" if count else "out + 1", value, mask) + ";"

        x = random_values(dtype, max(count, 1))
        return Case(f"{count} of {dtype} x{lanes}", body, [x], x if count else np.zeros_like(x))

    platform.check(
        [
            case(dtype, lanes, count)
            for dtype in (INT8, INT32, FLOAT64)
            for lanes in {1, 2, platform.widest(dtype) // 2, platform.widest(dtype)}
            for count in {0, lanes - 1, lanes}
        ]
    )
