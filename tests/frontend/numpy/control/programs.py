"""Random Python functions with loops, branches and writes through views that overlap.

All their values are small integers, so that no rounding can send a branch the other way.
"""

import functools
import linecache
import random

import numpy as np

N = 8
HEAD = """\
def program(a, b, m, n):
    s, t, k = a[0], b[1], 0
    u, v, z = a, b.copy(), np.zeros(8, a.dtype)
    p, q = a[::-1], m.reshape(-1)[5:29:3]
"""
VECTORS = ["a", "b", "u", "v", "z", "p", "q"]
RESULT = "s, t, k, u + 0, v + 0, z"


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.indices = []
        self.in_loop = 0
        self.budget = self.random.randint(4, 12)

    def pick(self, *options):
        """A function among the options is called only if it is picked."""
        option = self.random.choice(options)
        return option() if callable(option) else option

    def number(self, low=0, high=4):
        return self.random.randint(low, high)

    def name(self):
        return self.pick(*VECTORS)

    def whole(self):
        """A Python integer that lies in [0, N), or nearly."""
        return self.pick(*self.indices * 3, str(self.number(0, 7)), "k % 8", "int(s) % 8")

    def index(self):
        i = self.whole()
        if self.random.random() < 0.02:
            return f"{i} + {self.number(1, 3)}"
        return self.pick(
            i, i, i, f"{i} - {self.number(1, 3)}", f"7 - {i}", f"({i}) // 2", f"-({i})"
        )

    def element(self):
        if self.random.random() < 0.25:
            return f"m[({self.whole()}) % 4, {self.index()}]"
        return f"{self.name()}[{self.index()}]"

    def spans(self):
        """Two slices of one length."""
        i, shift = f"({self.whole()})", self.number(1, 3)
        return self.pick(
            (f":{i}", f":{i}"),
            (f":{i}", f"8 - {i}:"),
            (f"{i}:", f":8 - {i}"),
            (f"{shift}:", f":-{shift}"),
            (f":-{shift}", f"{shift}:"),
            (f"{i} // 2:{i} // 2 + 3", f"{shift}:{shift + 3}"),
            (f"{i}::-1", f":{i} + 1"),
            (f"{i}::2", f"{i}::2"),
            (f"{i} - 3:{i} + 2", f"{i} - 3:{i} + 2"),
            (":", "::-1"),
        )

    def vector(self):
        return self.pick(self.name, self.name, self.name, lambda: f"m[({self.whole()}) % 4]")

    def scalar(self, depth=2):
        if not depth:
            return self.pick("s", "t", self.element, self.element)
        a, b = (lambda: self.scalar(depth - 1),) * 2
        first, second = self.spans()
        return self.pick(
            self.element,
            lambda: f"({a()} {self.pick('+', '-', '*')} {self.pick(b, self.whole)}) % 7",
            lambda: f"{self.pick('min', 'max')}({a()}, {b()})",
            lambda: f"abs({a()} - 3)",
            lambda: f"{self.vector()}[{first}].sum() % 7",
            lambda: f"({self.vector()}[{first}] @ {self.vector()}[{second}]) % 7",
            lambda: f"({a()} if {self.condition(0)} else {b()})",
        )

    def condition(self, depth=1):
        simple = (
            lambda: f"{self.scalar(0)} {self.pick('<', '>', '==', '!=')} {self.scalar(depth)}",
            lambda: f"{self.scalar(0)} > {self.number()}",
            lambda: f"{self.whole()} {self.pick('<', '>=', '!=')} {self.whole()}",
            lambda: f"1 < {self.scalar(0)} <= {self.number(3, 5)}",
        )
        joined = (
            lambda: f"({self.condition(0)} {self.pick('and', 'or')} {self.condition(0)})",
            lambda: f"not {self.condition(0)}",
        )
        return self.pick(*simple, *joined * depth)

    def simple(self):
        first, second = self.spans()
        x, y, w = self.vector(), self.vector(), self.pick("u", "v")
        return self.pick(
            lambda: f"{self.pick('s', 't')} = {self.scalar()}",
            lambda: f"{self.element()} = {self.scalar()}",
            lambda: f"{self.element()} {self.pick('+=', '-=')} {self.scalar(1)} % 3",
            # NumPy's own assignment misses an overlap of vectors whose strides differ in size.
            f"{x}[{first}] = {self.pick(x, f'+{y}')}[{second}]",
            f"{x}[{first}] {self.pick('+=', '-=')} {y}[{second}] % 3",
            lambda: f"{x}[{first}] = ({x}[{second}] + {self.scalar(0)}) % 7",
            lambda: f"{self.name()}[{y} > {self.number()}] = {self.scalar(0)}",
            lambda: f"{self.name()}[({y} % 8).astype(int)] = {self.number()}",
            lambda: f"m[:, {self.index()}] = +{y}[2:6]",
            lambda: f"k += {self.number(1, 2)}",
            lambda: self.pick(f"{w} = ({x} + {y}) % 7", f"{w} = {self.pick('a', 'b', 'z', y)}"),
            lambda: self.pick("u, v = v, u", "s, t = t, s", f"{w} += 1"),
        )

    def loop(self):
        """Its header, and the lines with which a step starts."""
        i, bound = f"i{len(self.indices)}", self.whole()
        ranges = ["8", "1, 7", "7, -1, -1", "1, 8, 3", "n", bound, f"{bound}, 8", f"{bound}, 0, -2"]
        header, *start = self.pick(
            *([f"for {i} in range({bounds}):"] for bounds in ranges),
            [f"for {i}, t in enumerate({self.name()}):"],
            [f"for {i}, s in zip(reversed(range(6)), {self.name()}[1:]):"],
            [f"{i} = 0\nwhile {i} < 7 and {self.condition(0)}:", f"{i} += 1"],
            [f"{i} = 7\nwhile True:", f"{i} -= 1", f"if {i} < {self.number()}: break"],
        )
        return header, start, i

    def block(self, depth):
        lines = []
        for _ in range(self.number(1, 3)):
            lines += self.statement(depth)
        return lines

    def statement(self, depth):
        self.budget -= 1
        kind = self.random.random() if depth < 3 and self.budget > 0 else 1
        if kind < (0.25 if self.in_loop else 0.7):
            header, start, index = self.loop()
            self.indices.append(index)
            self.in_loop += 1
            lines = header.split("\n") + indented(start + self.block(depth + 1))
            self.indices.pop()
            self.in_loop -= 1
            return lines + (["else:", *indented([self.simple()])] if kind < 0.05 else [])
        if kind < (0.55 if self.in_loop else 0.85):
            lines = [f"if {self.condition()}:", *indented(self.side(depth))]
            has_else = self.random.random() < 0.4
            return lines + (["else:", *indented(self.side(depth))] if has_else else [])
        return [self.simple()]

    def side(self, depth):
        lines = self.block(depth + 1)
        if self.random.random() < 0.35:
            leave = ["break", "continue"] * 3 if self.in_loop else []
            lines.append(self.pick(*leave, f"return {RESULT}", "raise KeyError('stop')"))
        return lines


