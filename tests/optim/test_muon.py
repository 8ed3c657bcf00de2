"""Muon against the singular values that its iteration must give, and Noam's schedule."""

from pathlib import Path

import numpy as np
import pytest

import burngen as bg
from burngen import optim
from burngen.errors import ArgumentError, ShapeError
from tests.optim.test_rules import run
from tests.support import assert_close

SHAPES = [(5, 3), (2, 6), (2, 6)]
START, *STEPS = (
    [
        np.random.default_rng([at, n]).normal(size=shape).astype("float32")
        for n, shape in enumerate(SHAPES)
    ]
    for at in range(4)
)
SETTINGS = [
    {},
    {"weight_decay": 0.1, "adjust_lr_fn": "match_rms_adamw"},
    {"momentum": 0.5, "nesterov": False, "ns_steps": 3},
]


def by_svd(p, grads, momentum=0.95, nesterov=True, ns_steps=5, weight_decay=0, adjust_lr_fn=None):
    """The iteration keeps the singular vectors, and applies a polynomial to each value."""
    p, v = p.astype(float), 0
    size = 0.2 * max(p.shape) ** 0.5 if adjust_lr_fn else max(1, p.shape[0] / p.shape[1]) ** 0.5
    for g in grads:
        v = momentum * v + g.astype(float)
        left, s, right = np.linalg.svd(g + momentum * v if nesterov else v, full_matrices=False)
        s /= np.linalg.norm(s)
        for _ in range(ns_steps):
            s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
        p = p * (1 - 0.1 * weight_decay) - 0.1 * size * (left * s) @ right
    return p


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_muon_follows_its_formula(backend, settings):
    for at, param in enumerate(run(optim.Muon(0.1, **settings), START, STEPS, bg.jit)):
        assert_close(param, by_svd(START[at], [step[at] for step in STEPS], **settings))


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_muon_is_pytorchs_within_its_bfloat16(settings):
    torch = pytest.importorskip("torch")
    params = [torch.tensor(array) for array in START]
    theirs = torch.optim.Muon(params, 0.1, **{"weight_decay": 0} | settings)
    for arrays in STEPS:
        for param, array in zip(params, arrays, strict=True):
            param.grad = torch.tensor(array)
        theirs.step()
    for ours, param in zip(run(optim.Muon(0.1, **settings), START, STEPS), params, strict=True):
        assert_close(ours, param.numpy(), tol=1e-2)


def test_a_gradient_of_zeros_moves_nothing():
    assert_close(run(optim.Muon(0.1), START[:1], [[np.zeros((5, 3))]])[0], START[0])


@pytest.mark.parametrize("shape", [(3,), (2, 3, 3)])
def test_muon_refuses_what_is_no_matrix(shape):
    with pytest.raises(ShapeError, match=r"only matrices.*second GradientsParams"):
        run(optim.Muon(0.1), [np.ones(shape)], [[np.ones(shape)]])


@pytest.mark.parametrize(
    ("name", "value"),
    [("momentum", 1), ("ns_coefficients", (1, 2)), ("epsilon", 0), ("adjust_lr_fn", "adam")],
)
def test_muons_settings_are_checked(name, value):
    with pytest.raises(ArgumentError, match=f"Muon: {name} must"):
        optim.Muon(0.1, **{name: value})


@pytest.mark.parametrize("name", ["muon.bpk", "muon.bin"])
def test_muons_stored_state_opens(name):
    muon = optim.Muon(0.1)
    muon.load_file(Path(__file__).parents[1] / "stored" / "layers1" / name)
    (state,) = muon.into_record().states.values()
    assert state["velocity"].tolist() == [[1, 2, 3], [4, 5, 6]]


def test_noam_peaks_where_the_warm_up_ends():
    noam = optim.Noam(2, warmup_steps=4, model_size=16)
    assert [noam(step) for step in (0, 1, 3, 15)] == [1 / 16, 2 / 16, 4 / 16, 2 / 16]
    with pytest.raises(ArgumentError, match="Noam: warmup_steps"):
        optim.Noam(1, 0)
