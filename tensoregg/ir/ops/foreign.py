"""Operators that a program calls out for: LAPACK's factorizations, and Python functions."""

import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensoregg.ir.dims import hint, minimum
from tensoregg.ir.dtypes import BOOL, FLOAT64, INT64
from tensoregg.ir.ops.base import Op
from tensoregg.ir.ops.tuples import TupleType
from tensoregg.ir.traits import Access, Role, Traits, once_each
from tensoregg.ir.types import Shape, TensorType

# In operations, roughly what it takes to enter Python and to call a function of NumPy's.
PYTHON_CALL = 100_000
# The operations of a function that take about as long as one vector instruction.
OPERATIONS_PER_STEP = 16

SITES: "weakref.WeakValueDictionary[int, Callable[..., Sequence[np.ndarray]]]"
SITES = weakref.WeakValueDictionary()
"""By its handle, each Python function that a call in progress may reach."""

_INFO = TensorType(INT64, ())


@dataclass(frozen=True)
class Foreign(Op, abstract=True):
    """One function computes all of it, from operands that are stored."""

    def operations(self, *operands: TensorType) -> int:
        """About how many it makes in all."""
        raise NotImplementedError

    def traits(self, y: TensorType, *operands: TensorType) -> Traits:
        each = hint(self.operations(*operands)) / max(hint(y.size), 1)
        reads = once_each(y, *operands, access=Access.ANY)
        return Traits.of_formula(Role.OPAQUE, *reads, work=0, operations=each)


@dataclass(frozen=True)
class Outside(Foreign):
    """Calls the function whose handle is its first operand, on the next `arity`.

    Any further operands only come before it. Its last result says whether the function returned.
    """

    name: str
    arity: int
    results: tuple[TensorType, ...]

    saved_as = "outside", "name", "arity", "results"
    varies = True

    def infer(self, handle: TensorType, *operands: TensorType) -> TupleType:
        is_static = all(x.is_static for x in (*operands[: self.arity], *self.results))
        self.check_shape(is_static and len(operands) >= self.arity, "static shapes", *operands)
        self.check_dtype(handle == _INFO, "a handle", handle)
        return TupleType.holding(*self.results, TensorType(BOOL, ()))

    def evaluate(self, handle: np.ndarray, *operands: np.ndarray) -> tuple[np.ndarray, ...]:
        return *SITES[int(handle)](*operands[: self.arity]), np.array(True)

    def operations(self, *operands: TensorType) -> int:
        return PYTHON_CALL + sum(x.size for x in self.results)

    @property
    def label(self) -> str:
        return f"outside({self.name})"

    def shown(self) -> list[str]:
        return []


