import onnx

import tensoregg
from tensoregg.format import container


def reloaded(program, folder):
    """Saved and loaded twice over, since a loaded program must save as well as a compiled one."""
    for name in ("first.tegg", "second.tegg"):
        program.save(folder / name)
        program = tensoregg.load(folder / name)
    return program


def model(text, **weights):
    parsed = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18, "own": 1]>\n{text}')
    parsed.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in weights.items())
    return parsed


def rewrite(path, document, data):
    """A file with a right checksum, whatever its document says."""
    container.write(path, container.pieces(document, [data.data]))
