"""What a release made public stays public. These lists may grow, and never shrink or change.

A member is written as a name, or as a signature whose every call must still mean the same.
"""

import dataclasses
import inspect
import pkgutil
import re
from operator import attrgetter
from types import SimpleNamespace

import numpy as np
import pytest

import tensoregg
from tensoregg import errors, nn, onnx_backend, rules
from tensoregg.cli import main

BACKEND = """
    prepare(model, device="CPU", shapes=None, **kwargs) supports_device(device)
    run_model(model, inputs, device="CPU", **kwargs) is_compatible(model, device="CPU", **kwargs)
    run_node(node, inputs, device="CPU", outputs_info=None, **kwargs)
"""
COMPILED = "c_source kernels explain(rule=None) profile(*args, **kwargs)"
KERNEL = "name kind operators result width threads"

MEMBERS = {
    "tensoregg": """
        compile(source, /, *args, **keywords) optimize(source, /, *args, **keywords)
        jit(source=None, /, **options) load(path, *, threads=None, target=None)
        einstein_v2(exprss, input_dict, extra_outputs=(), **options)
        Limits(*, nodes=None, iterations=60, solver_work=4000, seconds=300.0) CostModel()
        Program Error UnsupportedError errors nn onnx_backend rules __version__
    """,
    "nn": """
        relu(x) sigmoid(x) silu(x) softplus(x) gelu(x, *, approximate=False)
        softmax(x, axis=-1) log_softmax(x, axis=-1)
        layer_norm(x, weight=None, bias=None, *, axis=-1, eps=1e-5)
        rms_norm(x, weight=None, *, axis=-1, eps=1e-6)
        batch_norm(x, mean, variance, weight=None, bias=None, *, eps=1e-5, channels_last=False)
        attention(q, k, v, mask=None, *, causal=False, scale=None)
        conv(x, weight, bias=None, *, stride=1, padding=0, dilation=1, groups=1,
            channels_last=False)
        conv_transpose(x, weight, bias=None, *, stride=1, padding=0, output_padding=0, dilation=1,
            groups=1)
        max_pool(x, size, *, stride=None, padding=0, channels_last=False)
        avg_pool(x, size, *, stride=None, padding=0, count_padding=True, channels_last=False)
        q_multiply_shift(x, multiplier, q=31, shift=0)
    """,
    "onnx_backend": BACKEND,
    "onnx_backend.Backend": BACKEND,
    # Programs, and what they tell
    "program": f"""
        {COMPILED} run(feed) sample_inputs(seed=0) save(path)
        export(folder, *, name="model", target=None, threads=None)
    """,
    "jitted": COMPILED,
    "kernel": KERNEL,
    "profile": "kernels seconds predicted_seconds table(rows=None) slowest() to_json()",
    "timed_kernel": f"""
        {KERNEL} calls seconds flops gflops_per_second bytes gigabytes_per_second roofline_share
        bound predicted_seconds
    """,
    "optimized": "graph report explain(rule=None)",
    "optimized.report": """
        cost_before cost_after rules stop saturations saturation_seconds extraction_seconds
    """,
    "saturation": "phase stop iterations nodes growing",
    "explanation": 'draw(what="after")',
    "drawing": "dot svg() save(path)",
    # A cost model, and what it is handed
    "cost_model": """
        compute(term, rates) load(term, rates) store(term, rates) stage(stage, rates)
        program(graph, rates) rates(graph, machine)
    """,
    "tensoregg.egraph": "Rates(machine, weight_bytes)",
    "graph": "inputs outputs terms",
    "stage": "result anchor epilogue computed reads",
    "rates": """
        machine weight_bytes fma instruction lanes(itemsize) load(nbytes) load_weights(nbytes)
        store(nbytes)
    """,
    "rates.machine": "threads vector_bytes vector_registers l1_bytes l2_bytes l3_bytes byte_dots",
    "term": """
        op args type shape dtype ndim size is_constant mT astype(dtype) reshape(shape)
        transpose(permutation) moveaxis(source, destination) broadcast_to(shape) select(ranges)
        reduce(fn, axes=None, *, keepdims=False) sum(axes=None, *, keepdims=False)
        max(axes=None, *, keepdims=False) min(axes=None, *, keepdims=False) axis(axis) axes(axes)
    """,
    "term.type": "dtype shape ndim size nbytes",
    "term.op": "label",
    # The rule language
    "rules": """
        DEFAULT check(rule, *, matches=200, seed=0) Rule RuleSet(rules=()) Rewrite
        rule(*, numerics=None, trades_infinities=False, phase="simplify", family=None)
        Tensor Tensors Constant Scalar Axes Shape Fn ops
        apply(op, *operands) exp(x) log(x) sqrt(x) maximum(a, b) minimum(a, b)
        where(condition, then, otherwise) pad(x, low, high, fill=0) concatenate(parts, axis)
        gather(x, indices, axis=0) require(condition, reason) prefer(condition, reason)
        number_of(s) value_of(c) compact(c) as_scalar(c) peak(c) is_ordered(*tensors)
        constant(values, dtype=None, *, borrow=False) scalar(value, dtype, shape=())
        without(shape, axes) replaced(shape, axis, *extents) picked(values, axes)
        inverse(permutation) ranks(axes) other_axes(ndim, axes) long_axes(shape)
        axis_groups(old, new)
    """,
    "rules.ops": """
        Op Input(name, type) Constant Scalar Iota(extent) Map(fn) Cast(dtype) Combine(axis, matrix)
        Reshape(shape) Broadcast(shape) Transpose(permutation) Slice(starts, steps, shape)
        Update(starts, steps) Pad(low, high) Concat(axis) Windows(axes, sizes, strides, dilations)
        Position(extent) Gather(axis) Scatter(fn) Reduce(fn, axes) ArgReduce(fn, axis)
        Scan(fn, axis) Sort(axis, positions) MatMul()
        Conv(strides, dilations, low, high, groups, channels_last)
    """,
    "rules.ops.Conv": "rank channel_axis spatial_axes padding filter_shape windows",
    "rules.ops.Slice": "key lies_within",
    "rules.Fn": """
        ADD SUB MUL DIV FLOOR_DIV MOD TRUNC_DIV FMOD POW MAX MIN NEG ABS SIGN COPYSIGN FLOOR CEIL
        TRUNC RINT SQRT CBRT HYPOT EXP EXP2 EXPM1 LOG LOG2 LOG10 LOG1P SIN COS TAN ASIN ACOS ATAN
        ATAN2 SINH COSH TANH ASINH ACOSH ATANH ERF EQ NE LT LE AND OR XOR NOT SHL SHR WHERE
    """,
    "rules.DEFAULT": "families",
    "rule": "name family numerics phase trades_infinities description",
}

