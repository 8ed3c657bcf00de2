"""A resumed optimizer has the settings that were assigned to it, and state that is fit to use."""

import copy
import dataclasses
import math
import pickle
from pathlib import Path

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn, optim, record
from burngen.errors import LoadingError
from burngen.record.convert import convert
from tests.record.models import FORMATS, assert_same
from tests.record.training import schedule, step, train

STORED = Path(__file__).parents[1] / "stored" / "resuming1"


def linear():
    return nn.Linear(3, 2)


@pytest.fixture
def resume(tmp_path):
    """Carries the first optimizer through a checkpoint into the second."""

    def through(saved, receiver):
        path = bg.save_checkpoint(tmp_path / "run", optimizer=saved)
        return bg.load_checkpoint(path, optimizer=receiver)["optimizer"]

    return through


def with_settings(optimizer, **settings):
    for name, value in settings.items():
        setattr(optimizer, name, value)
    return optimizer


@pytest.mark.parametrize(
    ("first", "settings"),
    [
        (0.1, {"lr": 1e-3, "weight_decay": np.float64(0.5), "beta_1": 0.5}),
        (schedule, {"lr": 1e-3}),
        (0.1, {"lr": optim.LinearWarmup(optim.CosineDecay(0.1, 9), 3)}),
        (schedule, {"lr": optim.LinearWarmup(schedule, 3)}),
        ({"bias": 0.1, "*": schedule}, {"lr": {("bias",): 1e-3, "*": schedule}}),
    ],
)
def test_assigned_settings_come_back(backend, resume, first, settings):
    adam, compiled = optim.AdamW(first), bg.jit(step)
    model = train(linear(), adam, [0], compiled)
    # A second resume must pass on what the first one restored.
    resumed = resume(
        resume(with_settings(adam, **settings), optim.AdamW(first)), optim.AdamW(first)
    )
    assert {name: getattr(resumed, name) for name in settings} == settings
    assert_same(train(model, resumed, [1, 2], compiled), train(model, adam, [1, 2], compiled))


@pytest.mark.parametrize("format", FORMATS)
def test_they_come_back_from_every_file(tmp_path, format):
    sgd, resumed = (optim.Sgd({"a b": 0.1, "*": 0.2}) for _ in range(2))
    sgd.lr["a b"] = 0.5
    resumed.load_file(sgd.save_file(tmp_path / f"state.{format}"))
    assert resumed.lr == {"a b": 0.5, "*": 0.2}


@pytest.mark.parametrize("format", ["mpk", "bin", "bpk", "ckpt"])
@pytest.mark.parametrize(("first", "then", "last"), [(0, 0.9, 0.9), (0.9, 0.9, 0)])
def test_a_setting_that_decides_the_state_comes_back(tmp_path, resume, format, first, then, last):
    sgd, resumed = (optim.Sgd(0.1, momentum=first) for _ in range(2))
    model = train(linear(), with_settings(sgd, momentum=then), [0])
    sgd.momentum = last
    if format == "ckpt":
        resume(sgd, resumed)
    else:
        resumed.load_file(sgd.save_file(tmp_path / f"state.{format}"))
    assert_same(train(model, resumed, [1]), train(model, sgd, [1]))


def test_what_the_run_never_assigned_is_the_programs(resume):
    adam = optim.Adam(0.1)
    train(linear(), with_settings(adam, epsilon=1e-3), [0])
    resumed = resume(adam, with_settings(optim.Adam(0.2, beta_1=0.5), beta_2=0.9))
    assert (resumed.lr, resumed.beta_1, resumed.beta_2, resumed.epsilon) == (0.2, 0.5, 0.9, 1e-3)


def test_a_run_and_a_program_that_disagree_are_refused(resume):
    adam = with_settings(optim.Adam(0.1), lr=1e-5)
    train(linear(), adam, [0])
    assert resume(adam, optim.Adam(1e-5)).lr == 1e-5
    message = r"assigned Adam\.lr 1e-05 in place of 0\.1, but .* given 0\.3\. .* after the load"
    for other in (optim.Adam(0.3), with_settings(optim.Adam(0.1), lr=0.3)):
        with pytest.raises(LoadingError, match=message):
            resume(adam, other)
        assert (other.lr, other.steps) == (0.3, 0)
    with pytest.raises(LoadingError, match=r"Sgd\.beta_1, which this optimizer lacks"):
        resume(with_settings(optim.Adam(0.1), beta_1=0.5), optim.Sgd(0.1))


