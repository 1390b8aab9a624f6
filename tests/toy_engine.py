"""An accelerator for matrix products, declared from outside the package. It stores its weights as int16."""

from dataclasses import replace
from math import prod

from tilec.ir.dtypes import INT8, INT16, INT32
from tilec.ir.engine import Chain, Declined, TileRule
from tilec.ir.graph import Nest, input_value
from tilec.ir.view import Buffer
from tilec.kernels.engines import CFunction, ChipMethod, engine
from tilec.kernels.site import Invocation, Site

COLUMNS = 6  # No multiple that the cluster likes.
BODY = """\
for (int32_t m = 0; m < rows; m++)
    for (int32_t n = 0; n < columns; n++) {
        int32_t *total = (int32_t *)(y + m * y_step) + n;
        *total = 0;
        for (int32_t k = 0; k < depth; k++)
            *total += ((int8_t *)(x + m * x_step))[k] * ((int16_t *)(w + n * w_step))[k];
    }
(void)core;"""


class ToyProduct(Chain):
    engine, name = "toy", "product"

    def __init__(self, plain, rate):
        data, weights = plain.inputs
        wide = Buffer(INT16, weights.buffer.size, weights.buffer.name, weights.buffer.data.astype(INT16))
        term = plain.term.substitute({input_value(1, INT8): input_value(1, INT16).cast(INT8)})
        inputs = data, replace(weights, view=replace(weights.view, buffer=wide))
        super().__init__(plain, [ToyJob(replace(plain, inputs=inputs, term=term), rate)])

    def tile_multiples(self, loop):
        return (COLUMNS,) if loop == 1 else ()

    def peak_rate(self):
        return self.parts[0].peak_rate()


class ToyJob(ChipMethod):
    engine, name, is_awaited = "toy", "job", True
    await_code = await_earlier_code = "/* The toy is done by now. */"

    def __init__(self, plain, rate):
        super().__init__(plain)
        self._rate = rate

    def tile_rules(self, extents):
        yield TileRule(extents[1] % COLUMNS == 0, f"its tiles have no multiple of {COLUMNS} columns")

    def call_cycles(self, extents):
        return 100 + prod(extents) / self._rate

    def peak_rate(self):
        return self._rate

    def code(self, call):
        site = Site(call, INT32)
        pointers = {"x": site.origin(0), "w": site.origin(1), "y": site.origin(2)}
        numbers = dict(zip(("rows", "columns", "depth"), map(site.count, range(3))))
        numbers |= {"x_step": site.step(0, 0), "w_step": site.step(1, 1), "y_step": site.step(2, 0)}
        parameters = *(f"uint8_t *{name}" for name in pointers), *(f"int32_t {name}" for name in numbers)
        function = CFunction("toy", parameters, tuple(BODY.splitlines()))
        return Invocation(function, (*pointers.values(), *numbers.values()))


@engine("toy")
class Toy:
    name = "toy"

    def __init__(self, table, target):
        self._rate = table["macs_per_cycle"]

    def offers(self, layer):
        if not isinstance(layer, Nest) or [loop.name for loop in layer.loops] != ["m", "n", "k"]:
            return []
        if [x.dtype for x in layer.inputs] != [INT8, INT8] or layer.result.op != "total":
            return [Declined(self.name, ToyProduct.name, "it is no bare product of int8")]
        return [ToyProduct(layer, self._rate)]
