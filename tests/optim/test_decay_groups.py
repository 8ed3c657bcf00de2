"""`weight_decay` as a dict from globs to numbers."""

import copy
import dataclasses
import pickle
import types

import numpy as np
import pytest

import burngen as bg
from burngen import Param, Tensor, nn, optim
from burngen.errors import ArgumentError, LoadingError
from burngen.optim.optimizer import take_apart
from tests.record.models import FORMATS

RECIPE = {("*.bias", "*.gamma", "*.beta"): 0, "*": 0.5}
RATES = {"layers.0": 0.1, "*": 0.01}
RULES = [optim.Sgd, optim.Adam, optim.AdamW, optim.RmsProp, optim.AdaGrad, optim.Muon]


def network():
    """Its first weight is too large to be packed with the rest. No parameter starts at 0."""
    model = nn.Sequential(nn.Linear(3000, 3), nn.LayerNorm(3), nn.Linear(3, 3), nn.Linear(3, 2))
    return model.map(lambda weight: weight + 1)


def rate_at(path):
    return 0.1 if path.startswith("layers.0") else 0.01


def decay_at(path):
    return 0.5 if path.endswith("weight") else 0


def arrays(model):
    return {path: param.numpy() for path, param in model.named_params()}


def step(model, optimizer, slope=1.0):
    """The gradient of each parameter is `slope` times its cosine."""
    loss = sum(param.sin().sum() for _, param in model.named_params()) * slope
    return optimizer.step(model, optim.GradientsParams.from_grads(loss.backward(), model))


def train(model, optimizer, function=step, steps=3):
    for _ in range(steps):
        model = function(model, optimizer)
    return model


def assert_close(model, expected):
    for path, found in arrays(model).items():
        np.testing.assert_allclose(found, expected[path], rtol=1e-4, atol=1e-6, err_msg=path)


@pytest.fixture(params=["numpy", "jax", "jit"])
def stepper(request):
    """`step`, on each backend and compiled."""
    if request.param != "numpy":
        request.getfixturevalue("jax")
    bg.seed(0)
    return bg.jit(step) if request.param == "jit" else step


def test_adamw_follows_its_formula_with_groups_that_cross_those_of_the_rate(stepper):
    model, expected = network(), {}
    for path, p in arrays(model).items():
        p, m, v = p.astype("float64"), 0, 0
        for t in (1, 2, 3):
            m, v = 0.9 * m + 0.1 * np.cos(p), 0.999 * v + 0.001 * np.cos(p) ** 2
            move = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-5)
            p = p - rate_at(path) * (move + decay_at(path) * p)
        expected[path] = p
    adamw = optim.AdamW(RATES, weight_decay=RECIPE)
    assert_close(train(model, adamw, stepper), expected)
    assert sorted(len(pack.ids) for pack in take_apart(adamw).store.distinct()) == [1, 1, 2, 4]


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_gives_each_group_what_its_number_alone_would(stepper, rule):
    model, decays = nn.Sequential(*(nn.Linear(2, 2, bias=False) for _ in range(2))), (0, 0.5)
    grouped = train(model, rule(0.1, weight_decay={"layers.0": 0, "*": 0.5}), stepper)
    for at, decay in enumerate(decays):
        assert_close(grouped[at], arrays(train(model[at], rule(0.1, weight_decay=decay))))


def test_adamw_agrees_with_the_mask_of_optax(backend):
    optax, model = pytest.importorskip("optax"), network()
    params = arrays(model)
    mask = {path: decay_at(path) > 0 for path in params}
    reference = optax.adamw(0.1, eps=1e-5, weight_decay=0.5, mask=mask)
    state = reference.init(params)
    for _ in range(3):
        updates, state = reference.update({k: np.cos(x) for k, x in params.items()}, state, params)
        params = optax.apply_updates(params, updates)
    assert_close(train(model, optim.AdamW(0.1, weight_decay=RECIPE)), params)


