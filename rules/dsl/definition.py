"""A rule: one function, called on variables for its pattern and on each match for a replacement."""

import inspect
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal, SupportsIndex, get_args

import numpy as np

from tensoregg.errors import RuleError
from tensoregg.ir import Term, postorder, scalar
from tensoregg.ir.precision import Precision
from tensoregg.ir.term import Number
from tensoregg.rules.dsl import arrays
from tensoregg.rules.dsl.cancellation import require_regroupable
from tensoregg.rules.dsl.constants import normalized
from tensoregg.rules.dsl.example import Example
from tensoregg.rules.dsl.guards import GuardFailed
from tensoregg.rules.dsl.numerics import (
    ALLOWED,
    Numerics,
    require_foldable,
    require_free_to_round,
)
from tensoregg.rules.dsl.pattern import Pattern, Run
from tensoregg.rules.dsl.pinning import dropped, fresh, obeying_pins
from tensoregg.rules.dsl.query import Bindings, Query, queries, run_of
from tensoregg.rules.dsl.spelling import Spelling
from tensoregg.rules.dsl.symbolic import (
    declining_the_unknown,
    is_ours,
    require_no_bare_sums,
    require_no_more,
)
from tensoregg.rules.dsl.tracing import trace
from tensoregg.rules.dsl.uses import planning

Phase = Literal["simplify", "plan", "explore", "lower"]


@dataclass(frozen=True)
class Declined:
    """A guard's answer to a match."""

    reason: str


@dataclass(frozen=True, eq=False)
class Rule:
    """An equation between terms, which the optimizer applies from left to right."""

    name: str
    family: str
    numerics: Numerics
    trades_infinities: bool
    phase: Phase
    function: Callable[..., Any] = field(repr=False)
    variables: dict[str, object] = field(repr=False)
    roots: tuple[Pattern, ...] = field(repr=False)
    skips_zeros: bool = False
    examples: tuple[Example, ...] = field(default=(), repr=False)
    forms: tuple[tuple[Pattern, ...], ...] = field(default=(), repr=False)
    """If the pattern is written in NumPy: its outlines, of which `roots` is the first."""

    @property
    def spelling(self) -> Spelling | None:
        return Spelling(self.function, self.variables) if self.forms else None

    @property
    def description(self) -> str:
        return inspect.getdoc(self.function) or ""

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Pickle by name, as functions are: the rule has taken its function's name."""
        module = self.function.__module__
        if getattr(sys.modules.get(module), self.name, None) is self:
            return pkgutil.resolve_name, (f"{module}:{self.name}",)
        return super().__reduce_ex__(protocol)

    def allowed(self, precision: Precision) -> bool:
        return self.numerics in ALLOWED[precision]

    def queries(self, concat_arities: Iterable[int] = (2, 3)) -> tuple[Query, ...]:
        """The forms of the pattern, where concatenations have these numbers of parts."""
        if spelling := self.spelling:
            outlines = (query for form in self.forms for query in queries(form, ()))
            return tuple(Query(query.roots, spelling.completed) for query in outlines)
        return queries(self.roots, sorted(set(concat_arities)))

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call one of its author's functions on terms, which a user sees as arrays."""
        if is_ours(self.function.__module__) and not self.forms:
            return function(*args, **kwargs)
        return arrays.call(function, *args, as_numpy=bool(self.forms), **kwargs)

    def rewrite(self, query: Query, roots: Sequence[Term]) -> tuple[Term, ...] | Declined | None:
        """A replacement for each of `roots`, or a guard's reason; None if they do not match."""
        bindings = query.bind(roots)
        if bindings is None:
            return None
        operands = {value for value in bindings.values() if isinstance(value, Term)}
        matched = set(postorder(roots, operands.__contains__))
        is_static = all(root.is_static for root in roots)
        try:
            if self.numerics != "exact":
                require_free_to_round(self.numerics, roots, matched)
                if not (is_static or is_ours(self.function.__module__)):
                    require_no_bare_sums(roots, matched)
            with (
                planning(roots) if self.phase == "plan" else nullcontext() as program,
                nullcontext() if is_static else declining_the_unknown(),
            ):
                replacements = self._typed(self._call(bindings, roots), roots)
            if program:  # the rule has looked into its variables
                replacements = program.tidied(replacements)
                matched = program.reached(roots, replacements)
            replacements = obeying_pins(
                roots, replacements, matched, self.numerics, keeps_marks=program is not None
            )
            if self.numerics == "rounding":
                gone = dropped(roots, replacements, matched)
                # A product that only leaves out its zeros is still computed first.
                require_regroupable(() if self.skips_zeros and gone == [*roots] else gone)
            return self._finished(replacements, matched)
        except GuardFailed as failure:
            return Declined(str(failure))

    def _call(self, bindings: Bindings, roots: Sequence[Term]) -> object:
        arguments = {
            name: run_of(name, bindings) if isinstance(variable, Run) else bindings[name]
            for name, variable in self.variables.items()
        }
        try:
            with np.errstate(all="ignore"):
                _, replacement = self.run(self.function, **arguments)
                return self.run(replacement) if callable(replacement) else replacement
        except GuardFailed:
            raise
        except Exception as error:
            match = ", ".join(f"{name}={value}" for name, value in arguments.items())
            raise RuleError(
                f"rule {self.name} raised {type(error).__name__}: {error}\n"
                f"{self._place(error)}    on {match}\n"
                "Use require(condition, reason) to decline the matches that it cannot handle."
            ) from error

    def _place(self, error: Exception) -> str:
        """The last line of the rule's own file that the error passed through."""
        file = self.function.__code__.co_filename
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
        return "".join(f"    at {file}:{f.lineno}: {f.line}\n" for f in frames[-1:])

    def _typed(self, result: object, roots: Sequence[Term]) -> tuple[Term, ...]:
        """The result as one term a root, of that root's type. A number fills the root's shape."""
        parts = tuple(result) if isinstance(result, tuple | list) else (result,)
        if len(parts) != len(roots) or not all(isinstance(p, Term | Number) for p in parts):
            raise RuleError(
                f"rule {self.name} must give {len(roots)} tensor(s) for its pattern, but gave "
                f"{result!r}. To decline a match, use require(condition, reason)."
            )
        terms = tuple(
            part if isinstance(part, Term) else scalar(part, root.dtype, root.shape)
            for part, root in zip(parts, roots, strict=True)
        )
        for term, root in zip(terms, roots, strict=True):
            if term.type != root.type:
                raise RuleError(
                    f"rule {self.name} replaces {root.op.label} of type {root.type} with "
                    f"{term.type}. Both sides must have one dtype and one shape: correct the "
                    "replacement, or decline this match with require(condition, reason)."
                )
        return terms

    def _finished(self, terms: Sequence[Term], matched: set[Term]) -> tuple[Term, ...]:
        """The replacements, with new constants in normal form."""
        added = fresh(terms, matched)
        require_no_more((term for term in added if not term.is_static), matched)
        if self.numerics != "exact":
            for term in added:
                if term.is_constant:
                    require_foldable(term)
        new: dict[Term, Term] = {}

        def finished(term: Term) -> Term:
            is_new_constant = term.is_constant and term not in matched
            return normalized(term) if is_new_constant else new.get(term, term)

        for term in added:
            if not term.is_constant:
                new[term] = Term(term.op, *map(finished, term.args))
        return tuple(map(finished, terms))


