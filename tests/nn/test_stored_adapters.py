"""Stored adapters of each kind of layer: in files, a pickle and PEFT's folder, and shards."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from burngen import Tensor, nn
from tests.support import assert_close

FOLDER = Path(__file__).parents[1] / "stored" / "lora2"
TABLE, WEIGHT, BIAS = np.array([[1, 2], [3, 5]]), np.array([[2, -1], [0, 3]]), np.array([1, -2])
# Every matrix is square, so one that came back transposed would fit.
A, B = np.array([[1, 0], [2, -1]]), np.array([[0, 1], [3, 2]])


def base():
    model = nn.Sequential(nn.Embedding(2, 2), nn.Linear(2, 2), nn.TiedLinear(2, 2, bias=False))
    model[2].weight = model[0].weight
    return model


def adapted(model):
    return nn.apply_lora(model, "*", 2, alpha=4)


def from_shards():
    return base().load_file(FOLDER / "shards")


LOADS = {
    "record": lambda: adapted(base()).load_file(FOLDER / "model.bpk"),
    "pickle": lambda: pickle.loads((FOLDER / "model.pkl").read_bytes()),
    "PEFT's folder": lambda: nn.load_lora(from_shards(), FOLDER / "peft"),
    "PyTorch's layout": lambda: adapted(from_shards()).load_file(
        FOLDER / "adapters.safetensors", only="*.lora"
    ),
}


@pytest.mark.parametrize("source", LOADS)
def test_stored_adapters_open_whole(backend, source):
    change = 2 * A @ B
    expected = ((TABLE + change) @ (WEIGHT + change) + BIAS) @ (TABLE.T + change)
    model = LOADS[source]().to_device(backend)
    assert_close(model(Tensor([0, 1])), expected)
    assert len(model.named_params()) == 9
