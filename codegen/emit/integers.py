"""Sizes and divisions as C, each worked out once, in the outermost scope that can."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache

from tensoregg.codegen.loops.affine import Atom, Division, Index, Quotient, Var
from tensoregg.codegen.loops.ragged import Clamped, Local
from tensoregg.codegen.loops.sizes import ample, content
from tensoregg.codegen.loops.values import Lookup, Value, looked_up
from tensoregg.ir import dims
from tensoregg.ir.dims import MAX_EXTENT, Condition, Dim, Symbol, proved


@dataclass
class Scope:
    """A function, or the body of a loop."""

    declarations: list[str] = field(default_factory=list)
    """They belong at its top."""
    names: dict[Hashable, str] = field(default_factory=dict)


class Integers:
    """Writes the int64 expressions of one function."""

    def __init__(self, symbol_name: Callable[[Symbol], str]) -> None:
        self._symbol_name = symbol_name
        self._scopes = [Scope()]
        self._count = 0
        self._reach = 0  # the deepest scope that the expression in hand takes a name from

    @property
    def declarations(self) -> list[str]:
        """Those that belong at the top of the function."""
        return self._scopes[0].declarations

    @contextmanager
    def binding(self, variable: Var | Symbol, name: str) -> Iterator[Scope]:
        """A scope within the present one, in which a loop's variable or a symbol is `name`."""
        key = variable.serial if isinstance(variable, Var) else variable
        self._scopes.append(Scope(names={key: name}))
        yield self._scopes[-1]
        self._scopes.pop()

    def size(self, size: int) -> str:
        return self.index(Index.of(size)) if isinstance(size, Dim) else str(size)

    def condition(self, condition: Condition) -> str:
        return f"{self.size(condition.difference)} {condition.relation} 0"

    def index(self, index: Index, value: Callable[[Value], str] | None = None) -> str:
        """`value` writes the positions that the index looks up."""
        terms = sorted(index.terms, key=lambda term: -abs(ample(term[1])))
        parts = [self._product(self._atom(atom, value), c) for atom, c in terms]
        plain = (
            dict(index.constant.terms).get((), 0)
            if isinstance(index.constant, Dim)
            else index.constant
        )
        if plain != index.constant:
            parts.append(self._product(None, index.constant - plain))
        if plain or not parts:
            parts.append((plain, str(abs(plain))))
        return _sum(parts)

    def _product(self, text: str | None, size: int) -> tuple[int, str]:
        """The sign and the magnitude of text * size."""
        factors = [text] if text else []
        if isinstance(size, Dim):
            size, polynomial = _factored(size)
            factors.append(self._polynomial(polynomial))
        return size, " * ".join([*factors, *[str(abs(size))] * (abs(size) != 1)])

    def _polynomial(self, size: int) -> str:
        def term(monomial: dims.Monomial, c: int) -> tuple[int, str]:
            scale = [str(abs(c))] * (abs(c) != 1 or not monomial)
            return c, " * ".join([*map(self._factor, monomial), *scale])

        assert isinstance(size, Dim)
        return self._named(size, lambda: _sum([term(*each) for each in size.terms]))

    def _factor(self, atom: dims.Atom) -> str:
        def text() -> str:
            match atom:
                case Local(clips=False):
                    return self.index(atom.value)
                case Local(low=low, high=high):
                    text = self.index(atom.value)
                    text = text if high == MAX_EXTENT else f"MIN({text}, {self.size(high)})"
                    return f"larger({text}, {self.size(low)})"
                case Symbol():
                    return self._symbol_name(atom)
                case dims.Excess(operand):
                    return f"MAX({self.size(operand)}, 0)"
            quotient = f"{_bracketed(self.size(atom.dividend))} / {self._divisor(atom.divisor)}"
            return (
                quotient
                if proved(atom.divisor > 0)
                else f"{self.size(atom.divisor)} ? {quotient} : 0"
            )

        return self._named(atom, text)

    def _divisor(self, size: int) -> str:
        """Never zero, so that what an empty loop would use is still safe to work out."""
        if not isinstance(size, Dim):
            return str(size)
        text = self.size if proved(size > 0) else lambda n: f"MAX({self.size(n)}, 1)"
        return self._named(("divisor", size), lambda: text(size))

    def _atom(self, atom: Atom, value: Callable[[Value], str] | None) -> str:
        def text() -> str:
            if isinstance(atom, Clamped):
                return f"MIN({self.index(atom.unclamped)}, {self.size(atom.last)})"
            assert isinstance(atom, Division)
            dividend, divisor = self.index(atom.dividend, value), self._divisor(atom.divisor)
            if not proved(atom.dividend.bounds[0] >= 0):
                return (
                    f"floor_{'div' if isinstance(atom, Quotient) else 'mod'}({dividend}, {divisor})"
                )
            return f"{_bracketed(dividend)} {'/' if isinstance(atom, Quotient) else '%'} {divisor}"

        match atom:
            case Var():
                return self._named(atom.serial, _unbound)
            case Lookup() if value:
                return value(atom.position)
            case Division() if not isinstance(atom.divisor, Dim) or any(looked_up(atom.dividend)):
                return text()
        # The C compiler moves no division out of a loop, if for all it knows that may trap.
        return self._named(atom, text)

    def _named(self, key: Hashable, text: Callable[[], str]) -> str:
        outer, self._reach = self._reach, 0
        depth = next((i for i, scope in enumerate(self._scopes) if key in scope.names), None)
        if depth is None:
            name, depth = text(), self._reach
            if not name.isidentifier():
                expression, name, self._count = name, f"d{self._count}", self._count + 1
                self._scopes[depth].declarations.append(f"const int64_t {name} = {expression};")
            self._scopes[depth].names[key] = name
        self._reach = max(outer, depth)
        return self._scopes[depth].names[key]


@lru_cache(maxsize=1 << 12)
def _factored(size: Dim) -> tuple[int, int]:
    """A plain integer, and the polynomial that it multiplies."""
    scale = content(size) * (1 if size.terms[0][1] > 0 else -1)
    return scale, size // scale


def _sum(parts: list[tuple[int, str]]) -> str:
    text = "".join(f" {'-' if sign < 0 else '+'} {part}" for sign, part in parts)
    return text.removeprefix(" + ") if parts[0][0] >= 0 else f"-{text[3:]}"


def _bracketed(text: str) -> str:
    return text if text.isidentifier() else f"({text})"


def _unbound() -> str:
    raise AssertionError("a variable is used outside its loop")
