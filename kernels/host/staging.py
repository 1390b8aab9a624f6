"""Copies a box of a product's data into a dense array: padded, and in the type that it is multiplied in."""

from dataclasses import dataclass

from tilec.ir.arithmetic import equal, where
from tilec.ir.expr import Expr, variable
from tilec.ir.statements import Code
from tilec.kernels.host.multiply import converted, stored_type
from tilec.kernels.host.vectors import vector_at, words
from tilec.kernels.site import Kernel

AXES = 3


@dataclass(frozen=True)
class Staging:
    """Takes the source, the target and its length, then for each axis the range of positions that are not padding,
    the source's stride in bytes and the target's in elements, and last the padding value.

    It writes whole vectors in ascending order, so what one writes too much, the next overwrites.
    """

    factor: Expr
    lanes: int  # Above 1, the source's last axis is dense.
    one_vector: bool = False  # Whether that is all of the last axis.

    def kernel(self) -> Kernel:
        code, dtype, stored = Code(), self.factor.dtype, stored_type(self.factor)
        source, target, length = words("source", "target", "length")
        axes = [words(*(f"{name}{axis}" for name in ("low", "high", "stride", "pitch"))) for axis in range(AXES)]
        (top, bottom, y_stride, y_pitch), (left, right, x_stride, x_pitch), (front, back, z_stride, _) = axes
        fill, done = variable("fill", stored), code.variable(0, length.dtype)
        padding = code.variable(converted(self.factor, fill), lanes=self.lanes)

        def pad_up_to(stop: Expr) -> None:
            with code.loop(stop, start=done, step=self.lanes) as place:
                code.set(vector_at(target, place * dtype.itemsize, dtype, self.lanes), padding)

        def copy(read: Expr, place: Expr) -> None:
            value = converted(self.factor, vector_at(source, read, stored, self.lanes))
            code.set(vector_at(target, place * dtype.itemsize, dtype, self.lanes), value)

        joined = code.variable(equal(back - front, x_pitch) & equal(x_stride, x_pitch * z_stride))
        line = code.variable(where(joined, (right - left) * x_pitch, back - front))
        with code.when((left < right) & (front < back)), code.loop(bottom, start=top) as y:
            if self.one_vector:
                pad_up_to(y * y_pitch + left * self.lanes)
                with code.loop(right, start=left) as x:
                    copy(y * y_stride + x * x_stride, y * y_pitch + x * self.lanes)
                code.set(done, y * y_pitch + right * self.lanes)
            else:
                with code.loop(where(joined, left + 1, right), start=left) as x:
                    start = code.variable(y * y_pitch + x * x_pitch + front)
                    pad_up_to(start)
                    with code.loop(line, step=self.lanes) as z:
                        step = stored.itemsize if self.lanes > 1 else z_stride
                        copy(y * y_stride + x * x_stride + (front + z) * step, start + z)
                    code.set(done, start + line)
        pad_up_to(length)
        return Kernel((source, target, length, *(x for axis in axes for x in axis), fill), code.block, frozenset())
