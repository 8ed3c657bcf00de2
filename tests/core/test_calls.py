"""The hook on a module's methods: what it reports, and that it hides from everything else."""

import inspect
import sys
import traceback
from unittest import mock

import pytest

import burngen as bg
from burngen import Module, Tensor, export, module, nn
from burngen.core import calls


class Doubling:
    def forward(self, x):
        return self.scaled(x, by=2)

    def scaled(self, x, *, by):
        return x * by


@module
class Mixed(Doubling, Module):
    pass


@module
class Net(Module):
    inner: nn.Linear

    def forward(self, x: Tensor, *, twice: bool = False) -> Tensor:
        """The layer, and a check."""
        return self.checked(self.inner.forward(x))

    def checked(self, x):
        assert x.ndim == 2
        return x


def heard(model, *args):
    names = []

    def listener(module, name, method):
        names.append(f"{type(module).__name__}.{name}")
        return method

    with calls.listening(listener, []):
        model(*args)
    return names


def test_a_listener_hears_forward_and_the_users_methods():
    x = Tensor.ones((1, 2))
    assert heard(Net(nn.Linear(2, 2)), x) == ["Net.forward", "Linear.forward", "Net.checked"]
    assert heard(Mixed(), x) == ["Mixed.forward", "Mixed.scaled"]
    adapted = nn.apply_lora(nn.Linear(2, 2), "*", rank=1)
    assert heard(adapted, x) == ["LoraLinear.forward"]


def test_a_mixin_keeps_its_place_among_the_bases():
    class Tripling(Doubling):
        def scaled(self, x, *, by):
            return x * (by + 1)

    class Both(Mixed, Tripling):
        def forward(self, x):
            return super().forward(x) + 1

    assert Both()(2) == 7
    assert heard(Both(), 2) == ["Both.forward", "Both.scaled"]
    assert inspect.isfunction(vars(Doubling)["forward"])


def test_the_method_is_the_users_own():
    model = Net(nn.Linear(2, 2))
    assert inspect.isfunction(Net.forward) and model.forward.__func__ is Net.forward
    assert "self.checked(" in inspect.getsource(model.forward)
    with bg.capture(model):
        assert list(inspect.signature(model.forward).parameters) == ["x", "twice"]
        assert model.forward.__self__ is model
        model(Tensor.ones((1, 2)))
    with pytest.raises(AssertionError) as caught:
        model.forward(Tensor.ones((2,)))
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert [frame.name for frame in frames[1:]] == ["forward", "checked"]


def test_looking_inside_changes_no_class_and_no_module(tmp_path):
    pytest.importorskip("onnx")
    states = []

    @module
    class Watchful(Module):
        rnn: nn.BiGru

        def forward(self, x):
            codes = [nn.BiGru.__call__.__code__, nn.Gru.forward.__code__]
            tables = [dict(vars(cls)) for cls in (Watchful, nn.BiGru, nn.Gru)]
            states.append((codes, tables, set(vars(self)) - {"__inference__"}))
            return self.rnn(x)[0]

    model, x = Watchful(nn.BiGru(2, 2)), Tensor.ones((1, 3, 2))
    model(x)
    with bg.capture(model):
        model(x)
    bg.summary(model, x)
    export.to_onnx(model, tmp_path / "net.onnx", x)
    assert len(states) > 4 and all(state == states[0] for state in states)


def test_a_forward_of_another_kind_is_captured():
    @module
    class Static(Module):
        forward = staticmethod(abs)

    model = nn.Sequential(Static())
    with bg.capture(model, "layers.0") as seen:
        assert model[0].forward(-3) == Static.forward(-3) == 3
    assert seen["layers.0"] == [3]


def test_a_forward_that_was_replaced_is_captured(monkeypatch):
    monkeypatch.setattr(Net, "forward", lambda self, x: x + 1)
    model = Net(nn.Linear(2, 2))
    with bg.capture(model, "") as seen:
        model.forward(1)
    assert seen[""] == [2]


def test_a_field_whose_default_is_a_function_has_no_hook():
    @module
    class Applying(Module):
        function: object = lambda x: x + 1

        def forward(self, x):
            return self.function(x)

    assert Applying()(1) == 2 and heard(Applying(), 1) == ["Applying.forward"]


@pytest.fixture
def no_autoreload(monkeypatch):
    """Other tests import IPython's extension, under which a hook passes for a staticmethod."""
    monkeypatch.delitem(sys.modules, "IPython.extensions.autoreload", raising=False)


def test_a_method_can_be_mocked_with_autospec(no_autoreload):
    model, x = Net(nn.Linear(2, 3)), Tensor.ones((1, 2))
    real = nn.Linear.forward
    with mock.patch.object(nn.Linear, "forward", autospec=True, side_effect=real) as spy:
        assert model(x).shape == (1, 3)
    assert spy.call_args.args[0] is model.inner
    double = mock.create_autospec(Net, instance=True)
    double.checked(1)
    double.checked.assert_called_once_with(1)


def test_a_class_decorator_finds_the_methods_in_the_dict(no_autoreload):
    def adding_one(cls):
        if inspect.isfunction(method := vars(cls)["forward"]):
            cls.forward = lambda self, x: method(self, x) + 1
        return cls

    @adding_one
    @module
    class Plain(Module):
        def forward(self, x):
            return x

    assert Plain()(1) == 2


def test_a_call_takes_the_forward_that_was_put_on_the_instance():
    layer = nn.Relu()
    object.__setattr__(layer, "forward", lambda x: x + 1)
    assert layer(1) == layer.forward(1) == 2
