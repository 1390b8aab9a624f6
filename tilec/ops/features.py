"""Classical machine learning: encoders of features, and ensembles of trees."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from tilec.frontend.folding import check_foldable
from tilec.frontend.primitives import compute, concatenate, reduce, take
from tilec.frontend.registry import op
from tilec.frontend.routines import Cells, routine
from tilec.frontend.tensor import Tensor, constant, full
from tilec.ir.arithmetic import equal, exp, not_equal, where
from tilec.ir.dtypes import BOOL, FLOAT32, INT32, INT64, Array, compute_type, highest, is_text
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr, const
from tilec.ir.graph import Reducer, identity
from tilec.ir.statements import Code
from tilec.ops.activation import sigmoid
from tilec.ops.real import as_real

ML = "ai.onnx.ml"
_TEXT = np.dtype(object)
_AGGREGATES: tuple[Reducer, ...] = ("add", "add", "min", "max")
_AVERAGE = 0  # An aggregate_function.
_IS_MEMBER = 6  # One of nodes_modes.


@op("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    rows, places = x.unsqueeze(0) if x.rank == 1 else x, indices.reshape((indices.size,))
    return constant(rows.value.take(places.value, -1)) if is_text(x.dtype) else take(rows, places, -1)


@op("Binarizer", domain=ML)
def binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return (x.cast(np.promote_types(x.dtype, FLOAT32)) > threshold).cast(x.dtype)


def one_of(what: str, tensor: Array | None, floats: Any, integers: Any, strings: Any) -> Array:
    pairs = ((tensor, None), (floats, FLOAT32), (integers, INT64), (strings, _TEXT))
    given = [np.asarray(values, dtype) for values, dtype in pairs if values is not None]
    if len(given) != 1:
        raise ModelError(f"it has {len(given)} attributes for its {what}; give it exactly one")
    return given[0]


def _positions(x: Tensor, keys: Array) -> Tensor:
    """Where each element last occurs in `keys`, counted from 1; 0 if it does not. NaN finds NaN."""
    if is_text(x.dtype):
        numbers = {key: number for number, key in enumerate(keys, 1)}
        return constant([numbers.get(text, 0) for text in x.value.flat], INT32).reshape(x.shape)
    table = constant(keys, x.dtype)

    def match(*index: Expr) -> Expr:
        value, key = x.at(*index[:-1]), table.at(index[-1])
        return where(equal(value, key) | (not_equal(value, value) & not_equal(key, key)), index[-1] + 1, 0)

    return compute(x.shape, match, over=[len(keys)], reducer="max")


@op("LabelEncoder", domain=ML, since=2)
def label_encoder(
    x: Tensor,
    *,
    keys_tensor: np.ndarray | None = None,
    keys_floats: Sequence[float] | None = None,
    keys_int64s: Sequence[int] | None = None,
    keys_strings: Sequence[str] | None = None,
    values_tensor: np.ndarray | None = None,
    values_floats: Sequence[float] | None = None,
    values_int64s: Sequence[int] | None = None,
    values_strings: Sequence[str] | None = None,
    default_tensor: np.ndarray | None = None,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Tensor:
    keys = one_of("keys", keys_tensor, keys_floats, keys_int64s, keys_strings)
    values = one_of("values", values_tensor, values_floats, values_int64s, values_strings)
    if keys.shape != values.shape:
        raise ModelError(f"it has {keys.size} keys and {values.size} values; give one value per key")
    default = {"f": default_float, "O": default_string}.get(values.dtype.kind, default_int64)
    table = np.array([default if default_tensor is None else default_tensor.item(), *values], values.dtype)
    found = _positions(x, keys)
    return constant(table[found.value], _TEXT) if is_text(table.dtype) else take(constant(table), found, 0)


@op("TfIdfVectorizer")
def tf_idf_vectorizer(
    x: Tensor,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: Literal["TF", "IDF", "TFIDF"],
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] | None = None,
    pool_strings: Sequence[str] | None = None,
    weights: Sequence[float] = (),
) -> Tensor:
    pool = one_of("pool", None, None, pool_int64s, pool_strings)
    if x.rank not in (1, 2):
        raise ModelError(f"the input has the shape {x.shape}; pass a row of tokens, or a batch of rows")
    bounds = [*ngram_counts, len(pool)]
    shares = [(end - start) / length for length, (start, end) in enumerate(pairwise(bounds), 1)]
    whole = bounds[0] >= 0 and all(share >= 0 and share.is_integer() for share in shares)
    if not whole or sum(shares) != len(ngram_indexes) or min(ngram_indexes, default=-1) < 0:
        raise ModelError("the pool, ngram_counts and ngram_indexes disagree; give whole n-grams, and an index for each")
    check_foldable([max(ngram_indexes)])
    rows = x.unsqueeze(0) if x.rank == 1 else x
    if is_text(x.dtype):
        rows, pool = _positions(rows, pool), _positions(constant(pool), pool).value
    counts = []
    for length, (start, end) in enumerate(pairwise(bounds), 1):
        grams = constant(pool[start:end].reshape(-1, length), rows.dtype)
        gaps = range(1, min(max_skip_count, x.shape[-1]) + 2 if length > 1 else 2)
        found = [_occurrences(rows, grams, gap) for gap in gaps if min_gram_length <= length <= max_gram_length]
        counts.append(sum(found, full((rows.shape[0], grams.shape[0]), 0, FLOAT32)))
    source = np.full(max(ngram_indexes) + 1, len(ngram_indexes))  # An output with no n-gram reads a column of zeros.
    source[list(ngram_indexes)] = np.arange(sum(part.shape[1] for part in counts))
    result = take(concatenate([*counts, full((rows.shape[0], 1), 0, FLOAT32)], 1), constant(source), 1)
    result = (result > 0).cast(FLOAT32) if mode == "IDF" else result
    result = result * constant(weights, FLOAT32) if weights and mode != "TF" else result
    return result.reshape((*x.shape[:-1], len(source)))


def _occurrences(rows: Tensor, grams: Tensor, gap: int) -> Tensor:
    count, length = grams.shape

    def matches(row: Expr, gram: Expr, start: Expr) -> Expr:
        found = const(True, BOOL)
        for place in range(length):
            found = found & equal(rows.at(row, start + place * gap), grams.at(gram, place))
        return found.cast(FLOAT32)

    return compute((rows.shape[0], count), matches, over=[max(rows.shape[1] - (length - 1) * gap, 0)])


@op("TreeEnsemble", domain=ML, limits="No PROBIT transform.")
def tree_ensemble(
    x: Tensor,
    *,
    leaf_targetids: Sequence[int],
    leaf_weights: np.ndarray,
    nodes_falseleafs: Sequence[bool],
    nodes_falsenodeids: Sequence[int],
    nodes_featureids: Sequence[int],
    nodes_modes: np.ndarray,
    nodes_splits: np.ndarray,
    nodes_trueleafs: Sequence[bool],
    nodes_truenodeids: Sequence[int],
    tree_roots: Sequence[int],
    aggregate_function: Literal[0, 1, 2, 3] = 1,
    membership_values: np.ndarray | None = None,
    n_targets: int | None = None,
    nodes_hitrates: np.ndarray | None = None,  # Only a hint for speed.
    nodes_missing_value_tracks_true: Sequence[bool] = (),
    post_transform: Literal[0, 1, 2, 3] = 0,
) -> Tensor:
    x = as_real(x)
    wide, count, reducer = compute_type(x.dtype), len(nodes_featureids), _AGGREGATES[aggregate_function]
    members = np.zeros(1) if membership_values is None else membership_values
    member_starts = np.zeros(count, int)  # Each set ends in NaN.
    member_starts[nodes_modes == _IS_MEMBER] = np.append(0, np.flatnonzero(np.isnan(members)) + 1)[:-1]
    # Leaf `n` is the child `-1 - n`.
    children = [
        np.where(leaves, -1 - np.array(ids), ids)
        for leaves, ids in ((nodes_trueleafs, nodes_truenodeids), (nodes_falseleafs, nodes_falsenodeids))
    ]
    missing = nodes_missing_value_tracks_true or [False] * count
    integers = [
        np.stack([nodes_featureids, nodes_modes, *children, missing, member_starts], 1),
        tree_roots,
        leaf_targetids,
    ]
    if any(np.abs(np.asarray(table)).max(initial=0) > highest(INT32) for table in integers):
        raise ModelError("it names a node, a feature or a target past 2**31; number them from 0")
    tables = [constant(t, INT32) for t in integers] + [constant(t, wide) for t in (nodes_splits, members, leaf_weights)]

    def body(code: Code, row: Cells, *operands: Cells) -> None:
        nodes, roots, targets, splits, sets, weights, scores, reached = operands
        with code.loop(len(tree_roots)) as tree:
            node, depth = code.variable(roots[tree]), code.variable(0)
            with code.repeat_while(node >= 0):
                code.require(depth < count)  # A cycle.
                feature, mode, if_true, if_false, tracks_true, start = (nodes[node, part] for part in range(6))
                value, split = row[feature], splits[node]
                tests = [value <= split, value < split, value >= split, value > split, equal(value, split)]
                taken = code.variable(not_equal(value, value) & not_equal(tracks_true, 0))
                for number, test in enumerate([*tests, not_equal(value, split)]):
                    code.set(taken, taken | (equal(mode, number) & test))
                place = code.variable(start)
                with code.repeat_while(equal(mode, _IS_MEMBER) & equal(sets[place], sets[place])):
                    code.set(taken, taken | equal(value, sets[place]))
                    code.set(place, place + 1)
                code.set(node, where(taken, if_true, if_false))
                code.set(depth, depth + 1)
            target = targets[-1 - node]
            before = where(reached[target], scores[target], identity(reducer, wide))
            scores[target], reached[target] = Expr.apply(reducer, before, weights[-1 - node]), True

    shape = (x.shape[0], max(leaf_targetids) + 1 if n_targets is None else n_targets)
    scores, _ = routine(body, [x, *(t.unsqueeze(0) for t in tables)], [(shape, wide), (shape, BOOL)], batch_rank=1)
    if aggregate_function == _AVERAGE:
        scores = scores / len(tree_roots)
    return transformed(scores, post_transform).retyped(x.dtype)


def transformed(scores: Tensor, post_transform: int) -> Tensor:
    """None, softmax, logistic, or a softmax in which zeros stay zero."""
    if post_transform in (0, 2):
        return sigmoid(scores) if post_transform else scores
    shares = exp(scores.stored() - reduce(scores, "max", [1]))
    shares = (where(equal(scores, 0), 0, shares) if post_transform == 3 else shares).stored()
    return shares / reduce(shares, "add", [1])
