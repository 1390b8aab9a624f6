"""Prints a kernel as an LLVM function, for a Numba intrinsic to call.

Going through llvmlite instead of Python source keeps C's types (in Numba `int32 * int32` is int64) and skips type
inference, which is most of Numba's time.
"""

from typing import Any

from llvmlite import binding, ir

from tilec.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT32, UINT16, DType
from tilec.ir.expr import Expr
from tilec.ir.statements import Assign, Block, For, If, Require, While, rewrite_block
from tilec.kernels.host.forms import Form
from tilec.kernels.host.llvm_values import BYTE, INT, WORD, ValuePrinter, filled, lanes_of, llvm_type, widened
from tilec.kernels.host.vectors import ARGUMENTS, CORE, CORES
from tilec.kernels.legalise import legalise
from tilec.kernels.site import Kernel

_SIGNATURE = ir.FunctionType(WORD, [WORD] * 3)
_CACHE_LINE = 64


def print_kernel(module: Any, name: str, kernel: Kernel, form: Form) -> None:
    """A function of the arguments' address, the core's number and the number of cores.

    Arguments are 64-bit words, each with its value in its low bytes. It gives 1 for an index out of range, else 0.
    """
    _KernelPrinter(ir.Function(module, _SIGNATURE, name), form).print(kernel)


