"""A tensor read at given indices. Affine indices become views, and the others one gather."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial

from tensoregg.frontend.index.affine import Affine, Axis
from tensoregg.frontend.index.domain import Domain
from tensoregg.frontend.index.values import Window, elementwise, windows_of
from tensoregg.frontend.positions import flipped, sliced
from tensoregg.ir import Term, build
from tensoregg.ir.labelled import Labelled
from tensoregg.ir.types import replaced

Index = Affine | Labelled


def read(
    x: Term, written: Sequence[Index], bounds: Sequence[Affine], fill: Term, domain: Domain
) -> Labelled:
    """x[written], with `fill` where an affine index leaves x or breaks a bound on it."""
    x, indices = _gather(x, written)
    spans = [index.span for index in indices]
    inside = [_overlap(i.span_given(bounds), n) for i, n in zip(indices, x.shape, strict=True)]
    x = x.select(inside)
    widths = [_padding(span, part) for span, part in zip(spans, inside, strict=True)]
    uses = Counter(axis for index in indices for axis in index.steps)

    labels: list[Hashable] = []
    window_widths = {}
    for axis, index in reversed(list(enumerate(indices))):
        if all(uses[a] == 1 for a in index.steps) and (window := _window(index, domain)):
            window_widths[window] = widths[axis]
            labels.insert(0, window)
        else:
            x, made = _unfold(_padded(x, {axis: widths[axis]}, fill), axis, index)
            labels[:0] = made
    result = Labelled.diagonal(x, labels)
    # Windows are padded last, where a convolution will look for its padding.
    late = {result.labels.index(w): window_widths[w] for w in windows_of(result.labels)}
    return Labelled(_padded(result.term, late, fill), result.labels)


def flat_position(indices: Sequence[Labelled], extents: Sequence[int]) -> Labelled:
    """The row-major position that the indices name, each checked against its own extent."""
    flat, *rest = (
        elementwise(partial(build.position, extent=extent), index)
        for index, extent in zip(indices, extents, strict=True)
    )
    for index, extent in zip(rest, extents[1:], strict=True):
        flat = elementwise(lambda major, minor, n=extent: major * n + minor, flat, index)
    return flat


def entangled(indices: Sequence[Index], values: Callable[[Affine], Labelled]) -> list[Index]:
    """The indices, with `values` of each affine one that shares an axis with a gathered one."""
    result = list(indices)
    while True:
        gathered = {axis for i in result if isinstance(i, Labelled) for axis in i.labels}
        for at, index in enumerate(result):
            if isinstance(index, Affine) and gathered & set(index.steps):
                result[at] = values(index)
                break
        else:
            return result


def _gather(x: Term, indices: Sequence[Index]) -> tuple[Term, list[Affine]]:
    """`x` with the indices that are not affine applied, and affine indices into that."""
    looked_up = {at: index for at, index in enumerate(indices) if isinstance(index, Labelled)}
    rest = [index for index in indices if isinstance(index, Affine)]
    if not looked_up:
        return x, rest
    first, *others = looked_up
    flat = looked_up[first]
    if others:
        flat = flat_position(list(looked_up.values()), [x.shape[at] for at in looked_up])
        later = [(at,) for at in range(first, x.ndim) if at not in looked_up]
        groups = [*((at,) for at in range(first)), tuple(looked_up), *later]
        x = Labelled(x, tuple(range(x.ndim))).grouped(*groups)
    rest[first:first] = [Affine(0, {axis: 1}) for axis in flat.labels if isinstance(axis, Axis)]
    return build.gather(x, flat.term, first), rest


def _window(index: Affine, domain: Domain) -> Window | None:
    """The index as a window, if it is two axes with positive steps that a reshape cannot say."""
    if len(index.steps) != 2 or min(index.steps.values()) < 0:
        return None
    position, tap = sorted(index.steps, key=lambda a: (a.name not in domain.kept, -a.extent))
    fine, coarse = sorted(index.steps, key=index.steps.__getitem__)
    if (index.steps[fine], index.steps[coarse]) == (1, fine.extent):
        return None
    return Window(position, index.steps[position], tap, index.steps[tap])


def _unfold(x: Term, axis: int, index: Affine) -> tuple[Term, list[Axis]]:
    """`x`, whose `axis` holds just the span of `index`, with an axis for each of the index's."""
    if not index.steps:
        return x.reshape(replaced(x.shape, axis)), []
    order = sorted(index.steps, key=lambda a: -abs(index.steps[a]))
    for at, outer in enumerate(order, axis):
        step = abs(index.steps[outer])
        inner = x.shape[at] - (outer.extent - 1) * step
        if inner == 1:
            x = sliced(x, at, slice(None, None, step))
        elif inner == step:
            x = x.reshape(replaced(x.shape, at, outer.extent, inner))
        else:
            x = build.windows(x, [at], [inner], [step]).moveaxis(-1, at + 1)
        if index.steps[outer] < 0:
            x = flipped(x, at)
    return x, order


def _overlap(span: range, extent: int) -> range:
    return range(max(span.start, 0), min(span.stop, extent)) or range(0)


def _padding(span: range, inside: range) -> tuple[int, int]:
    return (inside.start - span.start, span.stop - inside.stop) if inside else (len(span), 0)


def _padded(x: Term, widths: dict[int, tuple[int, int]], fill: Term) -> Term:
    pairs = [widths.get(axis, (0, 0)) for axis in range(x.ndim)]
    return build.pad(x, (low for low, _ in pairs), (high for _, high in pairs), fill)
