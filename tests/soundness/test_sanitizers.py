import pytest

from tests.codegen.support import arguments_for, given, graph_of
from tests.soundness.programs import Program
from tests.soundness.sanitize import TARGETS, failures, fault, has_sanitizers


@pytest.fixture(autouse=True)
def needs_sanitizers():
    if not has_sanitizers():
        pytest.skip("the C compiler has no sanitizer runtimes")


@pytest.mark.parametrize("target", TARGETS)
def test_random_programs_run_clean(target):
    first = 4 * TARGETS.index(target)
    assert list(failures(range(first, first + 4), target=target, rules=[])) == []


def test_open_sizes_run_clean_on_more_threads_than_cores():
    assert list(failures([1, 7], is_open=True, crowd=True)) == []


def test_a_stray_access_is_noticed():
    def shifted(text):
        return text.replace("arguments[0]", "(void *)((char *)arguments[0] + 4)")

    graph = graph_of(-given("x", 16))
    program = Program(graph.outputs, {graph.inputs[0]: list(arguments_for(graph))})
    complaint = fault(program, sabotage=shifted, rules=[])
    assert "AddressSanitizer" in complaint
