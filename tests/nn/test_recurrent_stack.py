"""RecurrentStack, which stands for PyTorch's RNN, LSTM and GRU."""

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn
from burngen.errors import ArgumentError, ShapeError
from tests.nn.sequence_support import normal
from tests.support import assert_close

KINDS = [nn.Rnn, nn.Lstm, nn.Gru, nn.BiRnn, nn.BiLstm, nn.BiGru]


def stack_of(kind, bias=True, **options):
    ways = 1 + kind.__name__.startswith("Bi")
    return nn.RecurrentStack([kind(size, 3, bias) for size in (4, 3 * ways, 3 * ways)], **options)


def parts(result):
    out, state = result
    return [out, *(state if type(state) is tuple else [state])]


def test_two_layers_both_ways_follow_the_formula(backend):
    stack = nn.RecurrentStack([nn.BiRnn(4, 3), nn.BiRnn(6, 3)], batch_first=False)
    weights, x, start = stack.state_dict(layout="pytorch"), normal(5, 2, 4), normal(4, 2, 3)
    out, ends = x, []
    for at in range(2):
        both = []
        for way, suffix in enumerate((f"l{at}", f"l{at}_reverse")):
            hidden, steps = start[2 * at + way], []
            for step in out[:: -1 if way else 1]:
                terms = step @ weights[f"weight_ih_{suffix}"].T + weights[f"bias_ih_{suffix}"]
                terms += hidden @ weights[f"weight_hh_{suffix}"].T + weights[f"bias_hh_{suffix}"]
                steps.append(hidden := np.tanh(terms))
            both.append(np.stack(steps[:: -1 if way else 1]))
            ends.append(hidden)
        out = np.concatenate(both, 2)

    @bg.jit
    def run(stack, x, start):
        result = stack(x, start)
        grads = result[0].sum().backward()
        return (
            result[0].detach(),
            result[1].detach(),
            [p.grad(grads) for _, p in stack.named_params()],
        )

    found, last, grads = run(stack, Tensor(x), Tensor(start))
    assert_close(found, out)
    assert_close(last, np.stack(ends))
    assert all(grad.any().item() for grad in grads)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("batch_first", "bias"), [(True, False), (False, True)])
def test_it_loads_and_computes_as_pytorch(kind, batch_first, bias, backend):
    torch, name = pytest.importorskip("torch"), kind.__name__
    options = {"bias": bias, "batch_first": batch_first, "bidirectional": name.startswith("Bi")}
    theirs = getattr(torch.nn, name.removeprefix("Bi").upper())(4, 3, 3, **options)
    ours = stack_of(kind, bias, batch_first=batch_first)
    ours.load_state_dict(theirs.state_dict(), layout="pytorch")
    assert ours.state_dict(layout="pytorch").keys() == theirs.state_dict().keys()
    for x in (normal(2, 5, 4), normal(5, 4)):
        found, wanted = (None, None), (None, None)
        for _ in range(2):  # The second time, from the state that the first left.
            found, wanted = ours(Tensor(x), found[1]), theirs(torch.tensor(x), wanted[1])
            for a, b in zip(parts(found), parts(wanted), strict=True):
                assert_close(a, b.detach())


@pytest.mark.parametrize("kind", KINDS)
def test_with_lengths_a_row_gives_what_it_would_alone(kind):
    stack, x = stack_of(kind), Tensor(normal(2, 5, 4))
    (out, *states), (alone, *lasts) = parts(stack(x, lengths=[5, 3])), parts(stack(x[1, :3]))
    for a, b in [(out[1, :3], alone), *zip((each[:, 1] for each in states), lasts, strict=True)]:
        assert_close(a, b)


def test_an_lstm_goes_on_from_a_tuple_or_a_list():
    stack, x = stack_of(nn.Lstm), Tensor(normal(2, 5, 4))
    out, (hidden, cell) = stack(x[:, :2])
    assert_close(hidden[-1], out[:, -1])
    for kind in (tuple, list):
        assert_close(stack(x[:, 2:], kind((hidden, cell)))[0], stack(x)[0][:, 2:])


def test_dropout_acts_only_between_layers_in_training():
    first, second, x = nn.Gru(4, 3), nn.Gru(3, 3), Tensor(normal(2, 5, 4))
    stack = nn.RecurrentStack([first, second], dropout=1.0)
    out, state = stack(x)
    assert_close(out, second(Tensor.zeros((2, 5, 3))))
    assert_close(state[0], first(x)[:, -1])
    assert_close(stack.valid()(x)[0], second(first(x)))


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        (list, "one or more"),
        (lambda: nn.Gru(2, 2), "got Gru"),
        (lambda: [nn.Linear(2, 2)], "Linear"),
        (lambda: [nn.Gru(2, 2), nn.Lstm(2, 2)], "all of one class"),
        (lambda: [nn.Gru(2, 2), nn.Gru(2, 3)], "one d_hidden"),
        (lambda: [nn.Rnn(2, 2, batch_first=False)], "to the stack"),
    ],
)
def test_bad_layers_are_named(layers, words):
    with pytest.raises(ArgumentError, match=f"^RecurrentStack: .*{words}"):
        nn.RecurrentStack(layers())


def test_bad_states_are_named():
    x, state = Tensor.ones((2, 5, 4)), Tensor.ones((3, 2, 3))
    for bad in (state, nn.LstmState(state, state), [state] * 3):
        with pytest.raises(ArgumentError, match=r"the pair \(hidden, cell\)"):
            stack_of(nn.Lstm)(x, bad)
    with pytest.raises(ShapeError, match=r"RecurrentStack: expected a state of shape \[6, 2, 3\]"):
        stack_of(nn.BiGru)(x, state)
