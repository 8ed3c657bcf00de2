"""Recurrent layers. All are batch first, start from zeros, and have two biases for each gate."""

from collections.abc import Sequence

from burngen.backend import DeviceLike
from burngen.core import Module, TorchName, scope
from burngen.derive import module
from burngen.errors import ArgumentError, ShapeError
from burngen.nn import init
from burngen.nn.expect import expect, expect_backend
from burngen.nn.linear import Linear
from burngen.tensor import Tensor, concat, linear, stack
from burngen.tensor.dtypes import DTypeLike
from burngen.tensor.ops import recurrence, settings

_XAVIER = init.XavierNormal()


@module
class GateController(Module):
    """One gate before its activation: `input_transform(x) + hidden_transform(hidden)`.

    Weights and biases start as XavierNormal. Lstm and Gru read the weights of their gates, to
    multiply by all of them at once, and do not call them.
    """

    input_transform: Linear
    hidden_transform: Linear

    def __init__(
        self,
        d_input: int,
        d_output: int,
        bias: bool = True,
        *,
        initializer: init.Initializer = _XAVIER,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        self.input_transform, self.hidden_transform = (
            Linear(size, d_output, bias, initializer=initializer, dtype=dtype, device=device)
            for size in (d_input, d_output)
        )

    def forward(self, x: Tensor, hidden: Tensor) -> Tensor:
        return self.input_transform(x) + self.hidden_transform(hidden)


@module
class LstmState(Module):
    """What an Lstm remembers. It is no tuple, because Burn and PyTorch order the two differently.

    `detach()` cuts it from its graph, for truncated backpropagation through time.
    """

    cell: Tensor
    hidden: Tensor


@module
class Lstm(Module):
    """Long short-term memory, from `[batch, length, d_input]` to `[batch, length, d_hidden]`.

    With i, f and o the sigmoids of the input, forget and output gates, and g the tanh of the cell
    gate: `cell = f * cell + i * g` and `hidden = o * tanh(cell)`. Weights and biases start as
    XavierNormal.
    """

    input_gate: GateController
    forget_gate: GateController
    output_gate: GateController
    cell_gate: GateController
    d_hidden: int

    def __init__(
        self,
        d_input: int,
        d_hidden: int,
        bias: bool = True,
        *,
        initializer: init.Initializer = _XAVIER,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        d_input = settings.count("Lstm", "d_input", d_input)
        self.d_hidden = settings.count("Lstm", "d_hidden", d_hidden)
        self.input_gate, self.forget_gate, self.output_gate, self.cell_gate = (
            GateController(
                d_input, d_hidden, bias, initializer=initializer, dtype=dtype, device=device
            )
            for _ in range(4)
        )

    def forward(self, x: Tensor, state: LstmState | None = None) -> tuple[Tensor, LstmState]:
        """The hidden state after each step, and the last state, of `[batch, d_hidden]` each."""
        gates = (self.input_gate, self.forget_gate, self.output_gate, self.cell_gate)
        batch = _expect_sequence("Lstm", x, self.input_gate)
        projected = _project("Lstm", x, gates, folded=4)
        if state is None:
            cell = hidden = Tensor.zeros((batch, self.d_hidden), projected.dtype, projected.device)
        else:
            _expect_state("Lstm", state, batch, self.d_hidden)
            cell, hidden = state.cell, state.hidden
        out = recurrence.lstm(projected, _hidden_weights(gates), cell, hidden)
        return out[:-1].swapaxes(0, 1), LstmState(cell=out[-1], hidden=out[-2])

    def __pytorch__(self) -> list[TorchName]:
        return _torch_names(_TORCH_LSTM)


@module
class BiLstm(Module):
    """An Lstm each way, from `[batch, length, d_input]` to `[batch, length, 2 * d_hidden]`.

    The fields are named `forward` and `reverse`, as in Burn. So this layer has no `forward`
    method, and defines `__call__` itself: write `layer(x)`.
    """

    forward: Lstm
    reverse: Lstm
    d_hidden: int

    def __init__(
        self,
        d_input: int,
        d_hidden: int,
        bias: bool = True,
        *,
        initializer: init.Initializer = _XAVIER,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        d_input = settings.count("BiLstm", "d_input", d_input)
        self.d_hidden = settings.count("BiLstm", "d_hidden", d_hidden)
        self.forward, self.reverse = (
            Lstm(d_input, d_hidden, bias, initializer=initializer, dtype=dtype, device=device)
            for _ in range(2)
        )

    def __call__(self, x: Tensor, state: LstmState | None = None) -> tuple[Tensor, LstmState]:
        """Both hidden states at each step, and the last states, of `[2, batch, d_hidden]` each."""
        if (trace := scope.current()) is not None:
            trace.read(self)
        batch = _expect_sequence("BiLstm", x, self.forward.input_gate)
        starts: Sequence[LstmState | None] = (None, None)
        if state is not None:
            _expect_state("BiLstm", state, 2, batch, self.d_hidden)
            starts = [LstmState(state.cell[way], state.hidden[way]) for way in range(2)]
        onward, end = self.forward(x, starts[0])
        backward, start = self.reverse(x.flip(1), starts[1])
        last = LstmState(stack([end.cell, start.cell]), stack([end.hidden, start.hidden]))
        return concat([onward, backward.flip(1)], 2), last

    def __pytorch__(self) -> list[TorchName]:
        onward = _torch_names([f"forward.{gate}" for gate in _TORCH_LSTM])
        return onward + _torch_names([f"reverse.{gate}" for gate in _TORCH_LSTM], "_reverse")


@module
class Gru(Module):
    """Gated recurrent unit, from `[batch, length, d_input]` to `[batch, length, d_hidden]`.

    With z and r the sigmoids of the update and reset gates, `h = (1 - z) * n + z * h`. The new
    gate gives `n = tanh(W x + b + r * (U h + c))` with `reset_after`, as in PyTorch, and
    `n = tanh(W x + b + U (r * h) + c)` without. Weights and biases start as XavierNormal.
    """

    update_gate: GateController
    reset_gate: GateController
    new_gate: GateController
    d_hidden: int
    reset_after: bool

    def __init__(
        self,
        d_input: int,
        d_hidden: int,
        bias: bool = True,
        reset_after: bool = True,
        *,
        initializer: init.Initializer = _XAVIER,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        d_input = settings.count("Gru", "d_input", d_input)
        self.d_hidden = settings.count("Gru", "d_hidden", d_hidden)
        self.reset_after = settings.flag("Gru", "reset_after", reset_after)
        self.update_gate, self.reset_gate, self.new_gate = (
            GateController(
                d_input, d_hidden, bias, initializer=initializer, dtype=dtype, device=device
            )
            for _ in range(3)
        )

    def forward(self, x: Tensor, state: Tensor | None = None) -> Tensor:
        """The hidden state after each step. The last, `[:, -1]`, is the next call's `state`."""
        gates, recall = (self.reset_gate, self.update_gate), self.new_gate.hidden_transform
        batch = _expect_sequence("Gru", x, self.new_gate)
        projected = _project("Gru", x, (*gates, self.new_gate), folded=2)
        if state is None:
            state = Tensor.zeros((batch, self.d_hidden), projected.dtype, projected.device)
        expect("Gru", "a state", state, batch, self.d_hidden)
        weights = (_hidden_weights(gates), recall.weight, recall.bias)
        return recurrence.gru(projected, *weights, state, after=self.reset_after).swapaxes(0, 1)

    def __pytorch__(self) -> list[TorchName]:
        # PyTorch has no GRU that resets first: its weights would load, and compute something else.
        return _torch_names(("reset_gate", "update_gate", "new_gate")) if self.reset_after else []


def _expect_sequence(place: str, x: Tensor, gate: GateController) -> int:
    """Check the input, and give the batch size."""
    weight = gate.input_transform.weight
    batch, length, _ = expect(place, "an input", x, "batch", "length", weight.shape[0])
    expect_backend(place, "an input", x, weight)
    if length == 0:
        raise ShapeError(f"{place}: expected one or more steps, got shape {x.shape}.")
    return batch


def _expect_state(place: str, state: object, *shape: int) -> None:
    if not isinstance(state, LstmState):
        raise ArgumentError(
            f"{place}: state must be nn.LstmState(cell=..., hidden=...), "
            f"got {type(state).__name__}."
        )
    expect(place, "a cell state", state.cell, *shape)
    expect(place, "a hidden state", state.hidden, *shape)


def _project(place: str, x: Tensor, gates: Sequence[GateController], folded: int) -> Tensor:
    """Every step's input to every gate in one product: `[length, batch, gates * d_hidden]`.

    It includes the hidden biases of the first `folded` gates.
    """
    biases: list[Tensor | None] = []
    for at, gate in enumerate(gates):
        own, hidden = gate.input_transform, gate.hidden_transform
        if type(own).forward is not Linear.forward or type(hidden).forward is not Linear.forward:
            raise ArgumentError(
                f"{place}: reads the weights of its gates and never calls them, so their "
                "transforms must be plain nn.Linear layers."
            )
        terms = [b for b in (own.bias, hidden.bias if at < folded else None) if b is not None]
        biases.append(sum(terms[1:], terms[0]) if terms else None)
    weight = concat([gate.input_transform.weight for gate in gates], 1)
    like = next((bias for bias in biases if bias is not None), None)
    bias = None if like is None else concat([like.zeros_like() if b is None else b for b in biases])
    return linear(x.swapaxes(0, 1), weight, bias)


def _hidden_weights(gates: Sequence[GateController]) -> Tensor:
    return concat([gate.hidden_transform.weight for gate in gates], 1)


_TORCH_LSTM = ("input_gate", "forget_gate", "cell_gate", "output_gate")


def _torch_names(gates: Sequence[str], suffix: str = "") -> list[TorchName]:
    """The rules for one direction of a single-layer PyTorch LSTM or GRU with these gates."""
    return [
        TorchName(
            f"{tensor}_{short}_l0{suffix}",
            *(f"{gate}.{transform}.{tensor}" for gate in gates),
            transpose=tensor == "weight",
        )
        for tensor in ("weight", "bias")
        for short, transform in (("ih", "input_transform"), ("hh", "hidden_transform"))
    ]
