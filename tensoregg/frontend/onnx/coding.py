"""What lies between a model's caller and its numbers: text, maps, and the key of random draws."""

import itertools
import os
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensoregg.errors import DTypeError

RANDOM_KEY = "tensoregg_random_key"
"""An input of every model that draws at random: the number of the call, and fresh entropy."""


@dataclass(frozen=True)
class Coding:
    words: tuple[str, ...] = ()
    """All the model's text. A word's code is its position here."""
    inputs: tuple[str, ...] = ()
    """The names of those that are text."""
    outputs: tuple[str, ...] = ()
    maps: Mapping[str, tuple[int | str, ...]] = field(default_factory=dict)
    """For each output that is a list of maps, the key of each column."""
    is_random: bool = False
    _calls: Iterator[int] = field(default_factory=itertools.count, compare=False, repr=False)

    @property
    def is_plain(self) -> bool:
        return not (self.inputs or self.outputs or self.maps or self.is_random)

    def encoded(self, feed: Mapping[str, Any]) -> tuple[Mapping[str, Any], Sequence[str]]:
        """The feed in numbers, and the words of this call, which may bring new ones."""
        if not isinstance(feed, Mapping):
            return feed, self.words
        feed = dict(feed)
        if self.is_random and RANDOM_KEY not in feed:
            entropy = int.from_bytes(os.urandom(8), signed=True)
            feed[RANDOM_KEY] = np.array([next(self._calls), entropy], np.int64)
        if not self.inputs:
            return feed, self.words
        codes = {word: code for code, word in enumerate(self.words)}
        for name in filter(feed.__contains__, self.inputs):
            texts = np.asarray(feed[name], object)
            numbers = [codes.setdefault(_word(text, name), len(codes)) for text in texts.flat]
            feed[name] = np.array(numbers, np.int64).reshape(texts.shape)
        return feed, list(codes)

    def decoded(self, name: str, numbers: np.ndarray, words: Sequence[str]) -> Any:
        """The output `name` as ONNX Runtime gives it."""
        if name in self.maps:
            rows = np.atleast_2d(numbers).tolist()
            return [dict(zip(self.maps[name], row, strict=True)) for row in rows]
        return _spelled(numbers, words) if name in self.outputs else numbers

    def sampled(self, numbers: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Random inputs as a caller would pass them."""
        count = max(len(self.words), 1)
        texts = {name: _spelled(numbers[name] % count, self.words) for name in self.inputs}
        return {name: x for name, x in (dict(numbers) | texts).items() if name != RANDOM_KEY}


def _spelled(codes: np.ndarray, words: Sequence[str]) -> np.ndarray:
    """A code that is no word's is the empty text, with which ONNX pads."""
    return np.asarray(np.array([*words, ""], object)[np.clip(codes, -1, len(words))], object)


def _word(text: object, name: str) -> str:
    if not isinstance(text, str | bytes):
        raise DTypeError(f"the input {name!r} must hold text, but holds {reprlib.repr(text)}")
    return text.decode(errors="replace") if isinstance(text, bytes) else str(text)
