"""Reads and writes through a strided view, as slices, transposes, reshapes and windows.

The buffer is seen in a frame: its own shape if the view suits that, and else a shape made to
suit. Each axis of the view then runs along one axis of the frame.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from tensoregg.frontend.numpy.values.cuts import Cut
from tensoregg.frontend.numpy.values.layout import Layout
from tensoregg.frontend.numpy.values.patchwork import Patchwork
from tensoregg.ir import Term, build, dims, scalar
from tensoregg.ir.dtypes import INT64
from tensoregg.ir.spans import Span
from tensoregg.ir.types import inverse


@dataclass(frozen=True)
class _Run:
    """An axis of the view, which takes `count` steps along an axis of the frame."""

    axis: int
    count: int
    step: int


@dataclass(frozen=True)
class _Track:
    """The runs along one axis of the frame."""

    start: int
    runs: tuple[_Run, ...]

    @property
    def span(self) -> int:
        return 1 + sum((run.count - 1) * run.step for run in self.runs)

    @property
    def nested(self) -> list[_Run]:
        return sorted(self.runs, key=lambda run: -run.step)

    @property
    def is_slice(self) -> bool:
        """Whether the runs are one slice, split as a reshape splits it. Else they are windows."""
        return all(a.step == b.count * b.step for a, b in itertools.pairwise(self.nested))

    @property
    def positions(self) -> range | Span:
        step = self.nested[-1].step if self.runs and self.is_slice else 1
        if dims.is_static((self.start, self.span)):
            return range(self.start, self.start + self.span, step)
        count = math.prod(run.count for run in self.runs) if self.is_slice else self.span
        return Span(count, self.start, step)


@dataclass(frozen=True)
class _Region:
    frame: Layout
    tracks: tuple[_Track, ...]

    @property
    def is_slice(self) -> bool:
        return all(track.is_slice for track in self.tracks)

    @property
    def ranges(self) -> list[range | Span]:
        return [track.positions for track in self.tracks]


def read(contents: Patchwork, buffer: Layout, view: Layout) -> Term:
    """The elements of `view`, in a buffer that holds `contents`."""
    if view == buffer:
        return contents.whole()
    if (region := _locate(buffer, view)) is None:
        frame, offsets = _scattered(buffer, view)
        return build.gather(_framed(contents, buffer, view, frame).reshape([frame.size]), offsets)
    if _is_own(region.frame, buffer, view):
        selected = contents.select(region.ranges)
    else:
        selected = _framed(contents, buffer, view, region.frame).select(region.ranges)
    x, runs = _unfold(selected, region)
    order = sorted(range(len(runs)), key=lambda i: runs[i].axis)
    if order != sorted(order):
        x = x.reshape(run.count for run in runs).transpose(order)
    x = x.reshape(n if sign else 1 for n, sign in zip(view.shape, view.directions, strict=True))
    return _flipped(x, view).broadcast_to(view.shape)


def write(contents: Patchwork, buffer: Layout, view: Layout, patch: Term) -> Patchwork:
    """What a buffer holds once `patch` is stored in `view`. It may be `contents`, changed."""
    if view == buffer:
        return Patchwork(patch)
    region = _locate(buffer, view)
    runs = [run for track in region.tracks for run in track.nested] if region else []
    if not region or not region.is_slice or math.prod(run.count for run in runs) != view.size:
        frame, offsets = _scattered(buffer, view)
        flat = _framed(contents, buffer, view, frame).reshape([frame.size])
        flat = build.scatter(flat, offsets.reshape([view.size]), patch.reshape([view.size]))
        return _unframed(contents, buffer, view, frame, flat.reshape(frame.shape))
    order = sorted(range(len(runs)), key=lambda i: runs[i].axis)
    patch = _flipped(patch, view)
    if order != sorted(order):
        patch = patch.reshape(runs[i].count for i in order).transpose(inverse(tuple(order)))
    patch = patch.reshape(Span.of(positions).count for positions in region.ranges)
    if _is_own(region.frame, buffer, view):
        contents.update(region.ranges, patch)
        return contents
    updated = build.update(_framed(contents, buffer, view, region.frame), region.ranges, patch)
    return _unframed(contents, buffer, view, region.frame, updated)


def bounds(buffer: Layout, view: Layout) -> tuple[slice, ...]:
    """A box in the buffer's own shape that holds the view. A side that is symbolic is left open."""
    region = _locate(buffer, view)
    if region and _is_own(region.frame, buffer, view):
        ends = [(track.start, track.start + track.span) for track in region.tracks]
    else:
        ends = [(0, extent) for extent in buffer.shape]
    return tuple(slice(*pair) if dims.is_static(pair) else slice(0, None) for pair in ends)


def as_cut(buffer: Layout, view: Layout) -> Cut:
    """`view`, in the form from which symbolic views are taken."""
    if isinstance(view, Cut):
        return view
    if view == buffer or view.size == 0:
        return Cut.whole(Layout.dense(view.shape) if view.size == 0 else buffer)
    region = _in_best_frame(buffer, view)
    starts = [track.start for track in region.tracks]
    moves = [[0] * len(starts) for _ in view.shape]
    for along, track in enumerate(region.tracks):
        for run in track.runs:
            moves[run.axis][along] = run.step * view.directions[run.axis]
            starts[along] -= min(moves[run.axis][along], 0) * (run.count - 1)
    return Cut.of_frame(region.frame, None, view.shape, tuple(starts), tuple(map(tuple, moves)))