def rule(
    *misplaced: object,
    numerics: Numerics | None = None,
    trades_infinities: bool = False,
    phase: Phase = "simplify",
    family: str | None = None,
    skips_zeros: bool = False,
    examples: Iterable[Example] = (),
    numpy: bool = False,
) -> Callable[[Callable[..., Any]], Rule]:
    """Make a rule of a function that returns a pattern and its replacement.

    Args:
        numerics: "exact" if every result keeps its bits, but for the order of a sum; "rounding" if
            results may round differently; "finite" if it assumes finite, well-scaled values.
        trades_infinities: whether a "rounding" rule may trade an infinity for a NaN, or back.
        phase: "simplify" runs throughout; "plan" is given the simplified program's own terms, and
            may look into them; "explore" follows it; "lower" runs once at the end, and so never
            sees its own results.
        family: a name that selects it from a rule set. By default, the name of its module.
        skips_zeros: whether it skips zeros of structure, so that a NaN reaches fewer elements.
        examples: programs in which the checker is to look for matches too.
        numpy: whether the pattern is read as NumPy, with its broadcasts and promotions. It is
            anyway if it has anything that only NumPy has, such as `np.diag` or `.T`.
    """
    if misplaced or numerics not in get_args(Numerics):
        raise RuleError(
            'a rule declares its numerics: write @rule(numerics="exact"), "rounding" or "finite"'
        )
    if phase not in get_args(Phase):
        raise RuleError(f"a rule's phase is one of {get_args(Phase)}, not {phase!r}")
    declared: Any = numerics

    def define(function: Callable[..., Any]) -> Rule:
        variables, roots, forms = trace(function, is_planned=phase == "plan", in_numpy=numpy)
        group = family or function.__module__.rpartition(".")[2]
        declarations = function.__name__, group, declared, trades_infinities, phase
        return Rule(*declarations, function, variables, roots, skips_zeros, tuple(examples), forms)

    return define
