"""Patterns that are written in NumPy, whose terms depend on the types of their variables.

The rule's function is run on samples of many types, and each result is a form to look for, with no
attributes. A match of a form counts if the function, run on what it bound, gives that very term.
So the samples decide only what is found, and never what is true.
"""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import numpy as np

from tensoregg.errors import RuleError
from tensoregg.ir import Axes, Term, ops, postorder
from tensoregg.ir.build import placeholder
from tensoregg.ir.dtypes import BOOL, DTYPES, FLOAT32, FLOAT64, INT64
from tensoregg.ir.elementwise import COMMUTATIVE
from tensoregg.rules.dsl import arrays
from tensoregg.rules.dsl.constants import normalized
from tensoregg.rules.dsl.pattern import Attribute, Node, Pattern, Variable
from tensoregg.rules.dsl.pinning import plain_op
from tensoregg.rules.dsl.query import Bindings

SAMPLES = 400
# A form is a tree, and has an order for each pair of operands that commute.
MAX_PARTS = 48

_RANKS = (2, 1, 2, 1, 2, 0, 3, 4)
_EXTENTS = ((5,), (40,), (40,), (5, 6), (40, 48))
_DTYPES = (FLOAT32, FLOAT32, FLOAT32, FLOAT64, FLOAT64, INT64, BOOL)
_ATTRIBUTES: dict[object, Sequence[object]] = {
    int: (0, 1, 2, 3),
    Axes: ((0,), (1,), (0, 1), (2,), (1, 2)),
    np.dtype: DTYPES,
}


@dataclass(frozen=True, eq=False)
class Spelling:
    function: Callable[..., Any]
    variables: Mapping[str, Any]

    def roots(self, arguments: Bindings) -> tuple[Term, ...]:
        """The pattern, with these values for its variables."""
        with np.errstate(all="ignore"):
            side = arrays.call(self.function, as_numpy=True, **arguments)[0]
        return tuple(side) if isinstance(side, tuple | list) else (side,)

    def attributes(self, pick: Callable[[Sequence[Any]], Any]) -> Bindings:
        """A value for each variable that is no tensor."""
        return {x.name: pick(_ATTRIBUTES[x.annotation]) for x in self._attributes}

    def forms(self) -> tuple[tuple[Pattern, ...], ...]:
        for name, variable in self.variables.items():
            kind = getattr(variable, "annotation", None)
            if not isinstance(variable, Variable) and kind not in _ATTRIBUTES:
                raise RuleError(
                    f"it is written in NumPy, so {name} must be a Tensor, a Constant, a Scalar, "
                    "an int, Axes or an np.dtype"
                )
        forms: dict[object, tuple[Pattern, ...]] = {}
        failures: Counter[str] = Counter()
        for arguments in self._samples():
            try:
                leaves = {x: self.variables[k] for k, x in arguments.items() if isinstance(x, Term)}
                form = _form(self.roots(arguments), leaves)
                forms.setdefault(tuple(map(_key, form)), form)
            except Exception as error:  # most samples do not fit
                failures[str(error).partition("\n")[0].rstrip(".")] += 1
        if not forms:
            raise RuleError(f"it takes tensors of no shape: {failures.most_common(1)[0][0]}")
        return tuple(forms.values())

    def completed(self, bindings: Bindings, terms: Sequence[Term]) -> Bindings | None:
        """With values for the attributes too, if there are any for which it spells `terms`."""
        matched = postorder(terms, lambda x: x.is_constant or x in bindings.values())
        for values in product(*(_candidates(x, matched) for x in self._attributes)):
            full = bindings | {x.name: v for x, v in zip(self._attributes, values, strict=True)}
            try:
                if all(map(_is_same, self.roots(full), terms)):
                    return full
            except Exception:  # the pattern does not take these
                continue
        return None

    @property
    def _attributes(self) -> list[Attribute]:
        return [x for x in self.variables.values() if isinstance(x, Attribute)]

    def _samples(self) -> Iterator[Bindings]:
        rng, seen = random.Random(0), set()
        names = [name for name, x in self.variables.items() if isinstance(x, Variable)]
        for _ in range(SAMPLES):
            dtype, extents = rng.choice(_DTYPES), rng.choice(_EXTENTS)
            ranks = rng.choice([_RANKS, _RANKS, (1, 2), (rng.choice(_RANKS),)])
            sample = self.attributes(rng.choice) | {
                name: placeholder(name, dtype, rng.choices(extents, k=rng.choice(ranks)))
                for name in names
            }
            if (key := tuple(sample.values())) not in seen:
                seen.add(key)
                yield sample


def _form(roots: Sequence[Term], leaves: Mapping[Term, Variable]) -> tuple[Pattern, ...]:
    if not all(isinstance(x, Term) and x.args and not x.is_constant for x in roots):
        raise RuleError("its pattern computes nothing from its parameters")
    parts: dict[Term, Pattern] = {}
    sizes: Counter[Term] = Counter()
    for term in postorder(roots, lambda term: term.is_constant):
        if term.is_constant or term in leaves:
            parts[term], sizes[term] = leaves.get(term, Variable("", "constant")), 1
        else:
            operands = tuple(parts[arg] for arg in term.args)
            parts[term] = Node(type(term.op), operands, getattr(term.op, "fn", None))
            sizes[term] = 1 + sum(sizes[arg] for arg in term.args)
    if unused := [x.name for term, x in leaves.items() if term not in parts]:
        raise RuleError(f"its pattern does not use {', '.join(unused)}")
    if sum(sizes[root] for root in roots) > MAX_PARTS:
        raise RuleError(f"its pattern has more than {MAX_PARTS} operators and operands")
    return tuple(parts[root] for root in roots)


def _key(pattern: Any) -> object:
    if isinstance(pattern, Variable):
        return pattern.name
    return pattern.operator, pattern.fn, *map(_key, pattern.operands)


def _candidates(attribute: Attribute, matched: Sequence[Term]) -> Sequence[object]:
    """The values that the matched terms suggest."""
    axes = range(max(term.ndim for term in matched))
    if attribute.annotation is np.dtype:
        return list(dict.fromkeys(term.dtype for term in matched))
    if not attribute.is_integer:
        return [subset for count in axes for subset in combinations(axes, count + 1)]
    fields = [x for term in matched if term.args for x in (term.shape, *vars(term.op).values())]
    parts = (x for field in fields for x in (field if isinstance(field, tuple) else [field]))
    return list(dict.fromkeys([*axes, *(x for x in parts if type(x) is int)]))


def _is_same(spelled: Term, found: Term) -> bool:
    """But for marks, the order of operands that commute, and how a constant is computed."""
    if spelled is found or spelled.type != found.type:
        return spelled is found
    if spelled.is_constant and found.is_constant:
        return normalized(spelled) is normalized(found)
    if spelled.op != plain_op(found.op) or len(spelled.args) != len(found.args):
        return False
    commutes = isinstance(spelled.op, ops.Map) and spelled.op.fn in COMMUTATIVE
    orders = [found.args, found.args[::-1]] if commutes else [found.args]
    return any(all(map(_is_same, spelled.args, order)) for order in orders)
