"""The quick ways of a call that is like the last ones see every change that the long way sees."""

import gc
import weakref
from collections.abc import Callable
from importlib import import_module
from typing import Any

import pytest

import burngen as bg
from burngen import Param, RunningState, Tensor, nn
from burngen.errors import BurngenError, IndexingError, TraceError
from burngen.transforms.flat import flattened
from burngen.transforms.program import Program
from burngen.transforms.shortcut import Shortcut
from burngen.transforms.still import Still
from tests.support import assert_close

pytestmark = pytest.mark.usefixtures("jax")


@pytest.fixture(autouse=True)
def early_shortcuts(monkeypatch):
    monkeypatch.setattr(import_module("burngen.transforms.jit"), "SHORTCUT_AT", 1)


class Setting:
    gain = 1


@bg.module
class Mixed(bg.Module):
    first: list[nn.Linear]
    second: list[nn.Linear]
    table: dict[str, Param]
    state: RunningState
    bare: Tensor
    setting: Any
    shape: tuple[int, ...]
    scale: float
    zero: float
    act: Callable = abs

    def __init__(self):
        self.first, self.second = [nn.Linear(2, 2), nn.Linear(2, 2)], [nn.Linear(2, 2)]
        self.table, self.state, self.bare = {"a": Param([1.0])}, RunningState([2.0]), Tensor([3.0])
        self.setting, self.shape, self.scale, self.zero = Setting(), (1, 2), 1.0, 0.0

    def forward(self, x):
        for layer in self.first:
            x = layer(x)
        return x * self.scale * self.setting.gain + self.state.value() + self.bare


def set_on(name, value, holder=lambda model: model):
    return lambda model, _: setattr(holder(model), name, value)


CHANGES = {
    "append": lambda m, _: m.first.append(nn.Linear(2, 2)),
    "move between lists": lambda m, _: m.second.insert(0, m.first.pop()),
    "reverse": lambda m, _: m.first.reverse(),
    "another layer": lambda m, _: m.first.__setitem__(0, nn.Linear(2, 2)),
    "another mode": lambda m, _: m.first.__setitem__(0, m.first[0].valid()),
    "frozen": lambda m, _: m.first.__setitem__(0, m.first[0].freeze()),
    "quantized": lambda m, _: m.first.append(m.first.pop().quantize_weights(bg.Quantizer())),
    "tie": lambda m, _: setattr(m.first[1], "weight", m.first[0].weight),
    "tied layer": lambda m, _: m.second.__setitem__(0, m.first[0]),
    "no bias": set_on("bias", None, lambda m: m.first[0]),
    "parameter in place": lambda m, _: m.first[0].bias.inplace((), lambda t, _: t + 1),
    "key": lambda m, _: m.table.update(b=m.table.pop("a")),
    "held update": lambda m, _: m.state.update(Tensor([5.0])),
    "tensor in place": lambda m, _: m.bare.inplace((), lambda t, _: t + 1),
    "tracked tensor": lambda m, _: setattr(m, "bare", m.bare.require_grad()),
    "inside a constant": set_on("gain", 2, lambda m: m.setting),
    "number": set_on("scale", 2.0),
    "its type": set_on("scale", 1),
    "sign of zero": set_on("zero", -0.0),
    "item of a tuple": set_on("shape", (1, 3)),
    "past assignment": lambda m, _: vars(m).update(scale=3.0),
    "default": lambda m, patch: patch.setattr(Mixed, "act", round),
}


def described(flat):
    objects = [*map(id, flat.objects)], {at: id(param) for at, param in flat.params.items()}
    return flat.skeletons, [*map(id, flat.arrays)], flat.ids, flat.opaque, flat.graphs, objects


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_is_seen(change, monkeypatch):
    with bg.use_backend("numpy"):
        model, routes = Mixed(), {}
        before = [described(flattened(model, routes=routes)) for _ in range(3)]
        assert before[0] == before[2] and before[1][0][0] is before[2][0][0]
        assert (still := Still(model)).shows(model)
        change(model, monkeypatch)
        assert not still.shows(model)
        assert (
            described(flattened(model, routes=routes)) == described(flattened(model)) != before[0]
        )


