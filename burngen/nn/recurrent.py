"""Recurrent layers. All are batch first, start from zeros, and have two biases for each gate.

Each takes `lengths`, the number of real steps in each row of a padded batch. A row then gives what
it would alone: its outputs past the end are 0, and its last state is that of its last real step.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from burngen.backend import DeviceLike
from burngen.backend.context import context
from burngen.base import Module
from burngen.core import TorchName
from burngen.derive import module, typed
from burngen.errors import ArgumentError, ShapeError
from burngen.nn import init
from burngen.nn.activation import Relu, Tanh
from burngen.nn.dropout import Dropout
from burngen.nn.expect import expect, expect_backend
from burngen.nn.linear import Linear
from burngen.nn.lora import LoraLinear
from burngen.nn.steps import Lengths, Steps
from burngen.tensor import Tensor, concat, linear, stack
from burngen.tensor.dtypes import DTypeLike
from burngen.tensor.ops import recurrence, settings

_XAVIER = init.XavierNormal()
_SATURATING = 3e4  # It fits float16, and outweighs any gate's real input.


@module
class GateController(typed.GateController):
    """One gate before its activation: `input_transform(x) + hidden_transform(hidden)`.

    Weights and biases start as XavierNormal. The recurrent layers read the weights of their gates,
    to multiply by all of them at once, and do not call them.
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
class LstmState(typed.LstmState):
    """What an Lstm remembers. It is no tuple, because Burn and PyTorch order the two differently.

    `detach()` cuts it from its graph, for truncated backpropagation through time.
    """

    cell: Tensor
    hidden: Tensor


@module
class Lstm(typed.Lstm):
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

    _unstated = ("d_hidden",)  # The tensors' shapes show it.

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

    def forward(
        self, x: Tensor, state: LstmState | None = None, *, lengths: Lengths | None = None
    ) -> tuple[Tensor, LstmState]:
        """The hidden state after each step, and the last state, of `[batch, d_hidden]` each.

        `lengths` `[batch]` counts each row's real steps. Outputs past them are 0, and the last
        state is that of the last real step.
        """
        gates = (self.input_gate, self.forget_gate, self.output_gate, self.cell_gate)
        x, steps = _sequences("Lstm", x, self.input_gate, lengths)
        # Padding shuts the input gate and opens the forget gate, so the cell keeps its value.
        projected = _project("Lstm", x, gates, steps, folded=4, pushes=[-1, 1, 0, 0])
        if state is None:
            cell = hidden = _zero_state(projected, self.d_hidden)
        else:
            _expect_state("Lstm", state, x.shape[0], self.d_hidden)
            cell, hidden = state.cell, state.hidden
        out = recurrence.lstm(projected, _hidden_weights(gates), cell, hidden)
        hiddens = out[:-1].swapaxes(0, 1)
        return steps.cleared(hiddens), LstmState(cell=out[-1], hidden=steps.last(hiddens))

    def __pytorch__(self) -> list[TorchName]:
        return _torch_names("input_gate", "forget_gate", "cell_gate", "output_gate")


class _Bidirectional(Module):
    """A layer whose fields `forward` and `reverse` are its two directions."""

    def __pytorch__(self) -> list[TorchName]:
        return [
            TorchName(
                rule.name + suffix,
                *(f"{direction}.{path}" for path in rule.paths),
                transpose=rule.transpose,
            )
            for direction, suffix in (("forward", ""), ("reverse", "_reverse"))
            for rule in getattr(self, direction).__pytorch__()
        ]


@module
class BiLstm(_Bidirectional, typed.BiLstm):
    """An Lstm each way, from `[batch, length, d_input]` to `[batch, length, 2 * d_hidden]`.

    The fields are named `forward` and `reverse`, as in Burn. So this layer has no `forward`
    method, and defines `__call__` itself: write `layer(x)`.
    """

    forward: Lstm
    reverse: Lstm
    d_hidden: int

    _unstated = ("d_hidden",)  # The tensors' shapes show it.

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

    def __call__(
        self, x: Tensor, state: LstmState | None = None, *, lengths: Lengths | None = None
    ) -> tuple[Tensor, LstmState]:
        """Both hidden states at each step, and the last states, of `[2, batch, d_hidden]` each.

        Give a padded batch its `lengths` `[batch]`, or the reverse direction starts in the padding.
        """
        x, steps = _sequences("BiLstm", x, self.forward.input_gate, lengths)
        starts: Sequence[LstmState | None] = (None, None)
        if state is not None:
            _expect_state("BiLstm", state, 2, x.shape[0], self.d_hidden)
            starts = [LstmState(state.cell[way], state.hidden[way]) for way in range(2)]
        (onward, end), (backward, start) = _both_ways(self, x, starts, steps)
        last = LstmState(stack([end.cell, start.cell]), stack([end.hidden, start.hidden]))
        return concat([onward, steps.reversed(backward)], 2), last


