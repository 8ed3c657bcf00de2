"""`bg.scan` against a Python loop, `jax.lax.scan` and `jax.grad`."""

import dataclasses
import itertools

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn, optim
from burngen.errors import (
    ArgumentError,
    DTypeError,
    GradientError,
    IndexingError,
    ShapeError,
    TraceError,
)
from burngen.nn import functional as F
from tests.support import assert_close

ROWS = np.random.default_rng(0).normal(size=(5, 2, 3)).astype("float32")


def loop(fn, carry, xs, reverse=False):
    ys = {}
    for at in sorted(range(len(xs)), reverse=reverse):
        carry, ys[at] = fn(carry, xs[at])
    return carry, bg.stack([ys[at] for at in range(len(xs))])


def recurrence(run, layer, first, xs, reverse=False):
    """The results and all gradients, with a module and a computed tensor that are closed over."""
    first, xs = first.require_grad(), xs.require_grad()
    gain = layer.bias.exp()

    def cell(h, x):
        h = F.tanh(layer(h) + x * gain)
        return h, h * h

    last, ys = run(cell, first, xs, reverse=reverse)
    grads = (last.sum() + (ys * ROWS).sum()).backward()
    return [last, ys, *(x.grad(grads) for x in (first, xs, layer.weight, layer.bias))]


@pytest.mark.parametrize("reverse", [False, True])
def test_values_and_gradients_are_a_loops(backend, reverse):
    arguments = nn.Linear(3, 3), Tensor(ROWS[0]), Tensor(ROWS), reverse
    expected = recurrence(loop, *arguments)
    run = bg.jit(recurrence) if reverse else recurrence
    for ours, theirs in zip(run(bg.scan, *arguments), expected, strict=True):
        assert_close(ours.numpy(), theirs.numpy(), dtype="float32")


def test_it_agrees_with_jax_and_works_under_jax_grad(jax):
    def ours(w):
        scale = Tensor(w)
        last, ys = bg.scan(lambda c, x: ((c * scale + x).sin(), c), Tensor(ROWS[0]), Tensor(ROWS))
        return last.sum() + ys.sum(), scale

    def theirs(w):
        last, ys = jax.lax.scan(lambda c, x: (jax.numpy.sin(c * w + x), c), ROWS[0], ROWS)
        return last.sum() + ys.sum()

    w = jax.numpy.asarray(ROWS[1])
    found = jax.value_and_grad(lambda w: ours(w)[0].array)(w)
    for one, other in zip(found, jax.value_and_grad(theirs)(w), strict=True):
        assert_close(one, other)


def test_the_program_does_not_grow_with_the_length(jax):
    def size(length):
        def gradient(xs):
            xs = Tensor(xs).require_grad()
            last, _ = bg.scan(lambda c, x: (F.tanh(c + x), None), 0.0, xs)
            return xs.grad(last.backward()).array

        return str(jax.make_jaxpr(gradient)(np.ones(length, "float32"))).count(" = ")

    assert size(4096) == size(4)


@dataclasses.dataclass
class Pair:
    total: Tensor
    count: int


def test_containers_numbers_arrays_and_length(backend):
    def step(carry, x):
        pair = Pair(carry["pair"].total + x["a"] * x["b"][0], carry["pair"].count + 1)
        return {"pair": pair, "none": None}, (pair.count, [pair.total])

    xs = {"a": np.array([0.5, 1.5], "float32"), "b": (Tensor([2, 4]),)}
    last, (counts, [totals]) = bg.scan(step, {"none": None, "pair": Pair(0, 0)}, xs)
    assert (last["pair"].total.item(), counts.tolist(), totals.tolist()) == (7, [1, 2], [1, 7])
    assert bg.scan(lambda c, _: (c * 2, c), 1, length=4)[1].tolist() == [1, 2, 4, 8]


