"""SVDF and the sequence LSTM. Their states are variables, which outlive a run."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np

from tilec.frontend.primitives import concatenate, reduce
from tilec.frontend.reach import Reach
from tilec.frontend.regions import Iteration, repeat
from tilec.frontend.registry import apply_standard
from tilec.frontend.tensor import Tensor, elementwise
from tilec.ir.arithmetic import clamp, tanh
from tilec.ir.dtypes import FLOAT32, INT8, INT16, INT32, Array, DType, value_range
from tilec.ir.errors import ModelError
from tilec.ir.expr import Expr
from tilec.ir.requantization import rounding_shift
from tilec.ops.activation import sigmoid
from tilec.readers.tflite.file import Declared
from tilec.readers.tflite.ops.fixed_point import SHORT
from tilec.readers.tflite.ops.levels import (
    Activation,
    activated,
    is_quantized,
    real,
    rounded_twice,
    scaled,
    split_multiplier,
)
from tilec.readers.tflite.ops.products import dense_sums
from tilec.readers.tflite.registry import FLOAT, Node, builtin

_GATE_BITS = 3  # The integer bits of a gate before its activation.
_UNCLAMPED = (-(2**30), 2**30)
# Where an LSTM has its inputs. The gates' order is input, forget, cell, output; the cell gate has no peephole.
_WEIGHTS, _RECURRENT, _PEEPHOLES, _BIASES = range(1, 5), range(5, 9), (9, 10, None, 11), range(12, 16)
_PROJECTION, _PROJECTION_BIAS, _HIDDEN, _CELL = 16, 17, 18, 19


def _keep(node: Node, position: int, value: Tensor) -> None:
    state = node.input(position)
    if not state.is_variable:
        raise ModelError(f"its state {state.name!r} is not a variable; convert the model again")
    node.runner.variables[state.name] = value.reshape(state.shape)


def _dense(x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    return cast(Tensor, apply_standard("Gemm", 13, [x, w, bias], {"transB": True}))


def _rescaled(sums: tuple[Tensor, Reach], multiplier: Any, dtype: DType, zero: int = 0) -> Tensor:
    limits = _UNCLAMPED if dtype == INT32 else value_range(dtype)
    y = rounded_twice(*sums, split_multiplier(multiplier), dtype, limits, zero)
    return elementwise(Expr.spelled_out, y)  # So `--requantize shift` leaves it alone: a state would add up its errors.


@builtin("SVDF", (*FLOAT, "int8"), ranks=(2, 2, 2), layer="SVDF")
def svdf(
    x: Tensor,
    feature_weights: Tensor,
    time_weights: Tensor,
    bias: Tensor | None = None,
    state: Tensor | None = None,
    *,
    node: Node,
    rank: int,
    fused_activation_function: Activation,
    asymmetric_quantize_inputs: bool,
) -> Tensor:
    (filters, memory), batch = time_weights.shape, x.shape[0]
    if state is None or rank < 1 or filters % rank or feature_weights.shape[0] != filters:
        raise ModelError(f"its {filters} filters, rank of {rank} and state do not agree; convert the model again")
    source, features, times, kept, output = node.input(0), node.input(1), node.input(2), node.input(4), node.output
    if is_quantized(x):
        sums = dense_sums(x, source.zero_point, feature_weights, 0, None)
        newest = _rescaled(sums, source.scale * features.scale / kept.scale, INT16)
    else:
        newest, time_weights = _dense(x, real(feature_weights, features)), real(time_weights, times)
    if state.dtype != newest.dtype:
        raise ModelError(f"its state has the type {state.dtype}; make it {newest.dtype}")
    history = concatenate([state.reshape((batch, filters, memory)).slice(2, 1, memory), newest.unsqueeze(2)], 2)
    _keep(node, 4, history)
    runs, wide = (filters // rank, rank * memory), INT32 if is_quantized(x) else FLOAT32
    terms = history.reshape((batch, *runs)).cast(wide) * time_weights.reshape(runs).cast(wide)
    total = reduce(terms, "add", [2], keepdims=False)
    total = total if bias is None else total + bias.reshape(runs[:1])
    if not is_quantized(x):
        return activated(total, fused_activation_function, output)
    # LiteRT applies no activation to levels: the converter's output range stands for it.
    return _rescaled((total, Reach.of(total)), kept.scale * times.scale / output.scale, INT8, output.zero_point)


@dataclass(frozen=True)
class _Lstm:
    node: Node
    operands: Sequence[Tensor | None]
    cell_clip: float
    projection_clip: float

    @property
    def gates(self) -> range:
        """Without an input gate, one less the forget gate stands for it."""
        return range(self.operands[_WEIGHTS[0]] is None, 4)

    def operand(self, position: int, *shape: int) -> Tensor:
        if (x := self.operands[position]) is None or (shape and x.shape != shape):
            raise ModelError(f"input {position} is missing or misshapen; convert the model again")
        return x

    def joined(self, positions: Sequence[int], *shape: int) -> Tensor:
        """The operands of all gates, one after the other."""
        parts = [self.converted(positions[gate], self.operand(positions[gate], *shape)) for gate in self.gates]
        if len({part.dtype for part in parts}) > 1:
            raise ModelError("its gates' operands differ in type; convert the model again")
        return concatenate(parts, 0)

    def converted(self, position: int, x: Tensor) -> Tensor:
        return x if is_quantized(self.operand(0)) else real(x, self.node.input(position))

    def peephole(self, gate: int) -> int | None:
        position = _PEEPHOLES[gate]
        return position if position is not None and self.operands[position] is not None else None


Step = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]  # From the input's share, the output and the cell.


def _float_lstm(
    lstm: _Lstm, rows: Tensor, cells: int, width: int, squash: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Step]:
    recurrent = lstm.joined(_RECURRENT, cells, width)

    def step(share: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        sums = (_dense(hidden, recurrent) + share).stored().reshape((hidden.shape[0], -1, cells))

        def gate(number: int, state: Tensor) -> Tensor:
            total, position = sums.select(1, number - lstm.gates.start), lstm.peephole(number)
            return (
                total if position is None else total + state * lstm.converted(position, lstm.operand(position, cells))
            )

        forget = sigmoid(gate(1, cell))
        admit = sigmoid(gate(0, cell)) if 0 in lstm.gates else 1 - forget
        cell = forget * cell + admit * squash(gate(2, cell))
        cell = (clamp(cell, -lstm.cell_clip, lstm.cell_clip) if lstm.cell_clip > 0 else cell).stored()
        hidden = sigmoid(gate(3, cell)) * squash(cell)
        if (projection := lstm.operands[_PROJECTION]) is not None:
            hidden = _dense(hidden, lstm.converted(_PROJECTION, projection), lstm.operands[_PROJECTION_BIAS])
            hidden = clamp(hidden, -lstm.projection_clip, lstm.projection_clip) if lstm.projection_clip > 0 else hidden
        return hidden, cell

    return _dense(rows, lstm.joined(_WEIGHTS, cells, rows.shape[1]), lstm.joined(_BIASES, cells)), step


def _integer_lstm(lstm: _Lstm, rows: Tensor, cells: int, width: int) -> tuple[Tensor, Step]:
    """Gates and the cell are 16-bit, and every sum saturates."""
    node, gate_scale = lstm.node, np.float32(2.0 ** (_GATE_BITS - 15))
    source, state, cell_scale = node.input(0), node.input(_HIDDEN), node.input(_CELL).scale32
    cell_bits = 15 + round(math.log2(cell_scale))
    if len(node.intermediates) != 5 or not 0 <= cell_bits <= 6 or lstm.operand(_CELL).dtype != INT16:
        raise ModelError("it is not quantised with a 16-bit cell of at most 6 integer bits; convert the model again")
    product, recurrent = node.intermediates[4], lstm.joined(_RECURRENT, cells, width)

    zero = product.zero_point * (1 if lstm.operands[_PROJECTION] is None else -1)  # It decides where bytes saturate.

    def multipliers(positions: Sequence[int], data: Declared) -> Array:
        return np.repeat(
            [node.input(positions[gate]).scale32 * data.scale32 / gate_scale for gate in lstm.gates], cells
        )

    def step(share: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        fed_back = _rescaled(
            dense_sums(hidden, state.zero_point, recurrent, 0, None), multipliers(_RECURRENT, state), INT32
        )
        sums = _saturated(fed_back + share.cast(INT32)).cast(INT16).stored().reshape((hidden.shape[0], -1, cells))

        def gate(number: int, old: Tensor) -> Tensor:
            total, position = sums.select(1, number - lstm.gates.start).cast(INT32), lstm.peephole(number)
            if position is not None:
                gain = np.float32(2.0 ** (cell_bits - 15)) * node.input(position).scale32 / gate_scale
                peeped = old.cast(INT32) * lstm.operand(position, cells).cast(INT32)
                total = _saturated(total + elementwise(lambda x: scaled(x, gain), peeped))
            function = SHORT.tanh if number == 2 else SHORT.logistic
            return elementwise(lambda x: function(x, _GATE_BITS).cast(INT16), total).cast(INT32)

        forget = gate(1, cell)
        admit = gate(0, cell) if 0 in lstm.gates else SHORT.one - forget
        cell = _saturated(_shifted(forget * cell.cast(INT32), 15) + _shifted(admit * gate(2, cell), 15 + cell_bits))
        cell = _clipped(cell, lstm.cell_clip, cell_scale, INT16).stored()
        gated = gate(3, cell) * elementwise(lambda x: SHORT.tanh(x.cast(INT32), cell_bits).cast(INT16), cell).cast(
            INT32
        )
        hidden = _rescaled((gated, Reach.of(gated)), np.float32(2.0**-30 / product.scale), INT8, zero)
        if (projection := lstm.operands[_PROJECTION]) is not None:
            projected = dense_sums(hidden, zero, projection, 0, lstm.operands[_PROJECTION_BIAS])
            hidden = _rescaled(
                projected, node.input(_PROJECTION).scale32 * product.scale32 / state.scale32, INT8, state.zero_point
            )
            hidden = _clipped(hidden.cast(INT32), lstm.projection_clip, node.output.scale32, INT8)
        return hidden, cell

    weights, biases = lstm.joined(_WEIGHTS, cells, rows.shape[1]), lstm.joined(_BIASES, cells)
    return _rescaled(
        dense_sums(rows, source.zero_point, weights, 0, biases), multipliers(_WEIGHTS, source), INT16
    ), step


def _saturated(x: Tensor) -> Tensor:
    return clamp(x, *value_range(INT16))


def _shifted(x: Tensor, shift: int) -> Tensor:
    return elementwise(lambda value: rounding_shift(value, shift), x)


def _clipped(x: Tensor, clip: float, scale: np.float32, dtype: DType) -> Tensor:
    most = int(min(float(np.float32(clip) / scale), value_range(dtype)[1])) if clip > 0 else 0
    return (clamp(x, -most, most) if most else x).cast(dtype)


@builtin("UNIDIRECTIONAL_SEQUENCE_LSTM", (*FLOAT, "int8"), ranks=(3, 2, 2, 2, 2), layer="LSTM", limits="No layer norm.")
def sequence_lstm(
    x: Tensor,
    *others: Tensor | None,
    node: Node,
    fused_activation_function: Literal["TANH", "NONE", "RELU", "RELU6", "RELU_N1_TO_1"],
    cell_clip: float,
    proj_clip: float,
    time_major: bool,
    asymmetric_quantize_inputs: bool,
) -> Tensor:
    if len(others) != _CELL:
        raise ModelError(f"it has layer norm, or other than {_CELL + 1} inputs; convert the model without layer norm")
    lstm, series = _Lstm(node, [x, *others], cell_clip, proj_clip), x if time_major else x.move_axis(1, 0)
    (steps, batch, _), cells = series.shape, lstm.operand(_WEIGHTS[3]).shape[0]
    states = [lstm.operand(_HIDDEN).reshape((batch, -1)), lstm.operand(_CELL).reshape((batch, cells))]
    rows, width = series.reshape((steps * batch, -1)), states[0].shape[1]
    if is_quantized(x):
        if fused_activation_function != "TANH":
            raise ModelError(f"its activation is {fused_activation_function}; a quantised LSTM needs TANH")
        shares, step = _integer_lstm(lstm, rows, cells, width)
    else:

        def squash(y: Tensor) -> Tensor:
            return (
                tanh(y) if fused_activation_function == "TANH" else activated(y, fused_activation_function, node.output)
            )

        shares, step = _float_lstm(lstm, rows, cells, width, squash)
    shares = shares.stored().reshape((steps, batch, -1))

    def body(iteration: Iteration, carried: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        hidden, cell = step(iteration.pick(shares), *carried)
        return [hidden.stored(), cell], [hidden]

    (hidden, cell), (outputs,) = repeat(steps, states, body)
    _keep(node, _HIDDEN, hidden)
    _keep(node, _CELL, cell)
    return outputs if time_major else outputs.move_axis(0, 1)
