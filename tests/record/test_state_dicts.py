"""`state_dict(layout=)` and `load_tensors` give dicts that remember their layout."""

import copy
import pickle

import numpy as np
import pytest

import burngen as bg
from burngen import nn, record
from tests.record.models import NAMED, assert_same, assert_same_arrays, mixed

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


def test_two_layouts_do_not_merge():
    with pytest.raises(bg.BurngenError, match="different layouts, pytorch and mixed"):
        squares().state_dict(layout="pytorch") | squares().state_dict(layout=LAYOUTS[2])


def test_the_callers_layout_goes_first_and_burns_is_a_plain_dict():
    layer = nn.Linear(3, 3)
    loaded = filled(layer.state_dict(layout="pytorch"), lambda: nn.Linear(3, 3), layout="burn")
    assert loaded.weight.tolist() == layer.weight.numpy().T.tolist()
    assert type(layer.state_dict()) is type(layer.state_dict(layout="burn")) is dict