@module
class Gru(typed.Gru):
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

    _unstated = ("d_hidden",)  # The tensors' shapes show it.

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

    def forward(
        self, x: Tensor, state: Tensor | None = None, *, lengths: Lengths | None = None
    ) -> Tensor:
        """The hidden state after each step. The last, `[:, -1]`, is the next call's `state`.

        `lengths` `[batch]` counts each row's real steps. Outputs past them are 0, so a row's last
        state is then at its length less one.
        """
        gates, recall = (self.reset_gate, self.update_gate), self.new_gate.hidden_transform
        x, steps = _sequences("Gru", x, self.new_gate, lengths)
        projected = _project("Gru", x, (*gates, self.new_gate), steps, folded=2)
        state = _zero_state(projected, self.d_hidden) if state is None else state
        expect("Gru", "a state", state, x.shape[0], self.d_hidden)
        weights = (_hidden_weights(gates), recall.weight, recall.bias)
        out = recurrence.gru(projected, *weights, state, after=self.reset_after)
        return steps.cleared(out.swapaxes(0, 1))

    def __pytorch__(self) -> list[TorchName]:
        # PyTorch has no GRU that resets first: its weights would load, and compute something else.
        return _torch_names("reset_gate", "update_gate", "new_gate") if self.reset_after else []


