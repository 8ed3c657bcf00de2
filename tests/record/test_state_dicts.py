"""`state_dict(layout=)` and `load_tensors` give arrays that remember their layout and settings."""

import copy
import operator
import pickle
import weakref

import numpy as np
import pytest

import burngen as bg
from burngen import nn, record
from burngen.record import state_dict
from tests.record.models import NAMED, assert_same, assert_same_arrays, mixed
from tests.record.test_foreign_files import foreign

LAYOUTS = ["burn", "pytorch", {"*": "pytorch", "layers.0": "burn"}]


def squares():
    """Only the layout tells how these weights lie."""
    return nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.MultiHeadAttention(4, 2))


def filled(state, build=squares, **options):
    (model := build()).load_state_dict(state, **options)
    return model


def test_pytorchs_layout_is_transposed_and_fused(backend):
    model = squares()
    own, state = model.state_dict(), model.state_dict(layout="pytorch")
    np.testing.assert_array_equal(state["0.weight"], own["layers.0.weight"].T)
    parts = [own[f"layers.2.{name}.weight"].T for name in ("query", "key", "value")]
    np.testing.assert_array_equal(state["2.in_proj_weight"], np.concatenate(parts))
    for array in state.values():
        array[...] = 0
    assert_same_arrays(model.state_dict(), own)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("format", NAMED)
def test_both_dicts_are_the_file_and_load_as_it_does(backend, format, layout, tmp_path):
    model = squares()
    state = model.state_dict(layout=layout)
    read = record.load_tensors(model.save_file(tmp_path / f"m.{format}", layout=layout))
    assert_same_arrays(state, read)
    assert_same(filled(state), model)
    assert_same(filled(read), model)


def test_a_files_names_with_enums_load_too(tmp_path):
    model = mixed(fill=5)
    assert_same(filled(record.load_tensors(model.save_file(tmp_path / "m")), mixed), model)


def test_quantized_weights_are_fused_as_floats(backend):
    model = squares().quantize_weights(bg.Quantizer())
    state = model.state_dict(layout="pytorch")
    assert state["2.in_proj_weight"].dtype == np.float32
    assert_same(filled(state), model)


@pytest.mark.parametrize(
    "copied",
    [
        copy.copy,
        copy.deepcopy,
        lambda state: state.copy(),
        lambda state: pickle.loads(pickle.dumps(state)),
        lambda state: state | {"bias": state["bias"]},
        lambda state: state | state,
        lambda state: {} | state,
    ],
)
def test_a_copy_remembers(copied):
    layer = nn.Linear(3, 3)
    state = copied(layer.state_dict(layout="pytorch"))
    assert_same(filled(state, lambda: nn.Linear(3, 3)), layer)


def test_a_checkpoint_keeps_the_layout_of_a_dict(tmp_path):
    model = squares()
    path = bg.save_checkpoint(tmp_path / "run", best=model.state_dict(layout=LAYOUTS[2]))
    assert_same(filled(bg.read_checkpoint(path)["best"]), model)


def test_a_modules_own_dict_keeps_its_layout_under_another():
    @bg.module
    class Two(bg.Module):
        a: nn.Linear
        b: nn.Linear

    ours, theirs = (Two(nn.Linear(2, 2), nn.Linear(2, 2)) for _ in range(2))
    update = theirs.state_dict(layout="pytorch")
    del update["a.weight"], update["a.bias"]
    assert_same(filled(ours.state_dict() | update, ours.clone), Two(ours.a, theirs.b))


def square():
    return nn.Linear(3, 3)


def updated(state, other):
    state.update(other)
    return state


@pytest.mark.parametrize("merge", [operator.or_, operator.ior, updated, lambda a, b: {**a, **b}])
@pytest.mark.parametrize("first", ["burn", "pytorch"])
@pytest.mark.parametrize("second", ["burn", "pytorch"])
def test_each_array_keeps_its_layout_in_a_merge(backend, merge, first, second, tmp_path):
    layer = square()
    read = record.load_tensors(layer.save_file(tmp_path / "m.safetensors", layout=second))
    for other in (read, layer.state_dict(layout=second)):
        assert_same(filled(merge(square().state_dict(layout=first), other), square), layer)


def pair():
    return nn.SwiGlu(3, 3)


def test_a_layout_for_new_arrays_leaves_those_known_to_be_burns(backend):
    model = pair()
    state = updated(model.state_dict(layout="pytorch"), model.state_dict())
    state["linear_inner.weight"] = state["linear_inner.weight"].T
    assert_same(filled(state, pair, layout="pytorch"), model)


def through_a_checkpoint(state):
    return bg.read_checkpoint(bg.save_checkpoint("run.ckpt", best=state))["best"]


