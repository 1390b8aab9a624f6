"""Images as the ONNX operators take them. Channels first is only a view."""

from typing import Literal, TypeAlias

from tilec.frontend.tensor import Tensor
from tilec.ops.padding import Padded
from tilec.ops.windows import AutoPad

Padding: TypeAlias = Literal["SAME", "VALID"]


def auto_pad(padding: Padding) -> AutoPad:
    return "SAME_UPPER" if padding == "SAME" else "VALID"


def channels_first(x: Tensor) -> Tensor:
    if isinstance(x, Padded):  # So that a window can still absorb the border.
        return Padded(x.inner.move_axis(-1, 1), [x.margins[0], x.margins[-1], *x.margins[1:-1]], x.fill)
    return x.stored().move_axis(-1, 1)  # Stored first, so that its loops are named by the file's axes.