def warmed(function, *args, **kwargs):
    """`function` compiled, after so many calls that the next does not go the long way."""
    compiled = bg.jit(function)
    for _ in range(2):
        compiled(*args, **kwargs)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(Program, "run")
        compiled(*args, **kwargs)
    return compiled


def test_a_shortcut_follows_its_module_and_the_other_arguments():
    def function(model, x, by):
        return model(x) * by, model

    model, x = Mixed(), Tensor([1.0, 2.0])
    compiled = warmed(function, model, x, by=2)
    for change, given, by in [
        (None, -x, 2),
        ("parameter in place", x, 2),
        ("held update", x, 2),
        (None, x, 3),
        (None, x[None], 3),
    ]:
        if change:
            CHANGES[change](model, None)
        for _ in range(2):
            out, same = compiled(model, given, by=by)
            assert_close(out, function(model, given, by)[0])
            assert same is model
    vars(model.first[0])["extra"] = Param([1.0])
    with pytest.raises(BurngenError, match="extra"):
        compiled(model, x[None], by=3)


@pytest.mark.parametrize("change", ["parameter in place", "number", "another layer"])
def test_a_change_while_a_shortcut_is_made_is_seen(change, monkeypatch):
    """Another thread may swap the weights of a model that is being served."""
    model, x, compiled = Mixed(), Tensor([1.0, 2.0]), bg.jit(lambda model, x: model(x))
    compiled(model, x)
    with monkeypatch.context() as patch:
        patch.setattr(Shortcut, "serves", lambda _: CHANGES[change](model, None) or True)
        compiled(model, x)
    assert_close(compiled(model, x), model(x))


def test_a_shortcut_sees_ties_graphs_and_modes():
    model, x = Mixed(), Tensor([1.0])
    compiled = warmed(lambda m, a, b: (a is b, a is m.bare, a * 2), model, x, Tensor([2.0]))
    assert compiled(model, x, x)[:2] == (True, False)
    for _ in range(2):
        assert compiled(model, model.bare, x)[:2] == (False, True)
    for _ in range(2):
        assert compiled(model, Tensor([4.0]), x)[:2] == (False, False)
    assert compiled(model, x.require_grad(), x)[2].is_require_grad

    layer = nn.Linear(1, 1)
    compiled = warmed(lambda x: layer(x), x)
    assert compiled(x).is_require_grad
    with bg.no_grad():
        assert not compiled(x).is_require_grad
    layer.bias.inplace((), lambda t, _: t + 1)
    with pytest.raises(TraceError, match="has changed since"):
        compiled(x)


def test_a_shortcut_checks_values_and_explains_a_donated_array():
    table, token = nn.Embedding(3, 2), Tensor([0])
    compiled = warmed(lambda table, token: table(token) + table(token + 1), table, token)
    for wrong in (2, 3):
        with pytest.raises(IndexingError, match="3"):
            compiled(table, Tensor([wrong]))
    table.weight.array.delete()
    with pytest.raises(BurngenError, match="donated"):
        compiled(table, token)


def test_a_shortcut_keeps_no_argument_alive():
    layer, x = nn.Linear(2, 2), Tensor([1.0, 2.0])
    compiled = warmed(lambda layer, x: layer(x), layer, x)
    references = [weakref.ref(one) for one in (layer, layer.weight.array, x, x.array)]
    del layer, x
    gc.collect()
    assert compiled and [reference() for reference in references] == [None] * 4


def test_a_closure_that_moves_to_numpy_makes_a_plain_call():
    layer = nn.Linear(1, 1)
    compiled = warmed(lambda: layer.bias * 2)
    layer = layer.to_device("numpy")
    assert compiled().device == "numpy"
