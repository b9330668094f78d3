"""Builders that take complex terms apart and put them together. They take real terms too."""

from tensoregg.ir.dtypes import is_complex
from tensoregg.ir.ops.complex import FromPairs, FromParts, Pairs, Part
from tensoregg.ir.term import Term, common_shape, scalar


def real(z: Term) -> Term:
    return _part(z, 0) if is_complex(z.dtype) else z


def imag(z: Term) -> Term:
    return _part(z, 1) if is_complex(z.dtype) else scalar(0, z.dtype, z.shape)


def parts(z: Term) -> tuple[Term, Term]:
    return real(z), imag(z)


def _part(z: Term, index: int) -> Term:
    return z.args[index] if isinstance(z.op, FromParts) else Term(Part(index), z)


def from_parts(x: Term, y: Term) -> Term:
    """x + iy, of terms that broadcast together."""
    shape = common_shape(x.shape, y.shape)
    return Term(FromParts(), x.broadcast_to(shape), y.broadcast_to(shape))


def pairs(z: Term) -> Term:
    return z.args[0] if isinstance(z.op, FromPairs) else Term(Pairs(), z)


def from_pairs(x: Term) -> Term:
    return Term(FromPairs(), x)


def conjugate(z: Term) -> Term:
    return from_parts(real(z), -imag(z)) if is_complex(z.dtype) else z


def squared_magnitude(z: Term) -> Term:
    x, y = parts(z)
    return x * x + y * y if is_complex(z.dtype) else z * z
