"""Answers to "what did the optimizer do?" and "why did my rule not help?"."""

import html
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from tensoregg.egraph.drawing import Drawing, draw_egraph, draw_program
from tensoregg.egraph.history import History
from tensoregg.egraph.margin import narrowest_loss
from tensoregg.egraph.matching import Activity
from tensoregg.egraph.misses import bounds_on, nearest_miss, site
from tensoregg.egraph.report import Report, Stop, counted, duration
from tensoregg.errors import ArgumentError, RuleError
from tensoregg.ir import Graph
from tensoregg.ir.printer import listing
from tensoregg.rules.dsl import Rule, RuleSet

# The number of a guard's reasons that are shown.
SHOWN_REASONS = 5


class Explanation(str):
    """Text that shows as itself at a prompt, and with drawings in a notebook."""

    _subject: "_Subject"
    _more = ""

    def draw(self, what: Literal["before", "after", "egraph"] = "after") -> Drawing:
        """The program as written, the optimized program, or the e-graph that it came from."""
        history, result = self._subject.history, self._subject.result
        match what:
            case "before":
                return draw_program(history.written)
            case "after":
                return draw_program(result)
            case "egraph" if history.passes:
                return draw_egraph(history.passes[-1].egraph, history.passes[-1].result.nodes)
            case "egraph":
                raise ArgumentError("there is no e-graph to draw, since no rule was run")
        raise ArgumentError(f'draw takes "before", "after" or "egraph", not {what!r}')

    def followed_by(self, paragraphs: Mapping[str, str]) -> "Explanation":
        """With these, each under its title."""
        parts = (f"\n{title}:\n{textwrap.indent(x, '  ')}" for title, x in paragraphs.items())
        longer = type(self)(self + (more := "".join(parts)))
        vars(longer).update(vars(self), _more=self._more + more)
        return longer

    def __repr__(self) -> str:
        return str(self)

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        """Copied or pickled, it is only its text."""
        return str, (str(self),)

    def _repr_html_(self) -> str | None:
        summary = self._subject.summary
        if summary is None:
            return None
        before, after = self.draw("before")._repr_svg_(), self.draw("after")._repr_svg_()
        if before is None or after is None:
            return None
        figures = "".join(
            f"<div><b>{title}</b><br>{svg[svg.index('<svg') :]}</div>"
            for title, svg in (("Before", before), ("After", after))
        )
        style = "display:flex;gap:2em;max-height:48em;overflow:auto"
        return f'<pre>{html.escape(summary + self._more)}</pre><div style="{style}">{figures}</div>'


@dataclass(frozen=True)
class _Subject:
    history: History
    result: Graph
    summary: str | None
    """The text to show above drawings of both programs, if they help."""


def explain_program(history: History, result: Graph, report: Report) -> Explanation:
    before, after = (textwrap.indent(listing(graph), "  ") for graph in (history.written, result))
    explanation = Explanation(f"Before:\n{before}\nAfter:\n{after}\n{report}")
    explanation._subject = _Subject(history, result, str(report))
    return explanation


def explain_rule(history: History, result: Graph, wanted: Rule | RuleSet | str) -> Explanation:
    lines = (line for rule in _offered(history, wanted) for line in _fate(history, rule))
    explanation = Explanation("\n".join(lines))
    explanation._subject = _Subject(history, result, None)
    return explanation


def _offered(history: History, wanted: Rule | RuleSet | str) -> RuleSet:
    if not isinstance(wanted, Rule | RuleSet | str):
        raise ArgumentError(f"explain takes a rule, a rule set or a name, not {wanted!r}")
    names = wanted if isinstance(wanted, str) else [rule.name for rule in RuleSet(wanted)]
    try:
        return history.rules[names]
    except RuleError as error:
        raise ArgumentError(f"the program was not optimized with that rule: {error}") from None


def _fate(history: History, rule: Rule) -> Iterator[str]:
    if not rule.allowed(history.precision):
        needed = "default" if rule.allowed("default") else "fast"
        yield (
            f'{rule.name} is barred by precision="{history.precision}": its numerics are '
            f'"{rule.numerics}". Pass precision="{needed}" to allow it.'
        )
        return
    activities = [one.activity[rule.name] for one in history.passes if rule.name in one.activity]
    used = sum(r.rule == rule.name for one in history.passes for r in one.result.rewrites)
    matches = sum(activity.matches for activity in activities)
    refusals = sum(activity.refusals.total() for activity in activities)
    bounds = list(dict.fromkeys(bounds_on(history, rule)))
    matched = f"{rule.name} matched {counted(matches, 'time')}"
    if used:
        yield f"{matched}, and {counted(used, 'application')} led to the result."
    elif any(activity.rewrites for activity in activities):
        yield f"{matched}, and lost on cost: {_loss(history, rule)}"
    elif matches > refusals:
        yield f"{matched}, but gave only what the e-graph already had."
    elif matches:
        yield f"{matched}, and a guard declined every match."
    elif bounds:
        yield f"{rule.name} found no match within the bounds of the search."
    else:
        yield from nearest_miss(history, rule)
    yield from (f"  Not tried: {bound}" for bound in bounds)
    yield from _reasons(activities)
    if not used:
        runs = (run for one in history.passes for run in one.saturations)
        yield from (f"Cut short: {run}" for run in runs if run.stop is not Stop.SATURATED)


def _loss(history: History, rule: Rule) -> str:
    loss = narrowest_loss(history, rule.name)
    place = site(loss.rewrite.before[0])
    if loss.cost is None:
        return f"its result for {place} is part of no cheaper program."
    best = loss.best
    if loss.cost <= best:
        return f"with its result for {place}, the program is no cheaper ({duration(best)})."
    share = f" ({loss.cost / best - 1:.2%})" if best else ""
    return (
        f"with its result for {place}, the program takes an estimated {duration(loss.cost)}, "
        f"which is {duration(loss.cost - best)}{share} more than {duration(best)}."
    )


def _reasons(activities: list[Activity]) -> Iterator[str]:
    refusals = sum((activity.refusals for activity in activities), Counter())
    sites = {r: t for activity in reversed(activities) for r, t in activity.first_refused.items()}
    for reason, count in refusals.most_common(SHOWN_REASONS):
        yield f"  Declined {counted(count, 'time')}, first at {site(sites[reason])}: {reason}"
