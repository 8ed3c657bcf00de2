"""Classes of `__main__`, which Ray, Dask and joblib send to their workers by value."""

import dataclasses
import sys

import pytest

import burngen as bg
from burngen import Tensor, nn
from tests.codegen.project import burngen, python

cloudpickle = pytest.importorskip("cloudpickle")

SENDER = """\
import enum
import threading

import cloudpickle

import burngen as bg
from burngen import nn

LOCK, DATA = threading.Lock(), bytes(10**7)  # No class uses these, so they stay behind.


class Mode(enum.Enum):
    FAST = 1


@bg.config
class Options:
    width: int
    inner: 'Inner | None' = None
    mode: Mode = Mode.FAST
    sizes: list[int] = bg.field(default_factory=lambda: [1])


@bg.config
class Inner(bg.Config):
    rate: float = 0.5


@bg.module
class Net(bg.Module):
    blocks: 'list[Plain]'
    options: Options
    head: nn.Linear = bg.field(default_factory=lambda: nn.Linear(2, 1))

    def forward(self, x):
        return self.head(self.blocks[0](x))


@bg.module(derive=["size.jinja"])
class Plain:
    layer: nn.Linear
    spare: 'Later | None'

    def __init__(self):
        self.layer, self.spare = nn.Linear(2, 2), None

    def forward(self, x):
        return self.layer(x).tanh()


class Later:
    pass


model, x = Net([Plain()], Options(2, Inner())), bg.Tensor([[1.0, 2.0]])
sent = Net, Plain, Options, model, model.into_record(), x, model(x).tolist()
with open("sent.pkl", "wb") as file:
    cloudpickle.dump(sent, file)
"""
RECEIVER = """\
import dataclasses
import pickle
import sys

import numpy as np

import burngen as bg
from burngen import optim, record as files

bg.set_backend(sys.argv[1])
with open("sent.pkl", "rb") as file:
    Net, Plain, Options, model, record, x, expected = pickle.load(file)
x = bg.Tensor(x.tolist())
assert isinstance(model.blocks[0], bg.Module) and isinstance(model.options, bg.Config)
assert Plain().size() == 2 and "def visit" in bg.source(Plain)

files.NamedMpkFileRecorder().record(record, "record")
fresh = Net([Plain()], Options(3)).load_file("record.mpk")
np.testing.assert_allclose(fresh(x).tolist(), expected, rtol=1e-5)
grads = optim.GradientsParams.from_grads(fresh(x).sum().backward(), fresh)
stepped = optim.Sgd(lr=0.1).step(fresh, grads)
assert stepped(x).item() < expected[0][0]
if sys.argv[1] == "jax":
    import jax

    assert len(jax.tree.leaves(Plain())) == 2
    np.testing.assert_allclose(bg.jit(Net.forward)(fresh, x).tolist(), expected, rtol=1e-5)

assert Options.from_dict({"width": 2, "inner": {}}) == model.options
assert dataclasses.replace(model.options, width=4).to_dict()["width"] == 4
assert dataclasses.fields(Options)[0].default is dataclasses.MISSING


@bg.module
class Wider(Net):
    scale: float = 2.0


assert Wider([], Options(1)).num_params() == 3
"""


@pytest.mark.parametrize("ahead", [False, True], ids=["decorated", "generated in place"])
def test_classes_and_instances_work_in_another_process(backend, tmp_path, ahead):
    # From Python 3.14, an annotation may name a later class without quotes.
    quote = "" if sys.version_info >= (3, 14) else '"'
    (tmp_path / "sender.py").write_text(SENDER.replace("'", quote))
    (tmp_path / "size.jinja").write_text("def size(self):\n    return {{ fields | length }}\n")
    if ahead:
        assert burngen("gen", "--in-place", tmp_path).status == 0
    assert python("sender.py", cwd=tmp_path).stderr == ""
    assert (tmp_path / "sent.pkl").stat().st_size < 10**6
    result = python("-c", RECEIVER, backend, cwd=tmp_path)
    assert result.returncode == 0, result.stderr


def test_a_round_trip_leaves_the_senders_classes_sound(backend):
    """cloudpickle knows a class that comes back, and sets its attributes again."""

    @bg.config
    class Options:
        width: int

    @bg.module
    class Net:
        layer: nn.Linear

    model = Net(nn.Linear(2, 2))
    copy, options = cloudpickle.loads(cloudpickle.dumps((model, Options(2))))
    assert type(copy) is Net and options == Options(2)
    assert copy.layer(Tensor.ones((1, 2))).tolist() == model.layer(Tensor.ones((1, 2))).tolist()
    assert not Net.__burngen__.fields[0].options.has_default
    assert dataclasses.fields(Options)[0].default is dataclasses.MISSING
    with pytest.raises(bg.LoadingError, match="width: missing"):
        Options.from_dict({})
