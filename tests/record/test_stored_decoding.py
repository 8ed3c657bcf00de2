"""Stored files of a RotaryEncoding with scaled frequencies, and of a cache without a dtype."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn
from tests.support import assert_close

FOLDER = Path(__file__).parents[1] / "stored" / "decoding1"
FILES = ["model.bpk", "model.mpk", "model.safetensors"]


def turned(scale=lambda frequencies: frequencies / 3):
    return nn.Sequential(nn.Linear(4, 4), nn.RotaryEncoding(2, 4, 100, scale_frequencies=scale))


@pytest.mark.parametrize("name", [*FILES, "model.pkl"])
def test_it_opens_whole(name):
    path = FOLDER / name
    model = pickle.loads(path.read_bytes()) if name == "model.pkl" else turned().load_file(path)
    assert model[1].scaled_frequencies == pytest.approx((1 / 3, 1 / 30))
    expected = [np.cos(1 / 3), np.sin(1 / 3), np.cos(1 / 30), np.sin(1 / 30)]
    assert_close(model(Tensor([[1.0, 0, 1, 0]] * 2))[1], expected)


@pytest.mark.parametrize("name", FILES)
def test_its_frequencies_are_still_checked(name):
    with pytest.raises(bg.LoadingError, match="scaled_frequencies: the module has None"):
        _ = turned(None).load_file(FOLDER / name)


def test_the_pickled_cache_still_takes_the_dtype_of_its_keys():
    cache = pickle.loads((FOLDER / "cache.pkl").read_bytes())
    cache.append(*[Tensor.ones((1, 1, 1, 2), "float16")] * 2)
    assert cache.keys.dtype == "float16"
