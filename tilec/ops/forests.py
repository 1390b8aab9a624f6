"""The tree ensembles that scikit-learn, XGBoost and LightGBM export.

One layer finds each tree's leaf, and a second adds up the leaves' weights. Every tree has tables of its own, so both
tile over the trees, and only one tree has to fit L1.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import networkx as nx
import numpy as np

from tilec.frontend.folding import check_foldable
from tilec.frontend.primitives import compute, concatenate
from tilec.frontend.registry import op
from tilec.frontend.routines import Cells, routine
from tilec.frontend.tensor import Tensor, constant
from tilec.ir.arithmetic import equal, not_equal, where
from tilec.ir.dtypes import INT32, Array, narrowest
from tilec.ir.errors import ModelError
from tilec.ir.graph import Reducer, identity
from tilec.ir.statements import Code
from tilec.ops import estimators
from tilec.ops.estimators import NO_PROBIT, Transform
from tilec.ops.features import ML
from tilec.ops.pulp.requantize import Attributes

# How a feature can compare with a threshold, and for which of these each mode takes its true branch.
_LESS, _EQUAL, _GREATER, _MISSING = 1, 2, 4, 8
_MODES = {
    "BRANCH_LEQ": _LESS | _EQUAL,
    "BRANCH_LT": _LESS,
    "BRANCH_GTE": _GREATER | _EQUAL,
    "BRANCH_GT": _GREATER,
    "BRANCH_EQ": _EQUAL,
    "BRANCH_NEQ": _LESS | _GREATER | _MISSING,
}
_REDUCERS: dict[str, Reducer] = {"SUM": "add", "AVERAGE": "add", "MIN": "min", "MAX": "max"}


def _numbers(attributes: Attributes, name: str) -> Sequence[float]:
    """An attribute that may also come as a tensor, for more precision."""
    listed, exact = (attributes.optional(key, Sequence[float]) for key in (name, f"{name}_as_tensor"))
    if listed and exact:
        raise ModelError(f"it has both {name} and {name}_as_tensor; remove one")
    return listed or exact or ()


def _rows(what: str, *columns: Sequence[Any]) -> list[tuple[Any, ...]]:
    if len(lengths := set(map(len, columns))) != 1 or 0 in lengths:
        raise ModelError(
            f"the attributes of its {what} have the lengths {sorted(lengths)}; give each one value per item"
        )
    return list(zip(*columns))


@dataclass(frozen=True)
class _Forest:
    """A tree's branches count from 0, which is its root, and its leaves down from -1."""

    branches: Array  # [tree, branch, (feature, mode, true child, false child)]
    thresholds: Array  # [tree, branch]
    leaves: dict[tuple[int, int], tuple[int, int]]  # From the file's ids to the tree's and the leaf's numbers.

    def leaves_reached(self, x: Tensor) -> Tensor:
        """`[row, tree]`."""
        if not 0 <= self.branches[..., 0].min() <= self.branches[..., 0].max() < x.shape[1]:
            raise ModelError(f"a node reads a feature that the input lacks; number them from 0 to {x.shape[1] - 1}")

        def body(code: Code, row: Cells, branches: Cells, thresholds: Cells, leaf: Cells) -> None:
            node = code.variable(0)
            with code.repeat_while(node >= 0):
                feature, mode, if_true, if_false = (branches[node, part].cast(INT32) for part in range(4))
                value, split = row[feature], thresholds[node]
                not_less = where(value > split, _GREATER, where(equal(value, split), _EQUAL, _MISSING))
                code.set(node, where(not_equal(mode & where(value < split, _LESS, not_less), 0), if_true, if_false))
            leaf[()] = -1 - node

        branches = constant(self.branches, narrowest(int(self.branches.min()), int(self.branches.max())))
        tables = [table.unsqueeze(0) for table in (branches, constant(self.thresholds, x.dtype))]
        return routine(body, [x.unsqueeze(1), *tables], [((x.shape[0], len(self.branches)), INT32)], batch_rank=2)[0]


def _forest(attributes: Attributes) -> _Forest:
    names = ("treeids", "nodeids", "featureids", "truenodeids", "falsenodeids")
    ids = [attributes.required(f"nodes_{name}", Sequence[int]) for name in names]
    modes, thresholds = attributes.required("nodes_modes", Sequence[str]), _numbers(attributes, "nodes_values")
    missing = attributes.optional("nodes_missing_value_tracks_true", Sequence[bool]) or [False] * len(modes)
    _numbers(attributes, "nodes_hitrates")  # Only a hint for speed.
    if unknown := set(modes) - {*_MODES, "LEAF"}:
        raise ModelError(f"a node has the mode {min(unknown)!r}; use LEAF or {', '.join(_MODES)}")
    trees: dict[int, dict[int, Any]] = defaultdict(dict)
    for tree, node, feature, *children, mode, threshold, tracks in _rows("nodes", *ids, modes, thresholds, missing):
        trees[tree][node] = None if mode == "LEAF" else (feature, _MODES[mode] | tracks * _MISSING, children, threshold)
    shape = (len(trees), max(1, *(sum(map(bool, nodes.values())) for nodes in trees.values())))
    check_foldable(shape)
    # A tree of one leaf keeps this root, which always leads to it.
    forest = _Forest(np.tile([0, 0, -1, -1], (*shape, 1)), np.zeros(shape), {})
    for number, (tree, nodes) in enumerate(trees.items()):
        order = _from_root(tree, nodes)
        places = {node: place for place, node in enumerate(filter(nodes.get, order))}
        for place, node in enumerate(node for node in order if not nodes[node]):
            places[node], forest.leaves[tree, node] = -1 - place, (number, place)
        for node in filter(nodes.get, order):
            feature, mode, children, forest.thresholds[number, places[node]] = nodes[node]
            forest.branches[number, places[node]] = [feature, mode, *(places[child] for child in children)]
    return forest


