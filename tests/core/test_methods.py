"""The methods that are not generated: modes, freezing, devices, surgery and display."""

import functools
import pickle

import numpy as np
import pytest

import burngen as bg
from burngen import BurngenError, Param, Tensor, nn
from tests.core.helpers import leaf, mixed, values


def trains(model):
    return [path for path, param in model.named_params() if param.is_require_grad]


@pytest.fixture
def pair(zoo, backend):
    return zoo.Pair(leaf(zoo, 2, 1), leaf(zoo, 3))


def test_valid_takes_no_parameter_gradients_but_passes_on_the_inputs(pair):
    valid, x = pair.valid(), Tensor(1.0).require_grad()
    assert (pair.training, valid.training, valid.left.training) == (True, False, False)
    assert trains(valid) == [] and x.grad(valid(x).backward()).item() == 6


def test_train_leaves_frozen_what_was_frozen(pair):
    assert trains(pair.freeze("left").valid().train()) == ["right.weight"]
    assert trains(pair.valid().unfreeze("*")) == []
    assert trains(pair.no_grad()) == [] and pair.no_grad().training


def test_each_sub_module_has_its_own_mode(pair):
    partly = bg.replace(pair, "left", pair.left.valid())
    for twin in (partly.map(lambda t: t + 1), partly.clone(), pickle.loads(pickle.dumps(partly))):
        assert (twin.training, twin.left.training, twin.right.training) == (True, False, True)
        assert trains(twin) == ["right.weight"]


def test_globs(pair):
    assert trains(pair.freeze("*.weight")) == ["left.bias"]
    assert trains(pair.freeze("*").unfreeze("left")) == ["left.weight", "left.bias"]
    with pytest.raises(BurngenError, match=r"Pair\.freeze: no path matches 'lef'.*left\."):
        pair.freeze("lef")


def test_freezing_one_path_of_a_tie_freezes_it(zoo):
    shared = leaf(zoo, 1)
    assert trains(zoo.Pair(shared, shared).freeze("right")) == []


def test_num_params_counts_as_burn_or_as_pytorch(zoo, backend):
    model = mixed(zoo)
    assert (model.num_params(), model.num_params(trainable=True)) == (3, 2)
    assert model.freeze("weight").num_params(trainable=True) == 0


def test_detach_cuts_bare_tensors_and_still_trains(zoo, backend):
    model = mixed(zoo)
    model.table = model.weight * 2
    detached = model.detach()
    assert model.valid().table.is_require_grad and not detached.table.is_require_grad
    grads = detached.weight.sum().backward()
    assert model.weight.grad(grads) is None and detached.weight.grad(grads).tolist() == [1, 1]


def test_visit_mut_changes_this_module_only_and_all_or_nothing(zoo, backend):
    class Add(bg.ModuleVisitorMut):
        def __init__(self, allowed):
            self.allowed = allowed

        def visit_mut(self, id, tensor):
            if tensor.dtype != bool:
                tensor.inplace(self.allowed.pop(), lambda t, n: t + n)

    model = mixed(zoo)
    earlier, record = model.map(lambda t: t), model.into_record()
    with pytest.raises(IndexError):
        model.visit_mut(Add([10]))
    assert model.visit_mut(Add([10, 10, 10])) is None
    assert values(model) == [[11, 12], [13, 14], [True, False], [15]]
    assert values(earlier) == values(model.load_record(record)) == values(mixed(zoo))
    assert model.weight.grad((model.weight * 2).sum().backward()).tolist() == [2, 2]
    with pytest.raises(BurngenError, match="visit_mut"):
        model.weight.val().inplace(1, lambda t, n: t + n)


@pytest.mark.parametrize(
    "source, target", [("numpy", "jax"), ("jax", "numpy"), ("jax:cpu:0", "jax:cpu:2")]
)
def test_gradients_flow_back_through_to_device_but_not_through_fork(zoo, jax, source, target):
    with bg.use_backend(source):
        model = mixed(zoo)
    moved, forked = model.to_device(target), model.fork(target)
    assert model.devices() == [source] and moved.devices() == forked.devices() == [target]
    for _ in range(2):
        grads = (moved.weight * moved.weight).sum().backward()
        assert (
            moved.weight.grad(grads).device == target and model.weight.grad(grads).device == source
        )
        assert moved.weight.grad(grads).tolist() == model.weight.grad(grads).tolist() == [2, 4]
    grads = forked.weight.sum().backward()
    assert model.weight.grad(grads) is None and forked.weight.grad(grads).tolist() == [1, 1]
    assert moved.load_record(model.into_record()).devices() == [target]


def test_devices_come_in_order_of_first_sight(zoo, jax):
    on = [leaf(zoo, 1).to_device(device) for device in ("jax:cpu:1", "numpy", "jax:cpu:1")]
    model = zoo.Stack([*on, zoo.Anything([Tensor(1.0, device="jax:cpu:3")])])
    assert model.devices() == ["jax:cpu:1", "numpy", "jax:cpu:3"]
    assert model.collect_devices([bg.Device("numpy")]) == ["numpy", "jax:cpu:1", "jax:cpu:3"]