@dataclass(frozen=True)
class Lapack(Foreign):
    """A routine of `ROUTINES`, on each of a stack of float64 matrices.

    A complex number is a last axis of extent two. The last result is zero if all went well, above
    that if a matrix is singular, indefinite or did not converge, and below if memory ran out.
    """

    routine: str
    is_complex: bool

    saved_as = "lapack", "routine", "complex"
    varies = True  # it is no cheaper to fold than to run, and may fail

    def infer(self, *operands: TensorType) -> TupleType:
        self.check_shape(self.routine in ROUTINES, f"a routine among {list(ROUTINES)}", *operands)
        routine, rank = ROUTINES[self.routine], 3 + self.is_complex
        self.check_shape(len(operands) == len(routine.operands), "all its operands", *operands)
        are_stacks = all(x.ndim == rank for x in self._matrices(operands))
        self.check_shape(are_stacks, "stacks of matrices", *operands)
        sizes = self.sizes(*operands)
        for x, expected in zip(operands, self._types(routine.operands, sizes), strict=True):
            self.check_dtype(x.dtype == expected.dtype, str(expected), x)
            self.check_equal([x.shape, expected.shape], str(expected), x)
        return TupleType.holding(*self._types(routine.results, sizes), _INFO)

    def _matrices(self, operands: Sequence[TensorType]) -> list[TensorType]:
        pairs = zip(operands, ROUTINES[self.routine].operands, strict=True)
        return [x for x, form in pairs if form.startswith("T")]

    def sizes(self, *operands: TensorType) -> tuple[int, int, int, int]:
        """The number of matrices, their rows and columns, and the columns of the last operand."""
        first, last = (self._matrices(operands)[i].shape for i in (0, -1))
        return first[0], first[1], first[2], last[2]

    def _types(self, forms: Sequence[str], sizes: Shape) -> list[TensorType]:
        count, m, n, k = sizes
        extents = {"m": m, "n": n, "k": k, "r": minimum(m, n)}
        pair = {"T": (2,) * self.is_complex, "C": (2,)}
        return [
            TensorType(
                INT64 if kind == "I" else FLOAT64,
                (count, *(extents[axis] for axis in axes), *pair.get(kind, ())),
            )
            for kind, *axes in map(list, forms)
        ]

    def evaluate(self, *operands: np.ndarray) -> tuple[np.ndarray, ...]:
        routine, types = ROUTINES[self.routine], self.infer(*map(TensorType.of, operands)).parts
        results = [np.zeros(x.shape, x.dtype) for x in types]
        given = map(self._numbers, map(np.ascontiguousarray, operands), routine.operands)
        found = list(map(self._numbers, results, routine.results))
        for i, matrices in enumerate(zip(*given, strict=True)):
            try:
                *values, info = routine.meaning(*matrices)
            except np.linalg.LinAlgError:
                values, info = [0] * len(found), 1
            results[-1] |= info > 0
            for result, value in zip(found, values, strict=True):
                result[i] = value
        return tuple(results)

    def _numbers(self, array: np.ndarray, form: str) -> np.ndarray:
        return array.view(complex)[..., 0] if self.is_pairs(form) else array

    def is_pairs(self, form: str) -> bool:
        """Whether an operand or a result of this form holds complex numbers."""
        return form[0] == "C" or (form[0] == "T" and self.is_complex)

    def operations(self, *operands: TensorType) -> int:
        count, m, n, _ = self.sizes(*operands)
        return count * m * n * n * ROUTINES[self.routine].effort * 4**self.is_complex

    @property
    def label(self) -> str:
        return f"lapack_{self.routine}"

    def shown(self) -> list[str]:
        return ["complex"] * self.is_complex


@dataclass(frozen=True)
class Solve(Foreign):
    """The x of a @ x = b, from b and the factors and pivots that `getrf` gives for a.

    The stack has any number of axes. A pivot that is out of range counts as the nearest row.
    """

    is_complex: bool
    is_transposed: bool = False
    """Whether it is the x of aᵀ @ x = b, from the same factors."""

    saved_as = "solve", "complex", "transposed"

    def infer(self, b: TensorType, factors: TensorType, pivots: TensorType) -> TensorType:
        operands, pair = (b, factors, pivots), (2,) * self.is_complex
        dtypes = tuple(x.dtype for x in operands)
        self.check_dtype(dtypes == (FLOAT64, FLOAT64, INT64), "float64 and int64", *operands)
        self.check_shape(0 < pivots.ndim == b.ndim - 1 - len(pair), "matrices", *operands)
        for x, columns in (factors, pivots.shape[-1]), (b, b.shape[pivots.ndim]):
            self.check_equal([x.shape, (*pivots.shape, columns, *pair)], "fitting rows", *operands)
        return b

    def sizes(self, b: TensorType, _: TensorType, pivots: TensorType) -> tuple[int, int, int, int]:
        *stack, n = pivots.shape
        return math.prod(stack), n, n, b.shape[pivots.ndim]

    def evaluate(self, b: np.ndarray, factors: np.ndarray, pivots: np.ndarray) -> np.ndarray:
        from scipy.linalg import get_lapack_funcs  # slow to import

        result, safe = b.copy(), pivots.clip(0, pivots.shape[-1] - 1)
        a, x = (v.view(complex)[..., 0] if self.is_complex else v for v in (factors.copy(), result))
        for at in np.ndindex(pivots.shape[:-1]) if b.size else ():
            getrs = get_lapack_funcs("getrs", [x])
            x[at] = getrs(a[at].T, safe[at], x[at], trans=int(self.is_transposed))[0]
        return result

    def operations(self, *operands: TensorType) -> int:
        """Substitution runs at about half the speed of a product."""
        return 4 * math.prod(self.sizes(*operands)) * 4**self.is_complex

    @property
    def label(self) -> str:
        return "lapack_solve"