def _from_root(tree: int, nodes: dict[int, Any]) -> list[int]:
    links: nx.DiGraph[int] = nx.DiGraph()
    links.add_nodes_from(nodes)
    links.add_edges_from((node, child) for node, branch in nodes.items() if branch for child in branch[2])
    if len(links) > len(nodes) or not nx.is_directed_acyclic_graph(links):
        raise ModelError(f"tree {tree} has a cycle, or a child that does not exist; export the model again")
    return list(nx.topological_sort(links))


def _votes(attributes: Attributes, prefix: str) -> list[tuple[Any, ...]]:
    """The tree, leaf, target and weight of each."""
    ids = [attributes.required(f"{prefix}_{name}", Sequence[int]) for name in ("treeids", "nodeids", "ids")]
    return _rows("leaves", *ids, _numbers(attributes, f"{prefix}_weights"))


def _scores(x: Tensor, forest: _Forest, votes: Sequence[tuple[Any, ...]], count: int, reducer: Reducer) -> Tensor:
    """`[row, target]`. A target with no vote has the score 0."""
    rows = estimators.feature_rows(x)
    shape = (len(forest.branches), 1 + max(place for _, place in forest.leaves.values()), count)
    if any((tree, node) not in forest.leaves or not 0 <= target < count for tree, node, target, _ in votes):
        raise ModelError(f"a weight belongs to no leaf, or to none of the {count} targets; export the model again")
    check_foldable(shape)
    nothing = identity(reducer, rows.dtype).value
    table, combine = np.full(shape, nothing), {"add": np.add, "min": np.minimum, "max": np.maximum}[reducer]
    for tree, node, target, weight in votes:
        place = (*forest.leaves[tree, node], target)
        table[place] = combine(table[place], weight)
    weights, leaves = constant(table, rows.dtype), forest.leaves_reached(rows)
    scores = compute(
        (rows.shape[0], count),
        lambda row, target, tree: weights.at(tree, leaves.at(row, tree), target),
        over=shape[:1],
        reducer=reducer,
    )
    return scores if reducer == "add" else where(equal(scores, nothing), 0, scores)


def _based(scores: Tensor, base_values: Sequence[float]) -> Tensor:
    if len(base_values) not in (0, scores.shape[1]):
        raise ModelError(f"it has {len(base_values)} base values for {scores.shape[1]} scores; give one for each")
    return scores + np.array(base_values) if base_values else scores


@op("TreeEnsembleRegressor", domain=ML, limits=NO_PROBIT)
def regressor(
    x: Tensor,
    *,
    n_targets: int,
    aggregate_function: Literal["SUM", "AVERAGE", "MIN", "MAX"] = "SUM",
    post_transform: Transform = "NONE",
    **given: Any,
) -> Tensor:
    attributes = Attributes(given)
    forest, votes, base_values = _forest(attributes), _votes(attributes, "target"), _numbers(attributes, "base_values")
    attributes.finish()
    scores = _scores(x, forest, votes, n_targets, _REDUCERS[aggregate_function])
    scores = scores / len(forest.branches) if aggregate_function == "AVERAGE" else scores
    return estimators.post_transformed(_based(scores, base_values), post_transform)


@op("TreeEnsembleClassifier", domain=ML, limits=NO_PROBIT)
def classifier(
    x: Tensor,
    *,
    classlabels_int64s: Sequence[int] | None = None,
    classlabels_strings: Sequence[str] | None = None,
    post_transform: Transform = "NONE",
    **given: Any,
) -> tuple[Tensor, Tensor]:
    attributes, labels = Attributes(given), estimators.class_labels(classlabels_int64s, classlabels_strings)
    forest, votes, base_values = _forest(attributes), _votes(attributes, "class"), _numbers(attributes, "base_values")
    attributes.finish()
    if len(labels) != 2 or len({target for _, _, target, _ in votes}) > 1:
        scores = _based(_scores(x, forest, votes, len(labels), "add"), base_values).stored()
        classes = estimators.best_classes(scores)
        return estimators.labelled(labels, classes), estimators.post_transformed(scores, post_transform)
    # Two classes share one score, the second's: a probability if no weight is negative, else a margin.
    if post_transform not in ("NONE", "LOGISTIC"):
        raise ModelError(f"post_transform is {post_transform!r}, but two classes share one score; use NONE or LOGISTIC")
    second = _scores(x, forest, [(tree, node, 0, weight) for tree, node, _, weight in votes], 1, "add")
    second = _based(second, base_values).stored()
    is_probability = post_transform == "NONE" and all(weight >= 0 for *_, weight in votes)
    classes = estimators.classes_above(second, 0.5 if is_probability else 0)
    scores = concatenate([1 - second if is_probability else -second, second], 1)
    return estimators.labelled(labels, classes), estimators.post_transformed(scores, post_transform)