class _KernelPrinter:
    def __init__(self, function: Any, form: Form) -> None:
        self._function, self._form = function, form
        self._builder = ir.IRBuilder(function.append_basic_block())
        self._values = ValuePrinter(self._builder, form)
        self._slots: dict[Any, Any] = {}
        self._fixed: dict[Expr, Any] = {}
        self._failure = function.append_basic_block()
        ir.IRBuilder(self._failure).ret(WORD(1))

    def print(self, kernel: Kernel) -> None:
        self._fixed |= zip((ARGUMENTS, CORE, CORES), self._function.args)
        for number, name in enumerate(map(legalise, kernel.parameters)):
            word = self._read(self._address(self._fixed[ARGUMENTS], WORD(8 * number)), name.dtype)
            self._fixed[name] = self._builder.inttoptr(word, BYTE.as_pointer()) if name in kernel.pointers else word
        self._block(rewrite_block(kernel.body, lambda expr: legalise(expr.rewrite(self._native_conversion))))
        self._builder.ret(WORD(0))

    def _native_conversion(self, part: Expr) -> Expr | None:
        if part.op != "cast" or not self._form.is_x86:
            return None
        source, types = part.args[0], (part.args[0].dtype, part.dtype)
        if types == (FLOAT16, FLOAT32):
            return Expr("from_half", FLOAT32, (source.bitcast(UINT16),), lanes=part.lanes)
        if types == (FLOAT32, FLOAT16):
            return Expr("to_half", UINT16, (source,), lanes=part.lanes).bitcast(FLOAT16)
        if types == (FLOAT32, INT32) and source.op == "rint":
            return Expr("round_to_int", INT32, source.args, lanes=part.lanes)
        return None

    def _slot(self, key: Any, kind: Any) -> Any:
        if key not in self._slots:
            with self._builder.goto_entry_block():
                self._slots[key] = self._builder.alloca(kind)
        return self._slots[key]

    def _array(self, key: Any, size: int) -> Any:
        slot = self._slot(key, ir.ArrayType(BYTE, size))
        slot.align = _CACHE_LINE
        return self._builder.bitcast(slot, BYTE.as_pointer())

    def _address(self, base: Any, offset: Any) -> Any:
        pointer = self._builder.inttoptr(base, BYTE.as_pointer()) if base.type == WORD else base
        return self._builder.gep(pointer, [offset])

    def _load(self, address: Any, kind: Any) -> Any:
        return self._builder.load(self._builder.bitcast(address, kind.as_pointer()), align=1)

    def _store(self, value: Any, address: Any) -> None:
        self._builder.store(value, self._builder.bitcast(address, value.type.as_pointer()), align=1)

    def _read(self, address: Any, dtype: DType, lanes: int = 1) -> Any:
        value = self._load(address, widened(BYTE, lanes) if dtype == BOOL else llvm_type(dtype, lanes))
        return self._builder.icmp_unsigned("!=", value, filled(value.type, 0)) if dtype == BOOL else value

    def _as_stored(self, value: Any, dtype: DType) -> Any:
        return self._builder.zext(value, widened(BYTE, lanes_of(value))) if dtype == BOOL else value

    def _block(self, block: Block) -> None:
        builder = self._builder
        for statement in block:
            match statement:
                case Assign(target, value):
                    self._assign(target, self._values.broadcast(self._value(value), target.lanes))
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
                    builder.branch(test).set_metadata("llvm.loop", self._as_written())
                    builder.position_at_end(after)
                case If(condition, body, otherwise):
                    with builder.if_else(self._value(condition)) as (then, other):
                        with then:
                            self._block(body)
                        with other:
                            self._block(otherwise)
                case Require(condition):
                    with builder.if_then(builder.not_(self._value(condition)), likely=False):
                        builder.branch(self._failure)

    def _as_written(self) -> Any:
        """Asks LLVM not to unroll, vectorise or duplicate a loop. That would take most of the time to compile."""
        module = self._builder.module
        names = ("disable_nonforced", "unroll.disable")
        hints = [module.add_metadata([f"llvm.loop.{name}"]) for name in names]
        hints.append(module.add_metadata(["llvm.loop.isvectorized", INT(1)]))
        node = ir.MDValue(module, [], name=str(len(module.metadata)))
        node.operands = (node, *hints)
        return node

    def _assign(self, target: Expr, value: Any) -> None:
        if target.op == "var":
            self._builder.store(value, self._slot(target, value.type))
            return
        base, offset, *count = map(self._value, target.args)
        stored, address = self._as_stored(value, target.dtype), self._address(base, offset)
        if count:
            self._store_first(stored, address, count[0], target.dtype.itemsize)
        else:
            self._store(stored, address)

    def _store_first(self, vector: Any, address: Any, count: Any, itemsize: int) -> None:
        builder, lanes = self._builder, lanes_of(vector)
        is_whole = builder.icmp_signed(">=", count, WORD(lanes))
        if self._form.has_masks:
            bits = builder.select(is_whole, WORD(-1), builder.sub(builder.shl(WORD(1), count), WORD(1)))
            mask = builder.bitcast(builder.trunc(bits, ir.IntType(lanes)), llvm_type(BOOL, lanes))
            name = f"llvm.masked.store.v{lanes}{vector.type.element.intrinsic_name}.p0"
            self._values.call(name, [vector, address, INT(1), mask], ir.VoidType())
            return
        with builder.if_else(is_whole, likely=True) as (whole, part):
            with whole:
                self._store(vector, address)
            with part:
                self._store_pieces(vector, address, count, itemsize)

    def _store_pieces(self, vector: Any, address: Any, count: Any, itemsize: int) -> None:
        """One store for each bit of `count`. AVX2's masked stores are slow, and there are none for bytes."""
        builder, size = self._builder, lanes_of(vector) * itemsize
        spilled, used = self._array(("spill", size), size), builder.mul(count, WORD(itemsize))
        self._store(vector, spilled)
        while (size := size // 2) >= itemsize:
            with builder.if_then(builder.icmp_unsigned("!=", builder.and_(used, WORD(size)), WORD(0))):
                start = builder.and_(used, WORD(-2 * size))
                piece = self._load(self._address(spilled, start), widened(BYTE, size))
                self._store(piece, self._address(address, start))

    def _value(self, expr: Expr) -> Any:
        done: dict[Expr, Any] = {}
        for part in expr.walk():
            done[part] = self._operation(part, [done[arg] for arg in part.args])
        return done[expr]

    def _operation(self, part: Expr, args: list[Any]) -> Any:
        builder = self._builder
        match part.op:
            case "var" if part in self._fixed:
                return self._fixed[part]
            case "var":
                return builder.load(self._slot(part, llvm_type(part.dtype, part.lanes)))
            case "load":
                return self._read(self._address(*args[:2]), part.dtype, part.lanes)
            case "repeated":
                return self._repeated(part, self._address(*args), args)
            case "gather":
                return self._gather(part, *args)
            case "stack":
                return self._array(part, part.value[1])
            case "address":
                return builder.ptrtoint(args[0], WORD)
            case "call":
                words = self._array(part, 8 * len(args))
                for number, (arg, value) in enumerate(zip(part.args[1:], args[1:])):
                    self._store(self._as_stored(value, arg.dtype), self._address(words, WORD(8 * number)))
                function = builder.inttoptr(args[0], _SIGNATURE.as_pointer())
                return builder.call(function, [builder.ptrtoint(words, WORD), WORD(0), WORD(1)])
            case "call_at":
                return builder.call(builder.inttoptr(args[0], _SIGNATURE.as_pointer()), args[1:])
            case "leave":
                builder.ret(args[0])
                builder.position_at_end(builder.append_basic_block())
                return args[0]
            case "atomic" | "atomic_read":
                target = builder.bitcast(self._address(*args[:2]), WORD.as_pointer())
                if part.op == "atomic":
                    return builder.atomic_rmw(part.value, target, args[2], "acq_rel")
                return builder.load_atomic(target, "acquire", 8)
        return self._values.operation(part, args)

    def _repeated(self, part: Expr, address: Any, base_and_offset: list[Any]) -> Any:
        count, size, native = part.value, part.value * part.dtype.itemsize, self._form.lanes(part.dtype)
        if self._form.name == "avx2" and part.dtype == INT32 and size == 4:
            # LLVM would choose the integer instruction, which on AMD's cores takes a turn from the multipliers.
            binding.initialize_native_asmparser()
            signature = ir.FunctionType(llvm_type(INT32, native), [WORD, WORD])
            value = self._builder.asm(signature, "vbroadcastss ($1,$2), $0", "=x,r,r", base_and_offset, False)
            return self._values.shuffle(value, [lane % native for lane in range(part.lanes)])
        value = self._read(address, part.dtype, count)
        if count == 1:
            return self._values.broadcast(value, part.lanes)
        return self._values.shuffle(value, [lane % count for lane in range(part.lanes)])

    def _gather(self, part: Expr, base: Any, offsets: Any, wanted: Any) -> Any:
        builder, lanes = self._builder, part.lanes
        start, spare = (
            self._values.broadcast(x, lanes) for x in (base, builder.ptrtoint(self._array("spare", 8), WORD))
        )
        addresses = builder.add(start, builder.sext(self._values.broadcast(offsets, lanes), start.type))
        addresses = builder.select(wanted, addresses, spare)
        vector = llvm_type(part.dtype, lanes)(ir.Undefined)
        for lane in map(INT, range(lanes)):
            address = builder.inttoptr(builder.extract_element(addresses, lane), BYTE.as_pointer())
            vector = builder.insert_element(vector, self._read(address, part.dtype), lane)
        return vector