ERRORS = {
    "UnsupportedError": [],
    "ArgumentError": [TypeError, ValueError],
    "ShapeError": [ValueError],
    "DTypeError": [TypeError],
    "OutOfRangeError": [IndexError],
    "ModelError": [ValueError],
    "RuleError": [],
    "CompilerError": [],
}

OPTIONS = {
    "threads": [1, 3],
    "precision": ["exact", "default", "fast"],
    "rules": [[], rules.DEFAULT],
    "cost_model": [tensoregg.CostModel()],
    "limits": [tensoregg.Limits()],
    "target": ["avx512", "avx512+vnni", "avx2", "avx2+vnni", "neon", "neon+dotprod", "portable"],
    "tune": [False, True],
}

COMPILING = "--shape -i --input --set --threads --target --precision --tune --rules --without"
FLAGS = {
    "": "--version",
    "compile": f"{COMPILING} -o --output --export --name --json",
    "run": f"{COMPILING} -o --output --random --json",
    "bench": f"{COMPILING} --seconds --profile --json",
    "explain": f"{COMPILING} --rule --html --json",
    "check": "--matches --seed --json",
    "cache": "--clear --json",
}

# A name that selects nothing is an error, as in `DEFAULT - "winograd"`.
RULES = {
    "scalars": """
        inline_scalar subtract_constant divide_by_power_of_two divide_by_constant
        floor_divide_by_shift remainder_by_mask merge_scales merge_shifts merge_shift_scale_shift
        scale_affine shift_affine scale_shifted square expand_power expand_half_power
    """,
    "identities": """
        drop_identity drop_left_identity add_zero add_zero_before_bound zeroth_power
        integer_times_zero integer_self_difference times_zero self_difference log_of_exp
        root_of_square cancel_involution add_negation scale_negation negate_scaled
        choose_by_constant choose_between_equals choose_by_negation merge_lower_bounds
        merge_upper_bounds order_bounds merge_casts
    """,
    "activations": "gelu_gate_by_exp2 multiply_by_sigmoid",
    "views": """
        compose_reshapes compose_transposes compose_broadcasts compose_pads transpose_unit_axes
        transpose_before_broadcast reshape_before_broadcast map_before_broadcast
        map_before_broadcasts cast_before_broadcast cancel_reshapes_around_map reshape_past_scale
        reshape_past_bias reshape_past_scaled_bias reshape_past_sum drop_empty_parts
    """,
    "layout": """
        conv_to_channels_last transpose_past_map transpose_past_cast transpose_past_reshape
        transpose_past_slice transpose_past_pad transpose_past_update transpose_past_concat
        transpose_past_concat_last transpose_past_windows transpose_past_gather
        transpose_past_reduce transpose_past_arg_reduce transpose_past_scan transpose_past_sort
        transpose_past_matmul transpose_into_matmul
    """,
    "slices": """
        compose_slices slice_before_broadcast slice_within_pad slice_within_part slice_of_update
        slice_before_reshape slice_before_map slice_before_map_of_matmul slice_before_map_of_copies
        slice_after_map slice_before_matmul slice_before_stacked_matmul slice_after_matmul
    """,
    "gathers": """
        gather_to_slice reshape_indices gather_after_matmul gather_before_matmul gather_before_map
        gather_after_map
    """,
    "reductions": """
        drop_unit_axes reduce_nothing merge_reductions split_reduction separate_pooling
        reduce_before_reshape reduce_before_broadcast sum_of_copies reduce_before_pad
        reduce_before_concat pull_constant_from_sum pull_factor_from_sum pull_divisor_from_sum
        pull_scalar_from_extremum pull_root_from_minimum
    """,
    "contractions": """
        sum_of_product_to_matmul weighted_sum_to_matmul sum_of_matmul sum_of_stacked_matmul
        diagonal_of_matmul
    """,
    "normalization": """
        softmax_divides_after_matmul softmax_by_reciprocal divide_by_root divide_by_repeated
    """,
    "linear_algebra": """
        reassociate_right reassociate_left reassociate_batch_right reassociate_batch_left
        factor_left factor_right factor_left_past_bias distribute_left distribute_right
        factor_constants pull_scalar_from_left pull_scalar_from_right pull_row_scales
        pull_column_scales multiply_repeated_row_once multiply_repeated_column_once stack_rows
        stack_rows_on_constant outer_product empty_product merge_two_matmuls merge_three_matmuls
    """,
    "folding": """
        fold_pad_into_conv fold_scale_after_conv fold_scale_after_conv_bias merge_conv_biases
        fold_scale_before_conv fold_gate_before_conv fold_bias_before_conv fold_scale_after_matmul
        fold_scale_after_matmul_bias merge_matmul_biases fold_row_scale_after_matmul
        fold_scale_before_matmul fold_gate_before_matmul fold_bias_between_matmuls
    """,
    "convolution": """
        pointwise_conv_to_matmul patch_conv_to_matmul im2col conv_to_rows depthwise_conv_to_rows
        separate_conv merge_sibling_convs
    """,
    "transposed_convolution": "transposed_conv_to_phases",
    "winograd": "winograd_2x2 winograd_4x4",
    "quantization": """
        conv_of_bytes conv_of_offset_bytes matmul_of_bytes matmul_of_offset_bytes offset_after_conv
        offset_after_matmul zero_point_after_matmul weight_zero_point_after_matmul
        conv_weights_to_bytes flip_sign_for_matmul flip_sign_for_conv transpose_bytes
        reshape_integers reshape_quantized
    """,
}


