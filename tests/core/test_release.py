"""A module that is dropped frees its weights at once, without waiting for a collection."""

import gc
import weakref

import pytest

import burngen as bg
from burngen import nn

METHODS = {
    "map": lambda model, path: model.map(lambda x: x * 2),
    "valid": lambda model, path: model.valid(),
    "freeze": lambda model, path: model.freeze("layers.0"),
    "clone": lambda model, path: model.clone(),
    "replace": lambda model, path: bg.replace(model, "layers.0.mha.key", nn.Linear(4, 4)),
    "load_record": lambda model, path: model.load_record(model.into_record()),
    "load_file": lambda model, path: model.load_file(model.save_file(path)),
}


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_no_method_keeps_weights_alive(method, tmp_path):
    gc.disable()
    try:
        old = nn.TransformerEncoder(4, 4, 2, 1)
        new = method(old, tmp_path / "model.mpk")
        arrays = [weakref.ref(p._array) for model in (old, new) for _, p in model.named_params()]
        del old, new
        assert all(array() is None for array in arrays)
    finally:
        gc.enable()
