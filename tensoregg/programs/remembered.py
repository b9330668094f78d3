"""Model files that the cache remembers, so that a later process neither parses nor imports them.

A file is known by what the system says of it, as `make` and git know theirs. The cache holds a copy
of it, since a program must outlive the overwriting of its model, and each graph that was imported.
A graph's constants keep their digests, and point into the copy or into the model's external data.
"""

import json
import os
import time
import zlib
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from tensoregg.driver.pipeline import own_digest
from tensoregg.errors import Error
from tensoregg.format import container
from tensoregg.format.terms import TermReader, TermWriter, row_type, type_row
from tensoregg.frontend.onnx.signature import Dimensions, Signature
from tensoregg.frontend.onnx.syntax import Model
from tensoregg.frontend.onnx.variants import Imported, general
from tensoregg.ir import Graph, Term, ops
from tensoregg.ir.control import graphs_in
from tensoregg.programs.saving.models import signature_of, signature_row
from tensoregg.runtime.cache import Cache
from tensoregg.support import cold

if TYPE_CHECKING:
    from tensoregg.frontend.onnx.files import ModelFile, Source

# A file that changed this recently may change again within the same tick of its clock, unseen.
# The ticks are of milliseconds, or on file systems whose times have no fraction, of two seconds.
SETTLING_NS, COARSE_SETTLING_NS = 50 * 10**6, 2 * 10**9
# In case a file system makes its times up, so many pages of a file are part of its identity.
SAMPLES, SAMPLE_BYTES = 16, 4096
# The copy of a larger model would push its packed weights out of the cache.
MAX_SHARE_OF_CACHE = 0.25

_COPY, _PROTO, _OUTLINE, _GRAPH = "copy.bin", "proto.bin", "outline.json", "graph.bin"


class Origin(Protocol):
    """Where a program gets its model from."""

    signature: Signature
    outputs: tuple[str, ...]

    def model(self) -> Model: ...

    def general(self, declared: Mapping[str, Dimensions]) -> Imported:
        """The graph that is guessed to serve every call."""

    def kept_as(self, declared: Mapping[str, Dimensions]) -> str | None:
        """That graph's key in the cache, if other processes can find it there."""


def origin_of(source: "Source | Model") -> Origin:
    if isinstance(source, str | os.PathLike) and (identity := _identity(Path(source))):
        return _Remembered(Path(source), identity)
    from tensoregg.frontend.onnx.reader import read_model  # it imports onnx, which is slow

    return _Given(source if isinstance(source, Model) else read_model(source))


class _Given:
    def __init__(self, model: Model) -> None:
        self._model = model
        self.signature, self.outputs = Signature.of(model, None), model.body.outputs

    def model(self) -> Model:
        return self._model

    def general(self, declared: Mapping[str, Dimensions]) -> Imported:
        return general(self._model, declared)

    def kept_as(self, declared: Mapping[str, Dimensions]) -> None:
        return None


