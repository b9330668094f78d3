"""Has the C compiler build each kernel once, however many programs hold it.

The compiler takes half of a long run's time, and a program has mostly the same kernels at every
precision. Only the division into units differs from an ordinary build: the C and its flags do not.
"""

import hashlib
import re
from contextlib import ExitStack, contextmanager
from unittest import mock

from tensoregg.driver import pipeline
from tensoregg.driver.building import generated_for
from tensoregg.errors import CompilerError

_NAME, _COMMENT = re.compile(r"KERNEL (\w+)"), re.compile(r"^//.*\n", re.MULTILINE)


@contextmanager
def sharing_kernels():
    objects = {}

    def build_library(graph, options, toolchain, library, _announce, meanwhile):
        code = generated_for(graph, options)
        source, kernels, start = code.source, {}, code.source.definitions
        for function in source.functions:
            name, text = _NAME.search(function)[1], _NAME.sub("", _COMMENT.sub("", function))
            shared = "kernel_" + hashlib.sha256(repr((text, code.flags)).encode()).hexdigest()
            kernels[shared] = function
            start += f"\n#define {name} {shared}\n"
        if new := [name for name in kernels if name not in objects]:
            units = folders.enter_context(toolchain.compiling(code.flags))
            units.add("\n".join([start, *map(kernels.get, new)]))
            if complaint := units.jobs.finish():
                raise CompilerError(complaint)
            objects.update(dict.fromkeys(new, str(next(iter(units.sources)).with_suffix(".o"))))
        flags = [*code.flags, *sorted({objects[name] for name in kernels})]
        entry = start + source.prototypes + source.entry
        with meanwhile(code):
            toolchain.build([entry], flags, library, openmp=code.layout.threads > 1)
        return code

    with ExitStack() as folders, mock.patch.object(pipeline, "build_library", build_library):
        yield
