"""Random nodes of the operators that have many settings, or whose opsets differ.

A generator gives the node's arguments by the standard's names for them. Whether one is an input or
an attribute is left to each opset, and None leaves it out.
"""

from functools import partial

import numpy as np

GENERATORS = {}


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, low, high, count):
        return [self.int(low, high) for _ in range(count)]

    def maybe(self, value):
        return self.pick(value, None)

    def flag(self):
        return self.pick(None, 0, 1)

    def floats(self, *shape):
        return np.asarray(self.rng.standard_normal(shape), np.float32)

    def positive(self, *shape):
        return np.asarray(self.rng.uniform(0.3, 2, shape), np.float32)

    def whole(self, low, high, *shape, dtype=np.int64):
        return np.asarray(self.rng.integers(low, high + 1, shape), dtype)

    def bytes(self, dtype, *shape):
        return self.whole(np.iinfo(dtype).min, np.iinfo(dtype).max, *shape, dtype=dtype)

    def tensor(self, rank=None):
        return self.floats(*self.ints(1, 4, rank or self.int(1, 4)))

    def image(self, rank=2, channels=2):
        return self.floats(self.int(1, 2), channels, *self.ints(5, 9, rank))

    def axis(self, rank):
        return self.int(-rank, rank - 1)

    def axes(self, rank):
        chosen = self.rng.permutation(rank)[: self.int(1, rank)]
        return [int(axis) - self.pick(0, 0, rank) for axis in chosen]


def generates(*operators):
    def enter(generator):
        GENERATORS.update({name: partial(generator, operator=name) for name in operators})

    return enter


@generates("Softmax", "LogSoftmax", "Hardmax", "Flatten", "LpNormalization")
def _along_an_axis(d, operator):
    return {"input": (x := d.tensor(d.int(2, 4))), "axis": d.maybe(d.axis(x.ndim))}


@generates("Elu", "Celu", "Selu", "LeakyRelu", "HardSigmoid", "ThresholdedRelu")
def _with_alpha(d, operator):
    return {"X": d.tensor() * 3, "alpha": d.maybe(0.7)}


@generates("Softplus", "Sigmoid", "Mish", "HardSwish", "Round", "Gelu")
def _far_from_zero(d, operator):
    return {"X": np.round(d.tensor() * d.pick(4, 400)) / 2}


@generates("Pow")
def _power(d, operator):
    base, exponent = (d.pick(np.float32, np.float64, np.int32, np.int64) for _ in range(2))
    return {"X": d.whole(-4, 4, 3, 4, dtype=base), "Y": d.whole(0, 3, 4, dtype=exponent)}


@generates("Div", "Mod")
def _division(d, operator):
    dtype, extra = (
        d.pick(np.int32, np.int64, np.float32),
        {"fmod": d.flag()} if operator == "Mod" else {},
    )
    return {"A": d.whole(-9, 9, 4, 1, dtype=dtype), "B": np.array([-3, 2, 5], dtype), **extra}


@generates("Clip")
def _clip(d, operator):
    return {"input": d.tensor(), "min": d.pick(None, -0.5, 0.7), "max": d.maybe(0.3)}


@generates(*(f"Reduce{name}" for name in ("Sum", "Prod", "Max", "Min", "Mean", "L1", "L2")))
def _reduction(d, operator):
    x = d.pick(d.tensor(), d.whole(-4, 4, 2, 3, 2, dtype=np.int32))
    noop = d.pick(None, None, 1)
    return {
        "data": x,
        "axes": d.maybe(d.axes(x.ndim)),
        "keepdims": d.flag(),
        "noop_with_empty_axes": noop,
    }


@generates("ReduceLogSumExp", "ReduceLogSum", "ReduceSumSquare")
def _real_reduction(d, operator):
    return {"data": d.positive(2, 3, 4) * 90, "axes": d.maybe(d.axes(3)), "keepdims": d.flag()}


@generates("ArgMax", "ArgMin")
def _arg_reduction(d, operator):
    x = d.tensor().round()
    return {"data": x, "axis": d.axis(x.ndim), "keepdims": d.flag(), "select_last_index": d.flag()}


