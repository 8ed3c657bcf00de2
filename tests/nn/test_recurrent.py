import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn
from burngen.tensor.ops import recurrence
from tests.gradients import check_gradients
from tests.nn.sequence_support import below, dense, normal, varied
from tests.support import assert_close

X, CELL, HIDDEN = normal(2, 4, 3), normal(2, 5, seed=1), normal(2, 5, seed=2)


def gate(weights, name, x, hidden):
    own = below(weights, name)
    return dense(own, "input_transform", x) + dense(own, "hidden_transform", hidden)


def sigmoid(x, xp):
    return 1 / (1 + xp.exp(-x))


def lstm(weights, inputs, cell=0 * CELL, hidden=0 * HIDDEN, xp=np):
    outputs = []
    for x in inputs.swapaxes(0, 1):
        i, f, o, g = (
            gate(weights, f"{name}_gate", x, hidden)
            for name in ("input", "forget", "output", "cell")
        )
        cell = sigmoid(f, xp) * cell + sigmoid(i, xp) * xp.tanh(g)
        hidden = sigmoid(o, xp) * xp.tanh(cell)
        outputs.append(hidden)
    return xp.stack(outputs, 1), cell


def gru(weights, inputs, after, hidden=0 * HIDDEN, xp=np):
    outputs, new = [], below(weights, "new_gate")
    for x in inputs.swapaxes(0, 1):
        z, r = (
            sigmoid(gate(weights, f"{name}_gate", x, hidden), xp) for name in ("update", "reset")
        )
        if after:
            n = dense(new, "input_transform", x) + r * dense(new, "hidden_transform", hidden)
        else:
            n = gate(weights, "new_gate", x, r * hidden)
        hidden = (1 - z) * xp.tanh(n) + z * hidden
        outputs.append(hidden)
    return xp.stack(outputs, 1)


def test_gate_controller(backend):
    controller, weights = varied(nn.GateController(3, 5))
    expected = dense(weights, "input_transform", X[:, 0]) + dense(
        weights, "hidden_transform", HIDDEN
    )
    assert_close(controller(Tensor(X[:, 0]), Tensor(HIDDEN)), expected)


@pytest.mark.parametrize("bias", [True, False])
def test_lstm(backend, bias):
    layer, weights = varied(nn.Lstm(3, 5, bias))
    for given in [(), (CELL, HIDDEN)]:
        out, state = layer(Tensor(X), nn.LstmState(*map(Tensor, given)) if given else None)
        expected, cell = lstm(weights, X, *given)
        assert_close(out, expected, dtype="float32")
        assert_close(state.cell, cell)
        assert_close(state.hidden, expected[:, -1])


def test_bilstm(backend):
    layer, weights = varied(nn.BiLstm(3, 5))
    start = nn.LstmState(Tensor(np.stack([CELL, -CELL])), Tensor(np.stack([HIDDEN, -HIDDEN])))
    for scale, given in [(0, None), (1, start)]:
        out, state = layer(Tensor(X), given)
        onward, end = lstm(below(weights, "forward"), X, scale * CELL, scale * HIDDEN)
        back, first = lstm(below(weights, "reverse"), X[:, ::-1], -scale * CELL, -scale * HIDDEN)
        assert_close(out, np.concatenate([onward, back[:, ::-1]], 2))
        assert_close(state.cell, [end, first])
        assert_close(state.hidden, [onward[:, -1], back[:, -1]])


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("after", [True, False])
def test_gru(backend, bias, after):
    layer, weights = varied(nn.Gru(3, 5, bias, reset_after=after))
    assert_close(layer(Tensor(X)), gru(weights, X, after), dtype="float32")
    assert_close(layer(Tensor(X), Tensor(HIDDEN)), gru(weights, X, after, HIDDEN))