@pytest.mark.parametrize(
    ("rule", "name", "options"),
    [
        (optim.Sgd, "SGD", {}),
        (optim.Adam, "Adam", {"eps": 1e-5}),
        (optim.AdamW, "AdamW", {"eps": 1e-5}),
        (optim.RmsProp, "RMSprop", {"eps": 1e-5, "momentum": 0.9}),
        (optim.AdaGrad, "Adagrad", {"eps": 1e-5}),
    ],
)
def test_rules_agree_with_the_parameter_groups_of_pytorch(backend, rule, name, options):
    torch, model = pytest.importorskip("torch"), network()
    params = {path: torch.tensor(x, requires_grad=True) for path, x in arrays(model).items()}
    groups = [
        {"params": [x], "lr": rate_at(path) / 10, "weight_decay": decay_at(path)}
        for path, x in params.items()
    ]
    reference = getattr(torch.optim, name)(groups, **options)
    for _ in range(3):
        reference.zero_grad()
        sum(x.sin().sum() for x in params.values()).backward()
        reference.step()
    rates = {glob: rate / 10 for glob, rate in RATES.items()}
    expected = {path: x.detach().numpy() for path, x in params.items()}
    assert_close(train(model, rule(rates, weight_decay=RECIPE)), expected)


def ones(dtype="float32"):
    return nn.Linear(1, 1, dtype=dtype).map(lambda weight: weight * 0 + 1)


def values(model):
    return [param.item() for _, param in model.named_params()]


def test_small_decays_add_up_in_half_precision(stepper):
    sgd = optim.Sgd(1.0, weight_decay={"bias": 0, "*": 2**-10})
    model = train(ones("bfloat16"), sgd, lambda *both: stepper(*both, 0.0), steps=8)
    assert values(model) == [1 - 2**-7, 1] and model.weight.dtype.name == "bfloat16"


def test_a_later_assignment_or_mutation_takes_effect(stepper):
    given = {"bias": 0, "*": 0.5}
    sgd = optim.Sgd(1.0, weight_decay=types.MappingProxyType(given))
    given["*"] = 1
    assert values(stepper(ones(), sgd, 0.0)) == [0.5, 1]
    model = ones()
    for change, expected in [
        (0.25, [0.75, 0.75]),
        ({"weight": 0, "*": 0.5}, [1, 0.5]),
        ({"bias": 0, "*": 0.5}, [0.5, 1]),
    ]:
        sgd.weight_decay = change
        assert values(stepper(model, sgd, 0.0)) == expected
    sgd.weight_decay["bias"] = 0.25
    assert values(stepper(model, sgd, 0.0)) == [0.5, 0.75]
    sgd.weight_decay["bias"] = -1
    with pytest.raises(ArgumentError, match=r"weight_decay\['bias'\] must be a number"):
        stepper(model, sgd, 0.0)


def test_regrouping_keeps_the_state(stepper):
    model, plain, regrouped = network(), optim.AdamW(0.1), optim.AdamW(0.1)
    expected, model = train(model, plain, steps=4), train(model, regrouped, stepper, 2)
    regrouped.weight_decay = dict.fromkeys(RECIPE, plain.weight_decay)
    assert_close(train(model, regrouped, stepper, 2), arrays(expected))


def test_a_compiled_function_sees_the_decay_of_an_optimizer_that_it_closes_over(backend):
    sgd = optim.Sgd(1.0, weight_decay={"*": 0.5})
    read = bg.jit(lambda x: x * sgd.weight_decay["*"])
    assert read(Tensor(1.0)).item() == 0.5
    sgd.weight_decay["*"] = 0.25
    assert read(Tensor(1.0)).item() == 0.25


def test_a_tie_takes_the_first_glob_that_matches_any_of_its_paths(stepper):
    first, second = ones(), ones()
    second.weight = first.weight
    sgd = optim.Sgd(1.0, weight_decay={"layers.1": 0.5, "layers.0": 0.25})
    model = stepper(nn.Sequential(first, second), sgd, 0.0)
    assert [values(layer) for layer in model] == [[0.5, 0.75], [0.5, 0.5]]


def test_a_frozen_parameter_needs_no_glob(stepper):
    sgd = optim.Sgd(1.0, weight_decay={"weight": 0.5})
    assert values(stepper(ones().freeze("bias"), sgd, 0.0)) == [0.5, 1]


@pytest.mark.parametrize(
    ("decays", "message"),
    [
        ({}, ": no glob matches weight"),
        ({"weight": 0}, ': no glob matches bias. End the dict with "\\*"'),
        ({"bais": 0, "*": 1}, ": no path matches 'bais'"),
        ({"*": 1, "bias": 0}, ": earlier globs take every path that 'bias' matches"),
        ({1: 0}, " takes globs"),
    ],
)
def test_globs_that_do_not_fit_raise_as_those_of_the_rate_do(stepper, decays, message):
    with pytest.raises(ArgumentError, match=f"Sgd: weight_decay{message}"):
        stepper(ones(), optim.Sgd(1.0, weight_decay=decays))
    with pytest.raises(ArgumentError, match=f"Sgd: lr{message}"):
        stepper(ones(), optim.Sgd(decays))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("bad", [-1, True, None, float("nan"), optim.Constant(0.1)])
