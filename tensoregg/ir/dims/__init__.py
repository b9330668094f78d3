"""Extents that are known only at run time: integer polynomials in symbols.

A `Dim` stands wherever an `int` does, and arithmetic that comes out constant gives a plain `int`.
Its form is canonical, and `==` compares forms, so `a != b` means only "not proved equal": ask
`equal` or `differ` where that matters. A comparison gives a bool if the symbols' ranges settle it,
and else a `Condition`. To ask for the truth of one, or for the value of a `Dim`, raises
`Undecided`, unless it is done while `assuming`.
"""

from tensoregg.ir.dims.forms import (
    MAX_EXTENT,
    Atom,
    Dim,
    Excess,
    Monomial,
    Quotient,
    Sizes,
    Symbol,
    Undecided,
    as_symbol,
    exact_quotient,
    extent,
    hint,
    is_static,
    of_atom,
    substitute,
    symbols_in,
)
from tensoregg.ir.dims.oracles import asking, assuming, closed_by, refusing_forms
from tensoregg.ir.dims.proofs import (
    RELATIONS,
    Condition,
    differ,
    equal,
    greatest,
    implied,
    least,
    likely,
    maximum,
    minimum,
    open_among,
    possible,
    proved,
    vanishes_with,
)

__all__ = [
    "MAX_EXTENT",
    "RELATIONS",
    "Atom",
    "Condition",
    "Dim",
    "Excess",
    "Monomial",
    "Quotient",
    "Sizes",
    "Symbol",
    "Undecided",
    "as_symbol",
    "asking",
    "assuming",
    "closed_by",
    "differ",
    "equal",
    "exact_quotient",
    "extent",
    "greatest",
    "hint",
    "implied",
    "is_static",
    "least",
    "likely",
    "maximum",
    "minimum",
    "of_atom",
    "open_among",
    "possible",
    "proved",
    "refusing_forms",
    "substitute",
    "symbols_in",
    "vanishes_with",
]
