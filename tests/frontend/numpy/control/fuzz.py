"""Random functions with loops and branches, against NumPy.

python -m tests.frontend.numpy.control.fuzz --count 5000              # by the interpreter
python -m tests.frontend.numpy.control.fuzz --count 5000 --compiled   # through the optimizer and C
python -m tests.frontend.numpy.control.fuzz --first 1234 --count 1 --show
"""

import argparse
import collections
import faulthandler
import sys
import traceback
import warnings
from unittest import mock

import numpy as np

import tensoregg
from tensoregg.frontend.numpy.control.weighing import Weight
from tests.frontend.numpy.control.programs import arguments_of, function_of, source_of
from tests.frontend.numpy.support import Interpreted, assert_same

CALLS = 3


def outcome(function, seed, call):
    memory, arguments = arguments_of(seed, call)
    try:
        return function(*arguments), memory
    except (IndexError, KeyError) as error:
        return IndexError if isinstance(error, IndexError) else KeyError, memory


def verdict(seed, compiler):
    """`agrees`, `is refused`, or what is wrong."""
    function = function_of(seed)
    compiled = compiler(function)
    # These loops are short, and most would be unrolled.
    is_short = Weight.is_short if seed % 4 == 0 else False
    with mock.patch.object(Weight, "is_short", is_short), warnings.catch_warnings(action="ignore"):
        try:
            for call in range(CALLS):
                compare(outcome(compiled, seed, call), outcome(function, seed, call), seed, call)
        except tensoregg.UnsupportedError as error:
            is_stated = "may or may not hold one array" in str(error)
            return "is refused" if is_stated else traceback.format_exc(-3)
        except Exception:
            return traceback.format_exc(-3)
    return "agrees"


def compare(got, want, seed, call):
    if isinstance(want[0], type) and np.array_equal(got[1], arguments_of(seed, call)[0]):
        assert got[0] is want[0], f"call {call} gives {got[0]}, and NumPy {want[0]}"
    else:
        assert_same(got, want, f"call {call}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0, help="the first program's seed")
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--compiled", action="store_true", help="run C, not the interpreter")
    parser.add_argument("--show", action="store_true", help="print each program")
    arguments = parser.parse_args()
    faulthandler.enable()
    tally = collections.Counter()
    for seed in range(arguments.first, arguments.first + arguments.count):
        found = verdict(seed, tensoregg.jit if arguments.compiled else Interpreted)
        has_failed = found not in ("agrees", "is refused")
        tally["fails" if has_failed else found] += 1
        if has_failed or arguments.show:
            print(f"program {seed}\n{source_of(seed)}{found}\n", flush=True)
        if tally.total() % 50 == 0:
            print(dict(tally), file=sys.stderr, flush=True)
    print(dict(tally))
    return bool(tally["fails"])


if __name__ == "__main__":
    sys.exit(main())
