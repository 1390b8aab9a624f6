"""Makes a Nest from a function of its loops' indices.

Adding n floats one by one drifts by up to n roundings, so a long sum is taken in blocks. With blocks of 224,

    mean[c] = sum of x[c, k] for k < 50,176

becomes `part[p, c] = sum of x[c, 224 * p + k]`, and then the sum of the 224 parts. So is any long
reduction with too few results for the cores to share.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import prod

from tilec.frontend.builder import current
from tilec.frontend.drafts import Draft, views_in
from tilec.frontend.lower import default_names, lower
from tilec.frontend.tensor import Tensor, constant, full
from tilec.ir.dtypes import FLOAT32, DType
from tilec.ir.errors import ModelError
from tilec.ir.evaluate import Evaluator
from tilec.ir.expr import Expr
from tilec.ir.graph import Reducer, Routine, identity, loop_index, total
from tilec.ir.limits import MAX_FOLDED_ELEMENTS
from tilec.ir.view import View

# The most terms that are added in one go. A product has many more sums, so it is cut less readily.
_LONGEST_SUM, _LONGEST_PRODUCT = 1024, 8192
_BLOCKS_PER_LONGEST = 4
_CORES, _SHARED_BLOCKS = 8, 32


def compute(
    shape: Sequence[int],
    body: Callable[..., Expr],
    *,
    over: Sequence[int] = (),
    reducer: Reducer = "add",
    order: Sequence[int] | None = None,
    names: Sequence[str] = (),
    dtype: DType | None = None,
) -> Tensor:
    """The tensor whose element `i` is `body(*i, *k)`, reduced over all `k` below `over`.

    `body` gets int32 expressions and reads tensors with `Tensor.at`. An affine position tiles with a halo, one that
    is looked up in constants tiles within a band, and one from the data needs its whole axis.
    `order` is the result's storage order, and `names` are the loops' ids for `--tile`.
    """
    builder = current()
    expr = body(*map(loop_index, range(len(shape) + len(over))))
    dtype = dtype or expr.dtype
    if prod(shape) == 0 or prod(over) == 0:
        return full(shape, identity(reducer, expr.dtype).value if prod(shape) else 0, dtype)
    if block_terms := _block_terms(expr, reducer, prod(shape), prod(over)):
        order, names = order or range(len(shape)), names or default_names(len(shape), len(over))
        whole = _in_blocks(shape, body, over, reducer, order, names, block_terms)
        return whole if builder.types.stands_for_float(dtype) else whole.retyped(dtype)
    storage = builder.types.nest_storage(dtype, expr, reducer, prod(over))
    output = builder.allocate(storage.dtype, shape, order, storage.bounds)
    if over:
        builder.accumulators.add(output.buffer)
    result, term = (total(expr.dtype), expr) if over else (expr, None)
    draft = Draft(builder.source, output, result, term, tuple(over), reducer, tuple(names))
    return finish(draft, [output])[0]


def finish(draft: Draft | Routine, outputs: Sequence[View]) -> list[Tensor]:
    """Add `draft` to the graph or, if it reads only constants, run it now."""
    reads = draft.reads if isinstance(draft, Draft) else [operand.view for operand in draft.inputs]
    if not all(view.buffer.is_constant and not view.steps for view in reads):
        current().add(draft)
        return [Tensor.of(view) for view in outputs]
    if sum(view.size for view in outputs) > MAX_FOLDED_ELEMENTS:
        raise ModelError(f"a constant is past the folding limit of {MAX_FOLDED_ELEMENTS:,} elements; make it smaller")
    evaluator = Evaluator({})
    evaluator.run(lower([draft]))
    return [constant(evaluator.array(view)) for view in outputs]


def _block_terms(term: Expr, reducer: Reducer, sums: int, terms: int) -> int | None:
    """The length of a block, or None for one go. The parts never take more memory than half the largest operand."""
    reads = views_in(term)
    is_product = (reducer, term.op) == ("add", "mul") and len(reads) > 1
    longest = _LONGEST_PRODUCT if is_product else _LONGEST_SUM
    if terms <= longest:
        return None
    if (reducer, term.dtype) != ("add", FLOAT32):
        return max(terms // _SHARED_BLOCKS, 1) if sums < _CORES and reducer != "mul" else None
    most_blocks = max((view.distinct_size for view in reads), default=terms) // (2 * sums)
    return max(longest // _BLOCKS_PER_LONGEST, terms // most_blocks + 1) if most_blocks > 2 else None


def _in_blocks(
    shape: Sequence[int],
    body: Callable[..., Expr],
    over: Sequence[int],
    reducer: Reducer,
    order: Sequence[int],
    names: Sequence[str],
    block_terms: int,
) -> Tensor:
    """The reduction loop `cut` is split: the loops before it join the blocks' loop, and those after it stay whole."""
    rank = len(shape)
    cut = next(loop for loop in range(len(over)) if prod(over[loop + 1 :]) <= block_terms)
    before, after = over[:cut], over[cut + 1 :]
    most = block_terms // prod(after)
    fewest = -(-over[cut] // most)
    even_counts = (count for count in range(fewest, 2 * fewest) if over[cut] % count == 0)
    size = over[cut] // next(even_counts, fewest)
    blocks, left = divmod(over[cut], size)

    def term(*index: Expr) -> Expr:
        outer, block, rest = index[:cut], index[cut], index[cut + 1 :]
        place, (step, *inner) = rest[:rank], rest[rank:]
        return body(*place, *outer, block * size + step, *inner)

    def last_term(*index: Expr) -> Expr:
        return body(*index[: rank + cut], index[rank + cut] + blocks * size, *index[rank + cut + 1 :])

    parts = compute(
        (*before, blocks, *shape),
        term,
        over=(size, *after),
        reducer=reducer,
        order=(*range(cut + 1), *(cut + 1 + axis for axis in order)),
        names=(*names[rank : rank + cut], "part", *names[:rank], *names[rank + cut :]),
    )
    dtype = body(*map(loop_index, range(rank + len(over)))).dtype  # The parts may be stored narrower.
    # The further layers get ids of their own, so that `conv3` stays the model's third Conv.
    source = current().source
    with current().attributed_to(replace(source, op_types=tuple(dict.fromkeys(("Total", *source.op_types))))):
        reduced = partial(compute, shape, reducer=reducer, order=order)
        result = reduced(lambda *i: parts.at(*i[rank:], *i[:rank]).cast(dtype), over=(*before, blocks))
        return Tensor.apply(reducer, result, reduced(last_term, over=(*before, left, *after))) if left else result
