"""Traced functions run by the interpreter, and compared with what NumPy itself gives."""

import copy
import dataclasses
import warnings

import numpy as np

from tensoregg.frontend.numpy.trace import Tracer
from tensoregg.ir.interpreter import interpret
from tensoregg.programs.variants import Variants

RTOL = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-9, "complex64": 1e-4, "complex128": 1e-9}


class Interpreted:
    """`tensoregg.jit`, with the interpreter in place of C."""

    def __init__(self, function):
        self.tracer = Tracer(function, returns_views=True)
        self.variants = Variants()
        self.graphs = []

    def __call__(self, *args, **kwargs):
        finish, admitted = self.variants.select(self.traced, args, kwargs)
        return finish(admitted)

    def traced(self, args, kwargs):
        trace = self.tracer.trace(args, kwargs)
        self.graphs.append(trace.graph)
        guard, finish = trace.steps.compile(
            lambda *xs: [np.array(y, order="C") for y in interpret(trace.graph, xs)]
        )
        assert guard(args, kwargs) is not None
        return guard, finish


def assert_same(got, want, where="result"):
    assert type(got) is type(want), f"{where}: {type(got)}, expected {type(want)}"
    if dataclasses.is_dataclass(want):
        got, want = (
            {f.name: getattr(x, f.name) for f in dataclasses.fields(x)} for x in (got, want)
        )
    if isinstance(want, dict):
        assert list(got) == list(want), where
        for key in want:
            assert_same(got[key], want[key], f"{where}[{key!r}]")
    elif isinstance(want, tuple | list):
        assert len(got) == len(want), where
        for i, (a, b) in enumerate(zip(got, want, strict=True)):
            assert_same(a, b, f"{where}[{i}]")
    elif isinstance(want, np.ndarray | np.generic | float | complex):
        got, want = np.asarray(got), np.asarray(want)
        assert (got.dtype, got.shape) == (want.dtype, want.shape), where
        if want.dtype.kind in "fc":
            rtol = RTOL[want.dtype.name]
            scale = min(float(np.abs(want[np.isfinite(want)]).max(initial=0)), 1e3)
            np.testing.assert_allclose(got, want, rtol, 0.1 * rtol * scale, err_msg=where)
        else:
            np.testing.assert_array_equal(got, want, err_msg=where)
    elif not callable(want):
        assert got == want, where


def assert_like_numpy(function, *args, traced=None, **kwargs):
    """The same result as the plain function, and the same changes to the arguments."""
    got_arguments, want_arguments = (copy.deepcopy((args, kwargs)) for _ in range(2))
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        want = function(*want_arguments[0], **want_arguments[1])
        got = (traced or Interpreted(function))(*got_arguments[0], **got_arguments[1])
    assert_same(got, want)
    assert_same(got_arguments, want_arguments, "arguments")
