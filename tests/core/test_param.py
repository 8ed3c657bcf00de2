import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import burngen as bg
from burngen import BurngenError, Param, ParamId, Tensor, nn
from burngen.nn import functional as F


def test_a_param_stands_wherever_a_tensor_can(backend):
    param = Param([[1.0, -2.0]])
    assert isinstance(param, Tensor) and type(param.val()) is Tensor
    out = bg.concat([F.relu(param), 2 - param, param[:, ::-1]], axis=1) @ np.ones((6, 1), "float32")
    assert out.item() == 5 and param.grad(out.backward()).tolist() == [[1, 0]]
    assert np.asarray(param).tolist() == [[1, -2]]


def test_only_floats_train(backend):
    flags = [Param(x).is_require_grad for x in (1.0, 1, True)]
    assert flags == [True, False, False] and not Param(1.0, trainable=False).is_require_grad


def test_ids_ignore_the_seed_and_are_unique_across_threads():
    def draw(_):
        bg.seed(0)
        return [ParamId() for _ in range(500)]

    with ThreadPoolExecutor(8) as pool:
        drawn = [id for ids in pool.map(draw, range(8)) for id in ids]
    assert len(set(drawn)) == 4000 and 2**62 < max(drawn) < 2**64


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_draws_other_ids():
    read, write = os.pipe()
    if (child := os.fork()) == 0:
        os.write(write, ParamId().to_bytes(8))
        os._exit(0)
    os.waitpid(child, 0)
    assert int.from_bytes(os.read(read, 8)) != ParamId()


def counting(calls):
    def init(shape, rng):
        calls.append(shape)
        return rng.normal(size=shape)

    return init


def test_nothing_but_a_read_runs_the_initializer(zoo, backend, tmp_path):
    calls = []
    model = zoo.Leaf(Param.lazy((2, 3), counting(calls)))
    path = zoo.Leaf(Param(np.ones((2, 3)))).save_file(tmp_path / "leaf")
    twin = model.clone().valid().train().freeze("*").to_device("numpy").fork(backend).detach()
    assert twin.load_record(model.into_record()).num_params() == 6
    assert "float32[2, 3]" in str(twin) and twin.devices() == [backend]
    assert model.load_file(path).weight.sum().item() == 6 and calls == []
    assert twin.weight.tolist() == model.weight.tolist() and calls == [(2, 3)]


@pytest.mark.parametrize(
    "init",
    [lambda shape, rng: rng.normal(size=shape), Tensor.random, lambda: Tensor.random((3,))],
)
def test_a_lazy_value_depends_on_the_seed_at_construction_alone(backend, init):
    def build():
        bg.seed(3)
        return [Param.lazy((3,), init) for _ in range(2)]

    with bg.use_backend("numpy"):
        expected = [param.tolist() for param in build()]
    first, second = build()
    bg.seed(99)
    assert [second.tolist(), pickle.loads(pickle.dumps(first)).tolist()] == expected[::-1]
    assert expected[0] != expected[1] and first.device == backend


def test_a_lazy_value_is_made_outside_any_trace(jax):
    layer = nn.Linear(2, 2)
    traced = jax.jit(lambda x: layer(Tensor(x)).array)(np.ones(2, "float32"))
    np.testing.assert_allclose(traced, layer.weight.numpy().sum(0) + layer.bias.numpy(), 1e-6)


def test_threads_that_race_for_a_lazy_value_get_one():
    calls = []
    param = Param.lazy((200, 200), counting(calls))
    with ThreadPoolExecutor(8) as pool:
        sums = set(pool.map(lambda _: param.sum().item(), range(8)))
    assert len(sums) == len(calls) == 1


def test_a_wrong_initializer():
    with pytest.raises(BurngenError, match=r"gave shape \(3,\), but .* shape \(2,\)"):
        Param.lazy((2,), lambda: np.ones(3)).numpy()
    with pytest.raises(BurngenError, match=r"write Param\(value\)"):
        Param.lazy((2,), np.ones(2))
    with pytest.raises(BurngenError, match="shape must be sizes"):
        Param.lazy((2.5,), np.ones)


def test_a_lazy_value_that_its_dtype_cannot_hold_raises(backend):
    param = Param.lazy((1,), lambda shape: Tensor([1e6]), dtype="float16")
    with pytest.raises(bg.BurngenError, match="float16"):
        param.numpy()
