"""What is saved comes back, in every format."""

import io
from typing import Any

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import burngen as bg
from burngen import Module, Param, RunningState, Tensor, module, nn, record
from burngen.record.convert import convert
from tests.record.models import (
    FORMATS,
    NAMED,
    Bag,
    assert_same,
    assert_same_arrays,
    bag,
    ids,
    mixed,
    mlp,
    recorder_for,
    tied,
)

every_format = pytest.mark.parametrize("format", FORMATS)
DTYPES = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
DTYPES += ["bool", "float16", "float32", "float64", ml_dtypes.bfloat16]


@every_format
def test_values_and_ids_come_back(format, tmp_path, backend):
    saved, receiver = mixed(fill=5), mixed()
    before = receiver.state_dict()
    loaded = receiver.load_file(saved.save_file(tmp_path / f"model.{format}"))
    assert_same(loaded, saved)
    assert ids(loaded) == ids(saved)
    assert loaded.named["first"].running_var.id == saved.named["first"].running_var.id
    assert loaded.kept.numpy().tolist() == [5.5, 2, 3]
    assert loaded.unsaved.numpy().tolist() == [1, 2, 3]
    assert loaded.devices() == receiver.devices()
    assert loaded.stack[0].weight.is_require_grad
    assert_same_arrays(receiver.state_dict(), before)


@module
class Anything(Module):
    held: Any


@st.composite
def arrays(draw):
    dtype = np.dtype(draw(st.sampled_from(DTYPES)))
    shape = draw(hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3))
    size = int(np.prod(shape)) * dtype.itemsize
    bits = np.frombuffer(draw(st.binary(min_size=size, max_size=size)), np.uint8)
    return (bits % 2 if dtype.kind == "b" else bits).view(dtype).reshape(shape)


PLANS = st.recursive(
    arrays() | st.none() | st.just("a constant"),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.sampled_from(["id", "param", "bytes", "shape", "é 0"]), inner)
        | inner.map(lambda plan: slice(plan))
    ),
    max_leaves=6,
)


def build(plan, change):
    match plan:
        case np.ndarray():
            leaf = RunningState if plan.ndim == 1 else Param
            return leaf(Tensor(change(plan), dtype=plan.dtype))
        case list() | tuple():
            return type(plan)(build(item, change) for item in plan)
        case dict():
            return {key: build(item, change) for key, item in plan.items()}
        case slice():
            return Anything(build(plan.stop, change))
    return plan


@given(PLANS)
def test_any_nesting_of_any_bits_survives_every_format(plan):
    saved, receiver = Anything(build(plan, np.array)), Anything(build(plan, np.zeros_like))
    for format in FORMATS:
        file = io.BytesIO()
        saved.save_file(file, recorder_for(f".{format}"))
        loaded = receiver.load_file(file.getvalue())
        assert_same(loaded, saved)
        assert ids(loaded) == ids(saved)


@pytest.mark.parametrize("format", NAMED)
def test_every_dtype_is_stored_as_it_is(format, tmp_path):
    values = {np.dtype(d).name: np.array([[0, 1, 1], [1, 0, 0]]).astype(d) for d in DTYPES}
    stored = record.load_tensors(bag(**values).save_file(tmp_path / f"all.{format}"))
    assert_same_arrays(stored, {f"params.{name}": array for name, array in values.items()})


@pytest.mark.parametrize("format", NAMED)
@pytest.mark.parametrize(("precision", "bits"), [("half", 16), ("full", 32), ("double", 64)])
def test_precision_sets_the_width_of_floats_and_ints(format, precision, bits, tmp_path):
    values = {"x": np.array([0.1, -np.inf]), "n": np.uint8([200]), "b": np.array([True])}
    path = bag(**values).save_file(tmp_path / "m", recorder_for(f".{format}", precision))
    expected = {
        "params.x": values["x"].astype(f"float{bits}"),
        "params.n": values["n"].astype(f"int{bits}"),
        "params.b": values["b"],
    }
    assert_same_arrays(record.load_tensors(path), expected)


@every_format
@pytest.mark.parametrize("values", [np.float32([1, 7e4]), np.int32([1, 70_000])], ids=str)
def test_a_value_too_large_for_the_precision_is_refused(format, values, tmp_path):
    with pytest.raises(
        bg.RecorderError, match=r"params\.w, the value 70000.* not fit (float|int)16"
    ):
        bag(w=values).save_file(tmp_path / "m", recorder_for(f".{format}", "half"))
    assert not list(tmp_path.iterdir())


@every_format
def test_a_tie_survives(format, tmp_path):
    loaded = tied((0.0, 0.0)).load_file(tied().save_file(tmp_path / f"m.{format}"))
    assert loaded.a is loaded.b
    assert loaded.a.numpy().tolist() == [1, 2]


@pytest.mark.parametrize("format", [format for format in FORMATS if format != "safetensors"])
def test_int8_stays_int8(format, tmp_path, backend):
    saved = mlp().quantize_weights(bg.Quantizer())
    loaded = mlp().load_file(saved.save_file(tmp_path / f"m.{format}"))
    for layer in ("body", "head"):
        ours, theirs = (getattr(model, layer).weight._quantized for model in (loaded, saved))
        assert ours.values.dtype == np.int8
        np.testing.assert_array_equal(ours.values, theirs.values)
        assert ours.scale.tolist() == theirs.scale.tolist()
    assert_same(loaded, saved)


