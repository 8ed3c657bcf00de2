"""Files that real Burn wrote, against the outputs that it computed. These need no Rust."""

import pytest

from tests.interop import models
from tests.interop.compare import assert_agrees, content
from tests.interop.samples import ADAM, SAMPLES, outputs
from tests.record.models import recorder_for


def load(sample):
    return getattr(models, sample.model)().load_file(sample.file.path)


@pytest.mark.parametrize("sample", SAMPLES, ids=str)
def test_outputs_are_burns(sample):
    assert_agrees(load(sample), outputs(sample), version=sample.version)


@pytest.mark.parametrize("sample", [s for s in SAMPLES if s.version == "0.18"], ids=str)
def test_saving_again_gives_burns_bytes(sample, tmp_path):
    recorder = recorder_for(sample.file.path, sample.precision)
    assert content(load(sample).save_file(tmp_path / "ours", recorder)) == content(sample.file.path)


@pytest.mark.parametrize("version", ADAM)
def test_adam_continues_as_burn_did(backend, version):
    weights, state = ADAM[version]
    adam = models.OPTIMIZERS["adam"]()
    adam.load_file(state.path)
    model = models.Mlp().load_file(weights.path)
    assert_agrees(models.trained(model, adam, 3), outputs(f"adam {version}"))
