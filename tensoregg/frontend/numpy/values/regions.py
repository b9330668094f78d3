"""Reads and writes through a strided view, as slices, transposes, reshapes and windows.

The buffer is seen in a frame: its own shape if the view suits that, and else a shape made to
suit. Each axis of the view then runs along one axis of the frame.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from tensoregg.frontend.numpy.values.layout import Layout
from tensoregg.frontend.numpy.values.patchwork import Patchwork
from tensoregg.ir import Term, build, scalar
from tensoregg.ir.dtypes import INT64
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
    def positions(self) -> range:
        step = self.nested[-1].step if self.runs and self.is_slice else 1
        return range(self.start, self.start + self.span, step)


@dataclass(frozen=True)
class _Region:
    frame: Layout
    tracks: tuple[_Track, ...]

    @property
    def is_slice(self) -> bool:
        return all(track.is_slice for track in self.tracks)

    @property
    def ranges(self) -> list[range]:
        return [track.positions for track in self.tracks]


def read(contents: Patchwork, buffer: Layout, view: Layout) -> Term:
    """The elements of `view`, in a buffer that holds `contents`."""
    if view == buffer:
        return contents.whole()
    region = _locate(buffer, view)
    if region.frame == buffer:
        selected = contents.select(region.ranges)
    else:
        selected = _reframed(contents.whole(), buffer, region.frame).select(region.ranges)
    x, runs = _unfold(selected, region)
    order = sorted(range(len(runs)), key=lambda i: runs[i].axis)
    if order != sorted(order):
        x = x.reshape(run.count for run in runs).transpose(order)
    x = x.reshape(n if stride else 1 for n, stride in zip(view.shape, view.strides, strict=True))
    return _flipped(x, view).broadcast_to(view.shape)


def write(contents: Patchwork, buffer: Layout, view: Layout, patch: Term) -> Patchwork:
    """What a buffer holds once `patch` is stored in `view`. It may be `contents`, changed."""
    if view == buffer:
        return Patchwork(patch)
    region = _locate(buffer, view)
    runs = [run for track in region.tracks for run in track.nested]
    if not region.is_slice or math.prod(run.count for run in runs) != view.size:
        flat = Layout.dense((buffer.size,))
        before, places = _reframed(contents.whole(), buffer, flat), _offsets(view).reshape([-1])
        return Patchwork(
            _reframed(build.scatter(before, places, patch.reshape([-1])), flat, buffer)
        )
    order = sorted(range(len(runs)), key=lambda i: runs[i].axis)
    patch = _flipped(patch, view)
    if order != sorted(order):
        patch = patch.reshape(runs[i].count for i in order).transpose(inverse(tuple(order)))
    patch = patch.reshape(map(len, region.ranges))
    if region.frame == buffer:
        contents.update(region.ranges, patch)
        return contents
    updated = build.update(_reframed(contents.whole(), buffer, region.frame), region.ranges, patch)
    return Patchwork(_reframed(updated, region.frame, buffer))


def bounds(buffer: Layout, view: Layout) -> tuple[slice, ...]:
    """A box in the buffer's own shape that holds the view."""
    region = _locate(buffer, view)
    if region.frame != buffer:
        return tuple(slice(0, extent) for extent in buffer.shape)
    return tuple(slice(track.start, track.start + track.span) for track in region.tracks)


@functools.lru_cache(maxsize=1024)
def _locate(buffer: Layout, view: Layout) -> _Region:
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
    steps = (-1 if stride < 0 else 1 for stride in view.strides)
    return x.select([range(n)[::step] for n, step in zip(x.shape, steps, strict=True)])


def _offsets(view: Layout) -> Term:
    offsets = scalar(view.offset, INT64)
    for count, stride in zip(view.shape, view.strides, strict=True):
        offsets = offsets[..., None] + build.iota(count) * stride
    return offsets
