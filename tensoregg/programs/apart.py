"""A large model's compile, run first in a process of its own, which leaves it all in the cache.

Python cannot give back a heap that a compile has fragmented. For a language model that is as much
as its weights, and the process that serves it would hold it for good.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from tensoregg.driver.options import Options
from tensoregg.ir import Graph
from tensoregg.rules import DEFAULT
from tensoregg.runtime.cache import Cache

# A smaller graph leaves little behind, and to start another Python would show in its time.
MIN_TERMS = 2500
# How long an interrupted process has to stop its C compilers.
GRACE_SECONDS = 2

_START = "import pickle, sys; function, job = pickle.load(sys.stdin.buffer); function(job)"
# As for a path that is an `os.DirEntry`, or of a local class.
_UNPICKLABLE = pickle.PicklingError, TypeError, AttributeError


def rehearse(job: Callable[[], object], graph: Graph, key: str, options: Options) -> None:
    """Runs `job`, which builds the graph that `key` names, unless it has been run before.

    Nothing depends on its success: the caller builds whatever the cache lacks, and meets any error.
    """
    are_ours = options.cost_model is None and all(rule in DEFAULT for rule in options.rules)
    if len(graph.terms) < MIN_TERMS or not are_ours or options.tune:
        return
    names, cache = [rule.name for rule in options.rules], Cache.default()
    settings = options.threads, options.precision, options.limits, options.target.name
    key = repr(("rehearsed", key, names, settings, options.append_in_place))
    # Noted beforehand, so that the other process does not rehearse in its turn.
    if not cache.find(key) and cache.keep(key, lambda _: None):
        with suppress(OSError, *_UNPICKLABLE):
            _wait_for(pickle.dumps((_quietly, job)))


def _wait_for(request: bytes) -> None:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    command = [sys.executable, "-P", "-c", _START]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as process:
        try:
            process.communicate(request)
        finally:
            process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
            process.kill()


def _quietly(job: Callable[[], object]) -> NoReturn:
    with suppress(Exception, KeyboardInterrupt):
        job()
    sys.stderr.flush()
    os._exit(0)  # without freeing millions of objects one by one
