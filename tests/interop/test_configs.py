"""Configs pass between burngen and real Burn, which also reads weights that carry one."""

import json

import pytest

from tests.interop.burn import File
from tests.interop.cargo import ProgramError
from tests.interop.compare import assert_agrees
from tests.interop.configs import CONFIGS, RUN, DropoutConfig, RunConfig
from tests.interop.models import Mlp, varied

pytestmark = pytest.mark.interop

every_config = pytest.mark.parametrize("config", CONFIGS, ids=lambda one: type(one).__name__)


@every_config
def test_burn_reads_ours(burn, tmp_path, config):
    path = config.save(tmp_path / "ours.json")
    printed = burn["0.22"].text("config", type(config).__name__, "load", path)
    assert json.loads(printed) == config.to_dict()


@every_config
def test_we_read_burns(burn, tmp_path, config):
    burn["0.22"].text("config", type(config).__name__, "save", tmp_path / "theirs.json")
    assert type(config).load(tmp_path / "theirs.json") == config


def test_the_judge_notices_another_value(burn, tmp_path):
    path = DropoutConfig(0.2).save(tmp_path / "ours.json")
    with pytest.raises(ProgramError, match="assertion `left == right` failed"):
        burn["0.22"].text("config", "DropoutConfig", "load", path)


@pytest.mark.parametrize(
    ("version", "format"),
    [("0.22", "bpk"), ("0.22", "safetensors"), ("0.18", "mpk"), ("0.18", "json")],
)
def test_burn_reads_weights_that_carry_a_config(burn, tmp_path, version, format):
    file, model = File(tmp_path / "ours", format), varied(Mlp())
    model.save_file(file.path, config=RUN)
    assert RunConfig.load(file.path) == RUN
    assert_agrees(model, burn[version]("Mlp", "load", file, "run"))