def test_each_decay_must_be_a_number(rule, bad):
    message = rf"{rule.__name__}: weight_decay(\['\*'\])? must be a number of at least 0"
    for given in (bad, {"*": bad}):
        with pytest.raises(ArgumentError, match=message):
            rule(0.1, weight_decay=given)
    with pytest.raises(ArgumentError, match=message):
        rule(0.1).weight_decay = {"*": bad}


def test_the_update_of_a_subclass_reads_the_number_of_its_parameter(stepper):
    class Shrink(optim.AdamW):
        def update(self, param, grad, state, lr, time):
            assert other.weight_decay == {"*": 1}
            return param - self.weight_decay, state

    shrink = Shrink(1.0, weight_decay={"bias": 0.25, "*": 0.5})
    other = optim.Sgd(1.0, weight_decay={"*": 1})
    assert values(stepper(ones(), shrink)) == [0.5, 0.75]
    assert shrink.weight_decay == {"bias": 0.25, "*": 0.5}


def test_an_update_cannot_replace_the_dict(stepper):
    class Halving(optim.Sgd):
        def update(self, param, grad, state, lr, time):
            self.weight_decay /= 2
            return param, state

    halving = Halving(1.0, weight_decay={"*": 0.5})
    with pytest.raises(ArgumentError, match=r"Halving\.update assigns weight_decay"):
        stepper(ones(), halving)
    assert halving.weight_decay == {"*": 0.5}


def test_a_lone_param_is_matched_by_the_star():
    param, grads = Param([1.0]), optim.GradientsParams()
    grads.register(param.id, Tensor([0.0]))
    assert optim.Sgd(1.0, weight_decay={"*": 0.5}).step(param, grads).item() == 0.5


def test_repr_shows_the_dict():
    assert repr(optim.AdaGrad(0.1, weight_decay={"bias": 0, "*": 0.5})) == (
        "AdaGrad(lr=0.1, lr_decay=0.0, epsilon=1e-05, weight_decay={'bias': 0, '*': 0.5})"
    )


@pytest.mark.parametrize("way", ["given", "assigned", "mutated"])
@pytest.mark.parametrize("through", [*FORMATS, "checkpoint", "pickle", "copy"])
def test_a_run_resumes_with_its_groups(backend, tmp_path, through, way):
    first = {"given": RECIPE, "assigned": 0.0, "mutated": dict.fromkeys(RECIPE, 0.25)}[way]
    adamw, resumed = (optim.AdamW(RATES, weight_decay=first) for _ in range(2))
    model = step(nn.Sequential(nn.Linear(2, 2), nn.LayerNorm(2)), adamw)
    if way == "assigned":
        adamw.weight_decay = RECIPE
    else:
        adamw.weight_decay.update(RECIPE)
    if through == "checkpoint":
        bg.load_checkpoint(bg.save_checkpoint(tmp_path / "run", adamw=adamw), adamw=resumed)
    elif through in ("pickle", "copy"):
        resumed = copy.copy(adamw) if through == "copy" else pickle.loads(pickle.dumps(adamw))
    else:
        resumed.load_file(adamw.save_file(tmp_path / f"state.{through.lstrip('.')}"))
    assert [*resumed.weight_decay.items()] == [*RECIPE.items()]
    assert resumed.weight_decay is not adamw.weight_decay
    assert_close(step(model, resumed), arrays(step(model, adamw)))


def test_groups_that_the_constructor_was_given_leave_burns_file_as_it_is(tmp_path):
    model, files = ones(), []
    for at, decay in enumerate([0.5, {"bias": 0, "*": 0.5}]):
        step(model, adamw := optim.AdamW(0.1, weight_decay=decay))
        files.append(adamw.save_file(tmp_path / f"{at}.mpk").read_bytes())
    assert files[0] == files[1]


def test_a_record_with_a_bad_decay_changes_nothing():
    sgd = optim.Sgd(0.1)
    text = '{"lr":[0.1,0.2],"weight_decay":[0.0,{"keys":["*"],"values":[-1]}]}'
    with pytest.raises(LoadingError, match="settings that this optimizer cannot take"):
        sgd.load_record(dataclasses.replace(sgd.into_record(), assigned=text))
    assert (sgd.lr, sgd.weight_decay) == (0.1, 0)
