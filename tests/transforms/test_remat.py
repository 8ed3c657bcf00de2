"""`bg.remat` changes what the tape holds, and nothing else."""

import gc
import weakref

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn, optim
from burngen.errors import ArgumentError, GradientError
from burngen.nn import functional as F
from tests.export.onnx_support import assert_program_matches
from tests.export.programs import Program
from tests.support import assert_close, peak_bytes

X = np.random.default_rng(0).normal(size=(6, 4)).astype("float32")


def plain(fn):
    return fn


def block():
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm(4), nn.Dropout(0.5), nn.Gelu())


@pytest.mark.parametrize("compile", [plain, bg.jit], ids=["eager", "jit"])
def test_results_gradients_dropout_and_state_are_the_same(backend, compile):
    def run(wrap, blocks, x):
        first = x = x.require_grad()
        for one in blocks:
            x = wrap(lambda x: x + one(x))(x)  # noqa: B023, since `one` moves on before backward.
        grads = (x * X).sum().backward()
        return [x, first.grad(grads), *(p.grad(grads) for _, p in blocks.named_params())]

    def everything(wrap, run):
        bg.seed(1)
        blocks = nn.Sequential(block(), block())
        found = run(wrap, blocks, Tensor(X))
        return [*found, *blocks.state_dict().values(), Tensor.random(3)]

    for ours, theirs in zip(
        everything(bg.remat, compile(run)), everything(plain, run), strict=True
    ):
        assert_close(ours, theirs)


def test_it_agrees_with_jax_grad(jax):
    layer = nn.Linear(4, 4)
    grads = bg.remat(lambda x: F.tanh(layer(x)) ** 2)(Tensor(X)).sum().backward()
    expected = jax.grad(lambda w: (jax.numpy.tanh(X @ w + layer.bias.array) ** 2).sum())
    assert_close(layer.weight.grad(grads), expected(layer.weight.array))


def chain(wraps, x):
    """Four to the power of `len(wraps)` sines, grouped by each wrap in turn."""
    for _ in range(4):
        x = wraps[0](lambda x: chain(wraps[1:], x))(x) if wraps else x.sin()
    return x


def test_it_saves_memory_and_more_when_nested():
    x, found = Tensor.random(50_000).require_grad(), []

    def peak_of(*wraps):
        return peak_bytes(lambda: found.append(x.grad(chain(wraps, x).sum().backward()).numpy()))

    whole, once, nested = peak_of(plain, plain), peak_of(bg.remat, plain), peak_of(*[bg.remat] * 2)
    assert once < 0.4 * whole and nested < 0.75 * once
    assert all(np.array_equal(found[0], each) for each in found)


@pytest.mark.parametrize("seed", range(30))
def test_random_graphs_with_nested_calls_and_escaping_tensors(seed):
    def gradient(wrap):
        rng = np.random.default_rng(seed)
        pool = [x := Tensor(X).require_grad()]

        def grow(depth):
            for _ in range(3):
                a, b = (pool[at] for at in rng.integers(len(pool), size=2))
                if depth and rng.random() < 0.6:
                    wrap(grow)(depth - 1)
                else:
                    pool.append((a * b).sin() + a[::-1])
            return {"some": [pool[at] for at in rng.integers(len(pool), size=3)], "last": pool[-1]}

        wrap(grow)(3)
        loss = sum(pool[::2]).sum()
        return [x.grad(loss.backward(retain_graph=keep)).tolist() for keep in (True, False)]

    assert gradient(bg.remat) == gradient(plain)


def test_the_compiled_program_computes_twice_behind_a_barrier(jax):
    def gradient(x):
        x = Tensor(x).require_grad()
        return x.grad(bg.remat(lambda x: x.exp().exp())(x).sum().backward()).array

    text = str(jax.make_jaxpr(gradient)(X))
    assert [part.count("= exp ") for part in text.split("optimization_barrier")] == [2, 2]


