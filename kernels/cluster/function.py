"""A kernel as a C function."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tilec.ir.dtypes import FLOAT16, FLOAT32, HALVES, INT32, UINT32, DType, is_integer
from tilec.ir.expr import Expr, variable
from tilec.ir.statements import Assign, Block, For, rewrite_block, walk
from tilec.kernels.c_text import NOTHING, c_type, can_fail
from tilec.kernels.cluster.block_text import BlockPrinter
from tilec.kernels.cluster.instruction_counts import ROUNDINGS, clip_bits, is_add_shift, is_float_clamp, is_number
from tilec.kernels.cluster.names import Namer, parameter_name, result_name
from tilec.kernels.engines import CFunction
from tilec.kernels.legalise import legalise
from tilec.kernels.site import Kernel

_WIDE_LIMIT = 3.5
_RESERVED = ("core", "clipped")  # A macro of tc_xpulp.h declares the second, which would hide ours.


@dataclass
class Locals:
    """What a generator knows about its kernel beyond the statements."""

    pointers: list[Expr] = field(default_factory=list)  # Among the body's variables.
    arrays: dict[str, str] = field(default_factory=dict)  # Their declarations, by name.
    names: Mapping[Expr, str] = field(default_factory=dict)  # Of variables and parameters.
    operands: dict[str, str] = field(default_factory=dict)  # The roles of `in0`, `out0` and so on.
    is_one_loop: bool = False  # Then its constants may keep their registers throughout.


def _conversion(part: Expr) -> Expr | None:
    """The cores convert 16-bit floats in one instruction."""
    if part.op == "cast" and part.args[0].dtype in HALVES:
        return Expr("c", FLOAT32, part.args, f"tc_from_{half_suffix(part.args[0].dtype)}({{}})").cast(part.dtype)
    if part.op == "cast" and part.dtype in HALVES:
        return Expr("c", part.dtype, (part.args[0].cast(FLOAT32),), f"tc_to_{half_suffix(part.dtype)}({{}})")
    return None


def half_suffix(dtype: DType) -> str:
    """Names the helpers of tc_halves.h."""
    return "f16" if dtype == FLOAT16 else "bf16"


def _instruction(part: Expr) -> Expr | None:
    """The operations that tc_xpulp.h does in fewer instructions than a stock compiler."""
    if clip := clip_bits(part):
        name = "tc_clip_signed" if clip[0] else "tc_clip_unsigned"
        return Expr("c", INT32, part.args[0].args[:1], f"{name}({{}}, {clip[1]})")
    if is_float_clamp(part):
        return _clamp(part.args[0].args[0], part.args[0].args[1], part.args[1])
    if part.op in ("min", "max") and is_number(part.args[0]):
        return Expr("c", FLOAT32, part.args, f"tc_f{part.op}_of_number({{}}, {{}})")
    if part.op == "bitcast" and part.dtype == INT32 and part.args[0].op in ("fma", "sub"):
        return Expr("c", INT32, part.args, "tc_result_bits({})")
    if part.op == "bitcast" and part.dtype == FLOAT32 and part.args[0].op == "sub":
        return Expr("c", FLOAT32, part.args, "tc_result_float({})")
    if is_add_shift(part):
        return Expr("c", INT32, (*part.args[0].args, part.args[1]), "tc_add_shift({}, {}, {})")
    source = part.args[0] if part.op == "cast" else part
    if source.op in ROUNDINGS and source.dtype == FLOAT32 and is_integer(part.dtype) and part.dtype.itemsize <= 4:
        whole = Expr("c", INT32, source.args, f"tc_{source.op}_i32({{}})")
        return None if part.dtype == UINT32 else whole.cast(part.dtype)
    return None


def _clamp(x: Expr, low: Expr, high: Expr) -> Expr:
    """Wide limits, as those of exp, are seldom reached. Then they are not worth registers either."""
    if (inside := min(-low.value, high.value)) < _WIDE_LIMIT:
        return Expr("c", FLOAT32, (x, low, high), "tc_fclamp({}, {}, {})")
    clamped = f"tc_fclamp({{0}}, {_number(low.value)}, {_number(high.value)})"
    return Expr(
        "c", FLOAT32, (x, x), f"(tc_is_within({{1}}, {np.float32(inside).view(UINT32):#x}) ? {{0}} : {clamped})"
    )


def _number(value: float) -> str:
    return f"tc_number({np.float32(value).view(UINT32):#x} /* {value:.7g} */)"


def _leftover(part: Expr) -> Expr | None:
    if part.op in ("min", "max") and part.dtype == INT32:
        return Expr("c", INT32, part.args, "tc_least({}, {})" if part.op == "min" else "tc_greatest({}, {})")
    if part.op in ("min", "max") and part.dtype == FLOAT32:
        return Expr("c", FLOAT32, part.args, f"tc_f{part.op}({{}}, {{}})")
    if part.op in ROUNDINGS and part.dtype == FLOAT32:
        return Expr("c", FLOAT32, part.args, f"tc_{part.op}f({{}})")
    if part.is_constant and part.dtype == FLOAT32 and part.value != 0:
        return Expr("c", FLOAT32, value=_number(part.value))
    return None


def _for_cluster(expr: Expr) -> Expr:
    return legalise(expr.rewrite(_conversion)).rewrite(_instruction).rewrite(_leftover)


def _with_numbers_first(body: Block) -> Block:
    """A compiler would make a float again for each of its uses."""
    numbers: dict[Expr, Expr] = {}

    def named(part: Expr) -> Expr | None:
        if part.op == "c" and part.value.startswith("tc_number("):
            return numbers.setdefault(part, variable(f"constant{len(numbers)}", FLOAT32))
        return None

    rest = rewrite_block(body, lambda expr: expr.rewrite(named))
    return (*(Assign(name, number) for number, name in numbers.items()), *rest)


def _wanted_names(parameters: Sequence[Expr], body: Block, known: Locals) -> dict[Expr, str]:
    """For each parameter, variable and counter, all legalised. One that has no name is called after its first value."""
    given = {legalise(x): name for x, name in known.names.items()}
    wanted = {x: given.get(x) or parameter_name(x.value, known.operands) for x in parameters}
    for statement in walk(body):
        if isinstance(statement, For):
            wanted.setdefault(statement.counter, given.get(statement.counter, "index"))
        elif isinstance(statement, Assign) and _is_variable(statement.target):
            target, value = statement.target, statement.value
            wanted.setdefault(target, given.get(target) or result_name(value))
    return wanted


def _is_variable(target: Expr) -> bool:
    return target.op == "var" and target is not NOTHING


def _declaration(parameter: Expr, name: str, pointers: Collection[Expr]) -> str:
    return f"uint8_t *{name}" if parameter in pointers else f"{c_type(parameter.dtype)} {name}"


def c_function(kind: str, kernel: Kernel, known: Locals | None = None) -> CFunction:
    known = known or Locals()
    body, fails = rewrite_block(kernel.body, _for_cluster), can_fail(kernel.body)
    body = _with_numbers_first(body) if known.is_one_loop else body
    namer = Namer([*_RESERVED, *known.arrays])
    parameters = [legalise(x) for x in kernel.parameters]
    names = namer.distinct(_wanted_names(parameters, body, known))
    printer = BlockPrinter(names | {variable("cores"): "TC_CORES"}, namer)
    targets = (statement.target for statement in walk(body) if isinstance(statement, Assign))
    variables = dict.fromkeys(filter(_is_variable, targets))
    lines = [*known.arrays.values(), *printer.declarations(variables, known.pointers), *printer.lines(body)]
    if fails:
        lines.append("return 0;")
    declared = tuple(_declaration(x, names[x], kernel.pointers) for x in parameters)
    return CFunction(kind, declared, tuple(lines), fails)
