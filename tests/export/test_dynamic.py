"""What `dynamic` means, and how the capture tells a model's checks on sizes from its branches."""

import contextlib
import itertools

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, export, nn
from burngen.errors import ArgumentError
from burngen.export.capture import capture
from tests.export.onnx_support import session_of
from tests.support import assert_close

BOTH = {"x": {0: "n"}, "y": {0: "m"}}


def net(function):
    @bg.module
    class Net(bg.Module):
        layer: nn.Linear

        def forward(self, x, y):
            return self.layer(function(x, y))

    return Net(nn.Linear(2, 2))


def rows(count):
    return np.random.default_rng(count).normal(size=(count, 2)).astype(np.float32)


def captured(function, dynamic=BOTH):
    return capture(net(function), {"x": rows(3), "y": rows(3)}, dynamic=dynamic)


def at_most(size, limit):
    if size > limit:
        raise ValueError("too long")


def asserted(x, y):
    assert 1 < x.shape[0] <= y.shape[0] + 1
    return x


def either(x, y):
    assert x.shape[0] in (1, 3) or y.shape[0] % 2
    return x


def in_a_helper_in_a_loop(x, y):
    for limit in (6, 4, 5):
        at_most(x.shape[0], limit)
        x = x + 1
    return x


def raised_anew(x, y):
    try:
        at_most(x.shape[0] + y.shape[0], 7)
    except ValueError as error:
        raise RuntimeError from error
    return x


def caught_and_then_asserted(x, y):
    for limit in (4, 5):
        try:  # noqa: SIM105
            assert x.shape[0] < limit
        except AssertionError:
            pass
    assert x.shape[0] < 5
    return x


def matched(x, y):
    match x.shape:
        case (0 | 3 | 4, _):
            return x
    raise ValueError


def never_empty(x, y):
    assert x.shape[0]
    return x + 1 if x.shape[0] else y


def equal_labels(x, y):
    if x.shape != y.shape:
        raise ValueError
    return x + y


def a_shared_limit(x, y):
    """Neither axis can grow from the example's size alone, nor shrink."""
    assert x.shape[0] >= 3
    assert 0 < y.shape[0] <= 6 - x.shape[0]
    return x


def broadcast(x, y):
    return x + y


def last_row(x, y):
    return x[-1] + y


@pytest.mark.parametrize(
    "function",
    [
        asserted,
        either,
        in_a_helper_in_a_loop,
        raised_anew,
        caught_and_then_asserted,
        matched,
        never_empty,
        equal_labels,
        a_shared_limit,
        broadcast,
        last_row,
    ],
)
def test_the_file_takes_the_sizes_that_python_takes(function, backend, tmp_path):
    model = net(function)
    path = export.to_onnx(model, tmp_path / "net.onnx", {"x": rows(3), "y": rows(3)}, dynamic=BOTH)
    session, taken = session_of(path), 0
    weight, bias = model.layer.weight.numpy(), model.layer.bias.numpy()
    for n, m in itertools.product(range(7), repeat=2):
        feed, expected = {"x": rows(n), "y": rows(m)}, None
        with contextlib.suppress(Exception), bg.use_backend("numpy"):
            expected = function(Tensor(rows(n)), Tensor(rows(m))).numpy() @ weight + bias
        if expected is None:
            with pytest.raises(Exception, match="Bad input"):
                session.run(None, feed)
        else:
            assert_close(session.run(None, feed)[0], expected)
            taken += 1
    assert 1 < taken < 49


def falls_back(x, y):
    try:
        at_most(x.shape[0], 9)
    except ValueError:
        return y
    return x


def falls_back_at_0(x, y):
    try:
        return x.max(0)
    except ValueError:
        return x.sum(0)


