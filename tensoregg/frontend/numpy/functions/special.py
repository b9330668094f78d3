"""Functions of `scipy.special`. They go by name, since tensoregg does not import SciPy."""

from tensoregg.frontend import layers
from tensoregg.frontend.numpy.functions.reductions import axes_of, kept
from tensoregg.frontend.numpy.functions.table import Axis, implements
from tensoregg.frontend.numpy.values.array import Traced, as_term
from tensoregg.frontend.numpy.values.hazards import is_finite
from tensoregg.frontend.numpy.values.operands import result_type
from tensoregg.ir import Fn, Term, apply, build


def _inexact(x: Traced) -> Term:
    return as_term(x, result_type(x, 1.0))


@implements("scipy.special.logsumexp")
def logsumexp(a: Traced, axis: Axis = None, *, keepdims: bool = False) -> Term:
    axes = axes_of(a, axis)
    return layers.log_sum_exp(_inexact(a), axes).reshape(kept(a.shape, axes, keepdims))


@implements("scipy.special.softmax")
def softmax(x: Traced, axis: Axis = None) -> Term:
    return layers.softmax(_inexact(x), axes_of(x, axis))


@implements("scipy.special.log_softmax")
def log_softmax(x: Traced, axis: Axis = None) -> Term:
    scores, axes = _inexact(x), axes_of(x, axis)
    peak = scores.max(axes, keepdims=True)
    shifted = scores - build.where(is_finite(peak), peak, 0)
    return shifted - apply(Fn.LOG, apply(Fn.EXP, shifted).sum(axes, keepdims=True))