@dataclass(frozen=True)
class Routine:
    """Each operand and result is a kind and then axes, such as "Tmn", after the stack's axis.

    The kinds are T (the matrix's numbers), F (real), C (complex) and I (integer). The matrix is m
    by n, r is the lesser of those, and k counts the right-hand sides.
    """

    operands: tuple[str, ...]
    results: tuple[str, ...]
    meaning: Callable[..., Sequence[Any]]
    """For one matrix: the results, and LAPACK's `info`."""
    effort: int
    """The time that it takes, in operations at full speed for each of m * n * n."""


def _getrf(a: np.ndarray) -> Sequence[Any]:
    from scipy.linalg import get_lapack_funcs  # slow to import

    factors, pivots, info = get_lapack_funcs("getrf", [a])(a) if a.size else (a, 0, 0)
    return factors.T, pivots, info


def _gelsd(a: np.ndarray, b: np.ndarray, cutoff: np.ndarray) -> Sequence[Any]:
    x, _, rank, values = np.linalg.lstsq(a, b, float(cutoff))
    return x, rank, values, 0


def _by_numpy(function: Callable[..., Any], **settings: Any) -> Callable[..., Sequence[Any]]:
    def meaning(a: np.ndarray) -> Sequence[Any]:
        results = function(a, **settings)
        return (*results, 0) if isinstance(results, tuple) else (results, 0)

    return meaning


_MATRIX, _SQUARE = ("Tmn",), ("Tnn",)
ROUTINES = {
    # The factors are transposed, as LAPACK leaves them, and the pivots count from zero.
    "getrf": Routine(_SQUARE, ("Tnn", "In"), _getrf, 1),
    "potrf": Routine(_SQUARE, _SQUARE, _by_numpy(np.linalg.cholesky), 1),
    "geqrf": Routine(_MATRIX, ("Trn",), _by_numpy(np.linalg.qr, mode="r"), 4),
    "geqrf_q": Routine(_MATRIX, ("Tmr", "Trn"), _by_numpy(np.linalg.qr), 8),
    "geqrf_full": Routine(_MATRIX, ("Tmm", "Tmn"), _by_numpy(np.linalg.qr, mode="complete"), 8),
    "syevd": Routine(_SQUARE, ("Fn",), _by_numpy(np.linalg.eigvalsh), 10),
    "syevd_v": Routine(_SQUARE, ("Fn", "Tnn"), _by_numpy(np.linalg.eigh), 25),
    "geev": Routine(_SQUARE, ("Cn",), _by_numpy(np.linalg.eigvals), 100),
    "geev_v": Routine(_SQUARE, ("Cn", "Cnn"), _by_numpy(np.linalg.eig), 200),
    "gesdd": Routine(_MATRIX, ("Fr",), _by_numpy(np.linalg.svd, compute_uv=False), 25),
    "gesdd_uv": Routine(
        _MATRIX, ("Tmr", "Fr", "Trn"), _by_numpy(np.linalg.svd, full_matrices=False), 60
    ),
    "gesdd_full": Routine(_MATRIX, ("Tmm", "Fr", "Tnn"), _by_numpy(np.linalg.svd), 60),
    "gelsd": Routine(("Tmn", "Tmk", "F"), ("Tnk", "I", "Fr"), _gelsd, 40),
}
