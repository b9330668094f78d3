"""The statements of the function: which terms get names, and the loops and branches around them."""

import base64
import builtins
import keyword
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensoregg.export.numpy.expressions import (
    ATOM,
    Text,
    dtype_text,
    expression,
    key_text,
    number_text,
)
from tensoregg.export.numpy.helpers import HELPERS, IMPORTS
from tensoregg.ir import Graph, If, Term, While, ops, postorder
from tensoregg.ir.agenda import agenda
from tensoregg.ir.dims import MAX_EXTENT, Condition, Dim, Quotient, Symbol, as_symbol, symbols_in
from tensoregg.ir.ops.checks import NOTE
from tensoregg.ir.ops.tuples import Result
from tensoregg.ir.traits import Role

# An expression that is longer gets a name, and a constant with more elements goes to the end.
MAX_INLINE, MAX_LISTED = 56, 16
INDENT = "    "


class Source(NamedTuple):
    function: str
    module: str
    """The function, with its imports before it and its helpers and large constants after."""


def source_of(graph: Graph, complaints: Sequence[str]) -> Source:
    """The graph's last outputs are conditions, one for each complaint."""
    module = _Module(graph)
    parameters = [module.name(getattr(x.op, "name", "x")) for x in graph.inputs]
    block = _Block(module, graph, 1)
    for x, name in zip(graph.inputs, parameters, strict=True):
        block.line(f"{name} = np.asarray({name}, {dtype_text(x.dtype)})" * (not x.ndim))
        for axis, symbol in enumerate(map(as_symbol, x.shape)):
            if symbol is not None and symbol not in module.symbols:
                block.bind(symbol, f"{name}.shape[{axis}]")
    results = block.run(parameters)
    count = len(results) - len(complaints)
    for holds, complaint in zip(results[count:], complaints, strict=True):
        block.raise_unless(holds, "ValueError", repr(complaint))
    block.line(f"return {', '.join(map(str, results[:count]))}".rstrip())
    types = "; ".join(f"{name}: {x.type}" for name, x in zip(parameters, graph.inputs, strict=True))
    head = f"def program({', '.join(parameters)}):\n{INDENT}{types!r}\n"
    return module.around(head + "".join(f"{line}\n" for line in module.lines))


class _Module:
    def __init__(self, graph: Graph) -> None:
        self._limits = graph.limits
        self.lines: list[str] = []
        self.symbols: dict[Symbol, str] = {}
        self._constants: dict[Term, str] = {}
        self._taken = {"np", "program", *IMPORTS, *HELPERS, *keyword.kwlist, *dir(builtins)}
        self._counts: Counter[str] = Counter()

    def name(self, wish: str, *, numbered: bool = False) -> str:
        """A user's name, made an identifier of our own."""
        stem = name = re.sub(r"\W+", "_", wish, flags=re.ASCII).strip("_") or "x"
        stem = name = f"x{stem}" if stem[0].isdigit() else stem
        while name in self._taken or (numbered and name == stem):
            name = f"{stem}{self._counts[stem]}"
            self._counts[stem] += 1
        self._taken.add(name)
        return name

    def testable(self) -> list[Condition]:
        """Those of the program's limits whose symbols have come to have names."""
        named = set(self.symbols)
        found = [c for c in self._limits if named.issuperset(symbols_in([c.difference]))]
        self._limits = [c for c in self._limits if c not in found]
        return found

    def size(self, size: int) -> str:
        if not isinstance(size, Dim):
            return str(size)
        products = (
            " * ".join([str(factor)] * (factor != 1 or not atoms) + list(map(self._atom, atoms)))
            for atoms, factor in size.terms
        )
        return " + ".join(products).replace("+ -1 * ", "- ").replace("+ -", "- ")

    def _atom(self, atom: object) -> str:
        if isinstance(atom, Symbol):
            return self.symbols[atom]
        parts = [self.size(part) for part in atom.parts]  # type: ignore[attr-defined]
        if isinstance(atom, Quotient):
            form = "(({0}) // {1})" if parts[1].isdecimal() else "({1} and ({0}) // ({1}))"
            return form.format(*parts)
        return f"max({parts[0]}, 0)"

    def constant(self, term: Term, data: np.ndarray) -> str:
        if not 0 < data.size <= MAX_LISTED:
            return self._constants.setdefault(
                term, self._constants.get(term) or self.name("w", numbered=True)
            )
        spelled: Any = {"all": lambda x: number_text(x).code}
        numbers = np.array2string(data, separator=", ", formatter=spelled)
        return f"np.array({' '.join(numbers.split())}, {dtype_text(data.dtype)})"

    def around(self, function: str) -> Source:
        constants = [
            f"{name} = unpacked({base64.b85encode(x.op.data.tobytes())!r}, "
            f"{dtype_text(x.dtype)}, {x.shape})\n"
            for x, name in self._constants.items()
            if isinstance(x.op, ops.Constant)
        ]
        words = {*re.findall(r"\w+", function), *["unpacked"] * bool(constants)}
        words |= {x.dtype.name for x in self._constants}
        helpers = [text for name, text in HELPERS.items() if name in words]
        words |= {*re.findall(r"\w+", "".join(helpers))}
        imports = ["import numpy as np", *(line for name, line in IMPORTS.items() if name in words)]
        parts = ["\n".join(imports) + "\n\n", function, *helpers, "\n" + "".join(constants)]
        return Source(function, "\n".join(parts).rstrip() + "\n")