def test_an_optimizer_that_has_stepped_goes_back_to_the_settings_that_a_record_states(backend):
    adam, records = optim.Adam(schedule), []
    for lr in (0.1, 1e-2, 1e-3):
        train(linear(), with_settings(adam, lr=lr), [0])
        records.append((lr, adam.into_record()))
    for lr, saved in reversed(records):
        adam.load_record(saved)
        assert adam.lr == lr


@pytest.mark.parametrize("stated", [{}, {"epsilon": 1e-3}])
def test_a_load_leaves_alone_what_the_file_does_not_state(backend, tmp_path, stated):
    adam = with_settings(optim.Adam(1.0), **stated)
    model = train(linear(), adam, [0])
    best = bg.save_checkpoint(tmp_path / "best", model=model, adam=adam)
    for lr in (0.5, 0.25, 0.125):
        model = train(model, with_settings(adam, beta_1=lr), [1])
        adam.lr /= 2
        model = bg.load_checkpoint(best, model=model, adam=adam)["model"]
        assert (adam.lr, adam.beta_1, adam.steps) == (lr, lr, 1)


@pytest.mark.parametrize("compile", [lambda fn: fn, bg.jit], ids=["eager", "jit"])
def test_a_load_does_not_discard_a_rate_that_no_step_has_used(backend, compile):
    adam, stepper = with_settings(optim.Adam(1.0), lr=0.5), compile(step)
    model = train(linear(), adam, [0], stepper)
    best = adam.into_record()
    with pytest.raises(LoadingError, match=r"given 0\.25\. .* after the load"):
        with_settings(adam, lr=0.25).load_record(best)
    train(model, adam, [1], stepper)
    adam.load_record(best)
    assert (adam.lr, adam.steps) == (0.5, 1)


def test_the_rate_outlasts_any_number_of_resumes(backend, resume):
    adam = with_settings(optim.Adam(1.0), lr=0.5)
    model = train(linear(), adam, [0])
    for first in (0.5, 1.0, 0.5):
        adam = resume(adam, optim.Adam(first))
        model = train(model, adam, [1])
        assert adam.lr == 0.5
    adam = pickle.loads(pickle.dumps(with_settings(adam, lr=0.25)))
    assert [resume(adam, optim.Adam(first)).lr for first in (1.0, 0.5, 0.25)] == [0.25] * 3


@pytest.mark.parametrize("first", [0.1, schedule])
def test_an_assigned_function_must_be_assigned_again(resume, first):
    def later(step):
        return 1e-3

    adam = with_settings(optim.Adam(first), lr=later)
    with pytest.raises(LoadingError, match=r"Adam\.lr a function.*Assign it again before"):
        resume(adam, optim.Adam(first))
    assert resume(adam, with_settings(optim.Adam(first), lr=later)).lr is later


class Own(optim.Adam):
    trust = 1.0

    def __init__(self, lr, epsilon=1e-8):
        super().__init__(lr)
        self.epsilon, self.best, self.scratch = epsilon, math.nan, None


def test_a_subclasss_constructor_assigns_nothing_but_its_settings_come_back(resume):
    own = with_settings(Own(0.1), trust=0.5, best=math.inf, scratch=Tensor.ones(2))
    resumed = resume(own, Own(0.1, epsilon=1e-3))
    assert (resumed.epsilon, resumed.trust, resumed.best) == (1e-3, 0.5, math.inf)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_knows_what_was_assigned(resume, duplicate):
    adam = duplicate(with_settings(optim.Adam(lambda step: 0.1), lr=1e-5))
    assert resume(adam, optim.Adam(lambda step: 0.1)).lr == 1e-5


@pytest.mark.parametrize(
    "text",
    [
        "{",
        '{"lr":1}',
        '{"lr":[0.1]}',
        '{"lr":[0.1,-1]}',
        '{"lr":[0.1,{"code":3}]}',
        '{"lr":[0.1,{"schedule":"check_number","fields":[]}]}',
        '{"step":[0,1]}',
        "[" * 500 + "]" * 500,
    ],
    ids=lambda text: text[:30],
)
def test_corrupt_settings_change_nothing(text):
    adam = optim.Adam(0.1)
    with pytest.raises(LoadingError):
        adam.load_record(dataclasses.replace(adam.into_record(), steps=5, assigned=text))
    assert (adam.lr, adam.steps) == (0.1, 0)