def test_an_int8_file_is_a_quarter_of_the_size(tmp_path):
    layer = nn.Linear(200, 200, bias=False).quantize_weights(bg.Quantizer(block=None))
    assert 40_000 < layer.save_file(tmp_path / "m.bpk").stat().st_size < 41_000
    assert_same_arrays(record.load_tensors(tmp_path / "m.bpk"), layer.state_dict())


def test_safetensors_refuses_int8_weights(tmp_path):
    with pytest.raises(bg.RecorderError, match=r"body\.weight is quantized.*Use \.bpk or \.mpk"):
        mlp().quantize_weights(bg.Quantizer()).save_file(tmp_path / "m.safetensors")


@every_format
def test_a_non_contiguous_array_keeps_its_order(format, tmp_path):
    values = np.arange(24, dtype=np.float32).reshape(4, 6)
    saved = Bag({"w": Param(Tensor(values).T[::2])})
    path = saved.save_file(tmp_path / f"m.{format}")
    loaded = bag(w=np.zeros((3, 4), np.float32)).load_file(path)
    np.testing.assert_array_equal(loaded.params["w"].numpy(), values.T[::2])


@every_format
def test_loading_runs_no_initializer(format, tmp_path, backend):
    def never(shape, rng):
        raise AssertionError("the initializer ran")

    path = bag(w=np.float32([1, 2])).save_file(tmp_path / f"m.{format}")
    for device in (None, "numpy"):
        loaded = Bag({"w": Param.lazy((2,), never)}).load_file(path, device=device)
        assert loaded.params["w"].numpy().tolist() == [1, 2]
        assert loaded.devices() == [device or backend]


@every_format
def test_a_loaded_module_does_not_depend_on_its_file(format, tmp_path):
    saved = mlp()
    path = saved.save_file(tmp_path / f"m.{format}")
    loaded = mlp().load_file(path)
    with open(path, "r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert_same(loaded, saved)


def test_large_tensors_are_cast_and_transposed_in_blocks(tmp_path):
    saved = nn.Linear(1031, 701)
    recorder = record.SafetensorsFileRecorder("half")
    path = saved.save_file(tmp_path / "m", recorder, layout="pytorch")
    rounded = saved.weight.numpy().astype(np.float16)
    np.testing.assert_array_equal(record.load_tensors(path)["weight"], rounded.T)
    np.testing.assert_array_equal(nn.Linear(1031, 701).load_file(path).weight.numpy(), rounded)


@pytest.mark.parametrize("target", NAMED)
@pytest.mark.parametrize("source", ["mpk", "bpk", "safetensors"])
def test_converting_keeps_values_and_ids(source, target, tmp_path):
    saved, seen = mixed(fill=5), []
    path = saved.save_file(tmp_path / f"a.{source}")
    path = convert(path, tmp_path / f"b.{target}", progress=lambda *counts: seen.append(counts))
    loaded = mixed().load_file(path)
    assert_same(loaded, saved)
    assert ids(loaded) == ids(saved)
    assert seen[-1] == (sum(array.nbytes for array in saved.state_dict().values()),) * 2


def test_sharded_arrays_save_whole_and_load_onto_the_receivers_sharding(jax, tmp_path):
    def sharded(values, *axes):
        mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:2]), ("x",))
        sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes))
        return jax.tree.map(lambda array: jax.device_put(array, sharding), bag(w=values)), sharding

    values = np.arange(8, dtype=np.float32).reshape(2, 4)
    path = sharded(values, "x", None)[0].save_file(tmp_path / "m")
    assert_same_arrays(record.load_tensors(path), {"params.w": values})
    receiver, sharding = sharded(0 * values, None, "x")
    (loaded,) = jax.tree.leaves(receiver.load_file(path))
    assert loaded.sharding == sharding
    np.testing.assert_array_equal(loaded, values)


@module
class Logarithmic(Module):
    """Keeps a scale in memory, and its logarithm in records."""

    scale: Param

    def into_record(self):
        return Module.into_record(self.map(lambda scale: scale.log()))

    def load_record(self, record):
        return Module.load_record(self, record).map(lambda scale: scale.exp())


def test_a_users_own_record_methods_are_honoured(tmp_path):
    path = Anything([Logarithmic(Param([1.0]))]).save_file(tmp_path / "m")
    assert record.load_tensors(path)["held.0.scale"].tolist() == [0]
    loaded = Anything([Logarithmic(Param([5.0]))]).load_file(path)
    assert loaded.held[0].scale.numpy().tolist() == [1]


def test_a_record_with_something_that_files_cannot_hold_is_refused(tmp_path):
    @module
    class Counting(Module):
        weight: Param
        steps: int = 3

        def into_record(self):
            record = Module.into_record(self)
            record.steps = self.steps
            return record

    with pytest.raises(bg.BurngenError, match="Counting holds int at steps"):
        Counting(Param([1.0])).save_file(tmp_path / "m")


@every_format
def test_odd_dict_keys_come_back(format, tmp_path):
    keys = ["", "a.b", "id", "param", "0", "é"]
    saved = bag(**{key: np.float32([at]) for at, key in enumerate(keys)})
    receiver = bag(**dict.fromkeys(keys, np.float32([-1])))
    assert_same(receiver.load_file(saved.save_file(tmp_path / f"x.{format}")), saved)