class Witness(tensoregg.CostModel):
    """Keeps what it is handed."""

    def __init__(self):
        self.handed = {}

    def program(self, graph, rates):
        self.handed |= {"graph": graph, "rates": rates}
        return super().program(graph, rates)

    def stage(self, stage, rates):
        self.handed |= {"stage": stage, "term": stage.result}
        return super().stage(stage, rates)


def square(x):
    return x @ x


@pytest.fixture(scope="module")
def owners():
    """One of each thing that has members."""
    x, witness = np.ones((4, 4), np.float32), Witness()
    optimized = tensoregg.optimize(square, x, cost_model=witness)
    program, jitted = tensoregg.compile(square, x, rules=[]), tensoregg.jit(square, rules=[])
    jitted(x)
    profile = program.profile()
    return SimpleNamespace(
        tensoregg=tensoregg,
        nn=nn,
        onnx_backend=onnx_backend,
        rules=rules,
        rule=next(iter(rules.DEFAULT)),
        program=program,
        jitted=jitted,
        kernel=program.kernels[0],
        profile=profile,
        timed_kernel=profile.kernels[0],
        optimized=optimized,
        saturation=optimized.report.saturations[0],
        explanation=optimized.explain(),
        drawing=optimized.explain().draw(),
        cost_model=tensoregg.CostModel(),
        **witness.handed,
    )