def test_replace(zoo, pair):
    new = leaf(zoo, 5)
    assert bg.replace(pair, "left", new).left is new and values(pair) == [2, 1, 3]
    assert values(bg.replace(pair, "right.bias", Param(4.0))) == [2, 1, 3, 4]
    tied = bg.replace(pair, "right.weight", pair.left.weight)
    assert tied.right.weight is tied.left.weight is not pair.left.weight
    wrapped = bg.replace(tied, "left", zoo.Stack([tied.left]))
    assert wrapped.left.blocks[0].weight is wrapped.right.weight
    deep = bg.replace(zoo.Anything({"a": (1, [pair])}), "value.a.1.0", new)
    assert deep.value == {"a": (1, [new])}
    with pytest.raises(BurngenError, match=r"Pair has no path 'left\.wieght'.*left\.weight"):
        bg.replace(pair, "left.wieght", Param(1.0))
    with pytest.raises(BurngenError, match=r"Leaf\.weight must hold a Param"):
        bg.replace(pair, "left.weight", Tensor(1.0))


def test_zip_map_pairs_by_path_and_includes_statistics(zoo, backend):
    mean = bg.zip_map(lambda a, b: (a + b) / 2, mixed(zoo), mixed(zoo, 10.0))
    assert values(mean) == [[6, 7], [3, 4], [True, False], [10]] and trains(mean) == ["weight"]
    a = zoo.Anything({"x": Param(1.0), "y": Param(2.0)})
    b = zoo.Anything({"y": Param(20.0), "x": Param(10.0)})
    assert values(bg.zip_map(lambda a, b: a + b, a, b)) == [11, 22]
    with pytest.raises(BurngenError, match=r"bias: only in the second"):
        bg.zip_map(lambda a, b: a, leaf(zoo, 1), leaf(zoo, 1, 2))


def test_quantization_takes_matrices_and_stays_int8(backend):
    model = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm(3))
    small = model.quantize_weights(bg.Quantizer(block=None))
    weight = model.layers[0].weight.numpy()
    scale = np.abs(weight).max() / 127
    for twin in (
        small,
        small.valid().train(),
        small.clone(),
        model.load_record(small.into_record()),
    ):
        assert "weight: Param(int8[4, 3])" in str(twin) and str(twin).count("int8") == 1
        np.testing.assert_allclose(
            twin.layers[0].weight.numpy(), np.round(weight / scale) * scale, 1e-6
        )
        assert "layers.0.weight" not in trains(twin)


def test_a_cached_property_is_not_carried_to_a_new_module():
    @bg.module
    class Cached(bg.Module):
        weight: Param

        @functools.cached_property
        def doubled(self):
            return self.weight * 2

    model = Cached(Param(1.0))
    assert model.doubled.item() == 2
    assert model.map(lambda t: t + 1).doubled.item() == 4


def test_str_is_a_tree(zoo):
    shared = zoo.Leaf(Param(np.zeros((40, 30))))
    model = zoo.Stack([shared, zoo.Plain(shared).valid(), zoo.Anything(shared.weight)], [1, 2])
    assert str(model.freeze("blocks.0")).splitlines() == [
        "Stack(sizes=[1, 2])  # 2,400 parameters",
        "`- blocks: list  # 2,400 parameters",
        "   |- 0: Leaf(bias=None)  # 1,200 parameters",
        "   |  `- weight: Param(float32[40, 30], frozen)",
        "   |- 1: Plain(scale=2.0) [inference]  # 1,200 parameters",
        "   |  `- inner: Leaf(bias=None) [inference]  # 1,200 parameters",
        "   |     `- weight: Param(float32[40, 30])",
        "   `- 2: Anything",
        "      `- value: tied to blocks.0.weight",
    ]


def test_a_notebook_gets_the_tree_with_names_escaped(zoo):
    page = zoo.Anything({"<script>": nn.Linear(20, 100)})._repr_html_()
    assert "&lt;script&gt;" in page and "<script>" not in page
    assert "float32[20, 100]" in page and "2,100 parameters" in page


@pytest.mark.parametrize("name", ["detach", "no_grad", "valid", "freeze", "fork"])
def test_what_stops_the_tape_stops_jax_grad(name, jax):
    def loss(trainable):
        model = bg.merge(trainable, rest)
        twin = getattr(model, name)(*["jax"] * (name == "fork"))
        return (model(x) * twin(x)).sum().array

    x = Tensor([[1.0]], device="jax")
    layer = nn.Linear(1, 1, bias=False, initializer=nn.init.Constant(3.0), device="jax")
    trainable, rest = bg.split(layer)
    assert jax.grad(loss)(trainable)["weight"].item() == 3
