"""Random programs whose values lie on edges: ties, flat rows, large means, masks and silence."""

import numpy as np

from tensoregg.frontend import layers
from tensoregg.ir import Fn, apply, build, ops, postorder
from tensoregg.ir.dtypes import BOOL, FLOAT32, FLOAT64
from tensoregg.ir.types import TensorType
from tensoregg.rules.checker.operators import Wanted
from tests.soundness.oracle import is_promised, rounds
from tests.soundness.programs import Grower, Program, Unfit

PRECISIONS = ("exact", "default", "fast")
NUMBERS = (0.1, 0.3, 0.999, 3, 7, 10, 48**0.5, 255, -0.7, 1 / 3)
# Of a matrix that is multiplied by itself. The larger are worth computing below the diagonal only.
SIDES = (2, 5, 16, 33, 64, 67, 67, 130)


def harsh_program(seed, precision):
    grower = HarshGrower(seed, precision)
    outputs = grower.grown()
    inputs = {t: [grower.values[t]] for t in postorder(outputs) if isinstance(t.op, ops.Input)}
    return Program(tuple(outputs), inputs)


def harsh_data(shape, rng):
    normal = rng.standard_normal(shape)
    match rng.integers(7):
        case 0:  # flat rows
            return np.broadcast_to(normal[..., :1], shape) if shape else normal
        case 1:  # ties
            return rng.choice(rng.standard_normal(3), shape)
        case 2:  # pixels, many of them black or white
            return rng.integers(-100, 356, shape).clip(0, 255)
        case 3:
            return normal + 1e4
        case 4:  # silence, and a few clicks
            return normal * (rng.random(shape) < 0.03)
        case 5:
            return rng.random(shape) < rng.choice((0.01, 0.5))
    return normal


