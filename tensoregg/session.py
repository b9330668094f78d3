"""`InferenceSession`, which stands in for ONNX Runtime's."""

import os
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import onnx

from tensoregg.driver.options import OPTION_NAMES, Options
from tensoregg.errors import ArgumentError
from tensoregg.frontend.onnx.description import Argument, Metadata, describe
from tensoregg.frontend.onnx.files import opened
from tensoregg.frontend.onnx.reader import model_of
from tensoregg.programs.model import ModelProgram
from tensoregg.programs.variants import Variants

_PROVIDER = "CPUExecutionProvider"
# ONNX Runtime's own keywords, which choose among things that we do not have.
_IGNORED = ("disabled_optimizers", "enable_fallback", "read_config_from_model")
_EMPTY = '<ir_version: 8, opset_import: ["": 17]> empty (float x) => (float y) { y = Identity(x) }'


class InferenceSession:
    """A model behind ONNX Runtime's interface. Further keywords are the options of `compile`.

    Of `sess_options`, `intra_op_num_threads` counts. The model runs on the CPU, whatever the
    providers, as it does in ONNX Runtime's package for the CPU.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        **keywords: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            kind = type(path_or_bytes).__name__
            raise ArgumentError(f"a session takes the path or the bytes of a model, not a {kind}")
        options = {name: value for name, value in keywords.items() if name in OPTION_NAMES}
        self._shapes = keywords.get("shapes")
        # ONNX Runtime lets any keyword pass, so applications have some that never meant anything.
        if unknown := sorted(keywords.keys() - {*options, *_IGNORED, "shapes"}):
            known = ", ".join(("shapes", *OPTION_NAMES))
            warnings.warn(f"{unknown} have no effect. The options are {known}.", stacklevel=2)
        if threads := getattr(sess_options, "intra_op_num_threads", 0):
            options.setdefault("threads", threads)
        self._options, self._sess_options = Options.of(**options), sess_options
        # Optimum looks for the model's other files beside this.
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        file = opened(path_or_bytes)
        self._model, self._description = model_of(file), describe(file.proto)
        self._programs = Variants[Any, ModelProgram]()

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The named outputs, or all. Only those are computed, by a program of their own."""
        known = self._model.body.outputs
        names = known if output_names is None or not len(output_names) else output_names
        if isinstance(names, str) or not {*names} <= {*known}:
            raise ArgumentError(f"output_names must list some of {list(known)}, but is {names!r}")
        results = self._programs.select(self._program_for, frozenset(names))[0].run(input_feed)
        return [results[name] for name in names]

    def _program_for(self, names: frozenset[str]) -> tuple[Any, ModelProgram]:
        program = ModelProgram(self._model.giving(names), self._shapes, self._options)
        return lambda asked: asked == names or None, program

    def get_inputs(self) -> list[Argument]:
        return list(self._description.inputs)

    def get_outputs(self) -> list[Argument]:
        return list(self._description.outputs)

    def get_overridable_initializers(self) -> list[Argument]:
        return list(self._description.defaults)

    def get_modelmeta(self) -> Metadata:
        return self._description.metadata

    def get_providers(self) -> list[str]:
        return [_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_PROVIDER: {}}

    def get_session_options(self) -> Any:
        return self._sess_options

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """There is only the CPU."""

    def disable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    enable_fallback = disable_fallback

    @cached_property
    def _sess(self) -> Any:
        """What ONNX Runtime's `IOBinding` asks for. Optimum makes one even where it binds nothing.

        Only ONNX Runtime's own type will do, so this is a session of an empty model.
        """
        # The application may have put this class in the place of the public name.
        from onnxruntime import SessionOptions
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

        settings = SessionOptions()
        settings.intra_op_num_threads = 1  # or it starts a pool
        empty = onnx.parser.parse_model(_EMPTY).SerializeToString()
        return InferenceSession(empty, settings, [_PROVIDER])._sess
