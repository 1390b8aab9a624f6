"""Prints a kernel as the body of a Numba intrinsic.

Going through llvmlite instead of Python source keeps C's types (in Numba `int32 * int32` is int64) and skips type
inference, which is most of Numba's time.
"""

from typing import Any

from llvmlite import ir

from tilec.ir.dtypes import BOOL, FLOAT32, INT64, UINT64, DType, is_float
from tilec.ir.expr import Expr, const, variable
from tilec.ir.scalar_ops import LIBM
from tilec.ir.statements import Assign, Block, For, If, Require, While, rewrite_block
from tilec.kernels.legalise import legalise
from tilec.kernels.site import Kernel

_BYTE, _WORD = ir.IntType(8), ir.IntType(64)
_INTRINSICS = {"sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "rint": "rint", "trunc": "trunc", "fma": "fma"}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_FLOAT_OPS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "rem": "frem", "neg": "fneg"}
_INTEGER_OPS = {"add": "add", "sub": "sub", "mul": "mul", "and": "and_", "or": "or_", "xor": "xor", "neg": "neg"}


def llvm_type(dtype: DType) -> Any:
    if is_float(dtype):
        return ir.FloatType() if dtype == FLOAT32 else ir.DoubleType()
    return ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)


class _Freeze(ir.Instruction):  # type: ignore[misc]
    """Makes the result of an out-of-range conversion some value, so that checks on it are not optimised away."""

    def descr(self, buffer: list[str]) -> None:
        buffer.append(f"freeze {self.type} {self.operands[0].get_reference()}\n")


