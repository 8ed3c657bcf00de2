"""Values and gradients against PyTorch's: those stored beside this file, and fresh ones."""

import random

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, optim
from burngen.errors import ShapeError
from tests.nn.torch_twins import STORED, TWINS, computed_by_torch, cotangent, function, key, ours
from tests.support import assert_close

every_twin = pytest.mark.parametrize("twins", TWINS, ids=lambda twins: twins.ours)


def stored(twins):
    with np.load(STORED) as file:
        return named(file, key(twins))


def named(arrays, kind):
    return {name.partition(" ")[2]: arrays[name] for name in arrays if name.startswith(f"{kind} ")}


def assert_agrees(twins, expected, compile=bg.jit):
    run, weights = ours(twins), named(expected, "weight")
    if weights:
        run.load_state_dict(weights, layout="pytorch")

    def passes(model, inputs):
        inputs = [x.require_grad() for x in inputs]
        out = (run if model is None else model)(*inputs)
        grads = (out * cotangent(out.shape)).sum().backward()
        own = None if model is None else optim.GradientsParams.from_grads(grads, model)
        return out.detach(), [x.grad(grads) for x in inputs], own

    # On JAX, one compilation is much quicker than one for each eager operation.
    out, gradients, own = compile(passes)(run if weights else None, [*map(Tensor, twins.inputs())])
    assert_close(out, expected["out"], dtype="float32", tol=5e-5)
    for at, gradient in enumerate(gradients):
        assert_close(gradient, expected[f"input {at}"], dtype="float32", tol=1e-4)
    if weights:
        wanted = ours(twins)
        wanted.load_state_dict(named(expected, "gradient"), layout="pytorch")
        for path, param in run.named_params():
            assert_close(own.get(param.id), wanted.state_dict()[path], tol=1e-4)


@every_twin
def test_values_and_gradients_are_pytorchs(twins, backend):
    assert_agrees(twins, stored(twins))


@pytest.mark.slow
@every_twin
def test_they_are_also_without_compiling(twins, backend):
    assert_agrees(twins, stored(twins), compile=lambda plain: plain)


@every_twin
def test_the_stored_results_are_pytorchs(twins):
    pytest.importorskip("torch")
    fresh, kept = computed_by_torch(twins), stored(twins)
    assert fresh.keys() == kept.keys()
    for name, array in fresh.items():
        assert_close(kept[name], array)


def random_twins(rng):
    def sizes(low, high, axes=2):
        return tuple(rng.randint(low, high) for _ in range(axes))

    shape, kernel = (2, 2, *sizes(1, 12)), sizes(1, 4)
    stride, dilation, flag = sizes(1, 4), sizes(1, 3), rng.random() < 0.5
    padding = tuple(rng.randint(0, size // 2) for size in kernel)
    window = f"{kernel}, stride={stride}, padding={padding}"
    yield function(f"F.max_pool2d(x, {window}, ceil_mode=True)", shape)
    yield function(f"F.avg_pool2d(x, {window}, ceil_mode=True, count_include_pad={flag})", shape)
    window += f", dilation={dilation}"
    both = f"F.fold4d(F.unfold4d(x, {window}).sin(), {shape[2:]}, {window})"
    yield function(both, shape, theirs=both.replace("4d", ""))
    factors = tuple(rng.choice([0.5, 0.7, 1, 1.3, 1.5, 2, 2.2, 3]) for _ in range(2))
    for mode in ("nearest", "nearest-exact", "bilinear", "bicubic"):
        options = f"mode={mode!r}" + f", align_corners={flag}" * mode.startswith("bi")
        yield function(f"F.interpolate(x, {sizes(1, 30)}, {options})", shape)
        # Where a factor happens to keep or double a size, PyTorch's two nearest kernels disagree.
        if mode != "nearest" or not {1.3, 2.2} & set(factors):
            yield function(f"F.interpolate(x, None, {factors}, {options})", shape)
    targets = [list(sizes(1, 2, 4)) for _ in range(3)]
    given = targets, list(sizes(1, 9, 3)), list(sizes(0, 4, 3))
    loss = f"F.ctc_loss(x.log_softmax(2), *map(ints, {given}), zero_infinity=True)"
    yield function(loss, (9, 3, 3))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(150))
def test_random_settings_agree_and_fail_alike(seed):
    pytest.importorskip("torch")
    for twins in random_twins(random.Random(seed)):
        with bg.use_backend("numpy"):
            try:
                expected = computed_by_torch(twins)
            except RuntimeError:
                with pytest.raises(ShapeError):
                    ours(twins)(*map(Tensor, twins.inputs()))
            else:
                try:
                    assert_agrees(twins, expected)
                except AssertionError as error:
                    raise AssertionError(f"{twins.ours} on {twins.shapes}") from error
