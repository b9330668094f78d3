"""What each command does. None prints: it gives its result both as text and as a record."""

import json
import math
import time
from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensoregg import rules
from tensoregg.cli.arrays import write_outputs
from tensoregg.cli.page import page
from tensoregg.cli.scripts import Reference, rules_in
from tensoregg.cli.subject import Subject, subject_of
from tensoregg.cli.text import passing, size
from tensoregg.driver.audit import Audit, audit
from tensoregg.egraph.report import counted, duration
from tensoregg.errors import ArgumentError, RuleError
from tensoregg.ir import TensorType, ops
from tensoregg.ir.dtypes import is_float
from tensoregg.runtime.cache import Cache

# A benchmark warms up for this share of its time, and makes at least this many calls.
WARMING_SHARE, MIN_CALLS = 0.1, 5
# The elements of an output that are printed.
SHOWN_ELEMENTS = 6
UNSOUND = 1


@dataclass(frozen=True)
class Outcome:
    text: str
    record: dict[str, Any]
    status: int = 0


def _compile(settings: Namespace) -> Outcome:
    _check_destination(settings.output, settings)
    started = time.perf_counter()
    subject = subject_of(settings)
    seconds, compiled = time.perf_counter() - started, subject.compiled
    inputs = {x.op.name: str(x.type) for x in compiled.graph.inputs if isinstance(x.op, ops.Input)}
    lines = [
        f"Compiled {_heading(subject)} in {duration(seconds)}",
        *(f"  {name}: {type}" for name, type in inputs.items()),
    ]
    if settings.output:
        subject.program.save(settings.output)
        lines.append(f"Saved {settings.output} ({size(settings.output.stat().st_size)})")
    if settings.export:
        subject.program.export(settings.export, name=settings.name)
        lines.append(f"Exported C to {settings.export}")
    files = {"saved": _text(settings.output), "exported": _text(settings.export)}
    record = _record(subject) | {"inputs": inputs, "compile_seconds": seconds} | files
    return Outcome("\n".join(lines), record)


def _run(settings: Namespace) -> Outcome:
    if settings.output and settings.output.suffix not in (".npy", ".npz"):
        raise ArgumentError(f"cannot tell the format of {settings.output}. End it in .npz or .npy.")
    _check_destination(settings.output, settings)
    subject = subject_of(settings)
    if not settings.random and (missing := subject.missing):
        raise ArgumentError(
            f"the input {missing[0]!r} is missing. Give --input {missing[0]}=FILE, or --random."
        )
    outputs = subject.program.run(subject.feed())
    lines = [f"{name}: {_summary(array)}" for name, array in outputs.items()]
    if settings.output:
        write_outputs(settings.output, outputs)
        lines.append(f"Wrote {settings.output}")
    described = {name: _described(x, settings.output is None) for name, x in outputs.items()}
    record: dict[str, Any] = {"outputs": described, "written": _text(settings.output)}
    if settings.audit:
        with passing("auditing"):
            found = audit(*subject.call())
        lines += ["", str(found), *(f"Here, give --without {name}" for name in found.rules)]
        record["audit"] = _audited(found)
    return Outcome("\n".join(lines) or "The program has no outputs.", record)


def _audited(found: Audit) -> dict[str, Any]:
    """JSON has no infinity, which is the error of a finite result that was lost."""
    errors = [
        {"written": x.written, "compiled": x.compiled if math.isfinite(x.compiled) else "inf"}
        for x in found.outputs
    ]
    advice = {"rules": list(found.rules), "option": found.option}
    return {"errors": errors, "loses_digits": found.loses_digits, **advice}


def _bench(settings: Namespace) -> Outcome:
    subject = subject_of(settings)
    compiled, arrays = subject.call()

    def timed(seconds: float, calls: int) -> np.ndarray:
        marks = [time.perf_counter()]
        while len(marks) <= calls or marks[-1] - marks[0] < seconds:
            compiled.call(*arrays)
            marks.append(time.perf_counter())
        return np.diff(marks)

    with passing(f"timing for {settings.seconds:g} s"):
        timed(settings.seconds * WARMING_SHARE, 1)
        times = timed(settings.seconds, MIN_CALLS)
    least, median, slow = np.percentile(times, [0, 50, 90]).tolist()
    text = (
        f"{_heading(subject)}\n{duration(median)} a call (median of {len(times):,}; "
        f"fastest {duration(least)}, 90% within {duration(slow)})"
    )
    figures = {"median_seconds": median, "min_seconds": least, "p90_seconds": slow}
    record = _record(subject) | {"calls": len(times)} | figures
    if settings.profile:
        profile = subject.profile()
        text = f"{text}\n\n{profile.table()}"
        record["profile"] = json.loads(profile.to_json())
    return Outcome(text, record)


