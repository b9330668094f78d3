import shutil

import numpy as np

from tensoregg.ir import build
from tensoregg.runtime.weights import MIN_SHARED_BYTES
from tests.codegen.support import check, given, random_array


def test_programs_share_each_large_weight_in_memory_and_on_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSOREGG_CACHE", str(tmp_path))
    size = MIN_SHARED_BYTES // 4
    large = build.constant(random_array((size,)) + 7)

    def program(rows):
        return check(
            given("x", rows, size) * large + build.constant(np.float32([[2], [3], [5]][:rows]))
        )

    def large_files():
        return [x for x in tmp_path.glob("*/weights.bin") if x.stat().st_size >= MIN_SHARED_BYTES]

    first, second = program(2), program(3)
    assert len({id(x) for x in first.weights} & {id(x) for x in second.weights}) == 1
    (file,) = large_files()

    del first, second
    shutil.rmtree(file.parent)  # evicted, while the code that reads it is not
    program(2)
    assert large_files() == [file]
