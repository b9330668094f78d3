"""What every saved file has: its options, its tables and its programs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from tensoregg.driver import pipeline
from tensoregg.driver.found import Found
from tensoregg.driver.options import Options
from tensoregg.driver.pipeline import Compiled
from tensoregg.format import container
from tensoregg.format.container import Bytes, Contents
from tensoregg.format.fields import entry, expect, integers, texts, typed
from tensoregg.format.terms import TermReader, TermWriter
from tensoregg.ir import Graph
from tensoregg.rules import DEFAULT, Rule
from tensoregg.rules.dsl.retired import former_names

# Tuning moves a size by a small factor. A file that asks for more is not believed.
_MAX_TUNING_FACTOR = 64


class Writer(TermWriter):
    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        self.classes: dict[str, type] = {}
        """The classes of the results' records, by name. A pickle can hold them; a file cannot."""
        self._programs: dict[Graph, tuple[int, dict[str, Any]]] = {}

    def program(self, compiled: Compiled) -> int:
        if compiled.graph not in self._programs:
            compiled = compiled.plain
            row = {
                "written": self.graph(compiled.graph),
                "optimized": self.graph(compiled.best),
                "report": compiled.found.report,
                "seconds": list(map(repr, compiled.found.seconds)),
                "rules": dict(compiled.found.rules),
                "tuned_sizes": _sizes(compiled.options),
            }
            self._programs[compiled.graph] = len(self._programs), row
        return self._programs[compiled.graph][0]

    def pieces(self, source: Mapping[str, Any]) -> Iterator[Bytes]:
        """The file. `source` is what is particular to a function, a model or an expression."""
        options = self.options
        document = {
            "source": source,
            "precision": options.precision,
            "rules": [rule.name for rule in DEFAULT if rule in options.rules],
            "sizes": _sizes(options),
            "programs": [row for _, row in self._programs.values()],
        }
        return container.pieces(document | self.tables, self.blocks)


class Reader(TermReader):
    """Reading compiles nothing, so that a malformed file is told from a failing compiler."""

    def __init__(
        self, contents: Contents, name: str, options: Options, classes: Mapping[str, type]
    ) -> None:
        super().__init__(contents)
        document = contents.document
        self.name, self.classes, self.source = name, classes, typed(document["source"], dict)
        checked = Options.of(precision=document["precision"], rules=_rules(document))
        self.options = replace(options, precision=checked.precision, rules=checked.rules)
        is_same_machine = integers(document["sizes"]) == _sizes(options)
        self._graphs: list[Graph] = []
        self._programs: dict[Graph, tuple[Options, Found]] = {}
        for row in document["programs"]:
            self._graphs.append(written := self.graph(row["written"]))
            tuned = _resized(self.options, row["tuned_sizes"]) if is_same_machine else self.options
            self._programs[written] = tuned, self._found(written, row)
        self.build = partial(_build, self.options, self._programs)

    def program(self, number: Any) -> Graph:
        """The graph as it was written, for `build`."""
        return entry(self._graphs, number)

    def _found(self, written: Graph, row: Any) -> Found:
        best = self.graph(row["optimized"])
        is_alike = [y.type for y in best.outputs] == [y.type for y in written.outputs]
        expect(is_alike and best.inputs == written.inputs, "a program's two graphs differ in type")
        rules = {name: typed(count, int) for name, count in typed(row["rules"], dict).items()}
        before, after = map(float, texts(row["seconds"]))
        return Found(lambda: best, best.digest, typed(row["report"], str), (before, after), rules)


def _rules(document: Any) -> list[Rule]:
    """The built-in rules that were offered. Version 1 names those that were not."""
    is_kept = "rules_left_out" not in document
    names = texts(document["rules" if is_kept else "rules_left_out"])

    def is_named(rule: Rule) -> bool:
        return rule.name in names or any(old in names for _, old in former_names(rule.name))

    return [rule for rule in DEFAULT if is_named(rule) == is_kept]


def _build(
    options: Options, saved: Mapping[Graph, tuple[Options, Found]], graph: Graph
) -> Compiled:
    """Builds a saved graph without a search, and any other as `compile` would."""
    return pipeline.build(graph, *saved.get(graph, (options, None)))


def _sizes(options: Options) -> tuple[int, ...]:
    target = options.target
    caches = target.l1_bytes, target.l2_bytes, target.l3_bytes
    return options.threads, target.vector_bytes, target.vector_registers, *caches


def _resized(options: Options, row: Any) -> Options:
    """The instruction set never comes from a file."""
    threads, _, registers, l1, l2, l3 = sizes = integers(row)
    pairs = zip(sizes[1:], _sizes(options)[1:], strict=True)
    is_near = all(0 < max(pair) <= _MAX_TUNING_FACTOR * min(pair) for pair in pairs)
    expect(is_near and 1 <= threads <= options.threads, f"the tuned sizes {sizes} are unlikely")
    target = replace(
        options.target, vector_registers=registers, l1_bytes=l1, l2_bytes=l2, l3_bytes=l3
    )
    return replace(options, threads=threads, target=target)
