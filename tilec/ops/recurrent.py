"""RNN, GRU and LSTM. One matrix product projects all inputs beforehand; the loop multiplies only the state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from tilec.frontend.primitives import concatenate
from tilec.frontend.regions import Iteration, repeat
from tilec.frontend.registry import apply_standard, op
from tilec.frontend.tensor import Tensor, constant, full
from tilec.ir.arithmetic import clamp, tanh, where
from tilec.ir.dtypes import INT32
from tilec.ir.errors import ModelError
from tilec.ops.quantized_products import weighed
from tilec.ops.real import as_real

Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]
Activation: TypeAlias = Callable[[Tensor], Tensor]
# From one step's projected input and the states to the next states, of which the first is the output.
Transition: TypeAlias = Callable[[Tensor, list[Tensor]], list[Tensor]]

# The defaults of each activation's alpha and beta, as far as it takes them.
_ACTIVATIONS: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"), ()),
    "Affine": (1.0, 0.0),
    "LeakyRelu": (0.01,),
    "ThresholdedRelu": (1.0,),
    "ScaledTanh": (1.0, 1.0),
    "HardSigmoid": (0.2, 0.5),
    "Elu": (1.0,),
}


def _activation(name: str, parameters: Sequence[float]) -> Activation:
    if name == "Affine":
        return lambda x: x * parameters[0] + parameters[1]
    if name == "ScaledTanh":
        return lambda x: tanh(x * parameters[1]) * parameters[0]
    return lambda x: apply_standard(name, 22, [x], dict(zip(("alpha", "beta"), parameters)))


@dataclass(frozen=True)
class Recurrence:
    """The inputs and attributes that the three operators share."""

    gates: int
    x: Tensor
    w: Tensor
    r: Tensor
    b: Tensor | None
    lengths: Tensor | None
    direction: Direction
    hidden_size: int | None
    batch_first: bool
    clip: float | None
    product: Callable[[Tensor, Tensor], Tensor] = weighed

    def __post_init__(self) -> None:
        if not self.x.rank == self.w.rank == self.r.rank == 3:
            raise ModelError(f"X, W and R have the shapes {self.x.shape}, {self.w.shape}, {self.r.shape}; use 3 axes")
        rows = self.gates * self.hidden
        self.check("W", self.w, (self.directions, rows, self.x.shape[2]))
        self.check("R", self.r, (self.directions, rows, self.hidden))
        self.check("B", self.b, (self.directions, 2 * rows))
        self.check("sequence_lens", self.lengths, (self.batch,))

    def check(self, name: str, given: Tensor | None, shape: tuple[int, ...]) -> None:
        if given is not None and given.shape != shape:
            raise ModelError(f"{name} has the shape {given.shape}; make it {shape}, or check hidden_size and direction")

    @property
    def directions(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    @property
    def hidden(self) -> int:
        return self.r.shape[2] if self.hidden_size is None else self.hidden_size

    @property
    def batch(self) -> int:
        return self.x.shape[0 if self.batch_first else 1]

    def activations(
        self, names: Sequence[str], defaults: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
    ) -> list[list[Activation]]:
        """For each direction. Alphas and betas go, in order, to the activations that take them."""
        spelling, count = {name.lower(): name for name in _ACTIVATIONS}, len(defaults)
        names = names or [*defaults] * self.directions
        if len(names) not in (count * self.directions, 2 * count) or not all(n.lower() in spelling for n in names):
            raise ModelError(f"activations is {list(names)}; give {count} per direction, of {', '.join(_ACTIVATIONS)}")
        supplies, chosen = (iter(alphas), iter(betas)), []
        for name in (spelling[name.lower()] for name in names):
            chosen.append(_activation(name, list(map(next, supplies, _ACTIVATIONS[name]))))
        return [chosen[number * count :][:count] for number in range(self.directions)]

    def clipped(self, x: Tensor) -> Tensor:
        return x if self.clip is None else clamp(x, -self.clip, self.clip)

    def gate(self, x: Tensor, first: int, count: int = 1) -> Tensor:
        return x.slice(-1, first * self.hidden, (first + count) * self.hidden)

    def weights(self, number: int) -> Tensor:
        return self.r.select(0, number).transpose([1, 0])

    def biases(self, number: int) -> tuple[Tensor, Tensor]:
        if self.b is None:
            both = full((2, self.w.shape[1]), 0, self.x.dtype)
        else:
            both = self.b.select(0, number).reshape((2, -1))
        return both.select(0, 0), both.select(0, 1)

    def run(
        self, initial: Sequence[Tensor | None], cell: Callable[[int], tuple[Tensor, Transition]]
    ) -> tuple[Tensor, ...]:
        """`cell` gives a direction's input bias and its step."""
        x = as_real(self.x.transpose([1, 0, 2]) if self.batch_first else self.x)
        leading = (self.batch, self.directions) if self.batch_first else (self.directions, self.batch)
        shape = (*leading, self.hidden)
        for state in initial:
            self.check("an initial state", state, shape)
        starts = [full(shape, 0, x.dtype) if state is None else as_real(state) for state in initial]
        passes = []
        for number in range(self.directions):
            bias, step = cell(number)
            rows = self.product(x.reshape((-1, x.shape[2])), self.w.select(0, number).transpose([1, 0]))
            projected = (rows if self.b is None else rows + bias).reshape((*x.shape[:2], self.w.shape[1]))
            states = [state.select(int(self.batch_first), number) for state in starts]
            passes.append(self._scan(projected, states, step, backward=number == 1 or self.direction == "reverse"))
        outputs, *finals = (concatenate([part.unsqueeze(-3) for part in parts], -3) for parts in zip(*passes))
        if self.batch_first:
            return outputs.transpose([2, 0, 1, 3]), *(final.transpose([1, 0, 2]) for final in finals)
        return outputs, *finals

    def _scan(self, projected: Tensor, initial: list[Tensor], step: Transition, *, backward: bool) -> list[Tensor]:
        """All outputs, then the final states. Past the end of a sequence its state stands still and its output is 0.

        An empty sequence ends in zeros, not in its initial states, as in onnxruntime. ONNX leaves that open.
        """
        count, lengths = projected.shape[0], self.lengths
        if lengths is not None and lengths.is_constant and (lengths.value == count).all():
            lengths = None
        if lengths is not None and not (lengths.is_constant and (lengths.value > 0).all()):
            initial = [where(lengths.unsqueeze(1) > 0, state, 0) for state in initial]

        def advance(
            inputs: Tensor, time: Callable[[], Tensor], states: list[Tensor]
        ) -> tuple[list[Tensor], list[Tensor]]:
            following = step(inputs, states)
            if lengths is None:
                return following, [following[0].stored()]
            running = time() < lengths.cast(INT32).unsqueeze(1)
            output = following[0].stored()
            return [where(running, new, old) for new, old in zip(following, states)], [where(running, output, 0)]

        def body(iteration: Iteration, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            times = constant(np.arange(count), INT32)
            inputs = iteration.pick(projected, reverse=backward)
            return advance(inputs, lambda: iteration.pick(times, reverse=backward), states)

        if count == 0:
            return [full((0, *initial[0].shape), 0, projected.dtype), *(full(x.shape, 0, x.dtype) for x in initial)]
        if count == 1:
            finals, outputs = advance(projected.select(0, 0), lambda: constant(0, INT32), initial)
            return [outputs[0].unsqueeze(0), *finals]
        projected.stored()
        finals, outputs = repeat(count, initial, body, reversed_outputs=[backward])
        return outputs + finals


@op("RNN", since=7)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: bool = False,
) -> tuple[Tensor, ...]:
    net = Recurrence(1, x, w, r, b, sequence_lens, direction, hidden_size, layout, clip)
    functions = net.activations(activations, ["Tanh"], activation_alpha, activation_beta)

    def cell(number: int) -> tuple[Tensor, Transition]:
        (f,) = functions[number]
        weights = net.weights(number)
        input_bias, state_bias = net.biases(number)
        return input_bias + state_bias, lambda inputs, states: [
            f(net.clipped(net.product(states[0], weights) + inputs))
        ]

    return net.run([initial_h], cell)


