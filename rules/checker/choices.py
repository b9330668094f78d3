"""Random choices that are recorded, so that an example can be varied and made smaller."""

import random
from collections.abc import Sequence
from typing import TypeVar

Item = TypeVar("Item")


class Choices:
    """Replays `script`, and then draws at random. By convention, choice 0 is the simplest."""

    def __init__(self, rng: random.Random | None, script: Sequence[int] = ()) -> None:
        """With no `rng`, every choice after the script is 0."""
        self._rng, self._script = rng, script
        self.made: list[int] = []

    def below(self, count: int) -> int:
        if len(self.made) < len(self._script):
            choice = self._script[len(self.made)] % count
        else:
            choice = self._rng.randrange(count) if self._rng else 0
        self.made.append(choice)
        return choice

    def pick(self, items: Sequence[Item]) -> Item:
        return items[self.below(len(items))]

    def one_in(self, count: int) -> bool:
        return self.below(count) == count - 1

    def subset(self, count: int) -> tuple[int, ...]:
        return tuple(i for i in range(count) if self.one_in(2))

    def permutation(self, count: int) -> tuple[int, ...]:
        rest = list(range(count))
        return tuple(rest.pop(self.below(len(rest))) for _ in range(count))
