import pickle

import pytest

import burngen as bg
from burngen import Tensor, nn, optim
from burngen.errors import GradientError
from burngen.optim import GradientsParams
from tests.support import assert_close

BATCH = [[8.0], [12.0]]  # Its mean is 10, and its variance 4.


def halved(model, dtype="bfloat16"):
    return model.map(lambda weight: weight.astype(dtype))


def gradients(model, x):
    return GradientsParams.from_grads(model(x).astype("float32").sum().backward(), model)


def of_a_copy(model, x):
    return gradients(halved(model), x)


def statistics(norm):
    return [norm.running_mean.value().item(), norm.running_var.value().item()]


def step(model, sgd, grads):
    return sgd.step(model, grads)


def whole_step(model, sgd, x):
    return sgd.step(model, of_a_copy(model, x))


def in_place(model, sgd, x):
    model.update_params(of_a_copy(model, x), sgd)
    return model


def scaled_and_clipped(model, sgd, x):
    return sgd.step(model, (2 * of_a_copy(model, x) / 2).clip_norm(1.0).clip_value(1.0))


def after_two_steps(run):
    norm, sgd = nn.BatchNorm(1), optim.Sgd(1e-3)
    for _ in range(2):
        norm = run(norm, sgd, Tensor(BATCH, "bfloat16"))
    assert norm.gamma.dtype == norm.running_mean.value().dtype == "float32"
    return statistics(norm)


@pytest.mark.parametrize("run", [whole_step, in_place, scaled_and_clipped])
def test_the_statistics_of_the_copy_reach_the_stepped_model(backend, run):
    assert after_two_steps(run) == pytest.approx([1.9, 1.57])


def test_the_statistics_cross_into_and_out_of_compiled_functions(jax):
    inner, compiled_step, on_copy = bg.jit(of_a_copy), bg.jit(step), bg.jit(gradients)
    for run in (
        bg.jit(whole_step),
        bg.jit(in_place),
        lambda model, sgd, x: compiled_step(model, sgd, inner(model, x) / 2),
        lambda model, sgd, x: sgd.step(model, on_copy(halved(model), x)),
    ):
        assert after_two_steps(run) == pytest.approx([1.9, 1.57])


def test_accumulated_gradients_carry_every_batch_and_leave_the_old_model_alone(backend):
    norm = nn.BatchNorm(1)
    half = halved(norm)
    grads = sum(gradients(half, Tensor(BATCH, "bfloat16")) for _ in range(2))
    assert statistics(optim.Sgd(1e-3).step(norm, grads)) == pytest.approx([1.9, 1.57])
    assert statistics(norm) == [0, 1]


def test_a_half_precision_model_keeps_its_own_later_statistics(backend):
    norm, x = nn.BatchNorm(1, dtype="bfloat16"), Tensor(BATCH, "bfloat16")
    grads = gradients(norm, x) / 2
    norm(x)
    stepped = optim.Sgd(1e-3).step(norm, grads)
    assert statistics(stepped) == pytest.approx([1.9, 1.57])
    assert stepped.beta.dtype == "bfloat16"
    assert_close(stepped.beta, [-1e-3], dtype="bfloat16")


def test_a_frozen_clone_with_the_same_ids_keeps_its_statistics():
    norm = nn.BatchNorm(1)
    model = nn.Sequential(norm.clone().freeze(), norm)
    model = whole_step(model, optim.Sgd(1e-3), Tensor(BATCH, "bfloat16"))
    assert statistics(model[0]) == [0, 1]
    assert statistics(model[1]) == pytest.approx([1, 1.3])


def test_gradients_that_lost_the_statistics_are_refused():
    norm, by_hand = nn.BatchNorm(1), GradientsParams()
    for id, grad in of_a_copy(norm, Tensor(BATCH, "bfloat16")).items():
        by_hand.register(id, grad)
    with pytest.raises(GradientError, match=r"statistics would never move.*from_grads"):
        norm = optim.Sgd(1e-3).step(norm, by_hand)


def test_the_gradients_of_a_copy_may_be_split_between_optimizers(backend):
    def split(norm, sgd, x):
        grads, rest = of_a_copy(norm, x), GradientsParams()
        rest.register(norm.beta.id, grads.remove(norm.beta.id))
        return optim.Sgd(1e-3).step(sgd.step(norm, grads), rest)

    assert after_two_steps(split) == pytest.approx([1.9, 1.57])


def test_gradients_pickled_before_they_carried_statistics_still_step():
    layer = nn.Linear(1, 1, bias=False, initializer=nn.init.Zeros())
    grads = gradients(layer, Tensor([[2.0]]))
    del grads._copy
    assert optim.Sgd(1.0).step(layer, pickle.loads(pickle.dumps(grads))).weight.item() == -2


def test_sums_of_half_precision_gradients_are_float32(backend):
    half = halved(nn.Linear(1, 1, bias=False))
    one = gradients(half, Tensor([[1.5]], "bfloat16"))
    mean = (sum([one] * 1024) / 1024).get(half.weight.id)
    assert (mean.item(), mean.dtype) == (1.5, "float32")


def test_undoing_a_loss_scale_keeps_gradients_below_float16s_range(backend):
    layer = nn.Linear(1, 1, bias=False, initializer=nn.init.Zeros())
    half = halved(layer, "float16")
    loss = (half.weight.astype("float32") * 1e-9).sum()
    grads = GradientsParams.from_grads((loss * 65536).backward(), half) / 65536
    assert optim.Sgd(1.0).step(layer, grads).weight.item() == pytest.approx(-1e-9, rel=1e-3)


class CastAll(bg.ModuleMapper):
    def __init__(self, dtype):
        self.dtype = dtype

    def map_float(self, id, tensor):
        return tensor.astype(self.dtype)


def test_a_copy_with_rounded_statistics_is_refused(backend):
    norm, x = nn.BatchNorm(1), Tensor(BATCH, "bfloat16")
    half, scaler = norm.map(CastAll("bfloat16")), optim.LossScaler(1)
    for grads in (gradients(half, x), scaler.gradients(half(x).sum(), half)):
        with pytest.raises(GradientError, match=r"statistics were rounded.*map_state"):
            norm = optim.Sgd(1e-3).step(norm, grads)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("cast", [False, True])
def test_running_statistics_neither_overflow_nor_stall(backend, dtype, cast):
    norm = nn.BatchNorm(1).map(CastAll(dtype)) if cast else nn.BatchNorm(1, dtype=dtype)
    x = Tensor([[1024.0 - 512], [1024.0 + 512]], dtype)
    forward = bg.jit(lambda norm, x: norm(x)) if backend == "jax" else nn.BatchNorm.forward
    for _ in range(100):
        forward(norm, x)
    assert statistics(norm) == pytest.approx([1024, 512**2], rel=1e-4)
    assert_close(norm.valid()(x), [[-1], [1]], dtype=dtype)