@generates("CumSum")
def _running_sum(d, operator):
    return {
        "x": (x := d.tensor()),
        "axis": d.axis(x.ndim),
        "exclusive": d.flag(),
        "reverse": d.flag(),
    }


@generates("TopK")
def _top(d, operator):
    axis = d.axis((x := d.tensor().round()).ndim)
    k = d.int(1, x.shape[axis])
    return {"X": x, "axis": axis, "largest": d.flag(), "outputs": 2} | d.pick({"k": k}, {"K": [k]})


@generates("Unique")
def _unique(d, operator):
    x = d.whole(0, 1, 5, 2, 2).astype(np.float32)
    return {"X": x, "axis": d.maybe(d.axis(3)), "sorted": d.flag(), "outputs": 4}


@generates("NonZero")
def _nonzero(d, operator):
    return {"X": d.tensor().round()}


@generates("Compress")
def _compress(d, operator):
    mask = d.whole(0, 1, d.int(1, 5), dtype=bool)
    return {"input": d.floats(4, 3), "condition": mask, "axis": d.maybe(d.axis(2))}


@generates("Reshape")
def _reshape(d, operator):
    shape = d.pick([0, -1], [0, 0, -1], [-1], [0, 2, -1, 2], [-1, 0])
    return {"data": d.floats(d.int(0, 2), 3, 4), "shape": shape}


@generates("Squeeze", "Unsqueeze")
def _unit_axes(d, operator):
    return {"data": d.floats(1, 3, 1, 1), "axes": d.pick(None, [0], [-1, 0], [3, 2])}


@generates("Slice")
def _slice(d, operator):
    count = len(axes := d.axes(3))
    starts, ends = (
        [d.pick(d.int(-7, 7), d.int(-7, 7), -(2**63), 2**62) for _ in axes] for _ in range(2)
    )
    steps = d.maybe([d.pick(-3, -1, 1, 2) for _ in range(count)])
    return {"data": d.floats(4, 5, 6), "starts": starts, "ends": ends, "axes": axes, "steps": steps}


@generates("Split")
def _split(d, operator):
    how = d.pick({}, {"split": [1, 0, 5]}, {"num_outputs": 3})
    return {"input": d.floats(6, d.pick(6, 8)), "axis": d.maybe(d.axis(2)), "outputs": 3, **how}


@generates("Pad")
def _pad(d, operator):
    mode, axes = d.pick(None, "reflect", "edge", "wrap"), d.maybe(d.axes(3))
    fill = d.pick({}, {"value": 1.5}, {"constant_value": 1.5})
    pads = d.ints(-1, 2, 2 * len(axes or range(3)))
    return {"data": d.floats(5, 6, 5), "pads": pads, "mode": mode, "axes": axes, **fill}


@generates("Range")
def _range(d, operator):
    unit = d.pick(1, 0.1, 0.3)
    start, limit, delta = d.int(-9, 9), d.int(-9, 9), d.pick(-3, -1, 1, 2)
    return {"start": start * unit, "limit": limit * unit, "delta": delta * unit}


@generates("Tile")
def _tile(d, operator):
    return {"input": (x := d.tensor()), "repeats": d.ints(0, 3, x.ndim)}


@generates("DepthToSpace")
def _depth_to_space(d, operator):
    return {"input": d.floats(2, 8, 2, 3), "blocksize": 2, "mode": d.pick(None, "CRD")}


@generates("OneHot")
def _one_hot(d, operator):
    """No index is negative: ONNX Runtime wraps those at opset 9 too, against the standard."""
    return {"indices": d.whole(0, 5, 2, 3), "depth": 4, "values": d.floats(2), "axis": d.axis(3)}


@generates("GatherElements")
def _gather_elements(d, operator):
    return {
        "data": d.floats(3, 4, 5),
        "indices": d.whole(-3, 2, *d.ints(1, 3, 3)),
        "axis": d.axis(3),
    }


@generates("GatherND")
def _gather_nd(d, operator):
    indices = d.whole(-2, 1, 2, 3, d.int(1, 2))
    return {"data": d.floats(2, 3, 4, 5), "indices": indices, "batch_dims": d.pick(None, 1, 2)}


