"""Seeded random models as a quantiser writes them: calibrated scales, faint channels with huge biases, long axes.

Their ties may round either way, so they are judged at each quantiser, as `--check` does.
"""

from math import prod

import numpy as np

from harness.random_models import Generator, check_in_c, fitting_plan, oracle
from harness.runs import run_plan
from tilec.check import check

KINDS = ("conv", "conv", "matmul", "matmul", "binary", "pool", "average", "softmax", "rearrange", "along_axis")
LONG_KINDS = ("matmul", "average", "softmax")


class CalibratedGenerator(Generator):
    max_elements = 250_000

    def __init__(self, seed):
        super().__init__(seed)
        self.long, self.parameters = self.random.random() < 0.35, {}
        self.data_scale = self.weight_scales = None  # The latest, for a bias.

    def scale(self, shape=()):
        return np.asarray(10 ** self.random.uniform(-2.5, -0.7, shape), np.float32)

    def data(self, shape, dtype, scale=1.0):
        """Along a long axis, mostly of one sign and near the limit, so that sums grow."""
        values = super().data(shape, dtype, scale)
        if not self.long or self.random.random() < 0.3:
            return values
        if dtype == np.float32:
            return values / np.float32(8) + np.float32(scale)
        extreme = self.pick(np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.where(self.random.random(shape) < self.pick(0.001, 0.02), values, extreme).astype(dtype)

    def first_input(self, spatial):
        if self.long:
            shape = [self.between(1, 2), self.pick(self.between(1_000, 9_000), self.between(60_000, 100_000))]
            return self.input(shape, self.pick(np.int8, np.uint8, np.float32))
        shape = [self.between(1, limit) for limit in self.pick([2, 18, 60], [1, 14, 20, 20])]
        return self.input(shape, self.pick(np.int8, np.uint8))

    def real(self, x):
        if x.dtype == np.float32:
            return super().real(x)
        self.data_scale, zero = self.parameters.get(x.name) or (self.scale(), super().data((), x.dtype))

        def back(y, gain=1):
            """The range that the sample takes, and 0."""
            seen = oracle(self.model_giving([y]), self.inputs)[y.name]
            low, high = seen.min(initial=0), seen.max(initial=0)
            scale = np.float32((high - low) / 255 if high - low > 1e-20 else 1)
            parameters = scale, x.dtype(np.iinfo(x.dtype).min - round(low / scale))
            result = self.node("QuantizeLinear", [y, *parameters], y.shape, x.dtype)
            self.parameters[result.name] = parameters
            return result

        return self.node("DequantizeLinear", [x, self.data_scale, zero], x.shape, np.float32), back

    def weights(self, shape, like, fan_in):
        if like.dtype == np.float32:
            return super().weights(shape, like, fan_in)
        axis = 1 if len(shape) == 2 else 0
        faint = self.random.random(shape[axis]) < 0.2
        self.weight_scales = self.scale(shape[axis]) * np.where(faint, 1e-8, 0.1).astype(np.float32)
        operands = [self.data(shape, np.int8), self.weight_scales]
        return self.node("DequantizeLinear", operands, shape, np.float32, axis=axis)

    def bias(self, count, like):
        """On a faint channel's scale it nears the end of int32, or is cut there."""
        if like.dtype == np.float32:
            return super().bias(count, like)
        scales, limit = self.data_scale * self.weight_scales, 2**31 - self.pick(1, 1000, 200_000)
        levels = np.clip(self.random.standard_normal(count) / scales, -limit, limit).astype(np.int32)
        return [self.node("DequantizeLinear", [levels, scales], (count,), np.float32, axis=0)]

    def matmul(self, x):
        if not x.shape or not prod(x.shape):
            return None
        (real, back), depth, columns = self.real(x), x.shape[-1], self.between(1, 4 if self.long else 40)
        y = self.node("MatMul", [real, self.weights((depth, columns), x, depth)], (*x.shape[:-1], columns))
        for bias in self.bias(columns, x):
            y = self.node("Add", [y, bias], y.shape)
        return back(y)

    def average(self, x):
        if not x.shape or not prod(x.shape):
            return None
        real, back = self.real(x)
        axes = range(self.between(-len(x.shape), -1), 0)
        shape = (*x.shape[: axes[0]], *[1] * len(axes))
        return back(self.node(self.pick("ReduceMean", "ReduceSum"), [real, np.array(axes)], shape))

    def softmax(self, x):
        if not x.shape or not prod(x.shape):
            return None
        real, back = self.real(x)
        return back(self.node("Softmax", [real], x.shape, axis=self.pick(-1, -1, self.between(-len(x.shape), -1))))


def check_calibrated_seed(seed, folder=None):
    """Compares onnxruntime with the host and, given a folder, the host with sanitized C."""
    generator = CalibratedGenerator(seed)
    model = generator.model(LONG_KINDS, generator.between(1, 2)) if generator.long else generator.model(KINDS)
    plan = fitting_plan(model, generator.inputs, generator.flags())
    verdict = check(plan, generator.inputs, run_plan(plan, generator.inputs))
    assert verdict.passed and verdict.oracle == "onnxruntime", verdict
    if folder:
        check_in_c(plan, None, folder, 0)
    return plan
