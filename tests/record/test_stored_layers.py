"""Stored files of RecurrentStack, TiedLinear, WeightNorm and a LayerNorm of two axes."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn
from tests.support import assert_close

FOLDER = Path(__file__).parents[1] / "stored" / "layers2"
FILES = ["model.bpk", "model.mpk", "model.bin", "pytorch.safetensors"]


@bg.module
class Tagger(bg.Module):
    embed: nn.Embedding
    stack: nn.RecurrentStack
    normed: nn.WeightNorm
    norm: nn.LayerNorm
    head: nn.TiedLinear

    def forward(self, tokens):
        return self.head(self.norm(self.normed(self.stack(self.embed(tokens))[0])))


def tagger(batch_first=False, axis=1):
    stack = nn.RecurrentStack([nn.BiGru(2, 1), nn.BiGru(2, 1)], batch_first=batch_first)
    normed = nn.WeightNorm(nn.Linear(2, 2), axis)
    model = Tagger(nn.Embedding(3, 2), stack, normed, nn.LayerNorm((2, 2)), nn.TiedLinear(2, 3))
    model.head.weight = model.embed.weight
    return model


@pytest.mark.parametrize("name", [*FILES, "model.pkl"])
def test_it_opens_whole(name):
    path = FOLDER / name
    model = pickle.loads(path.read_bytes()) if name == "model.pkl" else tagger().load_file(path)
    assert model.head.weight is model.embed.weight
    with np.load(FOLDER / "expected.npz") as expected:
        for key, array in model.state_dict().items():
            assert_close(array, expected[key], tol=0)
        assert_close(model(Tensor([[0, 1], [2, 0], [1, 1]])), expected["output"], tol=1e-4)


@pytest.mark.parametrize("name", ["model.bpk", "model.mpk", "pytorch.safetensors"])
def test_its_settings_are_still_checked(name):
    with pytest.raises(bg.LoadingError, match=r"stack\.batch_first"):
        _ = tagger(batch_first=True).load_file(FOLDER / name)
    with pytest.raises(bg.LoadingError, match=r"normed\.axis"):
        _ = tagger(axis=0).load_file(FOLDER / name)