class _Remembered:
    def __init__(self, path: Path, identity: str) -> None:
        self._path, self._identity, self._cache = path.absolute(), identity, Cache.default()
        self._model: Model | None = None
        self._blocks: Sequence[np.ndarray] = ()
        """The bytes of each initializer, which are none if they lie elsewhere."""
        self._is_kept = True
        if not self._recall():
            self._read(path)

    def model(self) -> Model:
        from tensoregg.frontend.onnx.files import ExternalData, reassembled
        from tensoregg.frontend.onnx.reader import model_of

        if self._model is None:
            file = reassembled(self._path, bytes(self._proto), self._blocks)
            self._model = model_of(file, ExternalData(self._path, self._external))
        return self._model

    def general(self, declared: Mapping[str, Dimensions]) -> Imported:
        key = self.kept_as(declared)
        sources = [*self._blocks, *(np.frombuffer(x, np.uint8) for x in self._external.values())]
        if key and (folder := self._cache.find(key)):
            with suppress(Error):
                return Imported(_read_graph(sources, folder), {})
        imported = general(self.model(), declared)
        if key:
            self._cache.keep(key, partial(_write_graph, imported.graph, sources))
        return imported

    def kept_as(self, declared: Mapping[str, Dimensions]) -> str | None:
        return self._key("graph", self._identities, declared) if self._is_kept else None

    def _key(self, *what: object) -> str:
        return repr(("model", own_digest(), self._identity, what))

    def _recall(self) -> bool:
        if (folder := self._cache.find(self._key("outline"))) is None:
            return False
        with suppress(OSError, Error):  # the reader will say what is missing
            outline = json.loads((folder / _OUTLINE).read_text())
            places = {name: self._path.parent / name for name in outline["external"]}
            self._identities = list(map(_identity, places.values()))
            # The reader decides whether a model may reach a file, so it must have seen these.
            if self._identities == outline["identities"]:
                self._external = {name: cold.read(x, name) for name, x in places.items()}
                self._proto = cold.held(folder / _PROTO)
                self.signature, self.outputs = signature_of(outline), tuple(outline["outputs"])
                if copy := self._cache.find(self._key("copy")):
                    self._blocks = _blocks_in(copy, outline["sizes"])
                    return True
        self._cache.forget(self._key("outline"))
        return False

    def _read(self, path: Path) -> None:
        from tensoregg.frontend.onnx.files import ExternalData, opened
        from tensoregg.frontend.onnx.reader import model_of

        started, external = time.time_ns(), ExternalData(path)
        file = opened(path, self._copies)
        self._model = model = model_of(file, external)
        self.signature, self.outputs = Signature.of(model, None), model.body.outputs
        self._external = external.files
        self._identities = [_identity(path.parent / name, started) for name in external.files]
        self._is_kept &= file.weights is not None and None not in self._identities
        if self._is_kept and self._is_unchanged():
            self._cache.keep(self._key("outline"), partial(self._write_outline, file))

    def _copies(self, blocks: Sequence[memoryview]) -> Sequence[np.ndarray]:
        def write(folder: Path) -> None:
            with (folder / _COPY).open("wb") as copy:
                cold.write_blocks(blocks, copy)
            if not self._is_unchanged():
                raise OSError("the model is being written")

        sizes = list(map(len, blocks))
        is_small = sum(sizes) <= MAX_SHARE_OF_CACHE * self._cache.limit_bytes
        if is_small and (folder := self._cache.keep(self._key("copy"), write)):
            with suppress(OSError):
                self._blocks = _blocks_in(folder, sizes)
                return self._blocks
        self._is_kept = False
        return cold.copies(blocks)

    def _is_unchanged(self) -> bool:
        self._is_kept &= _identity(self._path) == self._identity
        return self._is_kept

    def _write_outline(self, file: "ModelFile", folder: Path) -> None:
        (folder / _PROTO).write_bytes(file.proto.SerializeToString())
        outline = {
            **signature_row(self.signature),
            "outputs": self.outputs,
            "sizes": list(map(len, self._blocks)),
            "external": list(self._external),
            "identities": self._identities,
        }
        (folder / _OUTLINE).write_text(json.dumps(outline))


def _blocks_in(folder: Path, sizes: Sequence[int]) -> list[np.ndarray]:
    return cold.blocks_of(cold.held(folder / _COPY), sizes)


def _identity(path: Path, since_ns: int | None = None) -> str | None:
    """A text that changes when the file does. None unless it has been at rest, and can be read."""
    with suppress(OSError, ValueError):
        now_ns = since_ns or time.time_ns()
        if path.is_file():
            with path.open("rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                places = range(0, status.st_size, max(status.st_size // SAMPLES, SAMPLE_BYTES))
                sample = b"".join(os.pread(file.fileno(), SAMPLE_BYTES, i) for i in places)
            times = status.st_mtime_ns, status.st_ctime_ns
            settling = SETTLING_NS if status.st_ctime_ns % 10**9 else COARSE_SETTLING_NS
            if status.st_ctime_ns + settling < now_ns:
                place = str(path.absolute()), status.st_ino
                return repr((place, status.st_size, times, zlib.crc32(sample)))
    return None


def _write_graph(graph: Graph, sources: Sequence[np.ndarray], folder: Path) -> None:
    spans = sorted((x.ctypes.data, len(x), i) for i, x in enumerate(sources) if len(x))
    rows: dict[Term, dict[str, Any]] = {}
    for term in (term for inner in graphs_in(graph) for term in inner.terms):
        if isinstance(op := term.op, ops.Constant):
            address = op.data.ctypes.data
            if found := bisect_right(spans, address, key=lambda span: span[0]):
                start, length, source = spans[found - 1]
                if address + op.data.nbytes <= start + length:
                    place = {"source": source, "offset": address - start, "digest": op.digest}
                    rows[term] = type_row(op.type) | place
    terms = TermWriter(list(rows))
    document = {"graph": terms.graph(graph), "constants": list(rows.values())} | terms.tables
    with (folder / _GRAPH).open("wb") as file:
        file.writelines(container.pieces(document, terms.blocks))


def _read_graph(sources: Sequence[np.ndarray], folder: Path) -> Graph:
    def constant(row: Any) -> Term:
        kind = row_type(row)
        data = np.ndarray(kind.shape, kind.dtype, sources[row["source"]], row["offset"])
        data.flags.writeable = False
        return Term(ops.Constant(row["digest"], kind, data))

    contents = container.read(folder / _GRAPH)
    constants = list(map(constant, contents.document["constants"]))
    return TermReader(contents, constants).graph(contents.document["graph"])
