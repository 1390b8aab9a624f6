"""What both back ends share: a routine as plain loops, and a Nest's expressions at one iteration."""

from collections.abc import Sequence

from tilec.ir.arithmetic import minimum
from tilec.ir.dtypes import BOOL, INT32, INT64
from tilec.ir.expr import Expr, const
from tilec.ir.graph import Routine, stays_inside
from tilec.ir.statements import Assign, Block, Code, For, If, Require, Statement, While
from tilec.kernels.site import Site, load


def routine_body(site: Site, split: int) -> Block:
    """The cores share the parallel loop `split`; with -1, one does it all."""
    code, layer = Code(), site.layer
    assert isinstance(layer, Routine)
    counts = [site.parameter(f"count{loop}", site.count(loop)) for loop in range(len(layer.loops))]
    first, own = const(0, site.word), list(counts)
    if split >= 0:
        first, own[split] = core_share(code, site, counts[split])
    has_work = site.core < 1 if split < 0 else own[split] > 0
    with code.when(has_work), code.loops(own) as local:
        index = [place + first if loop == split else place for loop, place in enumerate(local)]
        code.add(*_RoutineBinder(site, index).block(layer.body))
    return code.block


def core_share(code: Code, site: Site, count: Expr) -> tuple[Expr, Expr]:
    """Where this core's part of `count` items starts, and its length, which may be negative."""
    share = code.variable((count + site.cores - 1) / site.cores)
    first = code.variable(share * site.core)
    return first, code.variable(minimum(count - first, share))


def bind(code: Code, site: Site, expr: Expr, index: Sequence[Expr]) -> Expr:
    """A Nest's `expr` at `index`, with its inputs as loads. Checks and padded loads are added to `code`."""
    loaded: dict[Expr, Expr] = {}

    def rule(part: Expr) -> Expr | None:
        if part.op == "index":
            return absolute_index(site, index, part.value)
        if part.op == "input" and part not in loaded:
            loaded[part] = element(part.value)
        return loaded.get(part)

    def element(number: int) -> Expr:
        operand, name = site.operands[number], site.operand_name(number)
        offset, padded = site.offset(number, index), site.padded_axes(number)
        inside = const(True, BOOL)
        for axis, access in enumerate(operand.accesses):
            if access.position is not None:
                position = code.let(access.position.rewrite(rule))
                stride = site.stride(number, axis)
                if not stride.equals(operand.dtype.itemsize):
                    stride = site.parameter(f"{name}_stride{axis}", stride)
                offset = offset + position.cast(site.word) * stride.cast(site.word)
                if stays_inside(operand):
                    continue
            elif axis in padded:
                first = site.parameter(f"{name}_first{axis}", site.first_position(number, axis))
                position = sum((index[loop] * factor for loop, factor in access.terms), first)
            else:
                continue
            extent = site.parameter(f"{name}_extent{axis}", operand.view.shape[axis])
            inside = inside & _within(position, extent)
        value = load(site.base(number), offset, operand.dtype)
        if operand.fill is None or inside.is_constant:
            code.require(inside)
            return value
        held = code.variable(fill_value(site, number))
        with code.when(inside):
            code.set(held, value)
        return held

    return expr.rewrite(rule)


def fill_value(site: Site, number: int) -> Expr:
    operand = site.operands[number]
    return site.parameter(f"{site.operand_name(number)}_fill", const(operand.fill, operand.dtype), operand.dtype)


def absolute_index(site: Site, index: Sequence[Expr], loop: int) -> Expr:
    return (index[loop] + site.parameter(f"start{loop}", site.start(loop))).cast(INT32)


def _within(position: Expr, extent: Expr) -> Expr:
    wide = position.cast(extent.dtype if position.dtype.itemsize < 4 or position.dtype == INT32 else INT64)
    return (wide >= 0) & (wide < extent.cast(wide.dtype))


class _RoutineBinder:
    """Turns a routine's elements into checked loads."""

    def __init__(self, site: Site, index: Sequence[Expr]) -> None:
        self._site, self._index = site, index

    def block(self, block: Block) -> Block:
        return tuple(bound for statement in block for bound in self._statement(statement))

    def _statement(self, statement: Statement) -> list[Statement]:
        checks: list[Statement] = []

        def bound(expr: Expr) -> Expr:
            return expr.rewrite(lambda part: self._part(part, checks))

        result: Statement
        match statement:
            case Assign(target, value):
                result = Assign(bound(target), bound(value))
            case For(counter, start, stop, step, body):
                result = For(counter, bound(start), bound(stop), bound(step), self.block(body))
            case While(condition, body):
                result = While(bound(condition), (*self.block(body), *checks))
            case If(condition, body, otherwise):
                result = If(bound(condition), self.block(body), self.block(otherwise))
            case Require(condition):
                result = Require(bound(condition))
        return [*dict.fromkeys(checks), result]

    def _part(self, part: Expr, checks: list[Statement]) -> Expr | None:
        site = self._site
        if part.op == "index":
            return absolute_index(site, self._index, part.value)
        if part.op != "element":
            return None
        number, name = part.value, site.operand_name(part.value)
        operand, offset = site.operands[number], site.offset(number, self._index)
        for axis, (access, position) in enumerate(zip(operand.accesses, part.args)):
            extent = operand.view.shape[axis]
            if not access.terms:
                if not (position.is_constant and 0 <= position.value < extent):
                    checks.append(Require(_within(position, const(extent, site.word))))
                stride = site.parameter(f"{name}_stride{axis}", site.stride(number, axis))
                offset = offset + position.cast(site.word) * stride
        return load(site.base(number), offset, part.dtype)
