"""Training that starts on one side goes on, from its files, on the other."""

import msgpack
import numpy as np
import pytest

import burngen as bg
from burngen.cli import main
from tests.interop.burn import File
from tests.interop.compare import assert_agrees
from tests.interop.models import OPTIMIZERS, Mlp, trained

pytestmark = [pytest.mark.interop, pytest.mark.parametrize("name", OPTIMIZERS)]

STEPS = ("step",) * 3
RECORDS = [(f"0.{minor}", format) for minor in range(18, 22) for format in ("mpk", "bin", "json")]
every_format = pytest.mark.parametrize(("version", "format"), [*RECORDS, ("0.22", "bpk")])


def files(folder, format):
    return File(folder / "model", format), File(folder / "state", format)


@every_format
def test_burn_continues_our_training(burn, tmp_path, name, version, format):
    bg.seed(0)
    weights, state = files(tmp_path, format)
    optimizer = OPTIMIZERS[name]()
    model = trained(Mlp(), optimizer, 3)
    model.save_file(weights.path, weights.recorder(version))
    optimizer.save_file(state.path, state.recorder(version))
    outputs = burn[version]("train", name, "load", weights, "load-state", state, *STEPS, "run")
    assert_agrees(trained(model, optimizer, 3), outputs)


@every_format
def test_we_continue_burns_training(burn, tmp_path, name, format, version):
    weights, state = files(tmp_path, format)
    saving = ("save", weights, "save-state", state)
    outputs = burn[version]("train", name, *STEPS, *saving, *STEPS, "run")
    optimizer = OPTIMIZERS[name]()
    optimizer.load_file(state.path)
    assert_agrees(trained(Mlp().load_file(weights.path), optimizer, 3), outputs)


@pytest.mark.parametrize(
    ("version", "format"), [("0.18", "mpk"), ("0.21", "json"), ("0.22", "bpk")]
)
def test_burn_passes_over_master_weights_and_settings(burn, tmp_path, name, version, format):
    weights, state = files(tmp_path, format)
    optimizer = OPTIMIZERS[name]()
    model = trained(Mlp(), optimizer, 3)
    record = optimizer.into_record()
    for _, param in model.named_params():
        record.states.get(param.id, {})["_master"] = param.detach()
    extended = OPTIMIZERS[name]()
    extended.load_record(record)
    extended.lr = 0.5
    model.save_file(weights.path, weights.recorder(version))
    extended.save_file(state.path, state.recorder(version))
    assert b"_master" in state.path.read_bytes() and b"burngen.assigned" in state.path.read_bytes()
    outputs = burn[version]("train", name, "load", weights, "load-state", state, *STEPS, "run")
    assert_agrees(trained(model, optimizer, 3), outputs)


def test_convert_carries_training_from_burn_0_18_to_0_22(burn, tmp_path, name):
    old, new = files(tmp_path, "mpk"), files(tmp_path, "bpk")
    saving = ("save", old[0], "save-state", old[1])
    expected = burn["0.18"]("train", name, *STEPS, *saving, *STEPS, "run")
    for source, target in zip(old, new, strict=True):
        assert main(["convert", str(source.path), str(target.path)]) == 0
    outputs = burn["0.22"]("train", name, "load", new[0], "load-state", new[1], *STEPS, "run")
    np.testing.assert_allclose(outputs["y"], expected["y"], atol=2e-5)


def test_burn_writes_our_state_back_unchanged(burn, tmp_path, name):
    """Entry by entry, since Burn writes them in the order of a hash table."""
    ours, theirs = File(tmp_path / "ours", "mpk"), File(tmp_path / "theirs", "mpk")
    optimizer = OPTIMIZERS[name]()
    trained(Mlp(), optimizer, 2)
    optimizer.save_file(ours.path)
    burn["0.18"]("train", name, "load-state", ours, "save-state", theirs)

    def entries(file):
        record = msgpack.unpackb(file.path.read_bytes())
        return record | {"item": {id: msgpack.packb(s) for id, s in record["item"].items()}}

    assert len(entries(ours)["item"]) == 4
    assert entries(ours) == entries(theirs)