class HarshGrower(Grower):
    """Also grows by the idioms that meet an edge, and lets a step follow whatever is promised."""

    def __init__(self, seed, precision):
        super().__init__(seed)
        self.precision, self.masked = precision, set()

    def _operator(self, kind):
        if self.rng.random() < 0.6:
            return super()._operator(kind)
        idioms = (self._tie, self._tie, self._below_top, self._variance, self._masked_softmax)
        idioms += (self._chain, self._dilation, self._differences, self._product_of_views)
        return self.rng.choice(idioms)()

    def _tie(self):
        """An edge that one of the elements lies on exactly."""
        y = self._admitted(self._arithmetic(self._floats()))
        top = self.values[y].max()
        return self.rng.choice(
            [
                lambda: apply(Fn.SQRT, top - y),
                lambda: apply(Fn.LOG, (top - y) + 1e-10),
                lambda: (top - y) ** 2.2,
                lambda: apply(Fn.ACOS, y / abs(self.values[y]).max()),
                lambda: apply(Fn.SQRT, ((y - top) * (y - top)).sum(-1)),
                lambda: apply(Fn.SIGN, self._arithmetic(y - top, most=1)),
                lambda: apply(Fn.FLOOR, y),
                lambda: y < top,
            ]
        )()

    def _below_top(self):
        y = self._arithmetic(self._regrouped_gram() if self.rng.random() < 0.2 else self._floats())
        y = self.rng.choice((y, y, y, apply(Fn.ABS, y), build.maximum(y, 0)))
        fn, axis = self.rng.choice((Fn.MAX, Fn.MIN)), self.rng.randrange(y.ndim)
        return y - y.reduce(fn, axis, keepdims=True)

    def _regrouped_gram(self):
        """A symmetric matrix, whose axes may be split or parted by others of length one."""
        n = self.rng.choice((4, 6, 8))
        x = self._input(Wanted(TensorType(FLOAT32, (self.rng.choice((2, 5)), n * n))))
        shapes = (n * n, n * n), (n, n, n * n), (1, n * n, 1, n * n), (n, n, n, n)
        y = (x.mT @ x).reshape(self.rng.choice(shapes))
        return y.transpose(self.rng.sample(range(y.ndim), y.ndim))

    def _variance(self):
        x = self._arithmetic(self._floats(), most=1)
        if self.rng.random() < 0.5:
            return layers.standardize(x, -1, 1e-5)
        y = x[..., ::-1] if self.rng.random() < 0.5 else x[..., :1]
        return apply(Fn.SQRT, x * x + y * y - 2 * x * y)

    def _masked_softmax(self):
        x = self._floats()
        mask = self._input(
            Wanted(TensorType(BOOL, (*x.shape[:-1], self.rng.choice((1, x.shape[-1])))))
        )
        y = layers.softmax(self._arithmetic(build.where(mask, x, -1e20), most=1))
        self.masked.update(postorder(y.args, self.values.__contains__))
        return y

    def _chain(self):
        x, scale, shift = self._floats(), self.rng.uniform(0.9, 1.1), self.rng.choice(NUMBERS)
        for _ in range(self.rng.choice((1, 1, 1, 2, 2, 2, 2, 6))):
            x = x * scale + shift
        return x

    def _dilation(self):
        mask = self._input(Wanted(TensorType(FLOAT32, (1, 16, 12, 12))))
        w = build.constant(self.data_rng.random((16, 16, 3, 3)) < 0.9, FLOAT32)
        return build.conv(mask, w) > self.rng.choice((0, 1))

    def _differences(self):
        x = self._floats()
        n = x.shape[-1]
        y = x @ build.constant(np.eye(n) - np.roll(np.eye(n), 1, 0), x.dtype)
        return self._arithmetic(y.sum(0), most=1)

    def _product_of_views(self):
        """Both factors are views of one array, so the product is symmetric, or only looks so."""
        rng, x = self.rng, self._floats()
        if x.ndim < 2 or rng.random() < 0.5:
            shape = (*rng.choice(((), (), (2,))), rng.choice(SIDES), rng.choice(SIDES))
            x = self._input(Wanted(TensorType(x.dtype, shape)))
        x = rng.choice((x, x.mT))
        counts = [rng.choice((n, n, rng.randint(1, n))) for n in x.shape[-2:]]
        a = b = self._window(x, *counts)
        if rng.random() < 0.5:
            b = self._window(x, rng.choice((counts[0], rng.randint(1, x.shape[-2]))), counts[1])
        if rng.random() < 0.15:
            middle = self._operand(Wanted(TensorType(x.dtype, (counts[1],) * 2)))
            a = a @ rng.choice((middle, middle + middle.mT))
        if rng.random() < 0.3:
            line = rng.choice(((counts[0], 1), (1, counts[1])))
            a = a * self._operand(Wanted(TensorType(x.dtype, line)))
        is_square = b.shape[-2] == b.shape[-1]
        return a @ (b if is_square and rng.random() < 0.3 else b.mT)

    def _window(self, x, rows, columns):
        """So many rows and columns of each matrix, from anywhere and in either direction."""
        spans = []
        for count, extent in zip((rows, columns), x.shape[-2:], strict=True):
            step = self.rng.choice((1, 1, 2)) if 2 * count <= extent else 1
            start = self.rng.randrange(extent - (count - 1) * step)
            span = range(start, start + count * step, step)
            spans.append(span[::-1] if self.rng.random() < 0.1 else span)
        return x.select([*map(range, x.shape[:-2]), *spans])

    def _arithmetic(self, x, most=2):
        for _ in range(self.rng.randint(1, most)):
            x = apply(self.rng.choice((Fn.MUL, Fn.DIV, Fn.ADD)), x, self.rng.choice(NUMBERS))
        return x

    def _floats(self):
        made = [x for x in self.made if x.dtype in (FLOAT32, FLOAT64) and x.ndim and x.size]
        if made and self.rng.random() < 0.7:
            return self.rng.choice(made)
        shape = tuple(max(self.operators.extent(), 1) for _ in range(self.rng.randint(1, 3)))
        return self._input(Wanted(TensorType(self.rng.choice((FLOAT32, FLOAT64)), shape)))

    def _admitted(self, term):
        for new in postorder([term], self.values.__contains__):
            if new not in self.values:
                self._admit(new)
        if not np.isfinite(self.values[term]).all():
            raise Unfit
        return term

    def _input(self, wanted):
        term = super()._input(wanted)
        # The same draws at every precision, so that a program differs only in what each admits.
        if term.dtype.kind == "f" and (self.rng.random() < 0.9 or self.precision == "fast"):
            rng = np.random.default_rng([self.seed, len(self.values)])
            self.values[term] = np.array(harsh_data(term.shape, rng), term.dtype)
        return term

    def _may_move(self, term):
        return not is_promised(term, self.values, self.precision)

    def _admit(self, term):
        super()._admit(term)
        is_finite = np.isfinite(self.values[term]).all()
        if self.precision == "fast" and (not is_finite or self._ranks_new_ties(term)):
            del self.values[term]
            raise Unfit

    def _ranks_new_ties(self, term):
        """Whether it orders a monotone function's values, of which rounding has tied some."""
        if not (isinstance(term.op, ops.ArgReduce) or getattr(term.op, "positions", False)):
            return False
        x = keys = term.args[0]
        while rounds(x) and isinstance(x.op, ops.Map):
            if len(varying := [arg for arg in x.args if not arg.is_constant]) != 1:
                break
            (x,) = varying
        _, distinct = np.unique(self.values[x], return_index=True)
        steps = np.diff(self.values[keys].ravel()[distinct].astype(float))
        is_monotone = (steps >= 0).all() or (steps <= 0).all()
        return is_monotone and not steps.all() and self.values[keys].any()

    def _tame(self, term, value):
        return term in self.masked or super()._tame(term, value)