def test_what_feeds_only_an_unused_result_gets_no_gradient_and_spreads_no_nan(backend):
    used, unused = Tensor(2.0).require_grad(), Tensor(3.0).require_grad()
    last, ys = bg.scan(lambda c, x: (c * used + x, c.sqrt() * unused), 0.0, Tensor([0.0, 1, 1]))
    grads = last.backward(retain_graph=True)
    assert (used.grad(grads).item(), unused.grad(grads)) == (1, None)
    assert unused.grad(ys.sum().backward()).item() == 1
    with pytest.raises(GradientError, match="freed"):
        last.backward()
    plain, _ = bg.scan(lambda c, x: (c + x, used), 0.0, Tensor([1.0]))
    assert not plain.is_require_grad


def test_scans_nest_and_take_remat(backend):
    def total(run, wrap, w):
        inner = wrap(lambda c, x: (F.tanh(c * w + x), c))
        last, ys = run(lambda c, rows: run(inner, c, rows), Tensor(ROWS[0, 0]), Tensor(ROWS))
        return w.grad((last.sum() + ys.sum()).backward()).numpy()

    w = Tensor(ROWS[1, 1]).require_grad()
    assert_close(total(bg.scan, bg.remat, w), total(loop, lambda fn: fn, w))


def test_a_stacked_module_as_xs_gets_its_gradients(backend):
    layers = [nn.Linear(3, 3) for _ in range(2)]
    stacked = bg.zip_map(lambda *weights: bg.stack(weights), *layers)
    x = Tensor(ROWS[0])
    grads = bg.scan(lambda x, layer: (layer(x), None), x, stacked)[0].sum().backward()
    plain = layers[1](layers[0](x)).sum().backward()
    assert_close(stacked.weight.grad(grads), [layer.weight.grad(plain) for layer in layers])


@pytest.mark.parametrize("compile", [lambda fn: fn, bg.jit], ids=["eager", "jit"])
def test_running_state_moves_once_at_each_step(backend, compile):
    def run(scan, norm, xs):
        norm(xs[0])  # Its update is still held when the loop starts.
        return scan(lambda c, x: (c, norm(x)), 0.0, xs)[1]

    ours, theirs = nn.BatchNorm(3), nn.BatchNorm(3)
    assert_close(compile(run)(bg.scan, ours, Tensor(ROWS)), run(loop, theirs, Tensor(ROWS)))
    assert_close(ours.running_var.value(), theirs.running_var.value())


def test_each_step_draws_anew_and_backward_sees_the_same_masks(backend):
    def run(xs):
        xs = xs.require_grad()
        _, ys = bg.scan(lambda c, x: (c, nn.Dropout(0.5)(x)), None, xs)
        return ys, xs.grad(ys.sum().backward())

    compiled, ones = bg.jit(run), Tensor.ones((2, 64))
    ys, grad = compiled(ones)
    assert ys.tolist() == grad.tolist() and ys[0].tolist() != ys[1].tolist()
    assert compiled(ones)[0].tolist() != ys.tolist()
    bg.seed(0)
    assert run(ones)[0].tolist() == ys.tolist()


def test_capture_sees_each_step_and_changes_no_draw(backend):
    model, ones = nn.Dropout(0.5), Tensor.ones((3, 16))
    plain = bg.scan(lambda c, x: (c, model(x)), None, ones)[1]
    bg.seed(0)
    with bg.capture(model) as seen:
        bg.scan(lambda c, x: (c, model(x)), None, ones)
    assert [row.tolist() for row in seen[""]] == plain.tolist()


def test_a_cache_in_the_carry_decodes_and_its_overflow_raises(backend):
    def decode(xs, capacity):
        def step(cache, x):
            return cache, F.attention(x, x, x, cache=cache)

        return bg.scan(step, nn.AttentionCache(1, 1, capacity, 3), xs)[1]

    whole = Tensor(ROWS[:, 0]).reshape(1, 1, 5, 3)
    xs = whole.reshape(5, 1, 1, 1, 3)
    assert_close(decode(xs, 5).reshape(whole.shape), F.attention(whole, whole, whole, causal=True))
    with pytest.raises(IndexingError, match="capacity 4 at position 4"):
        bg.jit(decode)(xs, 4)


def test_an_index_out_of_range_raises_as_it_does_outside(backend):
    def run(table, ids):
        return bg.scan(lambda c, at: (c, table(at)), None, ids)[1]

    for function in (run, bg.jit(run)):
        with pytest.raises(IndexingError, match="got 7"):
            function(nn.Embedding(4, 2), Tensor([1, 7, 9]))


