"""Prints the nanoseconds that each math function takes for one vector, on one core.

python tools/time_functions.py [TARGET]
"""

import ctypes
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np

from tensoregg.codegen.simd import Simd
from tensoregg.ir.dtypes import FLOAT32, FLOAT64
from tensoregg.ir.elementwise import Fn
from tensoregg.machine.target import Target
from tensoregg.runtime.toolchain import Toolchain

# Three arrays of this many vectors fit the first-level cache. The passes hide the call's cost.
VECTORS, PASSES = 128, 100
FUNCTIONS = [fn for fn in Fn if "f" in fn.kinds and fn.work > 4]
DTYPES = (FLOAT32, FLOAT64)


def kernel(simd, fn, dtype):
    lanes, element = simd.target.vector_bytes // dtype.itemsize, simd.element(dtype)
    operands = [simd.load(dtype, lanes, f"{name} + i") for name in "ab"[: fn.arity]]
    store = simd.store(dtype, lanes, "out + i", simd.apply(fn, dtype, lanes, operands))
    return f"""void {fn.name}_{dtype}({element} *out, {element} *a, {element} *b) {{
        for (int pass = 0; pass < {PASSES}; pass++)
            for (long i = 0; i < {VECTORS * lanes}; i += {lanes}) {store};
    }}"""


def nanoseconds(library, target, fn, dtype):
    size = VECTORS * target.vector_bytes
    memory = np.empty(3 * size + 64, np.uint8)
    arrays = memory[-memory.ctypes.data % 64 :][: 3 * size].view(dtype).reshape(3, -1)
    arrays[:] = np.random.default_rng(0).uniform(0.01, 1, arrays.shape) + (fn is Fn.ACOSH)
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in arrays]
    function = library[f"{fn.name}_{dtype}"]
    seconds = min(timeit.repeat(lambda: function(*pointers), number=1, repeat=50))
    return 1e9 * seconds / (VECTORS * PASSES)


def main():
    target = Target.named(sys.argv[1]) if sys.argv[1:] else Target.host()
    if not target.runs_here:
        sys.exit(f"this CPU cannot run {target.name}")
    simd = Simd(target)
    kernels = [kernel(simd, fn, dtype) for fn in FUNCTIONS for dtype in DTYPES]
    source, flags = "\n".join([simd.definitions(), *kernels]), [*target.flags, "-ffp-contract=off"]
    with tempfile.TemporaryDirectory() as folder:
        Toolchain.find().build([source], flags, Path(folder, "math.so"), openmp=False)
        library = ctypes.CDLL(Path(folder, "math.so"))
    print(f"{target.name:10} float32 float64")
    for fn in FUNCTIONS:
        print(
            f"{fn!r:10}", *(f"{nanoseconds(library, target, fn, dtype):7.1f}" for dtype in DTYPES)
        )


if __name__ == "__main__":
    main()
