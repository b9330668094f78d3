"""The C function of a user's operator: their statements, word for word, after our declarations."""

import hashlib
import math
import re

from tensoregg.codegen.loops.statements import Function
from tensoregg.ir import TensorType
from tensoregg.ir.ops.defined import Defined

_HEADERS = "".join(f"#include <{name}.h>\n" for name in ("math", "stdint", "stdlib", "string"))
_C_TYPES = {"bool": "_Bool", "float32": "float", "float64": "double"}


def sizes_of(op: Defined, *operands: TensorType) -> tuple[int, ...]:
    """The settings, and then each tensor's size and shape."""
    shapes = [*(x.shape for x in operands), op.shape]
    return *op.settings, *(n for shape in shapes for n in (math.prod(shape), *shape))


def function_of(op: Defined, *operands: TensorType, numbered: bool = False) -> Function:
    """If it is `numbered`, the compiler counts lines from the first of the user's."""
    definition, statements = op.definition, op.definition.c or ""
    tensors = zip(
        (*definition.operands, "out"), (*operands, TensorType(op.dtype, op.shape)), strict=True
    )
    lines = [f"const int64_t {k} = tg_sizes[{i}];" for i, k in enumerate(definition.settings)]
    at = len(lines)
    for i, (name, x) in enumerate(tensors):
        lines += (
            f"typedef {_C_TYPES.get(x.dtype.name, f'{x.dtype.name}_t')} {name}_t;",
            f"{'const ' * (name != 'out')}{name}_t *{name} = tg_arrays[{i}];",
            f"const int64_t {name}_ndim = {x.ndim}, {name}_size = tg_sizes[{at}];",
            f"const int64_t *{name}_shape = tg_sizes + {at + 1};",
        )
        at += 1 + x.ndim
    declarations = "".join(f"  {line}\n" for line in lines)
    name = f"defined_{hashlib.sha256((op.digest + declarations).encode()).hexdigest()[:12]}"
    # Their macros end with their function.
    macros = dict.fromkeys(re.findall(r"^\s*#\s*define\s+(\w+)", statements, re.MULTILINE))
    before = "".join(f'#pragma push_macro("{macro}")\n#undef {macro}\n' for macro in macros)
    after = "".join(f'#pragma pop_macro("{macro}")\n' for macro in macros)
    first = '#line 1 "c"\n' * numbered
    head = f"static inline void {name}(void *const *tg_arrays, const int64_t *tg_sizes)"
    text = f"{before}{head} {{\n{declarations}  {{\n{first}{statements}\n  }}\n}}\n{after}"
    return Function(name, (_HEADERS, text))
