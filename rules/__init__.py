"""Rewrite rules: the language that they are written in, their checker, and the built-in ones."""

from tensoregg.rules import dsl
from tensoregg.rules.dsl import *  # noqa: F403
from tensoregg.rules.dsl import RuleSet

DEFAULT = RuleSet()

__all__ = ["DEFAULT"]
__all__ += dsl.__all__