@generates("ScatterElements", "ScatterND")
def _scatter(d, operator):
    indices, reduction = d.whole(-3, 2, 3, 2), d.pick("add", "mul", "max", "min")
    updates = d.floats(3, 2) if operator == "ScatterElements" else d.floats(3)
    return {"data": d.floats(3, 4), "indices": indices, "updates": updates, "reduction": reduction}


@generates("ReverseSequence")
def _reverse(d, operator):
    axes = {"batch_axis": (batch := d.int(0, 1)), "time_axis": 1 - batch}
    return {"input": d.floats(3, 3, 2), "sequence_lens": d.whole(0, 3, 3), **axes}


@generates("Gemm")
def _gemm(d, operator):
    c = d.maybe(d.floats(*d.pick((), (3,), (3, 1), (3, 3))))
    factors = {"alpha": d.maybe(0.5), "beta": d.pick(None, 0.0, -2.0)}
    return {
        "A": d.floats(3, 3),
        "B": d.floats(3, 3),
        "C": c,
        "transA": d.flag(),
        "transB": d.flag(),
        **factors,
    }


@generates("Det")
def _determinant(d, operator):
    return {"X": d.floats(*d.pick((), (2,)), *[d.int(1, 4)] * 2).round()}


def _window(d, rank):
    kernel = d.ints(1, 3, rank)
    pads = [d.int(0, size - 1) for size in kernel * 2]
    dilated = {"dilations": d.maybe(d.ints(1, 2, rank))}
    automatic = {"auto_pad": d.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    padding = d.pick(dilated, {"pads": pads, **dilated}, automatic)
    # ONNX Runtime pads by a negative amount where a stride is longer than its window.
    strides = [d.int(1, size if padding is automatic else 3) for size in kernel]
    return {"kernel_shape": kernel, "strides": d.pick(None, strides, strides), **padding}


@generates("Conv")
def _convolution(d, operator):
    window, group = _window(d, rank := d.int(1, 3)), d.pick(1, 2, 4)
    w = d.floats(8, 4 // group, *window["kernel_shape"])
    return {"X": d.image(rank, 4), "W": w, "B": d.maybe(d.floats(8)), "group": group, **window}


@generates("ConvTranspose")
def _transposed_convolution(d, operator):
    window, group = _window(d, rank := d.int(1, 2)), d.pick(1, 2)
    x, w = d.image(rank, 4), d.floats(4, 6 // group, *window["kernel_shape"])
    strides = window["strides"] or [1] * rank
    sizes = [n * stride - d.int(0, 1) for n, stride in zip(x.shape[2:], strides, strict=True)]
    extra = d.pick(
        {}, {"output_padding": [d.int(0, s - 1) for s in strides]}, {"output_shape": sizes}
    )
    return {"X": x, "W": w, "B": d.maybe(d.floats(6)), "group": group, **window, **extra}


@generates("MaxPool", "AveragePool", "LpPool")
def _pooling(d, operator):
    window = _window(d, rank := d.int(1, 3))
    own = {
        "MaxPool": {"outputs": d.int(1, 2), "storage_order": d.flag()},
        "AveragePool": {"count_include_pad": None if window.get("dilations") else d.flag()},
        "LpPool": {"p": d.pick(None, 1, 3)},
    }
    return {"X": d.image(rank).round(1), "ceil_mode": d.flag(), **window, **own[operator]}


@generates("Col2Im")
def _columns(d, operator):
    settings = {"pads": [1, 0, 0, 1], "strides": [2, 1], "dilations": [1, 2]}
    return {"input": d.floats(2, 12, 6), "image_shape": [5, 4], "block_shape": [3, 2], **settings}


@generates("BatchNormalization")
def _batch_norm(d, operator):
    x = d.floats(2, 3, *d.ints(1, 3, d.int(0, 2)))
    spatial = d.pick(None, None, 0)
    shape = (3,) if spatial is None else x.shape[1:]
    names = ("scale", "B", *d.pick(("mean", "var"), ("input_mean", "input_var")))
    return {"X": x, "spatial": spatial} | {name: d.positive(*shape) for name in names}


@generates("LayerNormalization")
def _layer_norm(d, operator):
    x, axis = d.floats(2, 3, 4), d.axis(3)
    gain, bias = (d.floats(*x.shape[axis:]) for _ in range(2))
    return {"X": x, "Scale": gain, "B": d.maybe(bias), "axis": axis, "outputs": d.int(1, 3)}


@generates("GroupNormalization")
def _group_norm(d, operator):
    size = d.pick(2, 4)
    return {"X": d.image(2, 4), "scale": d.floats(size), "bias": d.floats(size), "num_groups": 2}


@generates("LRN")
def _response_norm(d, operator):
    return {"X": d.image(2, 5), "size": d.pick(1, 3, 5), "alpha": 0.3, "bias": d.maybe(2.0)}


@generates("Upsample")
def _upsample(d, operator):
    scales = [1.0, 1.0, d.pick(1.0, 1.5, 2.0), d.pick(1.3, 3.0)]
    return {"X": d.image(), "scales": scales, "mode": d.pick(None, "linear")}


@generates("Resize")
def _resize(d, operator):
    x, mode = d.image(), d.pick(None, "linear", "cubic")
    scales = {"scales": [1.0, 1.0, *(d.pick(0.4, 0.7, 1.5, 2.0, 2.6) for _ in range(2))]}
    if d.int(0, 5) == 0:
        return {"X": x, "mode": d.pick(None, "linear"), **scales}
    if d.int(0, 3) == 0:
        policy = d.pick(None, "not_larger", "not_smaller")
        sizes = {
            "sizes": d.ints(2, 12, 2),
            "axes": d.pick([2, 3], [3, 2]),
            "keep_aspect_ratio_policy": policy,
        }
        return {"X": x, "mode": mode, "antialias": mode and d.flag(), **sizes}
    mapping = d.pick(
        None,
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_crop_and_resize",
    )
    sizes = {
        "sizes": [*x.shape[:2], *(n + d.pick(-4, -2, 1, n) for n in x.shape[2:])],
        "scales": d.maybe([]),
    }
    return {
        "X": x,
        "roi": [0.0, 0.0, 0.11, -0.21, 1.0, 1.0, 0.83, 1.13]
        if mapping == "tf_crop_and_resize"
        else [],
        "mode": mode,
        "coordinate_transformation_mode": mapping,
        "nearest_mode": d.pick(None, "round_prefer_ceil", "floor", "ceil"),
        "exclude_outside": d.flag() if mode == "cubic" else None,
        "cubic_coeff_a": d.maybe(-0.5),
        "extrapolation_value": d.maybe(9.0),
        **d.pick(scales, sizes),
    }


@generates("GridSample")
def _grid_sample(d, operator):
    rank = d.pick(2, 2, 3)
    return {
        "X": (x := d.image(rank)),
        "grid": d.floats(len(x), *[3] * rank, rank),
        "mode": d.pick(None, "nearest", "cubic", "bicubic"),
        "padding_mode": d.pick(None, "border", "reflection"),
        "align_corners": d.flag(),
    }


@generates("RoiAlign")
def _roi_align(d, operator):
    corner = d.floats(3, 2) * 3
    return {
        "X": d.floats(2, 3, 7, 8),
        "rois": np.hstack([corner, corner + d.positive(3, 2) * 5]),
        "batch_indices": d.whole(0, 1, 3),
        "mode": d.pick(None, "max"),
        "output_height": 2,
        "output_width": 3,
        "sampling_ratio": d.pick(None, 2),
        "spatial_scale": d.maybe(0.5),
        "coordinate_transformation_mode": d.maybe("output_half_pixel"),
    }


@generates("MaxRoiPool")
def _roi_pool(d, operator):
    corner = d.floats(3, 2) * 4
    regions = np.hstack(
        [d.whole(0, 1, 3, 1, dtype=np.float32), corner, corner + d.positive(3, 2) * 5]
    )
    return {
        "X": d.floats(2, 3, 7, 8),
        "rois": regions,
        "pooled_shape": [2, 3],
        "spatial_scale": d.maybe(0.5),
    }


@generates("NonMaxSuppression")
def _suppression(d, operator):
    return {
        "boxes": d.positive(2, 9, 4),
        "scores": d.floats(2, 3, 9),
        "max_output_boxes_per_class": [d.pick(0, 3, 99)],
        "iou_threshold": d.maybe([0.2]),
        "score_threshold": d.maybe([0.1]),
        "center_point_box": d.flag(),
    }


@generates("RNN", "GRU", "LSTM")
def _recurrent(d, operator):
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[operator]
    sides = 2 if (direction := d.pick(None, "reverse", "bidirectional")) == "bidirectional" else 1
    names = ("Tanh", "Sigmoid", "Softsign", "LeakyRelu", "HardSigmoid")
    own = {
        "RNN": {},
        "GRU": {"linear_before_reset": d.flag()},
        "LSTM": {
            "initial_c": d.maybe(d.floats(sides, 2, 3)),
            "P": d.maybe(d.floats(sides, 9)),
            "input_forget": d.flag(),
            "outputs": 3,
        },
    }
    return {
        "X": d.floats(4, 2, 5),
        "W": d.floats(sides, 3 * gates, 5) / 2,
        "R": d.floats(sides, 3 * gates, 3) / 2,
        "B": d.maybe(d.floats(sides, 6 * gates)),
        "sequence_lens": d.maybe(d.whole(1, 4, 2, dtype=np.int32)),
        "initial_h": d.maybe(d.floats(sides, 2, 3)),
        "hidden_size": 3,
        "direction": direction,
        "clip": d.maybe(0.8),
        "activations": d.maybe([d.pick(*names) for _ in range(functions * sides)]),
        "activation_alpha": [0.3] * 6,
        "activation_beta": [0.4] * 6,
        "outputs": 2,
        **own[operator],
    }


@generates("DFT")
def _fourier(d, operator):
    how = d.pick({}, {"inverse": 1}, {"onesided": 1})
    x = d.floats(2, 5, 4, 1 if "onesided" in how else d.int(1, 2))
    return {"input": x, "dft_length": d.pick(None, 3, 8), "axis": d.pick(None, 1, 2), **how}


@generates("QuantizeLinear", "DequantizeLinear")
def _quantization(d, operator):
    dtype = d.pick(np.int8, np.uint8, np.int16)
    shape, how = d.pick(((), {}), ((5,), {}), ((2,), {"axis": 0}), ((2, 3), {"block_size": 2}))
    x, side = (
        (d.floats(2, 5) * 99, "y") if operator == "QuantizeLinear" else (d.bytes(dtype, 2, 5), "x")
    )
    zero = d.maybe(d.bytes(dtype, *shape))
    return {"x": x, f"{side}_scale": d.positive(*shape), f"{side}_zero_point": zero, **how}


@generates("DynamicQuantizeLinear")
def _dynamic_quantization(d, operator):
    return {"x": d.pick(d.tensor(), d.positive(5), -d.positive(5), d.tensor() * 0), "outputs": 3}


def _quantized(d, name, shape, scales=()):
    """A tensor with its scale and zero point, all small enough that no CPU's int16 saturates."""
    values, zero = (d.whole(0, 60, *extents, dtype=np.uint8) for extents in (shape, ()))
    return {name: values, f"{name}_scale": d.positive(*scales), f"{name}_zero_point": zero}


@generates("QLinearConv", "ConvInteger")
def _quantized_convolution(d, operator):
    window = _window(d, 2)
    both = _quantized(d, "x", (1, 2, 6, 7)) | _quantized(
        d, "w", (3, 2, *window["kernel_shape"]), (3,)
    )
    if operator == "ConvInteger":
        return both | window | {"x_scale": None, "w_scale": None}
    result = {"y_scale": 29.3, "y_zero_point": d.bytes(np.uint8)}
    return both | window | result | {"B": d.maybe(d.whole(-999, 999, 3, dtype=np.int32))}


@generates("QLinearMatMul")
def _quantized_product(d, operator):
    both = _quantized(d, "a", (2, 3, 4)) | _quantized(d, "b", d.pick((4, 5), (2, 4, 5)))
    return both | {"y_scale": 17.1, "y_zero_point": d.bytes(np.uint8)}
