"""Four simulated devices against one."""

import numpy as np
import pytest

import burngen as bg
from burngen import BurngenError, Tensor, nn, optim
from tests.support import assert_close
from tests.transforms.models import assert_same_state, batch, counted, net, on_numpy, train_step


@pytest.fixture
def P(jax):
    return jax.sharding.PartitionSpec


@pytest.fixture
def mesh(jax):
    return jax.make_mesh((2, 2), ("data", "model"), devices=jax.devices("cpu"))


def train(step, model, adam, place, seeds):
    for seed in seeds:
        model, _ = step(model, adam, *place(batch(seed)))
    return model


@pytest.mark.parametrize("compiled", [True, False])
def test_sharded_training_matches_one_device(mesh, P, compiled):
    expected = on_numpy(lambda: train(train_step, net(), optim.Adam(0.05), tuple, range(4)))
    adam = optim.Adam(0.05)
    model = train(train_step, net(), adam, tuple, [0])
    model = bg.shard(model, mesh, {"*.weight": P(None, "model")}, optimizer=adam)
    moments = adam.into_record().states[model.head.weight.id]
    assert moments["moment_2"].array.sharding == model.head.weight.array.sharding

    step, traces = counted(train_step) if compiled else (train_step, [1])
    model = train(step, model, adam, lambda batch: bg.shard(batch, mesh, P("data")), range(1, 4))
    assert_same_state(model, expected)
    assert model.devices() == [f"jax:cpu:{n}" for n in range(4)] and len(traces) == 1
    assert model.head.weight.array.addressable_shards[0].data.shape == (4, 1)
    assert model.first.weight is model.second.weight


def test_a_checkpoint_opens_on_another_mesh_and_on_numpy(jax, mesh, P, tmp_path):
    step, adam = bg.jit(train_step), optim.Adam(0.05)
    model = bg.shard(net(), mesh, {"*.weight": P(None, "model")})
    model = train(step, model, adam, lambda batch: bg.shard(batch, mesh, P("data")), range(2))
    path = bg.save_checkpoint(tmp_path / "run", model=model, optimizer=adam)
    expected = train(train_step, net(), optim.Adam(0.05), tuple, range(3))

    line = jax.sharding.Mesh(np.array(jax.devices("cpu")), ("rows",))
    receiver = bg.shard(net(7), line, {"*.weight": P("rows")})
    items = bg.load_checkpoint(path, model=receiver, optimizer=optim.Adam(0.05))
    assert items["model"].head.weight.array.addressable_shards[0].data.shape == (1, 2)
    resumed = train(step, items["model"], items["optimizer"], lambda b: bg.shard(b, line), [2])
    assert_same_state(resumed, expected)

    with bg.use_backend("numpy"):
        items = bg.load_checkpoint(path, model=net(7), optimizer=optim.Adam(0.05))
        assert_same_state(train(step, items["model"], items["optimizer"], tuple, [2]), expected)


def test_int8_weights_shard_and_a_sharded_model_moves_back(mesh, P):
    model, x = net().quantize_weights().valid(), batch()[0]
    sharded = bg.shard(model, mesh, {"head.weight": P("model")})
    assert "int8" in str(sharded) and sharded.to_device("jax:cpu:1").devices() == ["jax:cpu:1"]
    assert_close(sharded(bg.shard(x, mesh)), model(x))


@pytest.mark.parametrize("block", ["channel", 4])
@pytest.mark.parametrize("axes", [("model",), (None, "model")])
def test_scales_and_packed_values_are_split_where_they_divide(mesh, P, block, axes):
    ways = mesh.shape["model"]
    model = nn.Linear(4 * ways, ways).quantize_weights(bg.Quantizer(bits=4, block=block))
    sharded, x = bg.shard(model, mesh, {"weight": P(*axes)}), Tensor.ones((2, 4 * ways))
    scale = sharded.weight.val().scale
    assert scale.is_fully_replicated == (block == "channel" and len(axes) == 1)
    assert_close(bg.jit(nn.Linear.forward)(sharded, bg.shard(x, mesh)), model(x))
    assert sharded.load_record(model.into_record()).weight.val().scale.sharding == scale.sharding


@pytest.mark.parametrize("axes", [("model",), (None, "model")])
def test_a_few_rows_times_a_large_sharded_matrix_of_few_bits(mesh, P, axes):
    layer, x = nn.Linear(512, 1024, bias=False), Tensor.ones((2, 512))
    model = layer.quantize_weights(bg.Quantizer(bits=4, block=32))
    sharded = bg.shard(model, mesh, {"weight": P(*axes)})
    expected = x.numpy() @ model.weight.numpy()
    assert_close(bg.jit(nn.Linear.forward)(sharded, bg.shard(x, mesh)), expected, tol=1e-4)