def test_one_step_at_a_time_on_a_batch_of_one_equals_the_whole():
    (long, weights), (gated, gru_weights) = varied(nn.Lstm(3, 5)), varied(nn.Gru(3, 5))
    state = hidden = None
    for t in range(4):
        out, state = long(Tensor(X[:1, [t]]), state)
        hidden = gated(Tensor(X[:1, [t]]), hidden)[:, -1]
    assert_close(out, lstm(weights, X)[0][:1, -1:])
    assert_close(hidden, gru(gru_weights, X, True)[:1, -1])
    assert state.cell.is_require_grad and not state.detach().cell.is_require_grad


def test_a_gate_may_lack_its_biases():
    layer = bg.replace(nn.Lstm(3, 5), "forget_gate", nn.GateController(3, 5, bias=False))
    layer, weights = varied(bg.replace(layer, "cell_gate.input_transform.bias", None))
    assert_close(layer(Tensor(X))[0], lstm(weights, X)[0])


def test_lstm_gradients_match_finite_differences():
    check_gradients(recurrence.lstm, normal(4, 2, 20), normal(5, 20), CELL, HIDDEN)


@pytest.mark.parametrize("after", [True, False])
def test_gru_gradients_match_finite_differences(after):
    arrays = (normal(4, 2, 15), normal(5, 10), normal(5, 5), normal(5), HIDDEN)
    check_gradients(lambda *inputs: recurrence.gru(*inputs, after=after), *arrays)


@pytest.mark.parametrize("kind", ["lstm", "reset after", "reset before"])
def test_parameter_gradients_match_jax_autodiff(jax, kind):
    after = kind == "reset after"

    def reference(weights):
        if kind == "lstm":
            out, cell = lstm(weights, X, xp=jax.numpy)
            return (out**2).sum() + cell.sum()
        return (gru(weights, X, after, xp=jax.numpy) ** 2).sum()

    def gradients(layer, x):
        out = layer(x)
        loss = (out[0] ** 2).sum() + out[1].cell.sum() if kind == "lstm" else (out**2).sum()
        grads = loss.backward()
        return {path: param.grad(grads) for path, param in layer.named_params()}

    layer, weights = varied(nn.Lstm(3, 5) if kind == "lstm" else nn.Gru(3, 5, reset_after=after))
    expected = jax.jit(jax.grad(reference))(weights)
    compiled = bg.jit(gradients)(layer, Tensor(X))
    on_numpy = gradients(layer.fork("numpy"), Tensor(X, device="numpy"))
    for path in weights:
        assert_close(compiled[path], expected[path])
        assert_close(on_numpy[path], expected[path])


def test_the_compiled_program_does_not_grow_with_the_sequence(jax):
    layer = nn.Lstm(3, 5).valid()
    trace = jax.make_jaxpr(lambda x: layer(Tensor(x))[0].array)
    assert len(trace(X).eqns) == len(trace(normal(2, 400, 3)).eqns)


def test_bad_inputs_name_the_layer(backend):
    x, state = Tensor(X), nn.LstmState(Tensor(CELL), Tensor(HIDDEN))
    adapted = bg.replace(nn.Gru(3, 5), "reset_gate.input_transform", Doubled(3, 5))
    for call, words in [
        (lambda: nn.Lstm(4, 5)(x), r"^Lstm: expected .*\[batch, length, 4\], got \(2, 4, 3\)"),
        (lambda: nn.BiLstm(3, 5)(x[0]), r"^BiLstm: expected .*\[batch, length, 3\], got \(4, 3\)"),
        (lambda: nn.Gru(3, 5)(x[:, :0]), r"^Gru: expected one or more steps"),
        (
            lambda: nn.Gru(3, 5)(x, state.cell[:1]),
            r"^Gru: .* state of shape \[2, 5\], got \(1, 5\)",
        ),
        (
            lambda: nn.Lstm(3, 5)(x, (state.hidden, state.cell)),
            r"^Lstm: state must be nn.LstmState",
        ),
        (lambda: nn.BiLstm(3, 5)(x, state), r"^BiLstm: .* cell state of shape \[2, 2, 5\], got"),
        (lambda: adapted(x), "^Gru: reads the weights of its gates"),
    ]:
        with pytest.raises(bg.BurngenError, match=words):
            call()


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)