def _explain(settings: Namespace) -> Outcome:
    _check_destination(settings.html, settings)
    subject = subject_of(settings)
    compiled = subject.compiled
    record = _record(subject) | {"rules": dict(compiled.found.rules)}
    record["estimated_seconds"] = dict(
        zip(("before", "after"), compiled.found.seconds, strict=True)
    )
    if settings.html:
        profile = subject.profile() if compiled.options.target.runs_here else None
        settings.html.write_text(page(subject.name, compiled, profile), encoding="utf-8")
        return Outcome(f"Wrote {settings.html}", record | {"written": str(settings.html)})
    text = str(subject.program.explain(settings.rule))
    record |= {"explanation": text, "kernels": [asdict(kernel) for kernel in compiled.kernels]}
    if settings.rule is None:
        text = "\n  ".join([f"{text}\nKernels:", *map(str, compiled.kernels)])
    return Outcome(text, record)


def _check(settings: Namespace) -> Outcome:
    verdicts: list[dict[str, Any]] = []
    for rule in (offered := rules_in(settings.file)):
        with passing(f"checking {rule.name} ({len(verdicts) + 1} of {len(offered)})"):
            try:
                checked = rules.check(rule, matches=settings.matches, seed=settings.seed)
                verdicts.append({"rule": rule.name, "holds": True, "message": str(checked)})
            except RuleError as error:
                verdicts.append({"rule": rule.name, "holds": False, "message": str(error)})
    failed = sum(not verdict["holds"] for verdict in verdicts)
    lines = [f"{'ok    ' if v['holds'] else 'FAILED'} {v['message']}" for v in verdicts]
    lines.append(f"{counted(len(verdicts), 'rule')} checked, {failed} failed")
    return Outcome("\n".join(lines), {"rules": verdicts}, UNSOUND if failed else 0)


def _cache(settings: Namespace) -> Outcome:
    cache = Cache.default()
    sizes = cache.clear() if settings.clear else cache.sizes()
    held = f"{counted(len(sizes), 'entry', 'entries')}, {size(sum(sizes))}"
    text = f"removed {held}" if settings.clear else f"{held} of at most {size(cache.limit_bytes)}"
    record = {"folder": str(cache.folder), "limit_bytes": cache.limit_bytes}
    record |= {"entries": len(sizes), "bytes": sum(sizes), "cleared": settings.clear}
    return Outcome(f"{cache.folder}: {text}", record)


COMMANDS: dict[str, Callable[[Namespace], Outcome]] = {
    "compile": _compile,
    "run": _run,
    "bench": _bench,
    "explain": _explain,
    "check": _check,
    "cache": _cache,
}


def _check_destination(path: Path | None, settings: Namespace) -> None:
    """Before a long compile, and before the source is lost."""
    if path is None:
        return
    if path.is_dir() or not path.parent.is_dir():
        fault = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
        raise ArgumentError(f"cannot write {path}: {fault}.")
    reference = Reference.parse(settings.program)
    if path.resolve() == (reference.path if reference else Path(settings.program)).resolve():
        raise ArgumentError(f"{path} is the program itself. Write to another file.")


def _heading(subject: Subject) -> str:
    options, kernels = subject.compiled.options, subject.compiled.kernels
    counts = counted(len(kernels), "kernel"), counted(options.threads, "thread")
    return f"{subject.name} for {options.target.name} ({', '.join(counts)})"


def _record(subject: Subject) -> dict[str, Any]:
    options = subject.compiled.options
    return {
        "program": subject.name,
        "target": options.target.name,
        "threads": options.threads,
        "kernel_count": len(subject.compiled.kernels),
    }


def _text(path: Path | None) -> str | None:
    return str(path) if path else None


def _summary(array: np.ndarray) -> str:
    first = [f"{x:.6g}" if is_float(array.dtype) else str(x) for x in array.flat[:SHOWN_ELEMENTS]]
    rest = ["..."] if array.size > SHOWN_ELEMENTS else []
    return " ".join([str(TensorType(array.dtype, array.shape)), *first, *rest])


def _described(array: np.ndarray, with_values: bool) -> dict[str, Any]:
    """JSON has no NaN or infinity, so they are spelled as strings that `float` reads."""
    record: dict[str, Any] = {"dtype": array.dtype.name, "shape": array.shape}
    if with_values:
        values, is_odd = array.astype(object), ~np.isfinite(array)
        values[is_odd] = [str(x) for x in array[is_odd]]
        record["values"] = values.tolist()
    return record