def test_wrong_rules(mesh, P):
    for target, rules, message in [
        (net(), {"head": P(None, "model")}, r"head\.bias has shape \(2,\), too few axes"),
        (net(), {"haed": P()}, "no path matches 'haed'"),
        (net(), {"head": P("rows")}, "'rows', but the mesh has"),
        (net(), {"head": "model"}, "no PartitionSpec"),
        (Tensor.ones((3,)), P("data"), "3 does not divide among 2 devices"),
        (np.ones(4), P("data"), "Wrap arrays in Tensor"),
    ]:
        with pytest.raises(BurngenError, match=message):
            bg.shard(target, mesh, rules)


def gradients(loss, model):
    return optim.GradientsParams.from_grads(loss.backward(), model)


def test_state_of_another_shape_is_replicated_and_can_be_donated(mesh, P):
    class Factored(optim.Optimizer):
        def init(self, param):
            return {"rows": Tensor.zeros(param.shape[:1]), "total": Tensor(0.0)}

        def update(self, param, grad, state, lr, time):
            rows = state["rows"] + (grad * grad).mean(axis=1)
            return param - lr * grad / rows[:, None], {"rows": rows, "total": rows.sum()}

    def step(model, optimizer, x):
        return optimizer.step(model, gradients(model(x).sum(), model))

    layer, x = nn.Linear(4, 4, bias=False), batch()[0]
    expected, eager = layer.fork("numpy"), Factored(0.1)
    (compiled, traces), optimizer = counted(step, donate=True), Factored(0.1)
    layer = bg.shard(layer, mesh, P(None, "model"))
    for _ in range(2):
        layer = compiled(layer, optimizer, bg.shard(x, mesh, P("data")))
        expected = on_numpy(step, expected, eager, x.to_device("numpy"))
    assert_same_state(layer, expected)
    state = optimizer.into_record().states[layer.weight.id]
    assert [t.array.sharding.spec for t in state.values()] == [P(), P()] and len(traces) == 1


@pytest.mark.parametrize("compiler", [lambda f: f, bg.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize("part", ["activation", "layer"])
def test_gradients_flow_back_through_shard(mesh, P, compiler, part):
    def placed(model, x):
        if part == "layer":
            hidden = bg.shard(model[0], mesh, P("model"))(x)
        else:
            hidden = bg.shard(model[0](x), mesh, P("data"))
        return gradients(model[1](hidden).sum(), model)

    model, x = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), batch()[0]
    grads, expected = compiler(placed)(bg.shard(model, mesh), x), gradients(model(x).sum(), model)
    for _, param in model.named_params():
        assert_close(grads.get(param.id), expected.get(param.id).numpy())
    with bg.no_grad():
        assert not bg.shard(x.require_grad(), mesh).is_require_grad


@pytest.mark.parametrize("donate", [False, True])
@pytest.mark.parametrize("order", [1, -1], ids=["student first", "teacher first"])
@pytest.mark.parametrize("kind", ["fixed", "average", "fixed, clipped", "average, clipped"])
@pytest.mark.parametrize("is_valid", [True, False])
def test_a_teacher_with_the_students_ids_is_told_apart(mesh, P, donate, order, kind, is_valid):
    def step(models, adam, x):
        student, teacher = models[::order]
        student = adam.step(student, gradients((student(x) * teacher(x).detach()).sum(), student))
        if "clipped" in kind:
            student = student.map(lambda weight: weight * 0.5)
        if "average" in kind:
            teacher = bg.zip_map(lambda old, new: 0.9 * old + 0.1 * new, teacher, student)
        return (student, teacher)[::order]

    layer, x, adam = nn.Linear(4, 4, bias=False), batch()[0], optim.Adam(0.1)
    twin = layer.clone().valid() if is_valid else layer.clone()
    old = bg.shard(layer, mesh, P(None, "model")), bg.shard(twin, mesh)
    on_host = [model.clone().fork("numpy") for model in old][::order]
    expected = on_numpy(step, on_host, optim.Adam(0.1), x.to_device("numpy"))[::order]
    new = bg.jit(step, donate=donate)(old[::order], adam, x)[::order]
    for ours, theirs in zip(new, expected, strict=True):
        assert_same_state(ours, theirs)
    moments = adam.into_record().states[layer.weight.id]
    assert moments["moment_1"].array.sharding.spec == P(None, "model")
    spent = [model.weight.array.is_deleted() for model in old]
    if kind == "average, clipped" and not is_valid:  # Nothing tells which result is whose.
        assert spent == [False, False]
    else:
        assert spent == [donate, donate and "average" in kind]
        assert [model.weight.array.sharding.spec for model in new] == [P(None, "model"), P()]
