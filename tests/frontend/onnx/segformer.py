"""A SegFormer encoder stage, with the shape arithmetic that an exporter leaves in it."""

from tests.frontend.onnx.support import floats, parsed

WIDTH, HIDDEN = 16, 32

_TEXT = """(float[batch, 3, height, width] image) => (float[batch, n, 16] y) {
    patches = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (image, embed)
    grid = Shape <start = 2> (patches)
    tokens = local.Tokens(patches)
    attended = local.Attend(tokens, grid, gain, shrink, query, key, value)

    normal = LayerNormalization(attended, gain)
    wide = MatMul(normal, expand)
    picture = local.Picture(wide, grid)
    mixed = Conv <group = 32, pads = [1, 1, 1, 1]> (picture, depthwise, bias)
    flat = local.Tokens(mixed)
    active = Gelu(flat)
    narrow = MatMul(active, project)
    fed = Add(attended, narrow)

    y = local.Attend(fed, grid, gain, shrink, key, value, query)
}

<domain: "local", opset_import: ["": 20]>
Tokens (picture) => (tokens) {
    front = Shape <end = 2> (picture)
    rest = Constant <value_ints = [-1]> ()
    shape = Concat <axis = 0> (front, rest)
    flat = Reshape(picture, shape)
    tokens = Transpose <perm = [0, 2, 1]> (flat)
}

<domain: "local", opset_import: ["": 20]>
Picture (tokens, grid) => (picture) {
    turned = Transpose <perm = [0, 2, 1]> (tokens)
    front = Shape <end = 2> (turned)
    shape = Concat <axis = 0> (front, grid)
    picture = Reshape(turned, shape)
}

<domain: "local", opset_import: ["": 20]>
Heads (tokens, weights) => (heads) {
    product = MatMul(tokens, weights)
    shape = Constant <value_ints = [0, 0, 2, -1]> ()
    parted = Reshape(product, shape)
    heads = Transpose <perm = [0, 2, 1, 3]> (parted)
}

<domain: "local", opset_import: ["": 20, "local": 1]>
Attend (x, grid, gain, shrink, query, key, value) => (y) {
    normal = LayerNormalization(x, gain)
    picture = local.Picture(normal, grid)
    small = Conv <strides = [2, 2]> (picture, shrink)
    few = local.Tokens(small)
    q = local.Heads(normal, query)
    k = local.Heads(few, key)
    v = local.Heads(few, value)
    turned = Transpose <perm = [0, 1, 3, 2]> (k)
    products = MatMul(q, turned)
    depth = Shape <start = -1> (q)
    real = Cast <to = 1> (depth)
    root = Sqrt(real)
    scores = Div(products, root)
    shares = Softmax(scores)
    blend = MatMul(shares, v)
    joined = Transpose <perm = [0, 2, 1, 3]> (blend)
    shape = Shape(x)
    update = Reshape(joined, shape)
    y = Add(x, update)
}"""


def segformer_stage():
    shapes = {
        "embed": (WIDTH, 3, 3, 3),
        "shrink": (WIDTH, WIDTH, 2, 2),
        **dict.fromkeys(("query", "key", "value"), (WIDTH, WIDTH)),
        "gain": (WIDTH,),
        "expand": (WIDTH, HIDDEN),
        "depthwise": (HIDDEN, 1, 3, 3),
        "bias": (HIDDEN,),
        "project": (HIDDEN, WIDTH),
    }
    weights = {name: floats(*shape, seed=i) / 3 for i, (name, shape) in enumerate(shapes.items())}
    return parsed(_TEXT, 20, **weights)
