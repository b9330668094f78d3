import dataclasses

import numpy as np
import onnx

import tensoregg
from tensoregg.format import container


def reloaded(program, folder):
    """Saved and loaded twice over, since a loaded program must save as well as a compiled one."""
    for name in ("first.tegg", "second.tegg"):
        program.save(folder / name)
        program = tensoregg.load(folder / name)
    return program


def assert_alike(got, want):
    """A loaded function's classes are known by their names."""
    assert type(got).__name__ == type(want).__name__
    if isinstance(want, np.ndarray | np.generic | float):
        np.testing.assert_allclose(got, want, 1e-6, strict=True)
    elif dataclasses.is_dataclass(want):
        assert_alike(vars(got), vars(want))
    elif isinstance(want, dict):
        assert_alike([*got.items()], [*want.items()])
    elif isinstance(want, tuple | list):
        for pair in zip(got, want, strict=True):
            assert_alike(*pair)
    else:
        assert got == want


def model(text, **weights):
    parsed = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18, "own": 1]>\n{text}')
    parsed.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in weights.items())
    return parsed


def rewrite(path, document, data):
    """A file with a right checksum, whatever its document says."""
    container.write(path, container.pieces(document, [data.data]))
