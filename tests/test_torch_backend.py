import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from tensoregg import torch_backend
from tensoregg.errors import UnsupportedError
from tensoregg.ir.interpreter import interpret


@pytest.fixture(autouse=True)
def fresh_torch():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


def compiled(model, **options):
    return torch.compile(model, backend="tensoregg", fullgraph=True, options=options)


def assert_close(got, want):
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            *(nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(inplace=True)),
            *(nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8)),
        )
        self.head = nn.Sequential(nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten())

    def forward(self, x):
        y = self.body(x)
        y += x
        return self.head(y.relu())


@pytest.mark.parametrize("freeze", [False, True])
def test_a_residual_block_follows_its_parameters_and_buffers(freeze):
    model, x = Residual().eval(), torch.randn(2, 8, 6, 6)
    fast = compiled(model, freeze=freeze)
    assert_close(fast(x), model(x))
    model.body[0].weight.mul_(2)
    model.body[1].running_mean.add_(0.5)
    assert_close(fast(x), model(x))


def test_few_programs_of_stale_weights_are_kept(monkeypatch):
    build, programs = torch_backend.tuning.build, weakref.WeakSet()

    def watched(*arguments):
        programs.add(program := build(*arguments))
        return program

    monkeypatch.setattr(torch_backend.tuning, "build", watched)
    monkeypatch.setattr(torch_backend, "MAX_FROZEN_VARIANTS", 2)
    model, x = nn.Linear(2, 2), torch.ones(2)
    fast = compiled(model, freeze=True)
    for _ in range(4):
        model.weight.neg_()
        assert_close(fast(x), model(x))
    gc.collect()
    assert len(programs) == 2


def test_a_write_that_torch_does_not_count_is_seen():
    model, x = nn.Sequential(nn.Linear(6, 9), nn.GELU(), nn.Linear(9, 2)), torch.randn(3, 6)
    fast = compiled(model)
    fast(x)
    model[0].weight.data.numpy()[:] *= -1
    assert_close(fast(x), model(x))


@pytest.mark.parametrize("style", [{"activation": "gelu"}, {"norm_first": True}, {"bias": False}])
def test_a_transformer_encoder_with_a_padding_mask(style):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, **style)
    model = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).eval()
    x, padding = torch.randn(2, 5, 16), torch.arange(5) >= torch.tensor([[5], [3]])
    got = compiled(model)(x, src_key_padding_mask=padding)
    assert_close(got, model(x, src_key_padding_mask=padding))


def test_a_transformer_layer_with_a_causal_mask():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    x, mask = torch.randn(2, 5, 16), nn.Transformer.generate_square_subsequent_mask(5)
    assert_close(compiled(layer)(x, mask), layer(x, mask))


def test_shapes_and_numbers_may_change_between_calls():
    def function(x, scale):
        return (x * scale).sum(0) / x.shape[0], x.shape[0] + 1

    fast = compiled(function)
    for rows, scale in [(2, 0.5), (3, 1.5), (5, 2.5), (3, 1.5)]:
        x = torch.randn(rows, 4)
        assert_close(fast(x, scale), function(x, scale))


def test_writes_aliases_and_strides_are_as_in_eager():
    def function(x):
        x.add_(1)
        return x[0], x.T * 2

    x = torch.zeros(2, 3)
    row, doubled = compiled(function)(x)
    row += 1
    assert x.tolist() == [[2, 2, 2], [1, 1, 1]]
    assert (doubled.stride(), doubled.tolist()) == ((1, 3), [[2, 2]] * 3)


def test_a_write_reaches_another_argument_that_comes_to_share_its_memory():
    fast, shared = compiled(lambda a, b: a.add_(1) + b), torch.zeros(2)
    assert fast(torch.zeros(2), torch.zeros(2)).tolist() == [1, 1]
    assert (fast(shared, shared[:]).tolist(), shared.tolist()) == ([2, 2], [1, 1])
    for view in (lambda x: x[1], lambda x: x[:, 2], lambda x: x.T[0]):
        ours, eager = (torch.arange(9.0).reshape(3, 3) for _ in range(2))
        assert_close(fast(view(ours), ours), view(eager).add_(1) + eager)
        assert_close(ours, eager)


def test_a_result_made_under_an_inner_no_grad_has_no_gradient():
    with torch.enable_grad():
        inference = torch.no_grad()(nn.Linear(3, 2).forward)
        assert not compiled(lambda x: inference(x) + 1)(torch.ones(3)).requires_grad


def test_with_gradients_enabled_it_runs_but_refuses_to_train():
    model, x = nn.Linear(3, 2), torch.randn(4, 3)
    with torch.enable_grad():
        y = compiled(model)(x)
        assert_close(y, model(x))
        with pytest.raises(UnsupportedError, match="no gradients"):
            y.sum().backward()


def test_an_unsupported_operator_is_our_own_error():
    with pytest.raises(UnsupportedError, match=r"aten\.lgamma"):
        compiled(lambda x: x.lgamma())(torch.ones(2))


def test_a_shape_that_depends_on_values_is_refused():
    with pytest.raises(UnsupportedError, match="nonzero"):
        compiled(lambda x: x.nonzero())(torch.ones(2))


def test_the_tune_option_reaches_the_tuner(monkeypatch):
    tuned = []

    def fastest(graph, options, announce):
        tuned.append(graph)
        return options

    monkeypatch.setattr("tensoregg.driver.tuning._fastest", fastest)
    model, x = nn.Linear(7, 13), torch.randn(3, 7)
    assert_close(compiled(model, tune=True)(x), model(x))
    assert len(tuned) == 1