def test_gradients_can_be_added_up_in_the_carry(backend):
    layer, xs = nn.Linear(3, 1), Tensor(ROWS)

    def gradients(x):
        return optim.GradientsParams.from_grads((layer(x) ** 2).sum().backward(), layer)

    total, _ = bg.scan(lambda c, x: (c + gradients(x), None), gradients(xs[0]), xs[1:])
    assert_close(total.get(layer.weight.id), gradients(xs).get(layer.weight.id))


@pytest.mark.parametrize(
    ("fn", "xs", "error", "words"),
    [
        (lambda c, x: c, [2], ArgumentError, r"pair \(carry, y\), got float32\[2\]"),
        (lambda c, x: ((c, c), x), [2], ArgumentError, "structure of init"),
        (lambda c, x: (c.sum(), x), [2], ShapeError, r"shape \(2,\), and fn returns \(\)"),
        (lambda c, x: (c > 0, x), [2], DTypeError, "is float32, and fn returns bool"),
        (lambda c, x: (c, x), [2, 3], ShapeError, r"must agree, got \[2, 3\]"),
        (lambda c, x: (c, x), [0], ShapeError, "at least one step"),
        (lambda c, x: (c, x), [()], ShapeError, "needs a first axis"),
        (lambda c, x: (c, x), [], ArgumentError, "give the number of steps"),
    ],
)
def test_mistakes_get_the_same_words_on_both_backends(backend, fn, xs, error, words):
    with pytest.raises(error, match=words):
        bg.scan(fn, Tensor.ones(2), [Tensor.ones(shape) for shape in xs])


def test_a_tensor_beside_a_module_in_the_carry_must_keep_its_shape(backend):
    def doubles(carry, _):
        layer, x = carry
        return (layer, bg.concat([x, x])), None

    with pytest.raises(ShapeError, match=r"shape \(1,\), and fn returns \(2,\)"):
        bg.scan(doubles, (nn.Linear(2, 2), Tensor.ones(1)), length=2)


def test_a_change_to_a_slice_of_xs_raises(backend):
    stacked = nn.BatchNorm(3).map(_Stacked())
    with pytest.raises(ArgumentError, match=r"changes a module of xs.*valid\(\)"):
        bg.scan(lambda x, norm: (norm(x), None), Tensor(ROWS[0]), stacked)


class _Stacked(bg.ModuleMapper):
    def map_float(self, id, tensor):
        return bg.stack([tensor, tensor])


def test_what_a_trace_would_lose_raises_and_leaves_no_tracer(jax):
    cache, layer = nn.AttentionCache(1, 1, 4, 2), nn.Linear(2, 1)
    xs = Tensor.ones((3, 1, 1, 1, 2))
    with pytest.raises(
        TraceError, match=r"Assigning to AttentionCache.*Put the module in the carry"
    ):
        bg.scan(lambda c, x: (c, cache.append(x, x)), None, xs)
    assert cache.position.item() == 0

    def train(model, x):
        grads = optim.GradientsParams.from_grads(model(x).sum().backward(), model)
        return optim.Sgd(0.1).step(model, grads), None

    with pytest.raises(TraceError, match="steps an optimizer"):
        bg.scan(train, layer, xs)
    with pytest.raises(TraceError, match=r"bg\.scan.*bg\.where"):
        bg.scan(lambda c, x: (c, x if x.array.sum() > 0 else -x), None, xs)


def test_python_state_that_a_trace_would_freeze_raises(jax):
    rng, total, counts, collected = np.random.default_rng(0), Tensor(0.0), [0], []

    def counted(x):
        counts[0] += 1
        return x * counts[0]

    def summed(x):
        nonlocal total
        total = total + x
        return total

    for name, work in (
        ("rng", lambda x: x * rng.random()),
        ("counts", counted),
        ("total", summed),
        ("collected", lambda x: collected.append(x)),
    ):
        with pytest.raises(TraceError, match=f"fn changes `{name}.*in the carry"):
            bg.scan(lambda c, x, work=work: (c, work(x)), None, Tensor.ones(3))
    assert (total.item(), collected) == (0, [])


