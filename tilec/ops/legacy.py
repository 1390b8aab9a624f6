"""Broadcasting as it was before opset 7, when an attribute asked for it."""

from typing import Any

from tilec.frontend.registry import ANY_DOMAIN, NodeInfo, apply_standard, op
from tilec.frontend.tensor import Tensor
from tilec.ir.errors import ModelError

_OPSET = 7


def _is_legacy(node: NodeInfo) -> bool:
    return node.domain == "" and node.opset < _OPSET and bool(node.attributes.keys() & {"broadcast", "axis"})


def binary(a: Tensor, b: Tensor, *, node: NodeInfo, axis: int | None = None, broadcast: bool = False) -> Any:
    """The axes of `b` match those of `a` from `axis` on, or its last ones."""
    if broadcast and axis is not None and b.size != 1:
        b = b.reshape((*b.shape, *[1] * (a.rank - a.axis(axis) - b.rank)))
        if b.rank > a.rank - a.axis(axis):
            raise ModelError(f"the shape {b.shape} does not fit {a.shape} from axis {axis} on; lower axis")
    if not broadcast and a.shape != b.shape:
        raise ModelError(f"the shapes {a.shape} and {b.shape} differ; set broadcast to 1")
    return apply_standard(node.op_type, _OPSET, [a, b.reshape(()) if b.size == 1 else b])


# In any domain, so that no integer form sees the operands before they are aligned.
for _name in ("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less"):
    op(_name, domain=ANY_DOMAIN, when=_is_legacy)(binary)


@op("Gemm", domain=ANY_DOMAIN, when=_is_legacy)
def gemm(a: Tensor, b: Tensor, c: Tensor, *, broadcast: bool = False, **others: Any) -> Any:
    y = apply_standard("Gemm", _OPSET, [a, b, c], others)
    if not broadcast and c.shape != y.shape:
        raise ModelError(f"C has the shape {c.shape}, and the product {y.shape}; set broadcast to 1")
    return y