@module
class BiGru(_Bidirectional, typed.BiGru):
    """A Gru each way, from `[batch, length, d_input]` to `[batch, length, 2 * d_hidden]`.

    Like BiLstm it has no `forward` method: write `layer(x)`. With `batch_first=False`, the length
    comes before the batch in the input and the output.
    """

    forward: Gru
    reverse: Gru
    d_hidden: int
    batch_first: bool

    _unstated = ("d_hidden",)  # The tensors' shapes show it.

    def __init__(
        self,
        d_input: int,
        d_hidden: int,
        bias: bool = True,
        reset_after: bool = True,
        *,
        batch_first: bool = True,
        initializer: init.Initializer = _XAVIER,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        d_input = settings.count("BiGru", "d_input", d_input)
        self.d_hidden = settings.count("BiGru", "d_hidden", d_hidden)
        self.batch_first = settings.flag("BiGru", "batch_first", batch_first)
        self.forward, self.reverse = (
            Gru(
                d_input,
                d_hidden,
                bias,
                reset_after,
                initializer=initializer,
                dtype=dtype,
                device=device,
            )
            for _ in range(2)
        )

    def __call__(  # type: ignore[override]  # Unlike a Gru, it gives the last states too.
        self, x: Tensor, state: Tensor | None = None, *, lengths: Lengths | None = None
    ) -> tuple[Tensor, Tensor]:
        """Both hidden states at each step, and the last ones, as `[2, batch, d_hidden]`.

        Give a padded batch its `lengths` `[batch]`, or the reverse direction starts in the padding.
        """
        x, steps = _sequences("BiGru", x, self.forward.new_gate, lengths, self.batch_first)
        onward, backward = _both_ways(self, x, _starts("BiGru", state, x, self.d_hidden), steps)
        out = concat([onward, steps.reversed(backward)], 2)
        last = stack([steps.last(onward), steps.last(backward)])
        return out if self.batch_first else out.swapaxes(0, 1), last


@module
class Rnn(typed.Rnn):
    """Elman's recurrence, from `[batch, length, d_input]` to `[batch, length, d_hidden]`.

    Each step is `hidden = hidden_activation(gate(x, hidden))`, kept within ±`clip` if that is
    given. The activation is `nn.Tanh()` unless it is `nn.Relu()`. Weights and biases start as
    XavierNormal. `reverse` runs from the last step to the first. With `batch_first=False`, the
    length comes before the batch in the input and the output.
    """

    gate: GateController
    d_hidden: int
    batch_first: bool
    reverse: bool
    clip: float | None
    hidden_activation: Tanh | Relu

    _unstated = ("d_hidden",)  # The tensors' shapes show it.

    def __init__(
        self,
        d_input: int,
        d_hidden: int,
        bias: bool = True,
        *,
        batch_first: bool = True,
        reverse: bool = False,
        clip: float | None = None,
        hidden_activation: Tanh | Relu | None = None,
        initializer: init.Initializer = _XAVIER,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        d_input = settings.count("Rnn", "d_input", d_input)
        self.d_hidden = settings.count("Rnn", "d_hidden", d_hidden)
        self.batch_first = settings.flag("Rnn", "batch_first", batch_first)
        self.reverse = settings.flag("Rnn", "reverse", reverse)
        self.clip = None if clip is None else settings.number("Rnn", "clip", clip, above=0)
        activation = Tanh() if hidden_activation is None else hidden_activation
        _is_relu(activation)  # Refuses any other activation now, and not at the first call.
        self.hidden_activation = activation
        self.gate = GateController(
            d_input, d_hidden, bias, initializer=initializer, dtype=dtype, device=device
        )

    def forward(
        self, x: Tensor, state: Tensor | None = None, *, lengths: Lengths | None = None
    ) -> tuple[Tensor, Tensor]:
        """The hidden state after each step, and the last one, as `[batch, d_hidden]`.

        `lengths` `[batch]` counts each row's real steps. Outputs past them are 0, and the last
        state is that of the last real step.
        """
        x, steps = _sequences("Rnn", x, self.gate, lengths, self.batch_first)
        x = steps.reversed(x) if self.reverse else x
        # Padding pushes the gate far below zero. Left to run on, Relu's state could overflow.
        projected = _project("Rnn", x, [self.gate], steps, folded=1, pushes=[-1])
        state = _zero_state(projected, self.d_hidden) if state is None else state
        expect("Rnn", "a state", state, x.shape[0], self.d_hidden)
        relu, weight = _is_relu(self.hidden_activation), self.gate.hidden_transform.weight
        out = recurrence.rnn(projected, weight, state, relu=relu, clip=self.clip).swapaxes(0, 1)
        last = steps.last(out)
        out = steps.cleared(steps.reversed(out) if self.reverse else out)
        return out if self.batch_first else out.swapaxes(0, 1), last

    def __pytorch__(self) -> list[TorchName]:
        return _torch_names("gate")


@module
class BiRnn(_Bidirectional, typed.BiRnn):
    """An Rnn each way, from `[batch, length, d_input]` to `[batch, length, 2 * d_hidden]`.

    The settings are Rnn's. Like BiLstm it has no `forward` method: write `layer(x)`.
    """

    forward: Rnn
    reverse: Rnn
    d_hidden: int
    batch_first: bool

    _unstated = ("d_hidden",)  # The tensors' shapes show it.

    def __init__(
        self,
        d_input: int,
        d_hidden: int,
        bias: bool = True,
        *,
        batch_first: bool = True,
        clip: float | None = None,
        hidden_activation: Tanh | Relu | None = None,
        initializer: init.Initializer = _XAVIER,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        d_input = settings.count("BiRnn", "d_input", d_input)
        self.d_hidden = settings.count("BiRnn", "d_hidden", d_hidden)
        self.batch_first = settings.flag("BiRnn", "batch_first", batch_first)
        self.forward, self.reverse = (
            Rnn(
                d_input,
                d_hidden,
                bias,
                clip=clip,
                hidden_activation=hidden_activation,
                initializer=initializer,
                dtype=dtype,
                device=device,
            )
            for _ in range(2)
        )

    def __call__(
        self, x: Tensor, state: Tensor | None = None, *, lengths: Lengths | None = None
    ) -> tuple[Tensor, Tensor]:
        """Both hidden states at each step, and the last ones, as `[2, batch, d_hidden]`.

        Give a padded batch its `lengths` `[batch]`, or the reverse direction starts in the padding.
        """
        x, steps = _sequences("BiRnn", x, self.forward.gate, lengths, self.batch_first)
        starts = _starts("BiRnn", state, x, self.d_hidden)
        (onward, end), (backward, start) = _both_ways(self, x, starts, steps)
        out = concat([onward, steps.reversed(backward)], 2)
        return out if self.batch_first else out.swapaxes(0, 1), stack([end, start])


@module
class RecurrentStack(typed.RecurrentStack):
    """Recurrent layers in turn, with the inputs and results of PyTorch's RNN, LSTM and GRU.

    `layers` are of one class among Rnn, Lstm, Gru, BiRnn, BiLstm and BiGru, with one `d_hidden`.
    `dropout` acts between them. With `batch_first=False`, the length comes before the batch in the
    input and the output. In PyTorch's layout the names are `weight_ih_l1_reverse` and so on.
    """

    layers: list[Any]
    dropout: Dropout
    batch_first: bool

    def __init__(
        self, layers: Sequence[Module], *, batch_first: bool = True, dropout: float = 0.0
    ) -> None:
        place, kinds = "RecurrentStack", (Rnn, Lstm, Gru, BiRnn, BiLstm, BiGru)
        self.layers = list(layers) if isinstance(layers, Iterable) else []
        if len(set(map(type, self.layers))) != 1 or not isinstance(self.layers[0], kinds):
            got = [type(one).__name__ for one in self.layers] or type(layers).__name__
            raise ArgumentError(
                f"{place}: layers must be a list of one or more Rnn, Lstm, Gru, BiRnn, BiLstm or "
                f"BiGru, all of one class, got {got}."
            )
        if len(set(sizes := [layer.d_hidden for layer in self.layers])) > 1:
            raise ArgumentError(f"{place}: the layers must have one d_hidden, got {sizes}.")
        if not all(getattr(layer, "batch_first", True) for layer in self.layers):
            raise ArgumentError(f"{place}: pass batch_first=False to the stack, not to its layers.")
        self.dropout = Dropout(settings.number(place, "dropout", dropout, least=0, most=1))
        self.batch_first = settings.flag(place, "batch_first", batch_first)

    def forward(
        self,
        x: Tensor,
        state: Tensor | Sequence[Tensor] | None = None,
        *,
        lengths: Lengths | None = None,
    ) -> tuple[Tensor, Any]:
        """The last layer's outputs, and the state to go on from.

        A state is `[layers * directions, batch, d_hidden]`, and for Lstms the pair
        `(hidden, cell)` of such. An input `[length, d_input]` has no batch axis, nor has its state.
        `lengths` `[batch]` counts each row's real steps.
        """
        place, first = "RecurrentStack", self.layers[0]
        is_lstm, ways = isinstance(first, Lstm | BiLstm), 1 + isinstance(first, _Bidirectional)
        axes = ["batch", "length"] if self.batch_first else ["length", "batch"]
        is_single = getattr(x, "ndim", 3) == 2
        expect(place, "an input", x, *(["length"] if is_single else axes), "d_input")
        x = x.unsqueeze(0) if is_single else x if self.batch_first else x.swapaxes(0, 1)
        if is_lstm and not (state is None or (isinstance(state, tuple | list) and len(state) == 2)):
            raise ArgumentError(
                f"{place}: state must be the pair (hidden, cell), got {type(state).__name__}."
            )
        starts: Any = () if state is None else state if is_lstm else [state]
        batch = () if is_single else x.shape[:1]
        for each in starts:
            expect(place, "a state", each, ways * len(self.layers), *batch, first.d_hidden)
        starts, ends = [each.unsqueeze(1) if is_single else each for each in starts], []
        for at, layer in enumerate(self.layers):
            own = [each[at] if ways == 1 else each[2 * at : 2 * at + 2] for each in starts]
            x, end = _run(layer, self.dropout(x) if at else x, own, lengths)
            ends.append(end)
        last = [(stack if ways == 1 else concat)(each) for each in zip(*ends, strict=True)]
        last = [each.squeeze(1) if is_single else each for each in last]
        x = x.squeeze(0) if is_single else x if self.batch_first else x.swapaxes(0, 1)
        return x, tuple(last) if is_lstm else last[0]

    def __pytorch__(self) -> list[TorchName]:
        return [
            TorchName(
                rule.name.replace("_l0", f"_l{at}"),
                *(f"layers.{at}.{path}" for path in rule.paths),
                transpose=rule.transpose,
            )
            for at, layer in enumerate(self.layers)
            for rule in layer.__pytorch__()
        ]


def _run(
    layer: Any, x: Tensor, state: list[Tensor], lengths: Lengths | None
) -> tuple[Tensor, list[Tensor]]:
    """Call any recurrent layer, with states as lists: empty, `[hidden]` or `[hidden, cell]`."""
    start = LstmState(state[1], state[0]) if len(state) == 2 else state[0] if state else None
    result = layer(x, start, **({} if lengths is None else {"lengths": lengths}))
    if isinstance(layer, Gru):
        return result, [Steps("RecurrentStack", x, lengths).last(result)]
    out, end = result
    return out, [end.hidden, end.cell] if isinstance(end, LstmState) else [end]


def _is_relu(activation: Module) -> bool:
    if type(activation) not in (Tanh, Relu):
        raise ArgumentError(
            f"Rnn: hidden_activation must be nn.Tanh() or nn.Relu(), got {activation!r}. "
            "For another, run an nn.GateController in bg.scan."
        )
    return type(activation) is Relu


def _both_ways(layer: Any, x: Tensor, starts: Sequence[Any], steps: Steps) -> tuple[Any, Any]:
    """What the two directions of `layer` give. The second's steps are still in reverse order."""
    if (trace := context.trace) is not None:
        trace.read(layer)
    # A direction may be a subclass whose `forward` takes no lengths.
    given = {} if steps.lengths is None else {"lengths": steps.lengths}
    onward = layer.forward(x, starts[0], **given)
    return onward, layer.reverse(steps.reversed(x), starts[1], **given)


def _starts(place: str, state: Tensor | None, x: Tensor, d_hidden: int) -> list[Tensor | None]:
    """The first state of each direction."""
    if state is None:
        return [None, None]
    expect(place, "a state", state, 2, x.shape[0], d_hidden)
    return [state[0], state[1]]


def _sequences(
    place: str, x: Tensor, gate: GateController, lengths: Lengths | None, batch_first: bool = True
) -> tuple[Tensor, Steps]:
    """The input, checked and with the batch first, and its steps."""
    weight = gate.input_transform.weight
    axes = ("batch", "length") if batch_first else ("length", "batch")
    expect(place, "an input", x, *axes, weight.shape[0])
    expect_backend(place, "an input", x, weight)
    x = x if batch_first else x.swapaxes(0, 1)
    if x.shape[1] == 0:
        raise ShapeError(f"{place}: expected one or more steps, got shape {x.shape}.")
    return x, Steps(place, x, lengths)


def _zero_state(projected: Tensor, d_hidden: int) -> Tensor:
    return Tensor.zeros((projected.shape[1], d_hidden), projected.dtype, projected.device)


def _expect_state(place: str, state: object, *shape: int) -> None:
    if not isinstance(state, LstmState):
        raise ArgumentError(
            f"{place}: state must be nn.LstmState(cell=..., hidden=...), "
            f"got {type(state).__name__}."
        )
    expect(place, "a cell state", state.cell, *shape)
    expect(place, "a hidden state", state.hidden, *shape)


def _project(
    place: str,
    x: Tensor,
    gates: Sequence[GateController],
    steps: Steps,
    *,
    folded: int,
    pushes: Sequence[int] = (),
) -> Tensor:
    """Every step's input to every gate in one product: `[length, batch, gates * d_hidden]`.

    It includes the hidden biases of the first `folded` gates. In the padding, each gate is
    saturated in the direction that `pushes` gives it, if any.
    """
    biases: list[Tensor | None] = []
    for at, gate in enumerate(gates):
        own, hidden = gate.input_transform, gate.hidden_transform
        others = {type(own), type(hidden)} - {Linear, LoraLinear}
        if others and {cls.forward for cls in others} - {Linear.forward, LoraLinear.forward}:
            raise ArgumentError(
                f"{place}: reads the weights of its gates and never calls them, so their "
                "transforms must be plain nn.Linear layers."
            )
        terms = [b for b in (own.bias, hidden.bias if at < folded else None) if b is not None]
        biases.append(sum(terms[1:], terms[0]) if terms else None)
    weight = concat([gate.input_transform.weight for gate in gates], 1)
    like = next((bias for bias in biases if bias is not None), None)
    bias = None if like is None else concat([like.zeros_like() if b is None else b for b in biases])
    x = steps.cleared(x)
    if steps.is_padding is not None and any(pushes):
        # As one more input, so that the recurrence and its exported operator need not know.
        row = Tensor([[_SATURATING * push for push in pushes]], weight.dtype, weight.device)
        x = concat([x, steps.is_padding.astype(x.dtype)], 2)
        weight = concat([weight, row.repeat(weight.shape[1] // len(gates), 1)])
    return linear(x.swapaxes(0, 1), weight, bias)


def _hidden_weights(gates: Sequence[GateController]) -> Tensor:
    return concat([gate.hidden_transform.weight for gate in gates], 1)


def _torch_names(*gates: str) -> list[TorchName]:
    """The rules for one direction of a single-layer PyTorch RNN, LSTM or GRU with these gates."""
    return [
        TorchName(
            f"{tensor}_{short}_l0",
            *(f"{gate}.{transform}.{tensor}" for gate in gates),
            transpose=tensor == "weight",
        )
        for tensor in ("weight", "bias")
        for short, transform in (("ih", "input_transform"), ("hh", "hidden_transform"))
    ]
