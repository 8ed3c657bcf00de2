"""What Burn added after 0.18: layers through its files, losses, Muon and Noam's schedule.

test_exports.py runs each layer in Burn with more settings, through the Rust export.
"""

import pytest

import burngen as bg
from burngen import nn, optim
from burngen.errors import LoadingError
from burngen.nn import functional as F
from tests.interop.burn import File
from tests.interop.compare import assert_agrees, content
from tests.interop.models import Later, Mlp, varied, wave
from tests.support import assert_close

pytestmark = pytest.mark.interop

FORMATS = [*(("0.21", each) for each in ("mpk", "bin", "json", "bpk")), ("0.22", "bpk")]
every_format = pytest.mark.parametrize(("version", "format"), FORMATS)


@every_format
def test_burn_reads_our_layers(burn, tmp_path, version, format):
    bg.seed(0)
    ours, theirs = File(tmp_path / "ours", format), File(tmp_path / "theirs", format)
    model = varied(Later())
    model.save_file(ours.path, ours.recorder(version))
    assert_agrees(model, burn[version]("Later", "load", ours, "save", theirs, "run"))
    if format in ("mpk", "bin"):
        assert content(theirs.path) == content(ours.path)


@every_format
def test_we_read_burns_layers(burn, tmp_path, version, format):
    file = File(tmp_path / "theirs", format)
    outputs = burn[version]("Later", "vary", "save", file, "run")
    assert_agrees(Later().load_file(file.path), outputs)


def test_a_record_of_another_activation_is_refused(burn, tmp_path):
    file, model = File(tmp_path / "theirs", "mpk"), Later()
    burn["0.21"]("Later", "save", file)
    model.rnn = nn.Rnn(4, 3)
    with pytest.raises(LoadingError, match=r"rnn\.hidden_activation.*Relu"):
        model.load_file(file.path)


def test_losses_and_noams_rates(burn):
    x, y = wave(4, 5) * 2, wave(5, 4).T
    ours = {
        "l1": F.l1_loss(x, y)[None],
        "smooth_l1": F.smooth_l1_loss(x, y, beta=0.5, reduction="none"),
        "kl": F.kl_div(x.log_softmax(), y.softmax(), reduction="batchmean")[None],
        "ctc": F.ctc_loss(wave(6, 2, 4).log_softmax(), [[1, 1, 2], [3, 2, 1]], [6, 4], [3, 2])[
            None
        ],
        "noam": bg.Tensor([optim.Noam(2.0, 3, 16)(step) for step in range(6)]),
    }
    theirs = burn["0.22"]("losses")
    assert ours.keys() == theirs.keys()
    for name, tensor in ours.items():
        assert_close(tensor, theirs[name])


def muon_steps(model, muon):
    for _ in range(3):
        loss = F.mse_loss(model.outputs()["y"], wave(4, 5))
        grads = optim.GradientsParams.from_grads(loss.backward(), model)
        for layer in (model.hidden, model.head):
            grads.remove(layer.bias.id)
        model = muon.step(model, grads)
    return model


def test_muon_goes_on_in_burn_and_comes_back(burn, tmp_path):
    bg.seed(0)
    weights, state = File(tmp_path / "model", "bpk"), File(tmp_path / "state", "bpk")
    muon, resumed = (optim.Muon(0.01, weight_decay=0.1) for _ in range(2))
    model = muon_steps(Mlp(), muon)
    model.save_file(weights.path)
    muon.save_file(state.path)
    steps, saving = ("step",) * 3, ("save", weights, "save-state", state)
    outputs = burn["0.22"](
        "train", "muon", "load", weights, "load-state", state, *steps, *saving, *steps, "run"
    )
    assert_agrees(muon_steps(muon_steps(model, muon), muon), outputs, tol=1e-4)
    resumed.load_file(state.path)
    assert_agrees(muon_steps(Mlp().load_file(weights.path), resumed), outputs, tol=1e-4)
