"""Exported crates in real Burn: they compile with no word from Clippy, and match Python."""

import itertools
import json
import shutil
import traceback
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import burngen as bg
from burngen import export, nn, optim
from burngen.backend.sizes import evaluate
from burngen.export.capture import capture
from burngen.export.graph import values_in, walk
from tests.conftest import FIXTURES
from tests.export import hidden_keys, number_models, reviewed_rust
from tests.export.burn_models import CASES, Case, floats, load_as_readme_says, readme_case
from tests.export.burn_support import MANIFEST, Batch, cargo, unformatted
from tests.export.cases import CASES as LINES
from tests.export.control_flow import random_case
from tests.export.programs import random_program, single
from tests.interop.burn import need_cargo
from tests.interop.cargo import write_lock
from tests.porting.scaffolds import scaffolded

pytestmark = pytest.mark.interop

MODELS = CASES | number_models.MODELS
MODELS |= {
    "readme": readme_case,
    "readme_unscaled": lambda: readme_case(scaled=False),
    "mlp": reviewed_rust.mlp,
    "conv_net": reviewed_rust.conv_net,
    "unet": reviewed_rust.unet,
}
# tests/export/test_burn.py has the refusals.
LINES = [line for line in LINES if "quiet_softmax=True" not in line and "lengths=" not in line]
HIDING = [*hidden_keys.PROGRAMS.values(), *hidden_keys.UNGUARDED]
SEEDS = range(40)
CHECKPOINTS = [
    "multi_layer.safetensors",
    *(f"layers/{name}.pt" for name in ("batch_norm2d", "boolean", "buffer", "conv_transpose2d")),
    *(f"layers/{name}.pt" for name in ("integer", "key_remap", "non_contiguous_indexes")),
]


def normed():
    layers = nn.Conv2d(2, 3, 3, bias=False), nn.BatchNorm(3), nn.Tanh(), nn.BatchNorm(3).freeze("*")
    return Case(nn.Sequential(*layers, nn.Flatten(), nn.Linear(12, 2)), {"x": floats(3, 2, 4, 4)})


TRAINED = {
    "train_tied": CASES["tied"],
    "train_shared": CASES["shared"],
    "train_pooled": CASES["pooled"],
    "train_adapted": CASES["adapted"],
    "train_normed": normed,
}


def seeded(build):
    with bg.use_backend("numpy"):
        bg.seed(0)
        return build()


def random_programs(folder):
    """Those in which no tensor is ever empty, which is a stated limit of Burn's."""
    for seed in itertools.count():
        program = random_program(seed, cases=LINES)
        graph = capture(program.model(folder), program.inputs(), dynamic=program.dynamic)
        ones = {str(size): 1 for value in graph.inputs.values() for size in value.shape}
        sizes = (n for node in walk([graph.root]) for x in values_in(node.result) for n in x.shape)
        results = (x for sample in graph.samples for x in sample.outputs.values())
        is_filled = all(x.size for x in results)  # A crop may leave nothing of a larger input.
        if is_filled and all(evaluate(size, ones | {"height": 4}) for size in sizes):
            yield program


def add_training(case, crate):
    (x,) = case.inputs.values()
    dtype = "F32" if x.dtype.kind == "f" else "I32"
    text = (Path(__file__).parent / "training.rs").read_text()
    text = text.replace("MODEL", f"{crate.name}::{type(case.model).__name__}")
    text = text.replace(
        "INPUT", f'read("0/{next(iter(case.inputs))}", &{list(x.shape)}, DType::{dtype})'
    )
    (crate / "tests/training.rs").write_text(text)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    batch = Batch(tmp_path_factory.mktemp("models"))
    for name, build in MODELS.items():
        seeded(build).export(batch / name)
    for name, build in TRAINED.items():
        add_training(case := seeded(build), case.export(batch / name))
    for at, name in enumerate(CHECKPOINTS if FIXTURES.is_dir() else ()):
        path = FIXTURES / "pytorch" / name
        export.to_burn(scaffolded(path).load(path), batch / f"scaffold{at}")
    # A crate whose weights are wrong, to show that its test can fail.
    seeded(readme_case).export(batch / "spoiled")
    export.to_burn(seeded(readme_case).model.map(lambda x: x * 1.01), batch.folder / "other")
    shutil.move(batch / "other" / "model.bpk", batch / "spoiled" / "model.bpk")
    shutil.rmtree(batch / "other")
    return batch.run()


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    batch = Batch(tmp_path_factory.mktemp("programs"))
    found = {f"line{at}": single(line) for at, line in enumerate(LINES)}
    found |= {f"hiding{at}": program for at, program in enumerate(HIDING)}
    found |= {
        f"random{seed}": program
        for seed, program in zip(SEEDS, random_programs(batch.folder), strict=False)
    }
    for name, program in found.items():
        model = program.model(batch.folder, name)
        try:
            export.to_burn(model, batch / name, program.inputs(), dynamic=program.dynamic)
        except Exception:  # So that one line fails alone.
            batch.problems[name].append(traceback.format_exc(-3))
    for seed in SEEDS:
        seeded(partial(random_case, seed)).export(batch / f"flow{seed}")
    return batch.run()