def _locate(buffer: Layout, view: Layout) -> _Region | None:
    """None for a symbolic view that neither slices nor windows describe, such as a diagonal."""
    if view.is_static:
        return _in_best_frame(buffer, view)
    cut = as_cut(buffer, view)
    starts, runs = list(cut.starts), [list[_Run]() for _ in cut.starts]
    for axis, (count, move) in enumerate(zip(cut.shape, cut.moves, strict=True)):
        steps = [(along, step) for along, step in enumerate(move) if step and count != 1]
        if len(steps) > 1:
            return None
        for along, step in steps:
            runs[along].append(_Run(axis, count, abs(step)))
            starts[along] += min(step, 0) * (count - 1)
    tracks = tuple(map(_Track, starts, map(tuple, runs)))
    return _Region(cut.frame, tracks) if all(map(_can_be_taken, tracks)) else None


def _can_be_taken(track: _Track) -> bool:
    """Windows must have a fixed size, and there must be one at least."""
    counts = [run.count for run in track.runs]
    try:
        return track.is_slice or (dims.is_static(counts[1:]) and bool(counts[0] > 0))
    except dims.Undecided:
        return False


def _is_own(frame: Layout, buffer: Layout, view: Layout) -> bool:
    return frame == buffer and not (isinstance(view, Cut) and view.within)


def _framed(contents: Patchwork, buffer: Layout, view: Layout, frame: Layout) -> Term:
    """The elements of the frame in which `view` lies."""
    if isinstance(view, Cut) and view.within:
        return read(contents, buffer, view.within).reshape(frame.shape)
    return _reframed(contents.whole(), buffer, frame)


def _unframed(
    contents: Patchwork, buffer: Layout, view: Layout, frame: Layout, x: Term
) -> Patchwork:
    """What the buffer holds once that frame holds `x`."""
    if isinstance(view, Cut) and view.within:
        return write(contents, buffer, view.within, x.reshape(view.within.shape))
    return Patchwork(_reframed(x, frame, buffer))


def _scattered(buffer: Layout, view: Layout) -> tuple[Layout, Term]:
    """A frame, and the row-major position in it of each of the view's elements."""
    if isinstance(view, Cut):
        return view.frame, _offsets(view.in_frame)
    return Layout.dense((buffer.size,)), _offsets(view)


@functools.lru_cache(maxsize=1024)
def _in_best_frame(buffer: Layout, view: Layout) -> _Region:
    """The view in the first frame where it is a slice, or failing that, the first that holds it."""
    regions = [region for frame in _frames(buffer, view) if (region := _fit(frame, view))]
    return next((region for region in regions if region.is_slice), regions[0])


def _frames(buffer: Layout, view: Layout) -> Iterator[Layout]:
    yield buffer
    strides = sorted((abs(s) for n, s in zip(view.shape, view.strides, strict=True) if n > 1))
    units = dict.fromkeys([*itertools.accumulate([buffer.size, *reversed(strides)], math.gcd), 1])
    yield Layout.dense(tuple(outer // inner for outer, inner in itertools.pairwise(units)))
    yield Layout.dense((buffer.size,))


def _fit(frame: Layout, view: Layout) -> _Region | None:
    """None if the view would run off the end of one of the frame's axes."""
    axes = [axis for axis in frame.order if frame.shape[axis] > 1]
    runs: list[list[_Run]] = [[] for _ in frame.shape]
    first = view.offset
    for axis, (count, stride) in enumerate(zip(view.shape, view.strides, strict=True)):
        if count > 1 and stride:
            first += min(0, (count - 1) * stride)
            along = next(a for a in axes if stride % frame.strides[a] == 0)
            runs[along].append(_Run(axis, count, abs(stride) // frame.strides[along]))
    starts = [0] * len(frame.shape)
    for axis in axes:
        starts[axis], first = divmod(first, frame.strides[axis])
    tracks = tuple(map(_Track, starts, map(tuple, runs)))
    fits = all(track.start + track.span <= n for track, n in zip(tracks, frame.shape, strict=True))
    return _Region(frame, tracks) if fits else None


def _unfold(x: Term, region: _Region) -> tuple[Term, list[_Run]]:
    """`x` with the region's windows taken, and the run that each of its axes is, once split."""
    runs = [r for t in region.tracks for r in (t.nested if t.is_slice else t.runs[:1])]
    sliding = {axis: track.runs for axis, track in enumerate(region.tracks) if not track.is_slice}
    for depth in range(1, max(map(len, sliding.values()), default=0)):
        axes = [axis for axis in sliding if depth < len(sliding[axis])]
        inner = [sliding[axis][depth] for axis in axes]
        strides = [sliding[a][0].step if depth + 1 == len(sliding[a]) else 1 for a in axes]
        x = build.windows(x, axes, [r.count for r in inner], strides, [r.step for r in inner])
        runs += inner
    return x, runs


def _reframed(x: Term, old: Layout, new: Layout) -> Term:
    """The same memory under another dense layout."""
    if old == new:
        return x
    in_order = x.transpose(old.order).reshape(new.shape[axis] for axis in new.order)
    return in_order.transpose(inverse(new.order))


def _flipped(x: Term, view: Layout) -> Term:
    pairs = zip(x.shape, view.directions, strict=True)
    return x.select(Span(n, n - 1, -1) if sign < 0 else Span(n) for n, sign in pairs)


def _offsets(view: Layout) -> Term:
    offsets = scalar(view.offset, INT64)
    for count, stride in zip(view.shape, view.strides, strict=True):
        offsets = offsets[..., None] + build.iota(count) * stride
    return offsets
