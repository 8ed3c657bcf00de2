"""`bg.capture`, `bg.summary`, folding in `print`, and the layer's path in errors."""

import pickle
import threading

import numpy as np
import pytest

import burngen as bg
from burngen import Module, RunningState, Tensor, module, nn, optim
from burngen.errors import ArgumentError, ShapeError, TraceError
from burngen.tensor import random


@module
class Block(Module):
    inner: nn.Linear

    def forward(self, x):
        return self.inner.forward(x).tanh()


@module
class Net(Module):
    blocks: list[Block]
    head: nn.Linear

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def net(depth=3):
    return Net([Block(nn.Linear(2, 2)) for _ in range(depth)], nn.Linear(2, 1))


def by_hand(layer, x):
    return np.asarray(x) @ layer.weight.numpy() + layer.bias.numpy()


def test_capture_lists_outputs_call_by_call(backend):
    model, x = net(), Tensor([[1.0, 2.0]])
    before = nn.Linear.forward
    with bg.capture(model, ["blocks.0", "head"]) as seen:
        first, second = model(x), model.forward(-x)
        net()(x)
    model(x)
    assert list(seen) == ["blocks.0", "blocks.0.inner", "head"]
    assert [id(y) for y in seen["head"]] == [id(first), id(second)]
    inner = by_hand(model.blocks[0].inner, x)
    np.testing.assert_allclose(seen["blocks.0.inner"][0].numpy(), inner, rtol=1e-5)
    np.testing.assert_allclose(seen["blocks.0"][0].numpy(), np.tanh(inner), rtol=1e-5)
    assert nn.Linear.forward is before


def test_captured_values_are_on_the_tape(backend):
    model = net()
    with bg.capture(model, "blocks.0.inner") as seen:
        model(Tensor([[1.0, 2.0]]))
    grads = seen["blocks.0.inner"][0].sum().backward()
    assert model.blocks[0].inner.weight.grad(grads).tolist() == [[1, 1], [2, 2]]


def test_capture_inside_and_around_a_compiled_call(backend):
    model, x = net(), Tensor([[1.0, 2.0]])

    @bg.jit
    def features(model, x):
        with bg.capture(model, "blocks.0.inner") as seen:
            model(x)
        return seen["blocks.0.inner"][0]

    run = bg.jit(lambda model, x: model(x))
    for scale in (1, 2):
        expected = by_hand(model.blocks[0].inner, x * scale)
        np.testing.assert_allclose(features(model, x * scale).numpy(), expected, rtol=1e-5)
        run(model, x)
        with bg.capture(model, "*.inner") as seen:
            run(model, x * scale)
        np.testing.assert_allclose(seen["blocks.0.inner"][0].numpy(), expected, rtol=1e-5)


def test_a_traced_value_does_not_leak(jax):
    model = net()
    with pytest.raises(TraceError, match="Open the capture inside"), bg.capture(model, "head"):
        jax.vmap(lambda x: model(Tensor(x)).array)(np.ones((2, 1, 2), "float32"))


def test_ties_subclasses_and_layers_without_forward():
    class Twice(Block):
        def forward(self, x):
            return super().forward(x) * 2

    shared = Block(nn.Linear(2, 2))
    model = nn.Sequential(shared, Twice(nn.Linear(2, 2)), shared, nn.BiLstm(2, 2))
    with bg.capture(model) as seen, bg.capture(model, "layers.1") as inner:
        output = model(Tensor.ones((1, 3, 2)))
    assert [len(seen[f"layers.{i}"]) for i in range(4)] == [2, 1, 2, 1]
    assert seen[""][0] is seen["layers.3"][0] is output and len(inner["layers.1"]) == 1


def test_other_threads_and_copies_are_left_alone():
    model, x = net(), Tensor([[1.0, 2.0]])
    with bg.capture(model, "head") as seen:
        thread = threading.Thread(target=model, args=(x,))
        thread.start()
        thread.join()
        pickle.loads(pickle.dumps(model.head))(x)
        model(x)
    assert len(seen["head"]) == 1


def test_capturing_nothing_is_an_error():
    model = net()
    with (
        pytest.raises(ArgumentError, match=r"no path matches 'haed'.*head"),
        bg.capture(model, "haed"),
    ):
        pass
    with pytest.raises(ArgumentError, match="no part of this Net ran"), bg.capture(model):
        model.valid()(Tensor([[1.0, 2.0]]))


