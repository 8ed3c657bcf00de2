"""A step with the dict by path that `jax.grad` gives for `bg.split`."""

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn, optim
from burngen.errors import ArgumentError, GradientError, TraceError
from burngen.optim import GradientsParams


def ones(dtype="float32"):
    return nn.Linear(1, 1, dtype=dtype).map(lambda weight: weight * 0 + 1)


def halves(model):
    return {path: np.full(x.shape, 0.5, x.dtype) for path, x in bg.split(model)[0].items()}


def values(model):
    return [param.item() for _, param in model.named_params()]


def step(model, optimizer, grads):
    return optimizer.step(model, grads)


@pytest.fixture(params=["numpy", "jax", "jit"])
def descend(request):
    """One step of plain descent at the rate 1, on each backend and compiled."""
    if request.param != "numpy":
        request.getfixturevalue("jax")
    function = bg.jit(step) if request.param == "jit" else step
    return lambda model, grads: function(model, optim.Sgd(1.0), grads)


def tied_frozen_and_adapted():
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3), nn.LayerNorm(3), nn.Linear(3, 2))
    model[1].weight = model[0].weight
    return nn.Sequential(
        *[*model.freeze("layers.2.beta")][:3], nn.apply_lora(model[3], "*", rank=1)
    )


@pytest.mark.parametrize("compile", [bg.jit, lambda function: function])
@pytest.mark.parametrize("way", ["step", "update_params", "clipped"])
def test_the_dict_of_jax_grad_trains_as_the_tape_does(jax, compile, way):
    def by_tape(model, x):
        return GradientsParams.from_grads((model(x) ** 2).sum().backward(), model)

    def by_jax(model, x):
        params, rest = bg.split(model)
        return jax.grad(lambda params: (bg.merge(params, rest)(x) ** 2).sum().array)(params)

    def train(model, adamw, x, gradients):
        grads = gradients(model, x)
        if way == "update_params":
            model.update_params(grads, adamw)
            return model
        if way == "clipped":
            grads = grads if gradients is by_tape else GradientsParams.from_grads(grads, model)
            grads = grads.clip_norm(0.1)
        return adamw.step(model, grads)

    first, x, results = tied_frozen_and_adapted(), Tensor.random((5, 3)), []
    for function, gradients in [(train, by_tape), (compile(train), by_jax)]:
        model, adamw = first.clone(), optim.AdamW(0.1, weight_decay={"*.bias": 0, "*": 0.1})
        for _ in range(3):
            model = function(model, adamw, x, gradients)
        assert adamw.steps == 3 and model[0].weight is model[1].weight
        results.append(np.concatenate([p.numpy().ravel() for _, p in model.named_params()]))
    np.testing.assert_allclose(*results, atol=1e-4)
    assert not np.allclose(model[0].weight, first[0].weight)


@pytest.mark.parametrize("make", [np.float16, np.float32, np.float64, Tensor])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_any_array_of_floats_will_do_and_the_dict_stays(descend, make, dtype):
    grads = {"bias": make([0.25]), "weight": make([[0.5]])}
    model = descend(descend(ones(dtype), grads), grads)
    assert values(model) == [0, 0.5] and model.weight.dtype == dtype
    assert model.weight.device == bg.default_device()
    assert [grad.item() for grad in grads.values()] == [0.25, 0.5]


def test_gradients_go_to_where_their_parameters_are(jax):
    mesh = jax.sharding.Mesh(jax.devices("cpu"), ("data",))
    grads = {path: jax.numpy.asarray(x) for path, x in halves(ones()).items()}
    for model in (ones().to_device("numpy"), ones().to_device("jax:cpu:1"), bg.shard(ones(), mesh)):
        stepped = optim.Sgd(1.0, momentum=0.5).step(model, grads)
        assert values(stepped) == [0.5, 0.5] and stepped.devices() == model.devices()


def test_float64_keeps_its_digits():
    grads = {"weight": np.array([[2**-40 + 2**-10]]), "bias": None}
    assert values(optim.Sgd(1.0).step(ones("float64"), grads)) == [1 - 2**-40 - 2**-10, 1]


def test_a_later_write_to_an_array_does_not_reach_the_gradients(backend):
    model = ones()
    grads = GradientsParams.from_grads(given := halves(model), model)
    given["bias"][0] = 9
    assert values(optim.Sgd(1.0).step(model, grads)) == [0.5, 0.5]


@pytest.mark.parametrize("key", [1, "a.b", (0.0, ("a", 2))])
def test_split_and_step_agree_on_the_path_of_a_dicts_key(descend, key):
    @bg.module
    class Table(bg.Module):
        layers: dict

    model = Table({key: ones()})
    assert values(descend(model, halves(model))) == [0.5, 0.5]


