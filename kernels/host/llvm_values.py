"""Prints the operations of kernel expressions as LLVM instructions, on scalars and on vectors."""

from collections.abc import Iterable
from typing import Any

from llvmlite import ir

from tilec.ir.dtypes import BOOL, FLOAT32, INT32, UINT64, DType, is_float
from tilec.ir.expr import Expr
from tilec.ir.scalar_ops import LIBM
from tilec.kernels.host.forms import Form

BYTE, SHORT, INT, WORD = map(ir.IntType, (8, 16, 32, 64))
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_FLOAT_OPS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "rem": "frem", "neg": "fneg"}
_INTEGER_OPS = {"add": "add", "sub": "sub", "mul": "mul", "and": "and_", "or": "or_", "xor": "xor"}
_PMADDWD = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}
_VNNI = {"pair_products": "vpdpwssd", "quad_products": "vpdpbusd"}
_CURRENT_ROUNDING = 4


def lanes_of(value: Any) -> int:
    return int(getattr(value.type, "count", 1))


def widened(kind: Any, lanes: int) -> Any:
    return ir.VectorType(kind, lanes) if lanes > 1 else kind


def llvm_type(dtype: DType, lanes: int = 1) -> Any:
    if is_float(dtype):
        return widened(ir.FloatType() if dtype == FLOAT32 else ir.DoubleType(), lanes)
    return widened(ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize), lanes)


def filled(kind: Any, number: float) -> Any:
    return kind([number] * kind.count) if isinstance(kind, ir.VectorType) else kind(number)


class _Freeze(ir.Instruction):  # type: ignore[misc]
    """Makes the result of an out-of-range conversion some value, so that checks on it are not optimised away."""

    def descr(self, buffer: list[str]) -> None:
        buffer.append(f"freeze {self.type} {self.operands[0].get_reference()}\n")


class _Shuffle(ir.Instruction):  # type: ignore[misc]
    """llvmlite's own makes an object of each pick, which is slow to print."""

    def __init__(self, block: Any, vectors: list[Any], picks: list[int]) -> None:
        super().__init__(block, ir.VectorType(vectors[0].type.element, len(picks)), "shufflevector", vectors)
        self._mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"

    def descr(self, buffer: list[str]) -> None:
        vectors = ", ".join(f"{vector.type} {vector.get_reference()}" for vector in self.operands)
        buffer.append(f"shufflevector {vectors}, {self._mask}\n")