@pytest.mark.parametrize("name", MODELS)
def test_a_model_matches_python(models, name):
    models.assert_passes(name, tests=3)


def test_the_parity_test_fails_on_other_weights(models):
    assert not models.passed["spoiled"]
    assert "in Python" in models.problems["spoiled"][0]


def test_rustfmt_has_nothing_to_change(models):
    assert unformatted(*(models / name for name in MODELS)) == ""


@pytest.mark.parametrize("name", TRAINED)
def test_it_trains_with_pythons_losses_and_its_weights_come_back(models, name):
    models.assert_passes(name, tests=4)
    case, adam, losses = seeded(TRAINED[name]), optim.Adam(lr=0.02), []
    model = case.model
    for _ in range(6):
        loss = ((model(*case.inputs.values()) - 1) ** 2).mean()
        losses.append(loss.item())
        model = adam.step(model, optim.GradientsParams.from_grads(loss.backward(), model))
    assert losses[-1] < 0.9 * losses[0]
    in_burn = json.loads((models / name / "tests/losses.json").read_text())
    np.testing.assert_allclose(in_burn, losses, rtol=1e-4)
    back = load_as_readme_says(seeded(TRAINED[name]).model, models / name, "trained.bpk")
    assert back.num_params() == model.num_params()
    for path, value in model.state_dict().items():
        np.testing.assert_allclose(back.state_dict()[path], value, atol=1e-4, err_msg=path)


@pytest.mark.parametrize("at", range(len(CHECKPOINTS)), ids=CHECKPOINTS)
def test_a_scaffold_loads_a_pytorch_checkpoint_in_burn(fixtures, models, at):
    models.assert_passes(f"scaffold{at}", tests=1)


@pytest.mark.parametrize("at", range(len(LINES)), ids=LINES)
def test_a_line_matches_python(programs, at):
    programs.assert_passes(f"line{at}", tests=1)


@pytest.mark.parametrize("at", range(len(HIDING)), ids=[one.lines[-1] for one in HIDING])
def test_a_hidden_key_has_no_effect(programs, at):
    programs.assert_passes(f"hiding{at}", tests=1)
    assert unformatted(programs / f"hiding{at}") == ""


def test_rustfmt_has_nothing_to_change_in_the_lines(programs):
    assert unformatted(*(programs / f"line{at}" for at in range(len(LINES)))) == ""


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_matches_python(programs, seed):
    programs.assert_passes(f"random{seed}")


@pytest.mark.parametrize("seed", SEEDS)
def test_random_control_flow_matches_python(programs, seed):
    programs.assert_passes(f"flow{seed}", tests=3)


def test_a_crate_passes_cargo_test_as_it_is(tmp_path):
    need_cargo()
    crate = seeded(readme_case).export(tmp_path / "xor-net")
    write_lock(crate)
    # The judge's profile, so that Burn is not compiled again.
    (crate / "profile.toml").write_text(MANIFEST[MANIFEST.index("[profile.dev]") :])
    done = cargo(crate, "test", "--config", "profile.toml")
    assert "3 passed" in done.stdout, done.stderr
    assert "warning" not in done.stderr
