"""What `compile` returns, whatever it was given."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tensoregg.codegen.report import KernelInfo
from tensoregg.driver.audit import Audit, audit
from tensoregg.driver.options import Options
from tensoregg.driver.pipeline import Compiled
from tensoregg.egraph import Explanation
from tensoregg.export.advice import advice
from tensoregg.export.interface import Interface
from tensoregg.export.numpy.source import source_of
from tensoregg.export.portable import portable
from tensoregg.format import container
from tensoregg.frontend import samples
from tensoregg.programs.saving.archive import Reader, Writer
from tensoregg.rules import Rule
from tensoregg.support import cold

if TYPE_CHECKING:
    from onnx import ModelProto

    from tensoregg.profiling import Profile


class Program(ABC):
    """A compiled program. Threads may share one."""

    _options: Options

    @abstractmethod
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run the program, with arguments and results as its source has them."""

    @abstractmethod
    def run(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Run the program on inputs given by name, and return its outputs by name."""

    @abstractmethod
    def sample_inputs(self, seed: int = 0) -> dict[str, np.ndarray]:
        """Valid random inputs for `run`."""

    @abstractmethod
    def _compiled(self) -> Compiled:
        """The variant that was built last."""

    @abstractmethod
    def _bound(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Compiled, Sequence[np.ndarray]]:
        """The variant that a call with these arguments runs, and the arrays that it is given."""

    @abstractmethod
    def _required(self) -> Sequence[str]:
        """The names that a feed must have."""

    def _arguments(self, feed: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Those of the call that does what `run(feed)` does."""
        return [], dict(feed)

    @abstractmethod
    def _saved(self, writer: Writer) -> dict[str, Any]:
        """Add the variants to `writer`, and return what else a file needs to call them."""

    @classmethod
    @abstractmethod
    def _restored(cls, reader: Reader) -> "Program":
        """The program for which `_saved` returned `reader.source`."""

    @abstractmethod
    def _interface(self) -> Interface:
        """The variant that was built last, as C would call it."""

    def _settings(self) -> Mapping[str, int]:
        """The integers that an export fixes, though this program may take any value for them."""
        return {}

    def _closing(self) -> str:
        """Why the variant that was built last has fixed sizes that should be open, if it has."""
        return ""

    @property
    def c_source(self) -> str:
        """The generated C, as one translation unit."""
        return self._compiled().c_source

    @property
    def kernels(self) -> tuple[KernelInfo, ...]:
        """The kernels, in the order in which they run."""
        return self._compiled().kernels

    def __repr__(self) -> str:
        return f"<tensoregg.Program of {', '.join(self._required()) or 'no inputs'}>"

    def explain(self, rule: Rule | str | None = None) -> Explanation:
        """What the optimizer did, or with `rule`, what became of that rule."""
        explanation = (compiled := self._compiled()).explain(rule)
        if rule is not None:
            return explanation
        sizes = {"Sizes": closing} if (closing := self._closing()) else {}
        return explanation.followed_by(advice(compiled) | sizes)

    def to_numpy(self) -> str:
        """The source of a module whose function `program` is this one, optimized for NumPy."""
        interface = self._interface()
        return source_of(portable(interface), [x.complaint for x in interface.checks]).module

    def to_onnx(self) -> "ModelProto":
        """The program in standard ONNX operators, optimized for any runtime."""
        from tensoregg.export.onnx.model import model_of  # it imports onnx

        interface = self._interface()
        return model_of(portable(interface), [name for name, _ in interface.outputs])

    def profile(self, /, *args: Any, **kwargs: Any) -> "Profile":
        """Time each kernel, on the arguments of a call, or if there are none, on random inputs."""
        from tensoregg.profiling import profiler  # it brings in the code generator

        if args or kwargs:
            return profiler.profile(*self._bound(args, kwargs))
        compiled = self._compiled()
        return profiler.profile(compiled, samples.sample_inputs(compiled.graph))

    def audit(self, /, *args: Any, **kwargs: Any) -> Audit:
        """Measure the rounding error on the arguments of a call, and name any rule that adds to it.

        It runs the program in NumPy twice, and compiles it again for each rule that it suspects.
        """
        return audit(*self._bound(args, kwargs))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the optimized program to one file, which `tensoregg.load` reads on any CPU."""
        file, writer = container.as_path(path, "path"), Writer(self._options)
        container.write(file, writer.pieces(self._saved(writer)))
        cold.release()

    def export(
        self,
        folder: str | os.PathLike[str],
        *,
        name: str = "model",
        target: str | None = None,
        threads: int | None = None,
    ) -> None:
        """Write C source, a header, the weights and a Makefile, which need no Python.

        `name` starts every file's and every function's name. `target` and `threads` are the
        program's own unless they are given, and the target need not run here.
        """
        from tensoregg.export.folder import export  # it brings in the code generator

        path, wanted = (
            container.as_path(folder, "folder"),
            Options.of(target=target, threads=threads),
        )
        interface = self._interface().fixed(self._settings())
        options = interface.compiled.options
        options = options if target is None else replace(options, target=wanted.target)
        options = options if threads is None else replace(options, threads=wanted.threads)
        export(interface, path, name, options)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds what `save` writes, so it needs neither the source nor the same CPU."""
        writer = Writer(self._options)
        file = b"".join(writer.pieces(self._saved(writer)))
        cold.release()
        # One that was defined inside a function cannot be pickled, and is made anew as by `load`.
        classes = {n: cls for n, cls in writer.classes.items() if "<" not in cls.__qualname__}
        return type(self)._unpickled, (file, dict(self._options.chosen), classes)

    def __deepcopy__(self, memo: object = None) -> "Program":
        """Nothing that a user can see in a program ever changes."""
        return self

    __copy__ = __deepcopy__

    @classmethod
    def _unpickled(cls, file: bytes, chosen: dict[str, Any], classes: dict[str, type]) -> "Program":
        name = "the pickled program"
        return cls._restored(
            Reader(container.parse(file, name), name, Options.of(**chosen), classes)
        )