def test_a_table_that_fn_fills_once_is_no_change(jax):
    gains = {}

    def step(c, x):
        if "gain" not in gains:
            gains["gain"] = 2
        return c + x * gains["gain"], None

    assert bg.scan(step, 0.0, Tensor.ones(3))[0].item() == 6


def test_a_flag_for_the_first_step_raises(jax):
    gains = [100]
    with pytest.raises(TraceError, match="fn changes `gains`"):
        bg.scan(lambda c, x: (c + x * (gains.pop() if gains else 1), None), 0.0, Tensor.ones(3))


def test_a_param_can_be_the_first_carry(backend):
    first = bg.Param([1.0, 2.0])
    last, _ = bg.scan(lambda c, x: (c * x, None), first, Tensor([2.0, 3.0]))
    assert first.grad(last.sum().backward()).tolist() == [6, 6]


def test_a_module_in_the_carry_keeps_its_ties_and_takes_its_state_along(backend):
    def run(scan):
        bg.seed(0)
        layer = nn.Linear(3, 3)
        model = nn.Sequential(layer, nn.BatchNorm(3), layer)
        moved, ys = scan(lambda model, x: (model, model(x)), model, Tensor(ROWS))
        assert moved[0] is moved[2]
        return layer.weight.grad((ys * ROWS).sum().backward()), moved[1].running_mean.value()

    found = run(bg.scan)
    with bg.use_backend("numpy"):
        for ours, theirs in zip(found, run(loop), strict=True):
            assert_close(ours, theirs.numpy(), tol=1e-3)


def test_a_gradient_that_cannot_pass_raises_in_backward_only(jax):
    w = Tensor(2.0).require_grad()
    last, _ = bg.scan(lambda c, x: (c + jax.jit(lambda t: t * 2)(w), None), 0.0, length=2)
    assert last.item() == 8
    with pytest.raises(GradientError):
        (last + w).backward()


def test_dicts_keep_their_order(backend):
    def step(carry, x):
        total = bg.concat([*carry.values(), *x.values()])
        return {"z": x["b"], "y": x["a"]}, {"whole": total, "first": total[0]}

    xs = {"b": Tensor([[1], [2]]), "a": Tensor([[3], [4]])}
    last, ys = bg.scan(step, {"z": Tensor([5]), "y": Tensor([6])}, xs)
    assert (list(last), list(ys)) == (["z", "y"], ["whole", "first"])
    assert ys["whole"].tolist() == [[5, 6, 1, 3], [1, 3, 2, 4]]


def test_a_carry_whose_order_changes_and_matters_is_right_or_refused(backend):
    def run():
        def step(carry, _):
            return {"b": carry["b"], "a": carry["a"]}, bg.stack([*carry.values()])

        return bg.scan(step, {"a": 1, "b": 2}, length=2)[1].tolist()

    if backend == "numpy":
        assert run() == [[1, 2], [2, 1]]
    else:
        with pytest.raises(TraceError, match="return the keys as init has them"):
            run()


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("block", [None, "auto", "channel", 2])
def test_a_quantized_stack_scans_as_its_floats_do(backend, bits, block):
    @bg.module
    class Stack(bg.Module):
        weight: bg.Param

    floats = Stack(bg.Param(np.random.default_rng(0).normal(size=(4, 3, 3))))
    small = floats.quantize_weights(bg.Quantizer(bits=bits, block=block))
    last, _ = bg.scan(lambda h, layer: (h @ layer.weight, None), Tensor.ones((1, 3)), small)
    assert_close(last, np.linalg.multi_dot([np.ones((1, 3)), *small.weight.numpy()]), tol=1e-5)


def test_each_step_sees_what_cannot_be_seen_into(jax):
    counter = itertools.count()

    def run(x):
        return bg.scan(lambda c, _: (c, c + next(counter)), x, length=3)[1]

    for function, expected in ((run, [0, 1, 2]), (bg.jit(run), [3, 4, 5])):
        with pytest.warns(
            bg.BurngenWarning, match=r"`counter` in .*, which it cannot see into"
        ) as seen:
            assert function(Tensor(0)).tolist() == expected
        assert [warning.filename for warning in seen] == [__file__]