class Rebinder(Writer):
    """Its programs do little but rebind variables to arrays, and write through them."""

    def name(self):
        return self.pick("u", "u", "v", "v", "a", "b")

    def whole(self):
        return self.pick(*self.indices, str(self.number(0, 7)))

    def condition(self, depth=1):
        return f"q[{self.number(0, 7)}] > {self.whole()}"

    def simple(self):
        x, y, w = self.name(), self.name(), self.pick("u", "v")
        rebindings = "u, v = v, u", f"{w} = {x}", f"{w} = {x} + 1"
        return self.pick(*rebindings, f"{x} += {y} % 3", f"{x}[0] += 1", f"s = {x}[0]")


def indented(lines):
    return [f"    {line}" for line in lines]


@functools.lru_cache(maxsize=1)
def source_of(seed):
    writer, lines = (Writer if seed % 5 < 2 else Rebinder)(seed), []
    while writer.budget > 0:
        lines += writer.statement(0)
    return HEAD + "\n".join(indented([*lines, f"return {RESULT}"])) + "\n"


def function_of(seed):
    source, name, names = source_of(seed), f"<program {seed}>", {"np": np, "__name__": "programs"}
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), names)
    return names["program"]


def arguments_of(seed, call):
    """Of some programs, two arguments overlap. The first item holds all their memory."""
    dtype = np.int64 if seed % 3 else np.float64
    memory = np.random.default_rng([seed, call]).integers(0, 7, 6 * N).astype(dtype)
    b = memory[3:11] if seed % 7 == 0 else memory[N : 2 * N]
    count = (7, 3, 0)[call % 3] if "range(n)" in source_of(seed) else N
    return memory, (memory[:N], b, memory[2 * N :].reshape(4, N), count)
