"""Tree ensembles. Every sample goes down every tree at once, one level a step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, Unpack, get_args

import numpy as np

from tensoregg.errors import ModelError, ShapeError
from tensoregg.frontend.onnx.limits import TABLE, TREE_DEPTH
from tensoregg.frontend.onnx.operators.features import Transform, labelled, samples, transformed
from tensoregg.frontend.onnx.table import Context, Floats, Ints, operator
from tensoregg.frontend.positions import stacked
from tensoregg.ir import Fn, Term, apply, build, scalar
from tensoregg.ir.dtypes import FLOAT32, INT32, INT64

Aggregate = Literal["AVERAGE", "SUM", "MIN", "MAX"]
_REDUCERS = {"AVERAGE": Fn.ADD, "SUM": Fn.ADD, "MIN": Fn.MIN, "MAX": Fn.MAX}

# In the order in which TreeEnsemble numbers them. A NaN fails every test but NEQ.
_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")
_TESTS = (
    lambda x, split: x <= split,
    lambda x, split: x < split,
    lambda x, split: x >= split,
    lambda x, split: x > split,
    lambda x, split: apply(Fn.EQ, x, split),
    lambda x, split: apply(Fn.NE, x, split),
)
_MEMBER = _MODES.index("MEMBER")


@dataclass(frozen=True)
class _Forest:
    """Arrays over the nodes of all trees. Both children of a leaf are the leaf itself."""

    roots: np.ndarray
    features: np.ndarray
    modes: np.ndarray
    splits: np.ndarray
    """[nodes, values]: one each, or the members of a set, filled up with NaN."""
    nan_is_true: np.ndarray
    children: np.ndarray
    """[nodes, 2]: where false and true lead."""

    @property
    def depth(self) -> int:
        level, depth = self.roots, 0
        while (level := level[self._is_branch[level]]).size:
            level, depth = np.unique(self.children[level]), depth + 1
            TREE_DEPTH.check(depth, "levels of a tree")
        return depth

    @property
    def _is_branch(self) -> np.ndarray:
        return (self.children != np.arange(len(self.children))[:, None]).any(1)

    def leaves(self, x: Term) -> Term:
        """[samples, trees]: the node at which each sample leaves each tree."""
        used = self.features[self._is_branch]
        if used.min(initial=0) < 0 or used.max(initial=0) >= x.shape[1]:
            raise ShapeError(f"its trees read the feature {used.max()}, which {x.type} lacks")
        modes = np.unique(self.modes[self._is_branch]).tolist()
        flat, starts = x.reshape((x.size,)), build.iota(x.shape[0])[:, None] * x.shape[1]
        at = build.constant(self.roots, INT32)
        for _ in range(self.depth):
            features = _at(np.where(self._is_branch, self.features, 0).astype(INT32), at)
            value = build.gather(flat, starts + features.astype(INT64))
            holds = self._holds(value, at, modes)
            if self.nan_is_true.any():
                holds |= apply(Fn.NE, value, value) & _at(self.nan_is_true, at)
            at = _at(self.children.astype(INT32).ravel(), at * 2 + holds.astype(INT32))
        return at.broadcast_to((x.shape[0], len(self.roots)))

    def _holds(self, value: Term, at: Term, modes: Sequence[int]) -> Term:
        splits, holds = _at(self.splits.astype(value.dtype), at), scalar(False, bool)
        for mode in modes:
            if mode == _MEMBER:
                test = apply(Fn.EQ, value[..., None], splits).reduce(Fn.OR, -1)
            else:
                test = _TESTS[mode](value, splits[..., 0])
            holds = test if len(modes) == 1 else holds | (test & _at(self.modes == mode, at))
        return holds


def _at(table: np.ndarray, nodes: Term) -> Term:
    return build.gather(build.constant(table), nodes)


def _scores(
    x: Term,
    forest: _Forest,
    votes: tuple[np.ndarray, np.ndarray, np.ndarray],
    targets: int,
    aggregate: Aggregate,
) -> Term:
    """[samples, targets], from the leaf, the target and the weight of each vote."""
    nodes, columns, weights = votes
    if not (targets > 0 and np.all((columns >= 0) & (columns < targets))):
        raise ModelError(f"a leaf votes for none of its {targets} targets")
    TABLE.check(len(forest.children) * targets, "nodes times targets")
    reducer = _REDUCERS[aggregate]
    table = np.full((len(forest.children), targets), reducer.identity(x.dtype), x.dtype)
    reducer.meaning.at(table, (nodes, columns), weights)  # type: ignore[attr-defined]
    total = _at(table, forest.leaves(x)).reduce(reducer, 1)
    if reducer is not Fn.ADD:  # a target that gets no vote scores zero
        return build.where(apply(Fn.EQ, total, reducer.identity(x.dtype)), 0, total)
    return total / len(forest.roots) if aggregate == "AVERAGE" else total


class _Nodes(TypedDict, total=False):
    nodes_treeids: Ints
    nodes_nodeids: Ints
    nodes_featureids: Ints
    nodes_modes: tuple[str, ...]
    nodes_values: Floats
    nodes_values_as_tensor: Term
    nodes_truenodeids: Ints
    nodes_falsenodeids: Ints
    nodes_missing_value_tracks_true: Ints
    nodes_hitrates: Floats
    nodes_hitrates_as_tensor: Term
    base_values: Floats
    base_values_as_tensor: Term


def _numbers(attributes: Mapping[str, Any], name: str, node: Context) -> np.ndarray:
    """A list of floats, which a later version may give as a tensor of doubles."""
    tensor = attributes.get(f"{name}_as_tensor")
    return np.array(attributes.get(name, ())) if tensor is None else node.known(tensor).ravel()


def _listed_scores(
    x: Term, given: Mapping[str, Any], votes: str, targets: int, aggregate: Aggregate, node: Context
) -> Term:
    """Of the older operators, whose nodes are named by tree and id."""
    trees, ids, names = (given[f"nodes_{key}"] for key in ("treeids", "nodeids", "modes"))
    number = {key: i for i, key in enumerate(zip(trees, ids, strict=True))}
    children = np.arange(len(ids)).repeat(2).reshape(-1, 2)
    rows = zip(trees, names, given["nodes_falsenodeids"], given["nodes_truenodeids"], strict=True)
    for i, (tree, name, *pair) in enumerate(rows):
        if name != "LEAF":
            children[i] = [number[tree, child] for child in pair]
    roots: dict[int, int] = {}
    for i, tree in enumerate(trees):
        roots.setdefault(tree, i)
    forest = _Forest(
        np.array(list(roots.values())),
        np.array(given["nodes_featureids"]).reshape(len(ids)),
        np.array([0 if m == "LEAF" else _MODES.index(m.removeprefix("BRANCH_")) for m in names]),
        _numbers(given, "nodes_values", node).reshape(len(ids), 1),
        np.array(given.get("nodes_missing_value_tracks_true") or [0] * len(ids), bool),
        children,
    )
    leaves = zip(given[f"{votes}_treeids"], given[f"{votes}_nodeids"], strict=True)
    nodes, columns = (
        np.array([number[key] for key in leaves], int),
        np.array(given[f"{votes}_ids"], int),
    )
    weights = _numbers(given, f"{votes}_weights", node)
    return _scores(x, forest, (nodes, columns, weights), targets, aggregate)


class _Regressor(_Nodes, total=False):
    target_treeids: Ints
    target_nodeids: Ints
    target_ids: Ints
    target_weights: Floats
    target_weights_as_tensor: Term


@operator("ai.onnx.ml.TreeEnsembleRegressor")
def regressor(
    x: Term,
    *,
    n_targets: int = 1,
    aggregate_function: Aggregate,
    post_transform: Transform,
    node: Context,
    **given: Unpack[_Regressor],
) -> Term:
    y = _listed_scores(samples(x), given, "target", n_targets, aggregate_function, node)
    if (base := _numbers(given, "base_values", node)).size:
        y += build.constant(base, y.dtype).broadcast_to(y.shape)
    return transformed(y, post_transform).astype(FLOAT32)


class _Classifier(_Nodes, total=False):
    class_treeids: Ints
    class_nodeids: Ints
    class_ids: Ints
    class_weights: Floats
    class_weights_as_tensor: Term


@operator("ai.onnx.ml.TreeEnsembleClassifier")
def classifier(
    x: Term,
    *,
    classlabels_int64s: Ints,
    post_transform: Transform,
    node: Context,
    **given: Unpack[_Classifier],
) -> list[Term]:
    count, base = len(classlabels_int64s), _numbers(given, "base_values", node)
    scores = _listed_scores(samples(x), given, "class", count, "SUM", node)
    if count != 2 or len(set(given["class_ids"])) > 1:
        scores += build.constant(base if base.size else 0, scores.dtype).broadcast_to(scores.shape)
        best = build.arg_reduce(Fn.MAX, scores, 1)
    else:  # one score, the second class's: a probability, or else a margin
        score = scores[:, given["class_ids"][0]] + (float(base[-1]) if base.size else 0)
        weights = _numbers(given, "class_weights", node)
        is_probability = post_transform == "NONE" and bool((weights >= 0).all())
        best = score > (0.5 if is_probability else 0)
        scores = stacked([1 - score if is_probability else -score, score], 1)
    probabilities = transformed(scores, post_transform).astype(FLOAT32)
    return [labelled(best, classlabels_int64s, count), probabilities]


@operator("ai.onnx.ml.TreeEnsemble")
def ensemble(
    x: Term,
    *,
    tree_roots: Ints,
    nodes_featureids: Ints,
    nodes_modes: Term,
    nodes_splits: Term,
    nodes_truenodeids: Ints,
    nodes_trueleafs: Ints,
    nodes_falsenodeids: Ints,
    nodes_falseleafs: Ints,
    leaf_targetids: Ints,
    leaf_weights: Term,
    nodes_missing_value_tracks_true: Ints = (),
    nodes_hitrates: Term | None = None,
    membership_values: Term | None = None,
    n_targets: int = 1,
    aggregate_function: Literal[0, 1, 2, 3],
    post_transform: Literal[0, 1, 2, 3, 4],
    node: Context,
) -> Term:
    """Branches and leaves are listed apart. Here the leaves follow the branches."""
    modes, branches, leaves = node.known(nodes_modes), len(nodes_featureids), len(leaf_targetids)
    values = [[split] for split in node.known(nodes_splits).tolist()] + [[]] * leaves
    if membership_values is not None:  # each set ends with a NaN
        members = node.known(membership_values)
        sets = np.split(members, np.flatnonzero(np.isnan(members)) + 1)[:-1]
        for i, own in zip(np.flatnonzero(modes == _MEMBER), sets, strict=True):
            values[i] = own.tolist()
    width = max(map(len, values))
    TABLE.check(len(values) * width, "nodes times members of a set")
    ids = np.array([nodes_falsenodeids, nodes_truenodeids]).T
    is_leaf = np.array([nodes_falseleafs, nodes_trueleafs], bool).T
    ends = branches + np.arange(leaves)
    forest = _Forest(
        np.array(tree_roots),
        np.pad(nodes_featureids, (0, leaves)),
        np.pad(modes, (0, leaves)),
        np.array([row + [np.nan] * (width - len(row)) for row in values]),
        np.pad(np.array(nodes_missing_value_tracks_true or [0] * branches, bool), (0, leaves)),
        np.concatenate([ids + branches * is_leaf, np.stack([ends, ends], 1)]),
    )
    votes = ends, np.array(leaf_targetids), node.known(leaf_weights)
    y = _scores(samples(x), forest, votes, n_targets, get_args(Aggregate)[aggregate_function])
    return transformed(y, get_args(Transform)[post_transform]).astype(x.dtype)