def loops_on_a_size(x, y):
    size = x.shape[0]
    while size > 1:
        size //= 2
    return x


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (falls_back, "computes depends on whether `n - 10 >= 0`"),
        (falls_back_at_0, "computes depends on whether `n"),
        (lambda x, y: x if x.shape[0] else x + 1, "`n == 0`.*never 0, assert that first"),
        (lambda x, y: x + 1 if y.shape[0] < 1 else x, "never 0, assert that first"),
        (loops_on_a_size, "too many outcomes"),
        (lambda x, y: ([x.shape[0] % k == 0 for k in range(2, 12)], x)[1], "too many outcomes"),
        (lambda x, y: x.reshape(3, 2), "'n' is to be dynamic.*At size 4: reshape"),
    ],
)
def test_what_is_no_check_is_refused_at_its_line(function, words):
    with pytest.raises(bg.ExportError, match=rf"test_dynamic\.py:\d+: .*{words}"):
        captured(function)


def test_a_result_that_only_an_export_rejects_is_no_check():
    @bg.module
    class Net(bg.Module):
        def forward(self, x):
            return None if x.shape[0] > 9 else x

    with pytest.raises(bg.ExportError, match="depends on whether `batch - 10 >= 0`"):
        capture(Net(), rows(3))


def test_an_assert_in_every_layer_costs_no_run_for_each():
    def runs(layers):
        count = itertools.count()

        def stack(x, y):
            next(count)
            for layer in range(layers):
                assert x.shape[0] < 100 - layer
                x = x + 1
            return x

        checks = captured(stack).checks
        for n in (100 - layers, 101 - layers):
            assert any(one.rejects({"n": n, "m": 1}) for one in checks) == (n > 100 - layers)
        return next(count)

    assert runs(30) == runs(2)


def test_a_key_covers_the_inputs_below_it_and_the_more_exact_key_wins():
    inputs = {"x": {"a": [rows(3), rows(4)], "ab": rows(5)}, "y": rows(3)}
    dynamic = {"x.a.1": {-2: "m"}, "x.a": {0: "n"}}
    graph = capture(net(lambda x, y: bg.concat([*x["a"], x["ab"], y])), inputs, dynamic=dynamic)
    firsts = {name: str(x.shape[0]) for name, x in graph.inputs.items()}
    assert firsts == {"x.a.0": "n", "x.a.1": "m", "x.ab": "5", "y": "3"}


@pytest.mark.parametrize("past", [0, 2])
def test_an_axis_may_be_a_sum_and_the_example_may_be_empty(past, backend, tmp_path):
    def inputs(past, new):
        return {"x": [Tensor(rows(past)), Tensor(rows(new))], "y": Tensor(rows(past + new))}

    model = net(lambda x, y: bg.concat(x) * y)
    dynamic = {"x.0": {0: "past"}, "x.1": {0: "new"}, "y": {0: "past+ new"}}
    path = export.to_onnx(model, tmp_path / "net.onnx", inputs(past, 3), dynamic=dynamic)
    for old, new in [(0, 1), (4, 0), (5, 2)]:
        feed = {"x.0": rows(old), "x.1": rows(new), "y": rows(old + new)}
        assert_close(session_of(path).run(None, feed)[0], model(**inputs(old, new)))


@pytest.mark.parametrize(
    ("dynamic", "words"),
    [
        ({"x": {0: "n"}, "y": {0: "n + n"}}, r"'n \+ n' need one size.*y has 3, not 6"),
        ({"x": {0: "n"}, "y": {0: "n + k"}}, r"labelled 'k' alone. The labels are \['n'\]"),
        ({"x": {0: "n + 1"}}, "a label must be a name"),
        ({"x": {0: "n +"}}, "a label must be a name"),
        ({"x": {0: None}}, "a label must be a name"),
        ({"x": {0: "n", -2: "m"}}, "labels axis -2 of x twice"),
        ({"x.0": {0: "n"}}, r"'x.0' is none of the input tensors \['x', 'y'\]"),
    ],
)
def test_a_bad_entry_is_named(dynamic, words):
    with pytest.raises(ArgumentError, match=words):
        captured(last_row, dynamic)


def test_filling_an_argument_is_state():
    with pytest.raises(bg.ExportError, match=r"forward adds y\.seen to its arguments"):
        capture(net(lambda x, y: y.setdefault("seen", x)), {"x": rows(3), "y": {}})
