"""The options of `compile`, `jit` and `optimize`, checked."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from numbers import Integral
from typing import Any, get_args

from tensoregg.driver import calibration
from tensoregg.egraph import CostModel, Limits
from tensoregg.errors import ArgumentError
from tensoregg.ir.precision import Precision
from tensoregg.machine.machine import Machine
from tensoregg.machine.target import Target
from tensoregg.rules import DEFAULT, Rule, RuleSet
from tensoregg.runtime.cores import default_threads

# Far beyond any machine's cores, and short of what exhausts a process's threads.
MAX_THREADS = 1024


@dataclass(frozen=True)
class Options:
    threads: int
    precision: Precision
    rules: RuleSet
    cost_model: CostModel | None
    limits: Limits
    target: Target
    tune: bool = False
    append_in_place: bool = False

    chosen: Mapping[str, Any] = field(default_factory=dict, compare=False, kw_only=True)
    """`threads` and `target` as they were given. None is whatever the machine has."""

    @classmethod
    def of(
        cls,
        *,
        threads: int | None = None,
        precision: Precision = "default",
        rules: Iterable[Rule | RuleSet] = DEFAULT,
        cost_model: CostModel | None = None,
        limits: Limits | None = None,
        target: str | None = None,
        tune: bool = False,
        append_in_place: bool = False,
        **unknown: Any,
    ) -> "Options":
        if unknown:
            raise ArgumentError(
                f"there is no option {', '.join(map(repr, unknown))}. "
                f"The options are {', '.join(OPTION_NAMES)}."
            )
        chosen = {"threads": threads, "target": target}
        threads = min(default_threads(), MAX_THREADS) if threads is None else threads
        if not isinstance(threads, Integral) or not 1 <= threads <= MAX_THREADS:
            raise ArgumentError(f"threads must be an integer in 1..{MAX_THREADS}, not {threads!r}")
        if not isinstance(precision, str) or precision not in get_args(Precision):
            raise ArgumentError(
                f"precision must be one of {get_args(Precision)}, not {precision!r}"
            )
        if not isinstance(limits, Limits | None):
            raise ArgumentError(f"limits must be a tensoregg.Limits, not {limits!r}")
        for name, flag in ("tune", tune), ("append_in_place", append_in_place):
            if not isinstance(flag, bool):
                raise ArgumentError(f"{name} must be True or False, not {flag!r}")
        cpu = Target.host() if target is None else Target.named(target)
        if tune and not cpu.runs_here:
            raise ArgumentError(
                f"tuning times programs, and this CPU cannot run target {target!r}. "
                "Tune on one that can."
            )
        return cls(
            int(threads),
            precision,
            RuleSet(rules),
            cost_model,
            limits or Limits(),
            cpu,
            tune,
            append_in_place,
            chosen=chosen,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickled, what the user left open suits the machine that it is then on."""
        given = {name: getattr(self, name) for name in OPTION_NAMES} | dict(self.chosen)
        return partial(Options.of, **given), ()

    @cached_property
    def cpu(self) -> Target:
        """The target with its measured speeds. To ask for it may run the C compiler."""
        return calibration.calibrated(self.target)

    @property
    def machine(self) -> Machine:
        return self.cpu.machine(self.threads)


OPTION_NAMES = tuple(option.name for option in fields(Options) if option.compare)