@op("GRU", since=7)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: bool = False,
    linear_before_reset: bool = False,
) -> tuple[Tensor, ...]:
    net = Recurrence(3, x, w, r, b, sequence_lens, direction, hidden_size, layout, clip)
    functions = net.activations(activations, ["Sigmoid", "Tanh"], activation_alpha, activation_beta)

    def cell(number: int) -> tuple[Tensor, Transition]:
        (f, g) = functions[number]
        weights = net.weights(number)
        input_bias, state_bias = net.biases(number)

        def step(inputs: Tensor, states: list[Tensor]) -> list[Tensor]:
            (h,) = states
            if linear_before_reset:
                recurrent = (net.product(h, weights) + state_bias).stored()
                update, reset = (f(net.clipped(net.gate(recurrent, n) + net.gate(inputs, n))) for n in (0, 1))
                carried = reset * net.gate(recurrent, 2)
            else:
                both = f(net.clipped(net.product(h, net.gate(weights, 0, 2)) + net.gate(inputs, 0, 2))).stored()
                update, carried = net.gate(both, 0), net.product(net.gate(both, 1) * h, net.gate(weights, 2))
            return [(1 - update) * g(net.clipped(carried + net.gate(inputs, 2))) + update * h]

        return input_bias if linear_before_reset else input_bias + state_bias, step

    return net.run([initial_h], cell)


@op("LSTM", since=7)
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    input_forget: bool = False,
    layout: bool = False,
) -> tuple[Tensor, ...]:
    net = Recurrence(4, x, w, r, b, sequence_lens, direction, hidden_size, layout, clip)
    functions = net.activations(activations, ["Sigmoid", "Tanh", "Tanh"], activation_alpha, activation_beta)
    return lstm_of(net, functions, [initial_h, initial_c], peepholes, input_forget)


def lstm_of(
    net: Recurrence,
    functions: Sequence[Sequence[Activation]],
    initial: Sequence[Tensor | None],
    peepholes: Tensor | None,
    input_forget: bool,
) -> tuple[Tensor, ...]:
    net.check("P", peepholes, (net.directions, 3 * net.hidden))

    def cell(number: int) -> tuple[Tensor, Transition]:
        (f, g, h) = functions[number]
        weights = net.weights(number)
        input_bias, state_bias = net.biases(number)

        def step(inputs: Tensor, states: list[Tensor]) -> list[Tensor]:
            sums = (net.product(states[0], weights) + inputs).stored()

            def gate(position: int, memory: Tensor) -> Tensor:
                value = net.gate(sums, position)
                seen = value if peepholes is None else value + net.gate(peepholes.select(0, number), position) * memory
                return f(net.clipped(seen))

            let_in = gate(0, states[1])
            kept = 1 - let_in if input_forget else gate(2, states[1])
            memory = (kept * states[1] + let_in * g(net.clipped(net.gate(sums, 3)))).stored()
            return [gate(1, memory) * h(memory), memory]

        return input_bias + state_bias, step

    return net.run(initial, cell)
