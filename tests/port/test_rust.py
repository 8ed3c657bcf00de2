"""Ports that go on to Rust, and run in real Burn."""

import pytest
import torch
from torch import nn

from burngen import export
from tests.export.burn_support import Batch
from tests.port.support import as_burngen, ported
from tests.port.test_classes import Tied, Tower
from tests.port.test_methods import InPlace, Patterns
from tests.port.test_transformers import inputs_of, made

pytestmark = pytest.mark.filterwarnings("ignore:.*reads self.training")
BATCH, SEQUENCE = {0: "batch"}, {0: "batch", 1: "length"}


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 8, 3))
        self.lstm = nn.LSTM(8, 4, num_layers=2, bidirectional=True)
        self.encoder = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(8, 2, 16), 2, enable_nested_tensor=False
        )

    def forward(self, x):
        x = self.conv(nn.functional.pad(x.transpose(1, 2), (2, 0))).permute(2, 0, 1)
        steps, (hidden, _) = self.lstm(x)
        return self.encoder(steps).mean(0), hidden[-1]


def cases():
    yield "tower", Tower(), {"x": torch.randn(2, 3, 5, 5)}, {0: "batch", 2: "height", 3: "width"}
    yield "tied", Tied(), {"tokens": torch.tensor([1, 5, 7])}, BATCH
    yield "reader", Reader(), {"x": torch.randn(2, 5, 4)}, SEQUENCE
    yield "in_place", InPlace(), {"x": torch.randn(2, 4)}, BATCH
    yield "patterns", Patterns(), {"x": torch.randn(2, 3, 8)}, SEQUENCE
    yield "llama", made("LlamaForCausalLM"), inputs_of("Llama", 2, 5), SEQUENCE


def test_the_crates_pass_their_tests_and_clippy(tmp_path):
    (tmp_path / "crates").mkdir()
    batch, names = Batch(tmp_path / "crates"), []
    for name, module, inputs, axes in cases():
        (tmp_path / name).mkdir()
        dynamic = dict.fromkeys(inputs, axes)
        model, _ = ported(module, tmp_path / name, inputs, dynamic=dynamic)
        export.to_burn(model, batch / name, as_burngen(inputs), dynamic=dynamic)
        names.append(name)
    batch.run()
    for name in names:
        batch.assert_passes(name)
