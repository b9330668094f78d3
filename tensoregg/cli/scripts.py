"""A user's Python files: the functions and rules in them, and the errors that they raise."""

import operator
import sys
import traceback
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

from tensoregg.errors import ArgumentError, Error
from tensoregg.rules import DEFAULT, Rule, RuleSet


@dataclass(frozen=True)
class Reference:
    """`file.py`, or `file.py:name`."""

    path: Path
    name: str | None

    @classmethod
    def parse(cls, text: str) -> "Reference | None":
        if text.endswith(".py"):
            return cls(Path(text), None)
        file, _, name = text.rpartition(":")
        return cls(Path(file), name) if file.endswith(".py") else None

    def module(self) -> ModuleType:
        """The file, run once as an import would run it, with its neighbours importable."""
        path = self.path.resolve(strict=True)
        # The stem names its rules' family, but alone it could be taken, as by a random.py.
        key = f"script_{zlib.crc32(bytes(path)):08x}.{path.stem}"
        if key not in sys.modules:
            spec = spec_from_file_location(key, path)
            assert spec
            sys.path.append(str(path.parent))
            sys.modules[key] = module_from_spec(spec)
            with self.blamed():
                exec(self._code(path), vars(sys.modules[key]))
        return sys.modules[key]

    def _code(self, path: Path) -> CodeType:
        source = path.read_bytes()
        if b"\0" in source:  # Python's own complaint gives no line, and not the usual cause
            raise ArgumentError(
                f"{self.path} holds null bytes, as a file saved as UTF-16 does. Save it as UTF-8."
            )
        return compile(source, path, "exec", dont_inherit=True)

    def value(self) -> object:
        """What the name, which may be dotted, stands for."""
        module = self.module()
        try:
            return operator.attrgetter(self.name or "")(module)
        except AttributeError:
            own = (n for n, x in vars(module).items() if _is_defined_in(x, module))
            wish = f"has no {self.name!r}" if self.name else "needs a name after it"
            choices = " or ".join(f"{self.path}:{name}" for name in own)
            remedy = f"Write {choices}." if choices else "It defines no function."
            raise ArgumentError(f"{self.path} {wish}. {remedy}") from None

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turns what the file's code raises into an error that gives its line."""
        try:
            yield
        except Error:
            raise
        except (Exception, SystemExit) as error:
            file = str(self.path.resolve())
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
            if isinstance(error, SyntaxError) and error.filename == file:
                line, message = error.lineno, error.msg
            elif frames:
                line, message = frames[-1].lineno, str(error)
            else:
                raise
            raise ArgumentError(f"{self.path}:{line}: {type(error).__name__}: {message}") from error


def rules_in(text: str) -> RuleSet:
    """The rule or rule set that `text` names, or all in its file that are not built in."""
    if (reference := Reference.parse(text)) is None:
        raise ArgumentError(f"{text!r} is not a Python file. Write rules.py or rules.py:name.")
    if reference.name:
        return RuleSet(reference.value())  # type: ignore[arg-type]  # RuleSet checks it
    values = vars(reference.module()).values()
    found = RuleSet(x for x in values if isinstance(x, Rule | RuleSet)) - DEFAULT
    if not found:
        raise ArgumentError(
            f"{text} defines no rule. Decorate a function with @rule(numerics=...)."
        )
    return found


def _is_defined_in(value: object, module: ModuleType) -> bool:
    function = value.function if isinstance(value, Rule) else value
    return callable(function) and getattr(function, "__module__", None) == module.__name__