def test_a_compiled_program_needs_less_memory(jax, monkeypatch):
    def gradient(wrap, x, weight):
        weight = weight.require_grad()
        for _ in range(8):
            x = wrap(lambda x: ((x @ weight).sin() @ weight.T).sin())(x)
        return weight.grad(x.sum().backward())

    from burngen.transforms.program import Program as Compiled

    compile, needs = Compiled._compile, []

    def measuring(self, jaxpr):
        def run(*arrays):
            program = compile(self, jaxpr).lower(*arrays).compile()
            needs.append(program.memory_analysis().temp_size_in_bytes)
            return program(*arrays)

        return run

    monkeypatch.setattr(Compiled, "_compile", measuring)
    inputs = Tensor.random((512, 4)), Tensor.random((4, 64), high=0.1)
    assert_close(*(bg.jit(gradient)(wrap, *inputs) for wrap in (bg.remat, plain)), tol=1e-3)
    assert needs[0] < 0.5 * needs[1]


def test_a_compiled_step_works_under_jaxs_own_jit(jax):
    @bg.jit
    def gradient(x):
        x = x.require_grad()
        return x.grad(bg.remat(F.tanh)(x).sum().backward()).detach()

    assert_close(jax.jit(gradient)(Tensor(X)), 1 - np.tanh(X) ** 2)


def test_capture_lists_an_output_once_and_it_is_on_the_tape(backend):
    model = nn.Sequential(nn.Linear(4, 2), nn.Tanh())
    with bg.capture(model, "layers.0") as seen:
        out = bg.remat(model)(Tensor(X))
        grads = (out.sum() * 0 + seen["layers.0"][0].sum()).backward()
    assert len(seen["layers.0"]) == 1
    assert model[0].bias.grad(grads).tolist() == [6, 6]


def test_a_users_primitive_is_not_run_again():
    rng = np.random.default_rng(0)
    noisy = bg.primitive(lambda x: x * rng.random(x.shape, "float32"))
    noisy.vjp(lambda grad, out, x: grad * out / x)
    x = Tensor.ones(5).require_grad()
    out = bg.remat(lambda x: noisy(x * 1) * 1)(x)
    assert x.grad(out.sum().backward()).tolist() == out.tolist()


def test_the_graph_has_no_cycle_and_is_freed_by_backward():
    x = Tensor(X).require_grad() * 2
    held = weakref.ref(x._array)
    gc.disable()
    try:
        out = bg.remat(lambda x: bg.remat(F.tanh)(x.sin()))(x).sum()
        del x
        assert held() is not None
        out.backward()
        assert held() is None
    finally:
        gc.enable()
    with pytest.raises(GradientError, match="freed"):
        out.backward()


def test_jit_watches_what_a_rematerialised_function_closes_over(jax):
    settings = {"gain": 2}
    compiled = bg.jit(bg.remat(lambda x: x * settings["gain"]))
    assert compiled(Tensor(1.0)).item() == 2
    settings["gain"] = 3
    assert compiled(Tensor(1.0)).item() == 3


def test_it_decorates_forward_and_trains():
    @bg.module
    class Block(bg.Module):
        layer: nn.Linear

        @bg.remat
        def forward(self, x, *, gain=1):
            return self.layer(x) * gain

    model = Block(nn.Linear(4, 1))
    grads = optim.GradientsParams.from_grads(model(Tensor(X), gain=2).sum().backward(), model)
    assert grads.get(model.layer.bias.id).tolist() == [12]


def test_it_exports_as_the_function_itself(tmp_path):
    assert_program_matches(Program(("return bg.remat(lambda y: y.sin() * x)(x)",)), tmp_path)


def test_a_result_in_place_of_a_function_is_refused():
    with pytest.raises(ArgumentError, match=r"bg\.remat\(block\)\(x\)"):
        bg.remat(Tensor(1.0))
