import numpy as np
import pytest

from tensoregg.errors import DTypeError, ShapeError
from tensoregg.frontend.einsum import einsum
from tensoregg.ir import ops, postorder
from tensoregg.ir.build import constant, placeholder
from tensoregg.ir.interpreter import value_of


def assert_as_numpy(subscripts, shapes, dtype="int64"):
    rng = np.random.default_rng(0)
    arrays = [rng.integers(0, 5, shape).astype(dtype) for shape in shapes]
    got = value_of(einsum(subscripts, *map(constant, arrays)))
    np.testing.assert_array_equal(got, np.einsum(subscripts, *arrays), subscripts, strict=True)


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("aB", [(2, 3)]),
        (" i j , j k -> k i ", [(2, 3), (3, 4)]),
        ("ii", [(3, 3)]),
        ("ijij->ji", [(2, 3, 2, 3)]),
        ("iii->i", [(3, 3, 3)]),
        (",i->i", [(), (3,)]),
        ("...ij,...jk", [(5, 1, 2, 3), (4, 3, 2)]),
        ("i...i", [(3, 2, 4, 3)]),
        ("a...b,b->b...a", [(2, 3, 4), (4,)]),
        ("i...->i", [(3,)]),
        ("ij,jk->ik", [(2, 1), (3, 4)]),
        ("ij,jk->ik", [(2, 0), (0, 4)]),
        ("ij,ij->i", [(2, 1), (1, 0)]),
    ],
)
@pytest.mark.parametrize("dtype", ["int8", "bool", "float16", "float32"])
def test_the_grammar_means_what_numpys_does(subscripts, shapes, dtype):
    assert_as_numpy(subscripts, shapes, dtype)


def test_random_contractions_agree_with_numpy():
    rng = np.random.default_rng(1)
    for _ in range(500):
        extents = dict(zip("abcde", rng.choice([0, 1, 2, 2, 3, 3, 4], 5), strict=True))
        texts = [
            "".join(rng.choice(list(extents), n)) for n in rng.integers(0, 5, rng.integers(1, 5))
        ]
        used = rng.permutation(sorted(set("".join(texts))))
        output = "".join(used[: rng.integers(len(used) + 1)])
        shapes = []
        for text in texts:
            own = {label: 1 if rng.random() < 0.1 else n for label, n in extents.items()}
            shapes.append([own[label] for label in text])
        assert_as_numpy(f"{','.join(texts)}->{output}", shapes)


def test_a_matrix_product_is_one_bare_matmul_whichever_way_it_is_written():
    a, b = placeholder("a", "float32", (2, 3)), placeholder("b", "float32", (3, 4))
    assert einsum("ij,jk->ik", a, b) is einsum("jk,ij->ik", b, a) is a @ b


def test_a_chain_never_forms_an_outer_product():
    x, y = placeholder("x", "float32", (50,)), placeholder("y", "float32", (60,))
    m = placeholder("m", "float32", (50, 60))
    terms = postorder([einsum("i,j,ij", x, y, m)])
    assert max(t.size for t in terms if isinstance(t.op, ops.MatMul | ops.Map)) <= 60


@pytest.mark.parametrize(
    ("subscripts", "shapes", "complaint"),
    [
        ("ij,jk", [(2, 3)], "names 2 operand"),
        ("i", [(2, 3)], "names 1 axes"),
        ("ijk...", [(2, 3)], "names 3 axes"),
        ("i1", [(2, 3)], "only letters"),
        ("ij->i->j", [(2, 3)], "only letters"),
        ("ij->ii", [(2, 3)], "'i' must stand there once"),
        ("ij->k", [(2, 3)], "'k' must stand there once"),
        ("...j->j", [(2, 3)], "needs '...' too"),
        ("ij,jk", [(2, 3), (4, 5)], "'j' must have one extent, but they have 3 and 4"),
        ("ii", [(1, 3)], "'i' must have one extent"),
    ],
)
def test_malformed_subscripts_are_explained(subscripts, shapes, complaint):
    with pytest.raises(ShapeError, match=complaint):
        einsum(subscripts, *(placeholder("x", "float32", shape) for shape in shapes))


def test_mixed_dtypes_are_refused():
    with pytest.raises(DTypeError, match="one dtype"):
        einsum("i,i", placeholder("a", "float32", (2,)), placeholder("b", "int8", (2,)))