@pytest.mark.parametrize(
    "copied",
    [
        lambda x: x,
        dict,
        copy.deepcopy,
        lambda x: pickle.loads(pickle.dumps(x)),
        through_a_checkpoint,
    ],
)
def test_an_assigned_square_weight_needs_its_layout(backend, copied, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    state = (layer := square()).state_dict(layout="pytorch")
    state["weight"] = state["weight"].T
    for layout in (None, {"bias": "burn"}):
        with pytest.raises(bg.LoadingError, match=r"either way: weight\. Pass layout="):
            filled(copied(state), square, layout=layout)
    for layout in ("burn", {"weight": "burn"}):
        assert_same(filled(copied(state), square, layout=layout), layer)


@pytest.mark.parametrize("change", [np.transpose, np.copy])
def test_the_shape_tells_the_layout_of_another_assigned_weight(backend, change):
    state = (layer := nn.Linear(2, 3)).state_dict(layout="pytorch")
    for name in state:
        state[name] = change(state[name])
    assert_same(filled(state, lambda: nn.Linear(2, 3)), layer)


@pytest.mark.parametrize("notes", [None, {"producer": "burn"}])
def test_a_merge_does_not_make_a_guess_certain(notes):
    def build():
        return nn.PositionWiseFeedForward(3, 3)

    guessed = record.load_tensors(foreign({"linear_inner.weight": np.eye(3, dtype="f4")}, notes))
    for layout in ("burn", "pytorch"):
        with pytest.raises(bg.LoadingError, match=r"either way: linear_inner\.weight\."):
            filled(updated(build().state_dict(layout=layout), guessed), build)


@pytest.mark.parametrize("layout", ["burn", "pytorch"])
@pytest.mark.parametrize("kept", [lambda x: x, dict, through_a_checkpoint])
def test_a_state_dict_keeps_the_settings(backend, layout, kept, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    state = kept((saved := nn.MultiHeadAttention(4, 2)).state_dict(layout=layout))
    with pytest.raises(bg.LoadingError, match="n_heads: the module has 4, the dict has 2"):
        filled(state, lambda: nn.MultiHeadAttention(4, 4))
    assert_same(filled(state, lambda: nn.MultiHeadAttention(4, 4), ignore="n_heads"), saved)
    state = kept(nn.apply_lora(square(), "*", 2, alpha=8).state_dict())
    with pytest.raises(bg.LoadingError, match=r"scale: the module has 1\.0, the dict has 4\.0"):
        filled(state, lambda: nn.apply_lora(square(), "*", 2))


def test_jax_walks_a_dict_in_burns_layout(tmp_path):
    jax = pytest.importorskip("jax")
    model = squares()
    read = record.load_tensors(model.save_file(tmp_path / "m.bpk"))
    assert_same(filled(jax.tree.map(lambda a, b: (a + b) / 2, model.state_dict(), read)), model)


def test_what_is_remembered_goes_with_the_arrays():
    state = square().state_dict(layout="pytorch")
    array, key = weakref.ref(state["weight"]), id(state["weight"])
    assert key in state_dict._origins
    del state
    assert array() is None and key not in state_dict._origins


def test_the_callers_layout_goes_first_and_burns_is_a_plain_dict():
    layer = nn.Linear(3, 3)
    loaded = filled(layer.state_dict(layout="pytorch"), lambda: nn.Linear(3, 3), layout="burn")
    assert loaded.weight.tolist() == layer.weight.numpy().T.tolist()
    assert type(layer.state_dict()) is type(layer.state_dict(layout="burn")) is dict


@pytest.mark.parametrize("options", [{}, {"ignore": "nothing"}], ids=["as it is", "fitted"])
def test_a_dict_that_fits_as_it_is_loads_as_one_that_needs_fitting(backend, options):
    shapes = [(2, 3), (0, 3), ()]
    first, *rest = (bg.Param(np.ones(shape, np.float32)) for shape in shapes)
    model = Holder([first, *rest, first], bg.RunningState(np.int32(0)))
    ids = [param.id for param in model.params]
    extreme = np.array([[np.nan, -0.0], [np.inf, -np.inf], [3e38, 1e-45]], np.float32).T
    arrays = [extreme, np.zeros((0, 3), np.float32), np.zeros((), np.float32), extreme]
    state = {f"params.{at}": array for at, array in enumerate(arrays)}
    state["count"] = np.array(2**31 - 1, np.int32)
    expected = {path: (x.dtype, x.shape, x.tobytes()) for path, x in state.items()}

    model.load_state_dict(state, **options)
    extreme[...] = 1
    assert {k: (x.dtype, x.shape, x.tobytes()) for k, x in model.state_dict().items()} == expected
    assert [param.id for param in model.params] == ids and model.params[3] is first
    assert first.is_require_grad and model.devices() == [bg.default_device()]
    with pytest.raises(bg.LoadingError, match=r"params\.3: tied to params\.0"):
        model.load_state_dict(state | {"params.3": extreme + 1}, **options)
    assert first.numpy().tobytes() == expected["params.0"][2]


@bg.module
class Holder(bg.Module):
    params: list[bg.Param]
    count: bg.RunningState