def test_as_strided_is_not_reused_for_another_part_of_the_storage():
    def first_row(row):
        return row.as_strided((4,), (1,), 0) + 1

    rows, fast = torch.randn(2, 4), compiled(first_row)
    assert_close(fast(rows[0]), first_row(rows[0]))
    with pytest.raises(UnsupportedError, match="strides"):
        fast(rows[1])


def test_dynamos_symbolic_sizes_take_one_more_program(monkeypatch):
    build, graphs = torch_backend.tuning.build, []
    monkeypatch.setattr(torch_backend.tuning, "build", lambda g, o: graphs.append(g) or build(g, o))
    table, linear = torch.randn(40, 4), nn.Linear(4, 3)

    def f(x, count):
        x[1:] += 1
        length = x.shape[0]
        y = linear(x + table[:length]).softmax(0) * length**-0.5
        return y, x[1:].T, torch.arange(count) * 2, length * 2

    fast = compiled(f, freeze=True)
    for length, count in [(4, 5), (6, 3), (33, 9), (7, 2)]:
        ours = torch.randn(length, 4)
        theirs = ours.clone()
        got, want = fast(ours, count), f(theirs, count)
        assert_close((got, ours), (want, theirs))
        assert got[1].data_ptr() == ours[1:].data_ptr() and got[1].stride() == want[1].stride()
    assert len(graphs) == 2


def test_sizes_share_a_symbol_for_as_long_as_they_have_been_equal(monkeypatch):
    graphs = []

    def interpreted(graph, options):
        graphs.append(graph)
        return SimpleNamespace(call=lambda *arrays: list(map(np.array, interpret(graph, arrays))))

    def step(query, keys, values, bias):
        return nn.functional.scaled_dot_product_attention(query, keys, values) + bias.sum()

    monkeypatch.setattr(torch_backend.tuning, "build", interpreted)
    fast = compiled(step)
    for past, other in [(3, 3), (4, 4), (9, 9), (5, 2), (6, 6), (2, 7)]:
        args = *(torch.randn(1, 2, n, 8) for n in (1, past, past)), torch.randn(other)
        assert_close(fast(*args), step(*args))
    assert [len(graph.symbols) for graph in graphs] == [0, 1, 2]


def test_cond_and_while_loop_run_in_one_program():
    layer = nn.Linear(4, 4)

    def settle(x):
        def step(count, y):
            y = torch.cond(y.sum() > 0, lambda y: layer(y).tanh() / 2, lambda y: y.abs(), (y,))
            return count + 1, y

        return torch.while_loop(lambda count, y: count < x.max(), step, (torch.tensor(0), -x))

    fast = compiled(settle)
    for x in (torch.randn(3, 4) * 9, -torch.ones(3, 4)):
        assert_close(fast(x), settle(x))


@pytest.mark.parametrize("dynamic", [False, True])
def test_results_have_the_strides_and_the_shared_memory_of_eager_mode(dynamic):
    def function(x):
        y, z = x + 1, x * 3
        return y[1], y, y.split(2, 1)[1], (x * 2)[:, ::2], z[:, None].expand(-1, 5, -1), y.clone()

    fast = torch.compile(function, backend="tensoregg", dynamic=dynamic)
    for rows in 3, 6:
        x = torch.randn(rows, 4)
        got, want = fast(x), function(x)
        assert [y.stride() for y in got] == [y.stride() for y in want]
        got[0].zero_(), want[0].zero_()
        assert_close(got, want)
        x.resize_(100)


def test_a_write_to_memory_that_another_storage_shares_is_refused():
    memory = np.zeros(3, np.float32)
    a, b = torch.from_numpy(memory[:2]), torch.from_numpy(memory[1:])
    assert compiled(lambda a, b: a + b + 1)(a, b).tolist() == [1, 1]
    with pytest.raises(UnsupportedError, match="storage of its own"):
        compiled(lambda a, b: a.add_(1) + b)(a, b)
    assert not memory.any()


@pytest.mark.parametrize("write", [lambda h, w: h.mul_(3), lambda h, w: h[0].add_(w[1])])
@pytest.mark.parametrize("start", [lambda w: w + 1, torch.ones_like])
def test_no_gradient_passes_through_an_argument_that_was_written(write, start):
    with torch.enable_grad():
        w = torch.ones(2, requires_grad=True)
        got, want = start(w), start(w)
        compiled(lambda h, w: (write(h, w), None)[1])(got, w), write(want, w)
        assert got.requires_grad == want.requires_grad
        if want.requires_grad:
            with pytest.raises(UnsupportedError, match="no gradients"):
                got.sum().backward()


def test_frozen_weights_follow_a_fused_optimizer_and_writes_through_data():
    model, ids = nn.Embedding(200, 2), torch.tensor([7])
    fast, optimizer = compiled(model, freeze=True), torch.optim.SGD(model.parameters(), fused=True)
    fast(ids)
    with torch.enable_grad():
        (model(ids).sum() * 500).backward()
    for change in optimizer.step, model.weight.data.neg_:
        change()
        assert_close(fast(ids), model(ids))


def test_an_argument_that_is_only_read_keeps_its_history():
    with torch.enable_grad():
        w = torch.ones(2, requires_grad=True)
        h = (w + 1).mul_(3)
        compiled(lambda h: h * 2)(h)
        h.sum().backward()
    assert w.grad.tolist() == [3, 3]


def test_an_assertion_within_an_operator_is_kept():
    fast = compiled(lambda i: nn.functional.one_hot(i, 3))
    assert fast(torch.tensor([2])).tolist() == [[0, 0, 1]]
    with pytest.raises(RuntimeError, match="smaller than"):
        fast(torch.tensor([3]))
