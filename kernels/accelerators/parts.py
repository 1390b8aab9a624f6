"""Writes a mapped convolution down as a chain of layers. A padded 5x5 one with a float multiplier becomes

gather   windows[h, w, kh, kw, k] = x[h + kh - 2, w + kw - 2, k]                    on the cores
job      sums[h, w, c] = bias[c] + sum of windows[h, w, ...] * weights[c, ...]      on the accelerator
map      y[h, w, c] = requantize(sums[h, w, c], multiplier[c])                      on the cores
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from tilec.ir.dtypes import INT32, UINT8, Array, DType
from tilec.ir.expr import Expr
from tilec.ir.graph import Access, Loop, Nest, Operand, input_value, total
from tilec.ir.view import Buffer, View
from tilec.kernels.accelerators.convolution import Axis, Convolution
from tilec.kernels.accelerators.ending import Ending
from tilec.kernels.accelerators.mappings import Mapping
from tilec.kernels.endings import with_used_inputs

SIGN_FLIP = 128


def _result(nest: Nest, role: str, loops: Sequence[Loop], dtype: DType) -> Operand:
    shape = [loop.extent for loop in loops]
    buffer = Buffer(dtype, prod(shape), f"{nest.source.output_name} {role}")
    return Operand(View.dense(buffer, shape), tuple(map(Access.along, range(len(shape)))))


def _copy(nest: Nest, role: str, loops: Sequence[Loop], source: Operand, dtype: DType) -> Nest:
    value = input_value(0, source.dtype)
    result = value if dtype == source.dtype else (value.cast(INT32) + SIGN_FLIP).cast(dtype)
    return Nest(nest.source, tuple(loops), (source,), (_result(nest, role, loops, dtype),), result)


def flipped(nest: Nest, conv: Convolution) -> tuple[Nest, Convolution]:
    """A layer that makes the data unsigned, and the convolution of its result."""
    data = conv.data
    loops = [Loop(f"d{axis}", extent) for axis, extent in enumerate(data.view.shape)]
    copy = _copy(nest, "unsigned", loops, Operand(data.view, tuple(map(Access.along, range(len(loops))))), UINT8)
    fill = None if data.fill is None else int(data.fill) + SIGN_FLIP
    return copy, replace(conv, data=Operand(copy.outputs[0].view, data.accesses, fill))


def gathered(nest: Nest, conv: Convolution, dtype: DType) -> tuple[Nest, Convolution]:
    """A layer that puts each window's bytes side by side, and the 1x1 convolution of its result."""
    in_data = [loop for access in conv.data.accesses for loop, _ in access.terms]
    kept = [*range(conv.channel), *(loop for loop in in_data if conv.loops[loop].reduces)]
    accesses = (replace(x, terms=tuple((kept.index(n), factor) for n, factor in x.terms)) for x in conv.data.accesses)
    loops = [replace(conv.loops[loop], reduces=False) for loop in kept]
    gather = _copy(nest, "windows", loops, replace(conv.data, accesses=tuple(accesses)), dtype)
    data = Operand(gather.outputs[0].view, tuple(map(Access.along, kept)))
    rows, columns = (
        Axis() if axis.loop is None else Axis(axis.loop, axis.count, 0, axis.loop, axis.count)
        for axis in (conv.rows, conv.columns)
    )
    return gather, replace(
        conv, data=data, rows=rows, columns=columns, kernel=conv.kernel.reshape(conv.outputs, 1, 1, -1)
    )


def stored(name: str, rows: Array, loop: int, group: int = 1) -> Operand:
    """A constant with a row of bytes for each `group` iterations of `loop`."""
    buffer = Buffer(UINT8, rows.size, name, rows.reshape(-1))
    return Operand(View.dense(buffer, rows.shape), (Access(((loop, 1),), 0, 0, group), Access.whole(rows.shape[1])))


def job_layer(nest: Nest, conv: Convolution, mapping: Mapping, ending: Ending, constants: Sequence[Operand]) -> Nest:
    """Only the hardware can read its constants, so its arithmetic is one opaque step."""
    strides = {axis.loop: axis.stride for axis in mapping.oversampled}
    loops = tuple(replace(x, extent=(x.extent - 1) * strides.get(n, 1) + 1) for n, x in enumerate(conv.loops))
    accesses = (
        replace(access, terms=tuple((loop, 1 if loop in strides else factor) for loop, factor in access.terms))
        for access in conv.data.accesses
    )
    inputs = replace(conv.data, accesses=tuple(accesses)), *constants
    data, weights, parameters = (input_value(number, operand.dtype) for number, operand in enumerate(inputs))
    (output,) = nest.outputs
    is_dense = output.view.strides[-1] == 1 and (
        mapping.fold == 1 or output.view.strides[mapping.columns.axis.loop or 0] == conv.outputs
    )
    if not (ending.is_complete and is_dense and not strides):
        output = _result(nest, "sums", loops[: conv.channel + 1], ending.dtype)
    term, result = Expr("packed", INT32, (data, weights)), Expr("packed", ending.dtype, (total(INT32), parameters))
    return Nest(nest.source, loops, inputs, (output,), result, term)


def finishing_layer(nest: Nest, job: Nest, mapping: Mapping, ending: Ending) -> Nest:
    """What is left of the layer once the job has written its results."""
    strides, view = {axis.loop: axis.stride for axis in mapping.oversampled}, job.outputs[0].view
    accesses = tuple(Access(((loop, strides.get(loop, 1)),), 0, 0) for loop in range(len(view.shape)))
    inputs = *nest.inputs, Operand(view, accesses)
    rest = Nest(nest.source, nest.loops[: len(accesses)], inputs, nest.outputs, ending.rest)
    return with_used_inputs(rest, first=[len(nest.inputs)])
