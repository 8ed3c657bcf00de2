"""Pickles that the first release wrote, with what it computed from them. Never write them again."""

import json
import pickle
import pkgutil
from pathlib import Path

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, optim

FOLDER = Path(__file__).parents[1] / "stored" / "release1"
EXPECTED = json.loads((FOLDER / "expected.json").read_bytes())


def opened(name):
    return pickle.loads((FOLDER / f"{name}.pkl").read_bytes())


def close(actual, expected):
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["model", "quantized"])
def test_a_model_keeps_its_results_ids_ties_and_freezing(name):
    model = opened(name)
    close(model.valid()(Tensor(EXPECTED["x"])), EXPECTED[name])
    assert {path: param.id for path, param in model.named_params()} == EXPECTED["ids"]
    assert model[0] is model[3]
    assert (model[0].bias.is_require_grad, model[4].bias.is_require_grad) == (True, False)
    assert ("int8" in repr(model[0].weight)) == (name == "quantized")


def test_a_record_loads():
    model = opened("model").clone(new_ids=True).map(lambda tensor: tensor * 0)
    loaded = model.load_record(opened("record"))
    close(loaded.valid()(Tensor(EXPECTED["x"])), EXPECTED["model"])
    assert {path: param.id for path, param in loaded.named_params()} == EXPECTED["ids"]


def test_an_optimizer_takes_the_next_step():
    model, adam = opened("model"), opened("optimizer")
    loss = (model(Tensor(EXPECTED["x"])) ** 2).mean()
    stepped = adam.step(model, optim.GradientsParams.from_grads(loss.backward(), model))
    assert stepped.state_dict().keys() == EXPECTED["stepped"].keys()
    for path, array in stepped.state_dict().items():
        close(array, EXPECTED["stepped"][path])


@pytest.mark.parametrize("name", list(opened("layers")))
def test_a_layer_gives_the_same_result_and_still_saves(name, tmp_path):
    layer, x, expected = opened("layers")[name]
    for one in (layer, layer.load_file(layer.save_file(tmp_path / "layer.bin"))):
        result = one.valid()(Tensor(x))
        close(result[0] if isinstance(result, tuple) else result, expected)


def test_every_public_class_and_function_is_found_where_it_was():
    names = opened("names")
    assert len(names) > 100
    assert [name for name, value in names.items() if value is not pkgutil.resolve_name(name)] == []


@pytest.mark.parametrize("name", ["save_checkpoint", "load_checkpoint", "read_checkpoint"])
def test_a_checkpoint_function_is_found_where_a_later_release_had_it(name):
    assert pickle.loads(f"cburngen.checkpoint.files\n{name}\n.".encode()) is getattr(bg, name)