def test_none_leaves_a_parameter_alone(descend):
    grads = halves(ones()) | {"bias": None}
    assert values(descend(ones(), grads)) == [0.5, 1]
    assert values(descend(ones().freeze("bias"), grads)) == [0.5, 1]


def test_a_tie_has_one_gradient_at_any_of_its_paths(descend):
    model = nn.Sequential(*[nn.Linear(1, 1, bias=False).map(lambda weight: weight * 0)] * 2)
    grad = np.ones((1, 1), "float32")
    for path in ("layers.0.weight", "layers.1.weight"):
        assert [values(layer) for layer in descend(model, {path: grad})] == [[-1], [-1]]
    with pytest.raises(
        GradientError, match=r"1\.weight: is tied to layers\.0\.weight\. Give their"
    ):
        descend(model, {"layers.0.weight": grad, "layers.1.weight": grad})


def test_the_gradient_of_a_frozen_copy_does_not_reach_its_original(descend):
    student = ones()
    model = nn.Sequential(student.clone().freeze("*"), student)
    assert values(descend(model, halves(model))) == [1, 1, 0.5, 0.5]
    with pytest.raises(GradientError, match=r"layers\.0\.bias: does not train"):
        descend(model, halves(model) | {"layers.0.bias": np.ones(1, "float32")})
    twins = nn.Sequential(student.clone(), student)
    with pytest.raises(GradientError, match="two parameters with one id"):
        descend(twins, halves(twins))


ONE = np.ones(1, "float32")


@pytest.mark.parametrize(
    ("grads", "message"),
    [
        ({"gamma": ONE}, r"beta: missing\. To leave it alone, give None"),
        ({}, r"gamma: missing.*\n  beta: missing"),
        ({"gamma": None, "beta": None}, "There are none"),
        ({"gamma": ONE, "beta": ONE, "betta": None}, "'betta': no such path.* such as beta"),
        ({"gamma": ONE, "beta": ONE, 3: ONE}, "3: no such path"),
        ({"gamma": ONE, "beta": ONE, "running_var": ONE}, "running_var: does not train"),
        ({"gamma": ONE, "beta": ONE[None]}, r"beta: expected .* shape \[1\], got float32\[1, 1\]"),
        ({"gamma": ONE, "beta": ONE[0]}, r"beta: expected floats of shape \[1\], got float32\[\]"),
        ({"gamma": ONE, "beta": ONE.astype("int32")}, r"beta: expected floats.* got int32\[1\]"),
        ({"gamma": ONE, "beta": [1.0]}, "beta: expected an array, got list"),
        ({"gamma": ONE, "beta": {"x": ONE}}, "beta: expected an array, got dict"),
        ({"gamma": 1.0, "beta": "1"}, "gamma: expected an array, got float.*\n  beta: .*str"),
    ],
)
def test_a_dict_that_does_not_fit_names_the_path(descend, grads, message):
    with pytest.raises(GradientError, match=rf"Sgd\.step: .* fit BatchNorm\.\n  {message}"):
        descend(nn.BatchNorm(1), grads)


def test_the_list_of_misfits_is_short():
    with pytest.raises(GradientError, match="and more") as caught:
        optim.Sgd(1.0).step(ones(), {f"other.{n}": ONE for n in range(1000)})
    assert str(caught.value).count("no such path") == 10


def test_a_failed_step_changes_nothing(backend):
    model, adam = ones(), optim.Adam(0.1)
    with pytest.raises(GradientError, match="bias: missing"):
        model.update_params({"weight": ONE[None]}, adam)
    assert (values(model), adam.steps) == ([1, 1], 0)


def test_a_quantized_weight_is_not_passed_over(descend):
    model = nn.Linear(32, 32).quantize_weights()
    with pytest.raises(GradientError, match="weight is not frozen, but cannot train"):
        descend(model, halves(model))


def test_half_precision_gradients_leave_running_state_as_it_is(descend):
    norm = descend(nn.BatchNorm(1), dict.fromkeys(["gamma", "beta"], np.float16([0.5])))
    assert values(norm) == [0.5, -0.5] and norm.running_var.value().item() == 1


def test_a_step_under_jax_jit_is_still_refused(jax):
    with pytest.raises(TraceError, match="would lose the optimizer's new state"):
        jax.jit(lambda grads: optim.Sgd(1.0).step(ones(), grads))(halves(ones()))


def test_a_loss_scaler_does_not_guess_whether_a_dict_is_scaled(backend):
    model, scaler, sgd = ones(), optim.LossScaler(4), optim.Sgd(1.0)
    with pytest.raises(ArgumentError, match=r"from_grads\(grads, model\) / scaler\.scale"):
        scaler.step(sgd, model, halves(model))
    grads = GradientsParams.from_grads(halves(model), model) / scaler.scale
    assert values(scaler.step(sgd, model, grads)) == [0.875, 0.875]
