"""IPython's autoreload, after which a class must work under the name that was imported before."""

import gc
import os
import sys

import pytest

import burngen as bg
from burngen import Tensor, nn
from burngen.record import NamedMpkFileRecorder
from tests.codegen.project import burngen, imported

autoreload = pytest.importorskip("IPython.extensions.autoreload")

HEAD = "import burngen as bg\nfrom burngen import nn\n"
FACTORY = "b: nn.Linear = bg.field(default_factory=lambda: nn.Linear({0}, {0}))"


@pytest.fixture
def load(tmp_path, capsys, request):
    """Gives a function that writes the file `edited`, and imports it or has it reloaded."""
    file, reloader = tmp_path / "edited.py", autoreload.ModuleReloader()
    reloader.enabled, reloader.check_all = True, False
    file.touch()

    def load(text, ahead=False):
        moment = file.stat().st_mtime + 5
        file.write_text(HEAD + text)
        assert not ahead or burngen("gen", "--in-place", file).status == 0
        os.utime(file, (moment, moment))
        reloader.check()
        assert capsys.readouterr().err == ""
        return sys.modules["edited"]

    # Each reload searches the whole heap for instances, which is slow after many tests.
    gc.freeze()
    request.addfinalizer(gc.unfreeze)
    with imported(tmp_path, "edited"):
        reloader.mark_module_reloadable("edited")
        reloader.check()
        yield load


def net(*lines, base="bg.Module"):
    return f"@bg.module\nclass Net({base}):\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize("ahead", [False, True], ids=["decorated", "generated in place"])
@pytest.mark.parametrize("base", ["bg.Module", ""])
def test_fields_are_added_retyped_and_removed(backend, load, tmp_path, base, ahead):
    old = load(net("a: nn.Linear", base=base), ahead).Net
    layer, other = nn.Linear(1, 1), nn.Linear(2, 2)
    for fields, arguments, count in [
        (["b: nn.Linear"], [other], 8),
        (["b: list[nn.Linear]"], [[other, nn.Linear(1, 1)]], 10),
        (["b: int"], [3], 2),
        ([FACTORY.format(2)], [], 8),
        ([FACTORY.format(3)], [], 14),
        ([], [], 2),
    ]:
        load(net("a: nn.Linear", *fields, base=base), ahead)
        model = old(layer, *arguments)
        assert model.num_params() == model.valid().map(abs).num_params() == count
        path = NamedMpkFileRecorder().record(model.into_record(), tmp_path / "net")
        assert model.map(lambda weight: weight * 0).load_file(path).state_dict().keys() == (
            model.state_dict().keys()
        )
        assert sum(array.size for array in model.state_dict().values()) == count


def test_a_constructor_of_the_users_gains_a_field(backend, load):
    init = ["def __init__(self):", "    self.a = nn.Linear(1, 1)"]
    old = load(net("a: nn.Linear", *init)).Net
    before = old()
    load(net("a: nn.Linear", "b: nn.Linear", *init, "    self.b = nn.Linear(2, 2)"))
    assert old().num_params() == 8
    with pytest.raises(bg.BurngenError, match=r"Net\.b is declared but has no value"):
        before.num_params()


def test_an_instance_gets_a_new_forward(backend, load):
    model = load(net("w: bg.Param", "def forward(self, x): return x + self.w")).Net(bg.Param([2.0]))
    load(net("w: bg.Param", "def forward(self, x): return x * self.w"))
    assert model(Tensor([5.0])).item() == 10


def test_an_edited_forward_is_compiled_and_captured(backend, load):
    def text(result):
        lines = [f"def forward(self, x): return {result}"]
        return "def twice(x): return 2 * x\n" + net(*lines, base="nn.Relu")

    model, x = load(text("super().forward(x)")).Net(), Tensor([5.0])
    run = bg.jit(lambda model, x: model(x))
    for result, expected in [("twice(super().forward(x))", 10), ("3 * super().forward(x)", 15)]:
        run(model, x)
        load(text(result))
        with bg.capture(model) as seen:
            model.forward(x)
        assert seen[""][0].item() == run(model, x).item() == expected


def test_an_edited_method_is_patched_without_running_its_file(load):
    def text(result):
        return "token = object()\n" + net(f"def forward(self, x): return {result}", base="nn.Relu")

    edited = load(text("super().forward(x)"))
    model, token = edited.Net(), edited.token
    for result, expected in [("2 + super().forward(x)", 2), ("3 * x", -3)]:
        load(text(result))
        with bg.capture(model) as seen:
            model(Tensor([-1.0]))
        assert seen[""][0].item() == model(Tensor([-1.0])).item() == expected
    assert edited.token is token


def test_a_new_default_is_used(load):
    text = net("rate: float = 0.1") + "@bg.module\nclass Sub(Net):\n    size: int = 1\n"
    text += "@bg.config\nclass Options:\n    rate: float = 0.1\n"
    edited = load(text)
    classes = edited.Net, edited.Sub, edited.Options
    load(text.replace("0.1", "0.2"))
    assert [cls().rate for cls in classes] == [0.2] * 3
    assert [cls(0.3).rate for cls in classes] == [cls(rate=0.3).rate for cls in classes]
    assert classes[2].from_dict({}).rate == 0.2


def test_a_config_gains_and_loses_fields(load):
    text = "@bg.config\nclass Inner:\n    a: int\n{}@bg.config\nclass Outer:\n    inner: Inner\n"
    edited = load(text.format(""))
    inner, outer = edited.Inner, edited.Outer
    load(text.format("    b: list[int] = bg.field(default_factory=lambda: [2])\n"))
    assert repr(inner(1)) == "Inner(a=1, b=[2])"
    assert outer(inner(1)).to_dict() == {"inner": {"a": 1, "b": [2]}}
    load(text.format(""))
    assert repr(inner.from_dict({"a": 1})) == "Inner(a=1)"