@pytest.mark.parametrize(
    "name",
    [
        "half.mpk",
        *(f"sgd.{x}" for x in ["mpk", "bpk", "json", "safetensors", "bin", "ckpt", "pkl"]),
    ],
)
def test_stored_settings_and_masters_open_whole(name):
    path, sgd = STORED / name, optim.Sgd(2**-12, momentum=0.5)
    if name == "sgd.pkl":
        sgd.load_record(pickle.loads(path.read_bytes()).into_record())
    elif name == "sgd.ckpt":
        bg.load_checkpoint(path, sgd=sgd)
    else:
        sgd.load_file(path)
    rates = {("weight",): optim.LinearWarmup(optim.StepDecay(0.5, 2), 3), "*": 0.25}
    assert (sgd.lr, sgd.nesterov, sgd.steps) == (rates, True, 1)
    master = {} if name == "sgd.bin" else {"_master": [[1 - 2**-12, 2 - 2**-12]]}
    state = sgd.into_record().states[1]
    assert {key: x.tolist() for key, x in state.items()} == {"velocity": [[1, 1]]} | master


@pytest.mark.parametrize("kind", ["mpk", "bpk", "json", "safetensors", "bin", "ckpt", "pkl"])
def test_stored_decays_by_glob_open_whole(kind):
    path = STORED.with_name("decays1") / f"sgd.{kind}"
    sgd = optim.Sgd(0.5, momentum=0.5, weight_decay={"*": 0.5})
    if kind == "pkl":
        sgd = pickle.loads(path.read_bytes())
    elif kind == "ckpt":
        bg.load_checkpoint(path, sgd=sgd)
    else:
        sgd.load_file(path)
    assert [*sgd.weight_decay.items()] == [(("bias", "*.gamma"), 0), ("*", 0.25)]
    assert sgd.steps == 1 and sgd.into_record().states[1]["velocity"].tolist() == [[1.5, 2]]


@pytest.mark.parametrize("first", [1.0, 0.5])
def test_a_stored_run_resumes_from_each_rate_that_it_started_with(first):
    folder, from_file = STORED.with_name("resuming2"), optim.Adam(first)
    from_file.load_file(folder / "adam.mpk")
    resumed = bg.load_checkpoint(folder / "adam.ckpt", adam=optim.Adam(first))["adam"]
    assert resumed.lr == from_file.lr == 0.25


@pytest.mark.parametrize("gain", [1e-4, 1, 1e5])
@pytest.mark.parametrize(
    "rule", [optim.Adam, optim.AdaGrad, lambda lr: optim.RmsProp(lr, alpha=0.5, centered=True)]
)
def test_state_in_half_precision_takes_the_same_next_step(backend, tmp_path, rule, gain):
    def stepped(model, optimizer):
        loss = model(Tensor([[0.3, 0.7, 1.1]])).sum() * gain
        return optimizer.step(model, optim.GradientsParams.from_grads(loss.backward(), model))

    model, optimizer, resumed = linear(), rule(1e-2), rule(1e-2)
    for _ in range(12):
        model = stepped(model, optimizer)
    half, converted = record.NamedMpkFileRecorder("half"), rule(1e-2)
    resumed.load_file(optimizer.save_file(tmp_path / "state", half))
    whole = optimizer.save_file(tmp_path / "whole.bpk")
    converted.load_file(convert(whole, tmp_path / "converted", precision="half"))
    moves = [stepped(model, x).weight - model.weight for x in (optimizer, resumed, converted)]
    for found in moves[1:]:
        np.testing.assert_allclose(found.numpy(), moves[0].numpy(), rtol=2e-3)


def test_half_precision_rounds_only_the_state_that_it_can_hold(tmp_path):
    model, adam = nn.Linear(1, 1, bias=False, dtype="bfloat16"), optim.Adam(0.1)
    loss = model.weight.sum() * 2**-6
    model = adam.step(model, optim.GradientsParams.from_grads(loss.backward(), model))
    path = adam.save_file(tmp_path / "state", record.SafetensorsFileRecorder("half"))
    found = {name.split(".")[-1]: x.dtype.name for name, x in record.load_tensors(path).items()}
    assert found == {"time": "int64", "moment_1": "float16"} | dict.fromkeys(
        ["moment_2", "_master"], "float32"
    )