class _Block:
    """The statements of one graph."""

    def __init__(self, module: _Module, graph: Graph, depth: int) -> None:
        self._module, self._graph, self._depth = module, graph, depth
        self._items = agenda(graph)
        roots = [*(item.term for item in self._items), *graph.outputs]
        order = postorder(roots)
        self._uses = Counter([*roots, *(x for term in order for x in term.args)])
        self._position = {term: i for i, term in enumerate(order)}
        self._last_read = dict.fromkeys(roots, math.inf)
        for i, term in reversed(list(enumerate(order))):
            is_view = term.traits.role is Role.VIEW or isinstance(term.op, ops.Gather)
            until = max(i, self._last_read.get(term, i)) if is_view else i
            for x in term.args:
                self._last_read[x] = max(self._last_read.get(x, i), until)
        self._texts: dict[Term, Text] = {}
        self._unspent: dict[Term, None] = {}
        """The terms whose expressions are yet to be written out."""
        self._own: set[Term] = set()
        """The arrays that nothing outside this block can see."""

    def run(self, arguments: Sequence[str], own: Iterable[Term] = ()) -> list[Text]:
        self._texts |= dict(zip(self._graph.inputs, map(Text, arguments), strict=True))
        self._own.update(own)
        for term, symbol in self._items:
            self._compute(term)
            if symbol is not None:
                self.bind(symbol, f"int({self._take(term)})")
        for output in self._graph.outputs:
            self._compute(output)
        return list(map(self._take, self._graph.outputs))

    def line(self, code: str, deeper: int = 0) -> None:
        self._module.lines += [INDENT * (self._depth + deeper) + code] * bool(code)

    def bind(self, symbol: Symbol, code: str) -> None:
        self._module.symbols[symbol] = name = self._module.name(
            symbol.name if symbol.name.isidentifier() else "n"
        )
        self.line(f"{name} = {code}")
        for limit in self._module.testable():
            holds = Text(f"{self._module.size(limit.difference)} {limit.relation} 0")
            self.raise_unless(holds, "ValueError", repr(f"this program needs {limit}"))

    def raise_unless(self, holds: Text, error: str, message: str) -> None:
        self.line(f"if not {holds}:")
        self.line(f"raise {error}({message})", 1)

    def _compute(self, root: Term) -> None:
        for term in postorder([root], self._texts.__contains__):
            if term not in self._texts:
                self._texts[term] = self._text(term)

    def _take(self, term: Term) -> Text:
        self._unspent.pop(term, None)
        return self._texts[term]

    def _text(self, term: Term) -> Text:
        match op := term.op:
            case ops.Constant():
                text = Text(self._module.constant(term, op.data))
            case ops.Check():
                holds, *values = map(self._take, term.args)
                shown = f".format({', '.join(map(str, values))})"
                message = repr(op.message.replace(NOTE, "\n")) + shown
                self.raise_unless(holds, op.error.partition(":")[0], message)
                return Text("np.True_")
            case ops.Update() | ops.Scatter():
                return self._written(term)
            case While() | If():
                return self._control(term)
            case Result(index) if isinstance(term.args[0].op, While | If):
                return Text(self._texts[term.args[0]].code.split(", ")[index])
            case _:
                is_map = isinstance(op, ops.Map)
                operands = self._broadcasting(term) if is_map else list(map(self._take, term.args))
                text = expression(term, operands, self._module.size)
        if isinstance(op, ops.Scalar | ops.Broadcast) or text.code.isidentifier():
            return text
        if self._uses[term] > 1 or len(text.code) > MAX_INLINE:
            return self._named(text)
        self._unspent[term] = None
        return text

    def _broadcasting(self, term: Term) -> list[Text]:
        """The operands of a map, without the broadcasts that NumPy makes by itself."""
        bare = [x.args[0] if isinstance(x.op, ops.Broadcast) else x for x in term.args]
        arrays = [x for x in bare if not isinstance(x.op, ops.Scalar)]
        if any(all(x.shape[axis] != n for x in arrays) for axis, n in enumerate(term.shape)):
            return list(map(self._take, term.args))
        is_typed = any(
            x.dtype == bare[-1].dtype for x in arrays[len(bare) == 3 and bare[0] in arrays :]
        )

        def text(x: Term) -> Text:
            if not isinstance(x.op, ops.Scalar):
                return self._take(x)
            if is_typed and x.dtype.isbuiltin == 1:
                return number_text(x.op.value)
            return Text(f"np.array({number_text(x.op.value)}, {dtype_text(x.dtype)})")

        return list(map(text, bare))

    def _named(self, text: Text) -> Text:
        name = self._module.name("t", numbered=True)
        self.line(f"{name} = {text}")
        return Text(name)

    def _spend_all(self) -> None:
        """Before a write, so that no expression reads its array too late."""
        for term in list(self._unspent):
            self._texts[term] = self._named(self._take(term))

    def _writable(self, x: Term, writer: Term) -> Text:
        """`x` itself if nothing will read it again, or else a copy."""
        is_last = self._last_read[x] == self._position[writer] and writer.args.count(x) == 1
        if x in self._own and is_last:
            return self._take(x)
        return self._named(Text(f"np.array({self._take(x)}, order='C')"))

    def _written(self, term: Term) -> Text:
        (x, *rest), op = term.args, term.op
        operands, target = list(map(self._take, rest)), self._writable(x, term)
        self._spend_all()
        if isinstance(op, ops.Update):
            region = ops.Slice(op.starts, op.steps, rest[0].shape)
            self.line(f"{target}{key_text(region, x.shape, self._module.size)} = {operands[0]}")
        elif isinstance(op, ops.Scatter) and op.fn is not None:
            self.line(f"np.{op.fn.ufunc.__name__}.at({target}, {operands[0]}, {operands[1]})")
        else:
            self.line(f"{target}[{operands[0]}] = {operands[1]}")
        self._own.add(term)
        return target

    def _control(self, term: Term) -> Text:
        """Its text lists the names of its results."""
        self._spend_all()
        op, module = term.op, self._module
        names = [
            x.code if x.binding == ATOM and x.code.isidentifier() else self._named(x).code
            for x in map(self._take, term.args)
        ]
        results = [module.name("t", numbered=True) for _ in term.results]
        if isinstance(op, If):
            for head, body in (f"if {names[0]}:", op.then), ("else:", op.otherwise):
                self.line(head)
                self._body(body, names[1:], results)
            return Text(", ".join(results))
        assert isinstance(op, While)
        written = _written_in_place(op)
        for i, (name, x) in enumerate(zip(results, term.args, strict=False)):
            is_alone = i in written and not any(
                x in postorder([y], _is_stored) for y in term.args if y is not x
            )
            start = (
                self._writable(x, term)
                if is_alone
                else f"np.array({names[i]})"
                if i in written
                else names[i]
            )
            self.line(f"{name} = {start}")
        self._own.update(term.results[i] for i in written)
        module.symbols[op.index] = index = module.name("i")
        steps = "range(2**63)" if op.count == MAX_EXTENT else f"range({module.size(op.count)})"
        self.line(f"for {index} in {steps}:")
        if op.is_conditional:
            self.line(f"if not {results[0]}:", 1)
            self.line("break", 2)
        own = [op.body.inputs[i] for i in written]
        self._body(op.body, [*results, *names[op.carried :]], results, own)
        return Text(", ".join(results))

    def _body(
        self,
        body: Graph,
        arguments: Sequence[str],
        results: Sequence[str],
        own: Sequence[Term] = (),
    ) -> None:
        outputs, count = (
            _Block(self._module, body, self._depth + 1).run(arguments, own),
            len(results),
        )
        changed = [i for i in range(count) if results[i] != outputs[i].code]
        sides = (", ".join(str(side[i]) for i in changed) for side in (results, outputs))
        is_empty = self._module.lines[-1].endswith(":")
        self.line(" = ".join(sides) if changed else "pass" * is_empty, 1)


def _is_stored(term: Term) -> bool:
    return term.traits.role is not Role.VIEW


def _written_in_place(loop: While) -> list[int]:
    """The carried values that each step leaves in an array of their own."""

    def is_own(y: Term) -> bool:
        if isinstance(y.op, Result) and isinstance(inner := y.args[0].op, While):
            return y.op.index in _written_in_place(inner)
        return isinstance(y.op, ops.Update | ops.Scatter)

    outputs = loop.body.outputs
    seen = Counter(x for y in outputs for x in postorder([y], _is_stored))
    return [i for i, y in enumerate(outputs) if is_own(y) and seen[y] == 1]