class KernelPrinter:
    """Arguments are 64-bit words, each holding its value in its low bytes."""

    def __init__(self, builder: Any) -> None:
        self._builder = builder
        self._variables: dict[Expr, Any] = {}
        self._pointers: dict[Expr, Any] = {}

    def print(self, kernel: Kernel, arguments: Any, core: Any, cores: Any) -> Any:
        """Gives the status: 1 for an index out of range, else 0."""
        builder = self._builder
        words = builder.inttoptr(arguments, _WORD.as_pointer())
        for number, name in enumerate(map(legalise, kernel.parameters)):
            word = builder.gep(words, [_WORD(number)])
            if name in kernel.pointers:
                self._pointers[name] = builder.inttoptr(builder.load(word), _BYTE.as_pointer())
            else:
                builder.store(self._read(word, name.dtype), self._slot(name))
        builder.store(core, self._slot(variable("core", INT64)))
        builder.store(cores, self._slot(variable("cores", INT64)))
        self._status, self._exit = self._slot(variable(("status",), INT64)), builder.append_basic_block()
        builder.store(_WORD(0), self._status)
        self._block(rewrite_block(kernel.body, legalise))
        builder.branch(self._exit)
        builder.position_at_end(self._exit)
        return builder.load(self._status)

    def _slot(self, name: Expr) -> Any:
        if name not in self._variables:
            with self._builder.goto_entry_block():
                self._variables[name] = self._builder.alloca(llvm_type(name.dtype))
        return self._variables[name]

    def _read(self, address: Any, dtype: DType) -> Any:
        kind = _BYTE if dtype == BOOL else llvm_type(dtype)
        value = self._builder.load(self._builder.bitcast(address, kind.as_pointer()), align=1)
        return self._builder.icmp_unsigned("!=", value, _BYTE(0)) if dtype == BOOL else value

    def _block(self, block: Block) -> None:
        builder = self._builder
        for statement in block:
            match statement:
                case Assign(target, value) if target.op == "var":
                    builder.store(self._value(value), self._slot(target))
                case Assign(target, value):
                    stored = builder.zext(self._value(value), _BYTE) if value.dtype == BOOL else self._value(value)
                    address = builder.gep(self._pointers[target.args[0]], [self._value(target.args[1])])
                    builder.store(stored, builder.bitcast(address, stored.type.as_pointer()), align=1)
                case For(counter, start, stop, step, body):
                    advance = Assign(counter, counter + step)
                    self._block((Assign(counter, start), While(counter < stop, (*body, advance))))
                case While(condition, body):
                    test, inside, after = (builder.append_basic_block() for _ in range(3))
                    builder.branch(test)
                    builder.position_at_end(test)
                    builder.cbranch(self._value(condition), inside, after)
                    builder.position_at_end(inside)
                    self._block(body)
                    builder.branch(test)
                    builder.position_at_end(after)
                case If(condition, body, otherwise):
                    with builder.if_else(self._value(condition)) as (then, other):
                        with then:
                            self._block(body)
                        with other:
                            self._block(otherwise)
                case Require(condition):
                    with builder.if_then(builder.not_(self._value(condition)), likely=False):
                        builder.store(_WORD(1), self._status)
                        builder.branch(self._exit)

    def _value(self, expr: Expr) -> Any:
        done: dict[Expr, Any] = {}
        for part in expr.walk():
            done[part] = self._operation(part, [done[arg] for arg in part.args])
        return done[expr]

    def _operation(self, part: Expr, args: list[Any]) -> Any:
        builder, op, dtype, kind = self._builder, part.op, part.dtype, llvm_type(part.dtype)
        if op == "const":
            return kind(part.value if is_float(dtype) else int(part.value))
        if op == "var":
            return self._pointers[part] if part in self._pointers else builder.load(self._slot(part))
        if op == "load":
            return self._read(builder.gep(args[0], [args[1]]), dtype)
        if op == "cast":
            return self._cast(args[0], part.args[0].dtype, dtype)
        if op == "bitcast":
            return (
                builder.bitcast(args[0], kind) if args[0].type.intrinsic_name != "i1" else builder.zext(args[0], kind)
            )
        if op == "where":
            return builder.select(*args)
        if op in _COMPARISONS:
            return self._compare(_COMPARISONS[op], part.args[0].dtype, *args)
        if op in ("min", "max"):
            return builder.select(self._compare("<", dtype, *(args if op == "max" else args[::-1])), args[1], args[0])
        return self._float_operation(op, dtype, args) if is_float(dtype) else self._integer_operation(op, dtype, args)

    def _compare(self, sign: str, dtype: DType, a: Any, b: Any) -> Any:
        builder = self._builder
        if is_float(dtype):
            return (builder.fcmp_unordered if sign == "!=" else builder.fcmp_ordered)(sign, a, b)
        return (builder.icmp_signed if dtype.kind == "i" else builder.icmp_unsigned)(sign, a, b)

    def _call(self, name: str, args: list[Any]) -> Any:
        module, signature = self._builder.module, ir.FunctionType(args[0].type, [arg.type for arg in args])
        return self._builder.call(module.globals.get(name) or ir.Function(module, signature, name), args)

    def _float_operation(self, op: str, dtype: DType, args: list[Any]) -> Any:
        if op in LIBM:
            return self._call(f"{op}{'f' if dtype == FLOAT32 else ''}", args)
        if op in _FLOAT_OPS:
            return getattr(self._builder, _FLOAT_OPS[op])(*args)
        return self._call(f"llvm.{'fabs' if op == 'abs' else _INTRINSICS[op]}.f{8 * dtype.itemsize}", args)

    def _integer_operation(self, op: str, dtype: DType, args: list[Any]) -> Any:
        builder, kind, signed = self._builder, llvm_type(dtype), dtype.kind == "i"
        if op in _INTEGER_OPS:
            return getattr(builder, _INTEGER_OPS[op])(*args)
        if op == "not":
            return builder.not_(args[0])
        if op == "abs":
            return builder.select(self._compare("<", dtype, args[0], kind(0)), builder.neg(args[0]), args[0])
        if op in ("shl", "shr"):
            shift = builder.shl if op == "shl" else builder.ashr if signed else builder.lshr
            return shift(args[0], builder.and_(args[1], kind(kind.width - 1)))
        # Dividing by 0, or the lowest value by -1, would trap.
        by_zero = self._compare("==", dtype, args[1], kind(0))
        by_minus_one = self._compare("==", dtype, args[1], kind(-1)) if signed else ir.IntType(1)(0)
        divisor = builder.select(builder.or_(by_zero, by_minus_one), kind(1), args[1])
        value = getattr(builder, f"{'s' if signed else 'u'}{op}")(args[0], divisor)
        return builder.select(by_zero, kind(0), builder.select(by_minus_one, builder.neg(value), value))

    def _cast(self, value: Any, source: DType, target: DType) -> Any:
        builder, kind = self._builder, llvm_type(target)
        if target == BOOL:
            return self._compare("!=", source, value, self._value(const(0, source)))
        if is_float(source) and is_float(target):
            return (builder.fpext if target.itemsize > source.itemsize else builder.fptrunc)(value, kind)
        if is_float(target):
            return (builder.sitofp if source.kind == "i" else builder.uitofp)(value, kind)
        if is_float(source):
            wide = ir.IntType(32) if target.itemsize < 4 or target.str[1:] == "i4" else _WORD
            value = (builder.fptoui if target == UINT64 else builder.fptosi)(value, wide)
            value = _Freeze(builder.block, wide, "freeze", [value])
            builder._insert(value)
        if value.type.width > kind.width:
            return builder.trunc(value, kind)
        return (builder.sext if source.kind == "i" else builder.zext)(value, kind)
