"""The cluster's cores as an engine. It takes any layer."""

from collections.abc import Iterator, Sequence

from tilec.ir.engine import Declined, Method
from tilec.ir.graph import Layer, Nest
from tilec.ir.target import Target
from tilec.kernels.cluster.fixed_point import FixedPoint, in_fixed_point
from tilec.kernels.cluster.map import Map
from tilec.kernels.cluster.method import NestMethod
from tilec.kernels.cluster.product import BlockedProduct
from tilec.kernels.cluster.product.form import COLUMN_GROUP, Product, product_form
from tilec.kernels.cluster.reduce import Reduce
from tilec.kernels.cluster.routine import PlainLoops
from tilec.kernels.cluster.table import Table, tabulated
from tilec.kernels.cluster.unpacking import Unpacking, narrow_weights
from tilec.kernels.cluster.window import SlidingWindow
from tilec.kernels.cluster.window.form import Window, has_window, window_form

CLUSTER_HEADERS = (*BlockedProduct.headers, BlockedProduct.headers[-1].with_name("tc_float_products.h"))


class ClusterEngine:
    name = "cluster"

    def __init__(self, target: Target) -> None:
        self._target = target

    def offers(self, layer: Layer) -> Sequence[Method | Declined]:
        if not isinstance(layer, Nest):
            return [PlainLoops(layer, self._target)]
        if layer.term is None:
            tables = [Table(layer, with_tables, self._target)] if (with_tables := tabulated(layer)) else []
            return [*tables, Map(layer, self._target)]
        plain = self._reductions(layer)
        if (narrow := narrow_weights(layer)) is None:
            layers = in_fixed_point(layer)
            return [FixedPoint(layer, layers, self._target), *plain] if layers else plain
        offers = self._reductions(narrow.unpacked)
        if not narrow.is_packed:  # Only the product kernel gains by wider weights.
            offers = [offer for offer in offers if offer.name == BlockedProduct.name]
        chains = [x if isinstance(x, Declined) else Unpacking(narrow, x, self._target) for x in offers]
        return [*chains, *(offer for offer in plain if not (chains and isinstance(offer, Declined)))]

    def _reductions(self, layer: Nest) -> list[NestMethod | Declined]:
        return [*self._tuned(layer), Reduce(layer, self._target)]

    def _tuned(self, layer: Nest) -> Iterator[NestMethod | Declined]:
        nest = layer.spelled_out
        assert nest.term is not None
        factors = {factor for factor in nest.term.args if factor.find("input")}
        is_product = nest.reducer == "add" and nest.term.op == "mul" and len(factors) == 2
        product = product_form(nest) if is_product else None
        window = window_form(nest) if has_window(nest) else None
        # Too few columns leave most of a product's block idle, so a window does better.
        narrow = isinstance(product, Product) and nest.loops[len(nest.outputs[0].accesses) - 1].extent < COLUMN_GROUP
        if isinstance(window, Window) and (narrow or not isinstance(product, Product)):
            yield SlidingWindow(layer, self._target, window)
        elif isinstance(product, Product):
            yield BlockedProduct(layer, self._target, product)
        elif isinstance(window, str):
            yield Declined(self.name, SlidingWindow.name, window)
        elif product:
            yield Declined(self.name, BlockedProduct.name, product)
