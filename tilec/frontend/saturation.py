"""`--input-type x=uint8` does not say that `x` is quantised already. A QDQ model reads such pixels as real values."""

import numpy as np

from tilec.frontend.builder import current
from tilec.frontend.drafts import Draft, DraftNode, needed_drafts, views_in
from tilec.frontend.lower import lower
from tilec.frontend.quantized import Quantizer
from tilec.frontend.tensor import Tensor
from tilec.ir.dtypes import Array, is_integer, value_range
from tilec.ir.errors import IndexRangeError
from tilec.ir.evaluate import Evaluator
from tilec.ir.view import Buffer

_TRIED_VALUES = 16


def notice_saturated_input(x: Tensor, quantizer: Quantizer) -> None:
    """If `x` comes from one retyped input, and most values of that type take it past the quantizer's range."""
    builder = current()
    if not (builder.retyped_inputs and x.size) or len(builder.regions) > 1:
        return
    needed = {view.buffer for view in views_in(x.expr)}
    drafts = needed_drafts(builder.regions[0], needed)
    inputs = needed & builder.input_names.keys()
    if len(inputs) != 1 or not all(isinstance(draft, Draft) and draft.term is None for draft in drafts):
        return
    (source,) = inputs
    if source not in builder.retyped_inputs or not is_integer(source.dtype):
        return
    builder.retyped_inputs.remove(source)  # Only its first quantiser counts.
    least, greatest = value_range(source.dtype)
    low, high = ((end - quantizer.zero_point) * quantizer.scale for end in (quantizer.low, quantizer.high))
    tried = np.linspace(least, greatest, 2 * _TRIED_VALUES + 1)[1::2]
    results = (_result(x, drafts, source, value) for value in tried)
    try:
        saturated = np.mean([np.mean((result < low) | (result > high)) for result in results])
    except IndexRangeError:  # It holds indices, which do not span their type.
        return
    if saturated > 0.5:
        builder.notice(
            f"input {builder.input_names[source]!r} is read as the real values {least} to {greatest}, and most of them "
            f"saturate the model's first quantiser, which covers {low:.4g} to {high:.4g}; drop --input-type and pass "
            "floats, scaled as in training"
        )


def _result(x: Tensor, drafts: list[DraftNode], source: Buffer, value: float) -> Array:
    evaluator = Evaluator({source: np.full(source.size, value).astype(source.dtype)})
    evaluator.run(lower(drafts))
    return x.expr.evaluate(lambda part, _: evaluator.array(part.value))