def test_summary(backend):
    assert str(bg.summary(net().freeze("head"), Tensor.ones((5, 2)))) == (
        "Path              Class      Output  Parameters\n"
        "-----------------------------------------------\n"
        "(root)            Net        [5, 1]          21\n"
        "blocks.0-2        3 x Block  [5, 2]           6\n"
        "blocks.0-2.inner  Linear     [5, 2]           6\n"
        "head              Linear     [5, 1]           3\n"
        "-----------------------------------------------\n"
        "21 parameters, of which 18 train"
    )
    assert str(bg.summary(net())).split("\n")[0].split() == ["Path", "Class", "Parameters"]


def test_blocks_with_other_shapes_are_not_folded():
    model = nn.Sequential(nn.MaxPool2d(2, 2), nn.MaxPool2d(2, 2))
    rows = bg.summary(model, Tensor.ones((1, 1, 4, 4))).rows
    assert [row[2] for row in rows[2:]] == ["[1, 1, 2, 2]", "[1, 1, 1, 1]"]


def test_summary_changes_no_state(backend):
    @module
    class Restless(Module):
        norm: nn.BatchNorm
        calls: RunningState

        def forward(self, x, cache):
            self.calls.update(self.calls.value() + 1)
            cache.update(cache.value() + 1)
            return self.norm(x + Tensor.random(x.shape))

    model, cache = Restless(nn.BatchNorm(2), RunningState(0.0)), RunningState(0.0)
    before, drawn = model.into_record(), random.get_state()
    bg.summary(model, Tensor.ones((4, 2)), cache=cache)
    assert (model.into_record(), random.get_state(), cache.value().item()) == (before, drawn, 0)


def test_summary_leaves_its_arguments_as_they_were():
    @module
    class Writer(Module):
        def forward(self, x, history):
            x.inplace(1, lambda t, n: t + n)
            history.append(3)
            return x

    x, history = Tensor([1.0]), []
    bg.summary(Writer(), x, history)
    assert (x.tolist(), history) == ([1.0], [])


def test_names_stay_text():
    @module
    class Named(Module):
        parts: dict[str, nn.Relu]

    model = Named({"<b>\x1b[2J": nn.Relu()})
    table = bg.summary(model)
    for text in (str(model), str(table)):
        assert "<b>\\x1b[2J" in text and "\x1b" not in text
    for page in (model._repr_html_(), table._repr_html_()):
        assert "&lt;b&gt;\\x1b" in page


def test_print_folds_repeated_blocks():
    text = str(nn.TransformerEncoder(8, 8, 2, 12))
    assert len(text.splitlines()) == len(str(nn.TransformerEncoder(8, 8, 2, 1)).splitlines())
    assert "0-11: 12 x TransformerEncoderLayer" in text
    assert "# 464 parameters each" in text and "# 5,568 parameters" in text
    assert "0-1: 2" in str(net().freeze("blocks.2")) and "2: Block" in str(net().freeze("blocks.2"))


def test_an_error_names_the_layer(backend):
    model = net(4)
    model.blocks[3].inner = nn.Linear(5, 2)

    def step(model, x):
        grads = optim.GradientsParams.from_grads(model.forward(x).sum().backward(), model)
        return optim.Sgd(0.1).step(model, grads)

    for run in (model, model.forward, lambda x: bg.jit(step)(model, x)):
        with pytest.raises(ShapeError) as caught:
            run(Tensor.ones((1, 2)))
        assert str(caught.value).startswith("Linear: ")
        assert str(caught.value).splitlines()[1:] == [
            "In the layer blocks.3.inner (Linear) of Net."
        ]


def test_the_users_own_error_gets_a_note_with_the_path_that_was_taken():
    @module
    class Picky(Module):
        def forward(self, x):
            return {1: 2}[x]

    shared = Picky()
    with pytest.raises(KeyError) as caught:
        nn.Sequential(nn.Sequential(shared), nn.Sequential(shared))(1)
    assert caught.value.args == (2,)
    assert caught.value.__notes__ == ["In the layer layers.1.layers.0 (Picky) of Sequential."]
