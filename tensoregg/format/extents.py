"""Symbolic sizes as rows of a table. Elsewhere, a size is an integer or a list of one row."""

import math
from typing import Any

from tensoregg.format import fields
from tensoregg.format.fields import entry, expect, typed
from tensoregg.ir.dims import Atom, Dim, Excess, Quotient, Symbol, as_symbol, least, maximum

# No real extent comes near these, and the time to compare two grows quickly with them.
MAX_MONOMIALS, MAX_DEGREE, MAX_DEPTH = 256, 16, 32


class ExtentWriter:
    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []
        self._numbers: dict[Dim | Atom, int] = {}

    def size(self, size: int) -> Any:
        return [self._number(size)] if isinstance(size, Dim) else int(size)

    def sizes(self, sizes: tuple[int, ...]) -> list[Any]:
        return list(map(self.size, sizes))

    def symbol(self, symbol: Symbol) -> int:
        return self._number(symbol)

    def _number(self, part: Dim | Atom) -> int:
        if isinstance(part, Dim):
            part = as_symbol(part) or part
        if part not in self._numbers:
            self.rows.append(self._row(part))
            self._numbers[part] = len(self._numbers)
        return self._numbers[part]

    def _row(self, part: Dim | Atom) -> dict[str, Any]:
        match part:
            case Symbol(name, low, high, hint):
                return {"symbol": name, "range": self.sizes((low, high)), "hint": hint}
            case Quotient():
                return {"quotient": self.sizes(part.parts)}
            case Excess(operand):
                return {"excess": self.size(operand)}
        return {"sum": [[c, *map(self._number, monomial)] for monomial, c in part.terms]}


class ExtentReader:
    """Each size is made anew by arithmetic, so it is in the form that proofs rely on."""

    def __init__(self, rows: Any) -> None:
        self._sizes: list[int] = []
        self._symbols: list[Symbol | None] = []
        self._depths: list[int] = []
        self._deepest = 0  # among the rows that the one being read refers to
        for row in typed(rows, list):
            self._deepest = 0
            symbol = self._symbol(row) if "symbol" in typed(row, dict) else None
            self._sizes.append(self._formula(row) if symbol is None else symbol.dim)
            self._symbols.append(symbol)
            self._depths.append(self._deepest + 1)
            expect(self._deepest < MAX_DEPTH, "a size is nested too deeply")

    def size(self, value: Any) -> int:
        if type(value) is not list:
            return fields.integer(value)
        (number,) = value
        return self._row(number)

    def sizes(self, values: Any) -> tuple[int, ...]:
        """One for each axis."""
        expect(len(typed(values, list)) <= fields.MAX_RANK, "there are too many axes")
        return tuple(map(self.size, values))

    def symbol(self, number: Any) -> Symbol:
        return typed(entry(self._symbols, number), Symbol)

    def _row(self, number: Any) -> int:
        self._deepest = max(self._deepest, entry(self._depths, number))
        return self._sizes[number]

    def _symbol(self, row: Any) -> Symbol:
        low, high = self.sizes(row["range"])
        expect(least(low) >= 0, "a symbol may be negative")
        return Symbol(typed(row["symbol"], str), low, high, fields.integer(row["hint"]))

    def _formula(self, row: Any) -> int:
        if "quotient" in row:
            dividend, divisor = self.sizes(row["quotient"])
            return dividend // divisor
        if "excess" in row:
            return maximum(self.size(row["excess"]), 0)
        products = [[fields.integer(c), *map(self._row, rest)] for c, *rest in row["sum"]]
        factors = [[f.terms for f in product if isinstance(f, Dim)] for product in products]
        monomials = sum(math.prod(map(len, product)) for product in factors)
        degree = max(sum(len(terms[0][0]) for terms in product) for product in factors)
        expect(monomials <= MAX_MONOMIALS and degree <= MAX_DEGREE, "a size is too intricate")
        return sum(map(math.prod, products))
