"""Batch inference on Ray: optimize once, and let every worker build the result for its own CPU.

pip install ".[ray]"
python examples/ray_batch_inference.py                  a cluster on this machine, on loopback only
python examples/ray_batch_inference.py --address auto   the cluster that `ray start` has joined
"""

import argparse
import os
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import numpy as np

import tensoregg

BATCH, FEATURES, HIDDEN, CLASSES = 64, 32, 128, 10

rng = np.random.default_rng(0)
w1 = rng.standard_normal((FEATURES, HIDDEN), np.float32)
w2 = rng.standard_normal((HIDDEN, CLASSES), np.float32)


def scores(x: np.ndarray) -> np.ndarray:
    return np.maximum(x @ w1, 0) @ w2


class Worker:
    def __init__(self, program: tensoregg.Program) -> None:
        # Unpickling the argument has compiled its C, or found that in this machine's cache.
        self.program = program

    def predict(self, rows: np.ndarray) -> tuple[np.ndarray, int]:
        """A short batch is padded, so that one compiled shape serves them all."""
        padded = np.pad(rows, [(0, BATCH - len(rows)), (0, 0)])
        return self.program(padded)[: len(rows)], os.getpid()


@contextmanager
def cluster(address: str | None, cpus: int) -> Iterator[ModuleType]:
    """Yields `ray`, connected. It is imported here because it reads its settings on import."""
    with tempfile.TemporaryDirectory() as home:
        if address is None:
            # Even with usage statistics off, Ray asks the clouds' metadata servers where it runs,
            # unless this file in the home folder tells it.
            Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
            os.environ.update(
                HOME=home,
                PYTHONUSERBASE=site.getuserbase(),
                RAY_USAGE_STATS_ENABLED="0",
                RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on any system, this means loopback
            )
        import ray

        if address is None:
            ray.init("local", num_cpus=cpus, include_dashboard=False, object_store_memory=10**8)
        else:
            ray.init(address)
        try:
            yield ray
        finally:
            ray.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--address", help="of a running cluster; by default, start a local one")
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()

    data = rng.standard_normal((1000, FEATURES), np.float32)
    # Ray gives each worker one CPU, so each uses one thread.
    program = tensoregg.compile(scores, data[:BATCH], threads=1)
    with cluster(arguments.address, arguments.workers) as ray:
        shared, actor = ray.put(program), ray.remote(num_cpus=1)(Worker)
        workers = [actor.remote(shared) for _ in range(arguments.workers)]
        pending = [
            workers[i % len(workers)].predict.remote(data[start : start + BATCH])
            for i, start in enumerate(range(0, len(data), BATCH))
        ]
        batches, processes = zip(*ray.get(pending), strict=True)
        nodes = [node["NodeManagerAddress"] for node in ray.nodes()]
    np.testing.assert_allclose(np.concatenate(batches), scores(data), atol=1e-3)
    print(f"{len(batches)} batches on {len(set(processes))} workers at {nodes} agree with NumPy")


if __name__ == "__main__":
    main()
