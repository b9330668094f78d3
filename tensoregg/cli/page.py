"""One HTML page about a compiled program. It has no script, and loads nothing from elsewhere."""

import base64
import html
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files

from tensoregg.cli.text import printable
from tensoregg.codegen.report import KernelInfo
from tensoregg.driver.pipeline import Compiled
from tensoregg.egraph.drawing import draw_program
from tensoregg.egraph.report import counted, duration
from tensoregg.errors import Error
from tensoregg.export.advice import advice
from tensoregg.ir import Graph
from tensoregg.ir.printer import listing
from tensoregg.profiling import Profile
from tensoregg.profiling.report import HEADINGS
from tensoregg.rules import DEFAULT

# A drawing of more operators than this says less than their listing does.
MAX_DRAWN = 30

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_FUNCTION = re.compile(r"^(?://.*\n)*(?:UNROLLED )?KERNEL (\w+)\((?:.*\n)+?\}\n", re.MULTILINE)
_TOKEN = re.compile(r"(//.*)|\b(KERNEL|EACH_PART|for|while|if|else|return)\b")


class Html(str):
    """Markup. Any other string that is put in a page is text, and is escaped."""


def page(name: str, compiled: Compiled, profile: Profile | None) -> str:
    """Without a `profile`, the kernels have no times."""
    options = compiled.options
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    head = [
        Html('<meta charset="utf-8">'),
        Html(f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'),
        Html('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        _tag("title", f"{name} - tensoregg"),
        _tag("style", Html(style)),
    ]
    sections = {
        "Before and after": _programs(compiled),
        **{title: [_tag("pre", text)] for title, text in advice(compiled).items()},
        "Rules that mattered": _rules(compiled),
        "Kernels": _kernels(compiled, profile),
    }
    setting = f"{counted(options.threads, 'thread')}, {options.precision} precision"
    body = [
        _tag("h1", name),
        _tag("p", f"Compiled by tensoregg for {options.target.name}, {setting}", class_="faint"),
        _figures(compiled, profile),
        _tag("nav", *(_tag("a", title, href=f"#{_anchor(title)}") for title in sections)),
    ]
    for title, content in sections.items():
        body += [_tag("h2", title, id=_anchor(title)), *content]
    return f"<!DOCTYPE html>\n{_tag('html', _tag('head', *head), _tag('body', *body), lang='en')}\n"


def _figures(compiled: Compiled, profile: Profile | None) -> Html:
    figures = {"Measured time of a call": duration(profile.seconds)} if profile else {}
    figures |= {
        "Estimated, before and after": " → ".join(map(duration, compiled.found.seconds)),
        "Rewrites that led to it": f"{sum(compiled.found.rules.values()):,}",
        "Kernels": f"{len(compiled.kernels):,}",
    }
    return _tag("dl", *(_tag("div", _tag("dt", k), _tag("dd", v)) for k, v in figures.items()))


def _programs(compiled: Compiled) -> Iterator[Html]:
    graphs = {"As written": compiled.graph, "Optimized": compiled.best}
    is_small = all(len(_operators(graph)) <= MAX_DRAWN for graph in graphs.values())
    sides = (
        _tag(
            "section",
            _tag("h3", title),
            _tag("p", *_census(graph), class_="faint census"),
            *(_drawn(graph, title) if is_small else ()),
            _tag("pre", listing(graph, folded=True)),
        )
        for title, graph in graphs.items()
    )
    yield _tag("div", *sides, class_="pair")


def _operators(graph: Graph) -> list[str]:
    """Those that are left to run time."""
    return [term.op.label for term in graph.terms if term.args and not term.is_constant]


def _census(graph: Graph) -> Iterator[str]:
    for i, (label, count) in enumerate(Counter(_operators(graph)).most_common()):
        yield from (", " if i else "", _tag("span", f"{count:,} {label}"))


def _drawn(graph: Graph, title: str) -> Iterator[Html]:
    """As an image, so that the drawing's markup is never the page's."""
    try:
        svg = draw_program(graph).svg()
    except Error:  # there is no Graphviz
        return
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    yield _tag("figure", Html(f'<img alt="{title}" src="{source}">'))


def _rules(compiled: Compiled) -> Iterator[Html]:
    known = {rule.name: rule for rules in (DEFAULT, compiled.options.rules) for rule in rules}
    rows = []
    for name, count in compiled.found.rules.items():
        rule = known.get(name)
        about = (
            [rule.family, rule.numerics, rule.description.split("\n\n")[0]] if rule else [""] * 3
        )
        uses = _tag("td", f"{count:,}", class_="number")
        rows.append(_tag("tr", _tag("td", _tag("code", name)), uses, *_each("td", about)))
    if rows:
        uses, rest = _tag("th", "uses", class_="number"), ["family", "numerics", "what it does"]
        yield _tag("table", _tag("tr", _tag("th", "rule"), uses, *_each("th", rest)), *rows)
    else:
        yield _tag("p", "No rule led to a cheaper program.")
    yield _folded("The search's report", _tag("pre", compiled.found.report))


def _kernels(compiled: Compiled, profile: Profile | None) -> Iterator[Html]:
    functions = {match[1]: match[0] for match in _FUNCTION.finditer(compiled.c_source)}
    headings: Sequence[str]
    rows: list[tuple[KernelInfo, Sequence[str]]]
    if profile:
        yield from _timeline(profile)
        headings, rows = HEADINGS, [(kernel, profile.cells(kernel)) for kernel in profile.slowest()]
    else:
        yield _tag("p", "This CPU cannot run the target, so there are no times.", class_="faint")
        calls = Counter(kernel.name for kernel in compiled.kernels)
        distinct = {kernel.name: kernel for kernel in compiled.kernels}.values()
        headings = ("kernel", "calls", "result")
        rows = [
            (kernel, (kernel.name, str(calls[kernel.name]), kernel.result)) for kernel in distinct
        ]
    yield _tag(
        "div",
        _tag("div", *_cells([*headings, "operators"], "span"), class_="row faint"),
        *(_kernel(kernel, cells, functions[kernel.name]) for kernel, cells in rows),
        class_="kernels" if profile else "kernels untimed",
    )
    if profile:
        yield _folded("The machine's measured roofline", _tag("pre", "\n".join(profile.rates())))
    rest = _FUNCTION.sub("", compiled.c_source)
    yield _folded("The helpers and the entry point", _code(re.sub(r"\n{3,}", "\n\n", rest)))


def _timeline(profile: Profile) -> Iterator[Html]:
    spans = (
        _tag(
            "a",
            href=f"#code-{kernel.name}",
            title=f"{kernel.name}: {duration(kernel.seconds)}, {kernel.result}",
            class_=kernel.bound,
            style=f"flex-grow:{round(kernel.seconds * 1e9)}",
        )
        for kernel in profile.kernels
    )
    compute, memory = (_tag("span", class_=f"key {bound}") for bound in ("compute", "memory"))
    legend = "The bar is one call, by what bounds each kernel: ", compute, " arithmetic or ", memory
    ending = " memory. Open a row for its C."
    yield _tag("p", f"{profile.summary()}. ", *legend, ending, class_="faint")
    yield _tag("div", *spans, class_="timeline")


def _kernel(kernel: KernelInfo, cells: Sequence[str], source: str) -> Html:
    operators = " ".join(kernel.operators)
    shape = f"{counted(kernel.width, 'lane')}, {counted(kernel.threads, 'thread')}"
    return _tag(
        "details",
        _tag("summary", *_cells([*cells, operators], "code"), class_="row"),
        # A link to something inside a closed row opens it.
        _tag("p", f"{kernel.kind}; {shape}: {operators}", class_="faint", id=f"code-{kernel.name}"),
        _code(source),
    )


def _cells(row: Sequence[str], text_tag: str) -> list[Html]:
    name, *numbers, result, operators = row
    aligned = (_tag("span", number, class_="number") for number in numbers)
    return [_tag(text_tag, name), *aligned, *_each(text_tag, [result, operators])]


def _code(source: str) -> Html:
    def marked(token: re.Match[str]) -> str:
        return f"<i>{token[0]}</i>" if token[1] else f"<b>{token[0]}</b>"

    return _tag("pre", Html(_TOKEN.sub(marked, _escaped(source.strip()))))


def _folded(title: str, content: Html) -> Html:
    return _tag("details", _tag("summary", title), content, class_="more")


def _anchor(title: str) -> str:
    return re.sub(r"\W+", "-", title.lower()).strip("-")


def _each(name: str, texts: Iterable[str]) -> list[Html]:
    return [_tag(name, text) for text in texts]


def _tag(name: str, /, *children: str, **attributes: str) -> Html:
    spelled = "".join(f' {key.rstrip("_")}="{_escaped(x)}"' for key, x in attributes.items())
    return Html(f"<{name}{spelled}>{''.join(map(_escaped, children))}</{name}>")


def _escaped(text: str) -> str:
    return text if isinstance(text, Html) else html.escape(printable(text))