class ValuePrinter:
    def __init__(self, builder: Any, form: Form) -> None:
        self._builder, self._form = builder, form

    def operation(self, part: Expr, args: list[Any]) -> Any:
        """Any part that does not touch memory."""
        builder, op, dtype, kind = self._builder, part.op, part.dtype, llvm_type(part.dtype, part.lanes)
        match op:
            case "const":
                return kind(part.value if is_float(dtype) else int(part.value))
            case "lane_numbers":
                return kind(list(range(part.lanes)))
            case "shuffle":
                return self.shuffle(args[0], part.value)
            case "interleave":
                return self._interleave(args)
            case "all":
                bits = ir.IntType(part.args[0].lanes)
                return builder.icmp_unsigned("==", builder.bitcast(args[0], bits), bits(-1))
            case "bitcast" | "reinterpret":
                return (builder.zext if part.args[0].dtype == BOOL else builder.bitcast)(args[0], kind)
            case "cast":
                return self._cast(args[0], part.args[0].dtype, dtype)
            case "from_half":
                return builder.fpext(builder.bitcast(args[0], widened(ir.HalfType(), part.lanes)), kind)
            case "to_half":
                return builder.bitcast(builder.fptrunc(args[0], widened(ir.HalfType(), part.lanes)), kind)
            case "round_to_int":
                return self._round_to_int(args[0])
        args = [self.broadcast(arg, part.lanes) for arg in args]
        if op in _VNNI:
            return self._products(op, *args)
        if op == "where":
            return builder.select(*args)
        if op in _COMPARISONS:
            return self._compare(_COMPARISONS[op], part.args[0].dtype, *args)
        if op in ("min", "max"):
            return builder.select(self._compare("<", dtype, *(args if op == "max" else args[::-1])), args[1], args[0])
        return self._float_operation(op, dtype, args) if is_float(dtype) else self._integer_operation(op, dtype, args)

    def broadcast(self, value: Any, lanes: int) -> Any:
        if lanes_of(value) == lanes:
            return value
        kind = ir.VectorType(value.type, lanes)
        if isinstance(value, ir.Constant):
            return kind([value] * lanes)
        return self.shuffle(self._builder.insert_element(kind(ir.Undefined), value, INT(0)), [0] * lanes)

    def shuffle(self, vector: Any, picks: Iterable[int], second: Any = None) -> Any:
        picks = list(picks)
        if len(picks) == 1:
            return self._builder.extract_element(vector, INT(picks[0]))
        other = vector.type(ir.Undefined) if second is None else second
        self._builder._insert(shuffled := _Shuffle(self._builder.block, [vector, other], picks))
        return shuffled

    def _interleave(self, vectors: list[Any]) -> Any:
        lanes, count = lanes_of(vectors[0]), len(vectors)
        low, high = (self.shuffle(vectors[n % count], range(2 * lanes), vectors[(n + 1) % count]) for n in (0, 2))
        return self.shuffle(low, (n * lanes + lane for lane in range(lanes) for n in range(count)), high)

    def call(self, name: str, args: list[Any], result: Any = None) -> Any:
        module = self._builder.module
        signature = ir.FunctionType(result or args[0].type, [arg.type for arg in args])
        return self._builder.call(module.globals.get(name) or ir.Function(module, signature, name), args)

    def _compare(self, sign: str, dtype: DType, a: Any, b: Any) -> Any:
        builder = self._builder
        if is_float(dtype):
            return (builder.fcmp_unordered if sign == "!=" else builder.fcmp_ordered)(sign, a, b)
        return (builder.icmp_signed if dtype.kind == "i" else builder.icmp_unsigned)(sign, a, b)

    def _float_operation(self, op: str, dtype: DType, args: list[Any]) -> Any:
        if op in LIBM:
            return self.call(f"{op}{'f' if dtype == FLOAT32 else ''}", args)
        if op in _FLOAT_OPS:
            return getattr(self._builder, _FLOAT_OPS[op])(*args)
        vector = f"v{lanes}" if (lanes := lanes_of(args[0])) > 1 else ""
        return self.call(f"llvm.{'fabs' if op == 'abs' else op}.{vector}f{8 * dtype.itemsize}", args)

    def _integer_operation(self, op: str, dtype: DType, args: list[Any]) -> Any:
        builder, kind, signed = self._builder, args[0].type, dtype.kind == "i"
        zero, minus_one = filled(kind, 0), filled(kind, -1)
        if op in _INTEGER_OPS:
            return getattr(builder, _INTEGER_OPS[op])(*args)
        if op == "neg":
            return builder.sub(zero, args[0])
        if op == "not":
            return builder.xor(args[0], minus_one)
        if op == "abs":
            return builder.select(self._compare("<", dtype, args[0], zero), builder.sub(zero, args[0]), args[0])
        if op in ("shl", "shr"):
            shift = builder.shl if op == "shl" else builder.ashr if signed else builder.lshr
            return shift(args[0], builder.and_(args[1], filled(kind, 8 * dtype.itemsize - 1)))
        # Dividing by 0, or the lowest value by -1, would trap.
        by_zero = self._compare("==", dtype, args[1], zero)
        by_minus_one = self._compare("==", dtype, args[1], minus_one) if signed else filled(by_zero.type, 0)
        divisor = builder.select(builder.or_(by_zero, by_minus_one), filled(kind, 1), args[1])
        value = getattr(builder, f"{'s' if signed else 'u'}{op}")(args[0], divisor)
        return builder.select(by_zero, zero, builder.select(by_minus_one, builder.sub(zero, value), value))

    def _cast(self, value: Any, source: DType, target: DType) -> Any:
        builder, kind = self._builder, llvm_type(target, lanes_of(value))
        if target == BOOL:
            return self._compare("!=", source, value, filled(value.type, 0))
        if is_float(source) and is_float(target):
            return (builder.fpext if target.itemsize > source.itemsize else builder.fptrunc)(value, kind)
        if is_float(target):
            return (builder.sitofp if source.kind == "i" else builder.uitofp)(value, kind)
        bits = llvm_type(source).width if not is_float(source) else 32 if target.itemsize < 4 or target == INT32 else 64
        if is_float(source):
            wide = widened(ir.IntType(bits), lanes_of(value))
            value = (builder.fptoui if target == UINT64 else builder.fptosi)(value, wide)
            value = _Freeze(builder.block, wide, "freeze", [value])
            builder._insert(value)
        if bits > 8 * target.itemsize:
            return builder.trunc(value, kind)
        return (builder.sext if source.kind == "i" else builder.zext)(value, kind)

    def _round_to_int(self, value: Any) -> Any:
        """float32 to the nearest int32, ties to even."""
        kind = llvm_type(INT32, lanes_of(value))
        if self._form.is_x86 and lanes_of(value) == 8:
            return self.call("llvm.x86.avx.cvt.ps2dq.256", [value], kind)
        if self._form.has_masks and lanes_of(value) == 16:
            args = [value, filled(kind, 0), SHORT(-1), INT(_CURRENT_ROUNDING)]
            return self.call("llvm.x86.avx512.mask.cvtps2dq.512", args, kind)
        return self._cast(self._float_operation("rint", FLOAT32, [value]), FLOAT32, INT32)

    def _products(self, op: str, total: Any, a: Any, b: Any) -> Any:
        builder, form, lanes = self._builder, self._form, lanes_of(total)
        if lanes > form.lanes(INT32):
            halves = range(lanes // 2), range(lanes // 2, lanes)
            low, high = (self._products(op, *(self.shuffle(x, half) for x in (total, a, b))) for half in halves)
            return self.shuffle(low, range(lanes), high)
        if form.has_vnni:
            return self.call(f"llvm.x86.avx512.{_VNNI[op]}.{32 * lanes}", [total, a, b])
        a, b = (builder.bitcast(x, ir.VectorType(SHORT, 2 * lanes)) for x in (a, b))
        if form.is_x86:
            name = f"llvm.x86.{_PMADDWD[lanes]}"
            return builder.add(total, self.call(name, [a, b], total.type))
        products = builder.mul(*(builder.sext(x, ir.VectorType(INT, 2 * lanes)) for x in (a, b)))
        return builder.add(total, builder.add(*(self.shuffle(products, range(odd, 2 * lanes, 2)) for odd in (0, 1))))