def broken_parameters(function, released):
    """The released parameters that `function` lacks or has changed, and new ones that it needs."""
    old = inspect.signature(eval(f"lambda {released}: None")).parameters
    new = inspect.signature(function).parameters
    in_order, kinds = list(new.values()), {now.kind for now in new.values()}

    def is_kept(place, was):
        if was.kind in (was.VAR_POSITIONAL, was.VAR_KEYWORD):
            return was.kind in kinds
        now = new.get(was.name)
        if now is None or was.default not in (was.empty, now.default):
            return False
        is_in_place = was.kind is was.KEYWORD_ONLY or in_order.index(now) == place
        return is_in_place and now.kind in (was.kind, was.POSITIONAL_OR_KEYWORD)

    def is_needed(now):
        return now.default is now.empty and now.kind not in (now.VAR_POSITIONAL, now.VAR_KEYWORD)

    changed = [was.name for place, was in enumerate(old.values()) if not is_kept(place, was)]
    return changed + [now.name for now in in_order if now.name not in old and is_needed(now)]


@pytest.mark.parametrize("path", MEMBERS)
def test_members_keep_their_names_and_parameters(path, owners):
    owner = attrgetter(path)(owners)
    for name, call in re.findall(r"(\w+)(\((?:[^()]|\(\))*\))?", " ".join(MEMBERS[path].split())):
        member = getattr(owner, name)
        assert not call or broken_parameters(member, call[1:-1]) == [], name


@pytest.mark.parametrize(
    ("function", "broken"),
    [
        (lambda a, b=1, c=2, d=0, *, e=0: None, []),
        (lambda b, a=1, *, c=2: None, ["a", "b"]),
        (lambda a, *, b=1, c=3: None, ["b", "c"]),
        (lambda a, /, b=1, *, d: None, ["a", "c", "d"]),
    ],
)
def test_a_signature_may_only_accept_more(function, broken):
    assert broken_parameters(function, "a, b=1, *, c=2") == broken


@pytest.mark.parametrize("name", ERRORS)
def test_errors_keep_their_bases(name):
    assert {tensoregg.Error, *ERRORS[name]} <= set(getattr(errors, name).__mro__)


@pytest.mark.parametrize("name", OPTIONS)
def test_options_keep_their_values(name):
    for value in OPTIONS[name]:
        assert callable(tensoregg.jit(square, **{name: value}))


@pytest.mark.parametrize("command", FLAGS)
def test_commands_keep_their_flags(command, capsys):
    with pytest.raises(SystemExit):
        main([*command.split(), "--help"])
    listed = re.findall(r"(?:^  |, )(--?\w+)", capsys.readouterr().out, re.MULTILINE)
    assert set(FLAGS[command].split()) - set(listed) == set()


@pytest.mark.parametrize("family", RULES)
def test_rules_keep_their_names_and_families(family):
    """A rule that is gone has a successor, which its name selects and an old pickle loads."""
    for name in RULES[family].split():
        selected = rules.DEFAULT[family][name]
        # One that only shares its work with a successor selects both, so `DEFAULT - name` stops it.
        (rule,) = [rule for rule in selected if rule.name == name] or selected
        assert pkgutil.resolve_name(f"tensoregg.rules.{family}:{name}") is rule


def test_a_cost_model_can_change_the_rates_that_it_is_given():
    class Sluggish(tensoregg.CostModel):
        def rates(self, graph, machine):
            rates = super().rates(graph, dataclasses.replace(machine, threads=1))
            return dataclasses.replace(rates, fma=rates.fma * 100)

    x = np.ones((256, 256), np.float32)
    usual, sluggish = (
        tensoregg.optimize(square, x, rules=[], threads=1, cost_model=model).report.cost_before
        for model in (tensoregg.CostModel(), Sluggish())
    )
    assert 50 < sluggish / usual <= 100
