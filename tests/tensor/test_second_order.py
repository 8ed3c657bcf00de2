"""`backward(create_graph=True)`, against finite differences of the gradient and against JAX."""

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn, optim, xp
from burngen.backend.context import override
from burngen.errors import GradientError
from burngen.nn import functional as F
from burngen.tensor import tape, wrap
from burngen.tensor.operation import TABLE
from burngen.tensor.ops import attention, norm, recurrence
from tests.gradients import check_gradients, gradient_of
from tests.support import assert_close
from tests.tensor.references import slow_on_jax
from tests.tensor.test_operations import CASES as TENSOR_CASES

rng = np.random.default_rng(0)
A, B = rng.uniform(-0.9, 0.9, (2, 3, 4))
V, W = rng.normal(size=(2, 4))
IMAGE, KERNEL = rng.normal(size=(2, 4, 5, 4)), rng.normal(size=(4, 2, 2, 3))
Q, K = rng.normal(size=(2, 4, 3, 2)), rng.normal(size=(2, 2, 5, 2))
HIDDEN, LABELS = rng.random((3, 5)) < 0.3, np.array([3, 0, 1])
P = (A + 1) / 2


def attend(**options):
    return lambda q, k, v: F.attention(q, k, v, **options), (Q, K, K[::-1])


def attend_to_some(causal):
    """With the weights that dropout kept, and the length of a cache."""
    options = {"causal": causal, "dropout": 0.3, "min_float": -1e9, "quiet": False, "scale": None}
    return (
        lambda q, k, v: attention.attend_heads(
            q, k, v, None, None, Tensor(~HIDDEN), Tensor(4), **options
        ),
        (Q, K, K[::-1]),
    )


def dropped(a):
    bg.seed(0)
    return F.dropout(a)


UNARY = "asin acos atan asinh atanh tan sinh cosh"
ACTIVATIONS = "relu leaky_relu elu gelu sigmoid silu softplus hard_sigmoid hard_swish mish relu6"
CASES = {
    **{name: (function, inputs) for name, (function, _, inputs) in TENSOR_CASES.items()},
    **{name: (getattr(xp, name), (A,)) for name in UNARY.split()},
    **{name: (getattr(xp, name), (A + 2,)) for name in ("acosh", "log2", "log10")},
    **{name: (getattr(xp, name), (A, V)) for name in ("atan2", "hypot", "logaddexp", "copysign")},
    **{name: (getattr(F, name), (3 * A,)) for name in ACTIVATIONS.split()},
    **{name: (getattr(F, name), (3 * A, B)) for name in ("mse_loss", "l1_loss", "huber_loss")},
    **{
        f"at {how}": (lambda a, v, how=how: getattr(a.at[[0, 2, 0]], how)(v), (A, B))
        for how in ("set", "add", "max", "min")
    },
    "erf": (Tensor.erf, (A,)),
    "nextafter": (xp.nextafter, (A, B)),
    "cumulative_prod": (lambda a: xp.cumulative_prod(a, axis=1), (A,)),
    "astype": (lambda a: a * a.astype("float32").floor().astype("float64"), (A,)),
    "gelu tanh": (lambda a: F.gelu(a, approximate=True), (3 * A,)),
    "silu far out": (F.silu, (np.array([-800.0, -40.0, 0.0, 40.0]),)),
    "softplus at 0": (lambda a: F.softplus(a, 2.0), (np.zeros(2),)),
    "prelu": (F.prelu, (A, V)),
    "dropout": (dropped, (A,)),
    "layer_norm": (F.layer_norm, (A, V, W)),
    "rms_norm": (F.rms_norm, (A, V)),
    "group_norm": (lambda x, g, b: F.group_norm(x, 2, g, b), (IMAGE, V, W)),
    "batch_norm": (lambda x, g, b: norm.batch_norm_training(x, g, b, 1e-5)[0], (IMAGE, V, W)),
    "stored batch_norm": (
        lambda x, g, b: norm.batch_norm(x, Tensor(V, x.dtype), Tensor(W**2, x.dtype), g, b, 1e-5),
        (IMAGE, V, W),
    ),
    "conv": (lambda x, w, b: F.conv2d(x, w, b, (2, 1), 1, groups=2), (IMAGE, KERNEL, V)),
    "conv_transpose": (
        lambda x, w, b: F.conv_transpose2d(x, w, b, 2, 1, 1, groups=2),
        (IMAGE, KERNEL, V),
    ),
    "max_pool": (lambda x: F.max_pool2d(x, 2, (2, 1), 1, (1, 2), ceil_mode=True), (IMAGE,)),
    "avg_pool": (lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False), (IMAGE,)),
    "interpolate": (lambda x: F.interpolate(x, (3, 7), mode="bilinear"), (IMAGE,)),
    "embedding": (lambda w: F.embedding([2, 0, 2], w), (A,)),
    "attention": attend(),
    "causal attention": attend(causal=True, scale=0.4),
    "quiet attention": attend(quiet_softmax=True),
    "self attention": (lambda q: F.attention(q, q, q), (Q,)),
    "masked attention": (
        lambda q, k, bias: F.attention(q, k, k, mask=Tensor(HIDDEN), bias=bias),
        (Q, K, rng.normal(size=(3, 5))),
    ),
    "cached attention": attend_to_some(causal=False),
    "cached causal attention": attend_to_some(causal=True),
    "rotate": (lambda a, turns: attention.rotate(a, turns, halves=False), (A, np.stack([A, B]))),
    "cross_entropy": (lambda a: F.cross_entropy(a, LABELS, ignore_index=0), (3 * A,)),
    "soft cross_entropy": (F.cross_entropy, (3 * B, P)),
    "binary_cross_entropy": (F.binary_cross_entropy, (P, P[::-1])),
    "logistic loss": (F.binary_cross_entropy_with_logits, (3 * B, P)),
    "logistic loss at 0": (F.binary_cross_entropy_with_logits, (0 * B, P)),
    "logaddexp of equals": (xp.logaddexp, (V, V)),
    "logaddexp far apart": (xp.logaddexp, (np.array([-800.0, 800.0]), np.zeros(2))),
    "logaddexp of numbers": (xp.logaddexp, (np.array(0.5), np.array(2.0))),
    "power of 0": (lambda a, b: a**b, (np.array([0.5, 2.0]), np.zeros(2))),
    "remat": (bg.remat(lambda a, v: F.silu(F.layer_norm(a * v)).tanh()), (A, V)),
}
REFUSED = {"_paths", "append", "_quantized_product"}
REFUSED |= {each.__name__ for each in (recurrence.lstm, recurrence.gru, recurrence.rnn)}


@slow_on_jax
@pytest.mark.parametrize("name", CASES)
def test_second_derivatives(backend, name):
    function, inputs = CASES[name]
    check_gradients(gradient_of(function), *inputs, tol=2e-5)


@pytest.mark.parametrize("name", CASES)
def test_third_derivatives(name):
    function, inputs = CASES[name]
    check_gradients(gradient_of(gradient_of(function)), *inputs, tol=1e-4)


def test_the_cases_reach_every_gradient_rule_that_is_not_refused():
    reached = set()
    for function, inputs in CASES.values():
        tensors = [Tensor(x, "float64").require_grad() for x in inputs]
        roots = function(*tensors)._node, gradient_of(function)(*tensors)._node
        reached |= {getattr(node, "rule", None) for node in tape.upstream(roots)}
    left = [row for rule, row in TABLE.items() if rule.function and rule not in reached]
    refused = [row for row in left if row.raw_rule and not row.composed_form]
    assert {row.kernel.__name__ for row in refused} == REFUSED
    assert {row.kernel.__name__ for row in left} - REFUSED == {"_linear_of_half"}  # JAX's alone.


def test_each_composed_form_computes_what_its_kernel_does():
    compared = set()
    for function, inputs in CASES.values():
        with override(keeps_all=True):
            out = function(*(Tensor(x, "float64").require_grad() for x in inputs))
        for node in tape.upstream([out._node]):
            row = TABLE.get(getattr(node, "rule", None))
            if row and row.composed_form and type(node.record[1]) is tuple:
                arrays, expected, options = node.record[1]
                tensors = (None if array is None else wrap(array) for array in arrays)
                options = {name: value for name, value in options.items() if name != "saved"}
                assert_close(row.composed_form(*tensors, **options), expected, dtype="float64")
                compared.add(row.rule)
    assert compared == {rule for rule, row in TABLE.items() if row.composed_form and rule.function}


def critic():
    bg.seed(0)
    features = nn.Conv2d(4, 4, 2), nn.BatchNorm(4), nn.Gelu(), nn.MaxPool2d(2), nn.Flatten()
    return nn.Sequential(*features, nn.LayerNorm(8), nn.Linear(8, 1))


def penalty(model, x, create_graph=True):
    x = x.require_grad()
    slope = x.grad(model(x).tanh().sum().backward(create_graph=create_graph))
    return ((slope.norm((1, 2, 3)) - 1) ** 2).mean()


def test_a_compiled_gradient_penalty_matches_jax(jax):
    model, x = critic(), Tensor(IMAGE)
    params, rest = bg.split(model)

    def by_jax(params, rest):
        return penalty(bg.merge(params, rest, mutable=True), x, create_graph=False).array

    expected = jax.jit(jax.grad(by_jax))(params, rest)
    found = bg.jit(lambda m, x: optim.GradientsParams.from_grads(penalty(m, x).backward(), m))(
        model, x
    )
    for path, param in model.named_params():
        assert_close(found.get(param.id), expected[path], tol=1e-3)


def test_ties_and_masked_nans_have_the_gradients_of_a_plain_backward(backend):
    def loss(x):
        pooled = F.max_pool1d(x[None, :1], 2).sum() + F.relu6(x[0]).sum()
        return pooled + F.cross_entropy(x, [1, 9], ignore_index=9)

    x = Tensor([[0.0, 0.0, 6.0, 6.0], [np.nan] * 4]).require_grad()
    assert_close(x.grad(loss(x).backward(create_graph=True)), x.grad(loss(x).backward()))


@pytest.mark.parametrize("junk", [np.nan, np.inf])
@pytest.mark.parametrize(
    "loss",
    [
        lambda x: F.cross_entropy(x, [1, 0, 9], ignore_index=9),
        lambda x: F.binary_cross_entropy_with_logits(x, P, reduction="none")[:2].sum(),
        lambda x: F.attention(
            x[None, None, :2], x[None, None], x[None, None], mask=Tensor([False, False, True])
        ).sum(),
    ],
    ids=["ignored label", "masked loss", "hidden key"],
)
def test_a_row_that_does_not_count_has_no_second_derivative_whatever_it_holds(backend, loss, junk):
    def curvature(last_row):
        x = Tensor([*A[:2], [last_row] * 4]).require_grad()
        return x.grad((x.grad(loss(x).backward(create_graph=True)) ** 2).sum().backward())

    assert_close(curvature(junk), curvature(0.5))
    assert curvature(junk)[2].tolist() == [0] * 4


def test_a_saturated_probability_has_no_curvature(backend):
    x = Tensor([-200.0, 0.0, 30.0]).require_grad()
    loss = F.binary_cross_entropy(F.sigmoid(x), [0, 1, 1], reduction="sum")
    slope = x.grad(loss.backward(create_graph=True))
    assert_close(x.grad(slope.sum().backward()), [0, 0.25, 0])


def test_a_base_of_0_has_second_derivatives_under_a_trained_exponent(backend):
    a, b = Tensor([0.0, 0.0]).require_grad(), Tensor([2.0, 3.0]).require_grad()
    slopes = (a**b).sum().backward(create_graph=True)
    curvatures = (a.grad(slopes) + b.grad(slopes)).sum().backward()
    assert (a.grad(curvatures).tolist(), b.grad(curvatures).tolist()) == ([2, 0], [0, 0])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_keeps_its_dtype_under_autocast_too(backend, dtype):
    x = Tensor([[0.5, 1.0]], dtype).require_grad()
    with bg.autocast(dtype):
        slope = x.grad(((x @ x.T) ** 2).sum().backward(create_graph=True))
    assert_close(slope, [[2.5, 5.0]], dtype=x.dtype)
    assert_close(x.grad(slope.sum().backward()), [[11, 17]], dtype=x.dtype)


def test_a_gradient_crosses_devices_twice(jax):
    x = Tensor([1.0, 2.0], device="numpy").require_grad()
    slope = x.grad((x.to_device("jax") ** 3).sum().backward(create_graph=True))
    curvature = x.grad(slope.sum().backward())
    assert (curvature.device, curvature.tolist()) == ("numpy", [6, 12])


def test_a_step_of_meta_learning_reaches_the_first_weights(backend):
    w = Tensor([2.0]).require_grad()
    adapted = w - 0.25 * w.grad((w**2).sum().backward(create_graph=True))
    assert w.grad((adapted**2).sum().backward()).tolist() == [1]


@pytest.mark.parametrize("compile", [lambda f: f, bg.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize("power", [1, 2])
def test_a_loss_learns_through_a_mapped_update_as_through_tensors(backend, compile, power):
    def loss_through(layer, x, mapped):
        grads = (layer(x) ** power).sum().backward(create_graph=True)

        def step(w):
            return w - 0.1 * w.grad(grads)

        out = layer.map(step)(x) if mapped else F.linear(x, step(layer.weight), step(layer.bias))
        grads = ((out**2).sum() + layer.weight.sum()).backward()
        return layer.weight.grad(grads), layer.bias.grad(grads)

    layer, x = nn.Linear(4, 2), Tensor(A)
    pairs = zip(compile(loss_through)(layer, x, True), loss_through(layer, x, False), strict=True)
    for found, expected in pairs:
        assert_close(found, expected)


def test_any_other_mapped_parameter_starts_its_own_graph():
    layer = nn.Linear(4, 2)
    grads = (layer(Tensor(A)) ** 2).sum().backward(create_graph=True)
    for change in (lambda w: w * 2, lambda w: w - w.grad(grads).detach()):
        assert len(tape.upstream([layer.map(change).weight._node])) == 1


def test_merge_refuses_to_cut_such_an_update():
    layer = nn.Linear(4, 2)
    grads = (layer(Tensor(A)) ** 2).sum().backward(create_graph=True)
    updated = {path: w - w.grad(grads) for path, w in layer.named_params()}
    with pytest.raises(GradientError, match=r"bg\.merge.*model\.map.*detach"):
        bg.merge(updated, bg.split(layer)[1])


def test_what_takes_such_a_gradient_off_the_tape_is_named(backend):
    layer = nn.Linear(4, 1)
    weight, grads = layer.weight.val(), (layer(Tensor(A)) ** 2).sum().backward(create_graph=True)
    halved = (optim.GradientsParams.from_grads(grads, layer) / 2).get(layer.weight.id)
    grads.register(weight, weight.grad(grads) / 2)
    for gradient in (halved, weight.grad(grads)):
        with pytest.raises(GradientError, match="register, and a GradientsParams' arithmetic"):
            (gradient * weight).sum().backward()


def test_an_interrupt_under_no_grad_does_not_leave_the_tape_paused(monkeypatch):
    def interrupted(*args):
        raise KeyboardInterrupt

    w = Tensor([2.0]).require_grad()
    loss = (w**2).sum()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt), bg.no_grad():
        patch.setattr(override, "__exit__", interrupted)
        loss.backward(create_graph=True)
    assert w.grad((w * 3).sum().backward()).tolist() == [3]


def test_an_optimizer_takes_such_gradients_and_keeps_no_graph(backend):
    layer, x = nn.Linear(4, 1), Tensor(A)
    stepped = []
    for create_graph in (False, True):
        grads = (layer(x) ** 2).sum().backward(create_graph=create_graph)
        stepped.append(optim.Adam(0.1).step(layer, optim.GradientsParams.from_grads(grads, layer)))
    assert_close(stepped[1].weight, stepped[0].weight)
    assert len(tape.upstream([stepped[1].weight.val()._node])) == 1


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("lstm", lambda x: nn.Lstm(4, 2)(x[None])[0]),
        ("gru", lambda x: nn.Gru(4, 2)(x[None])),
        ("rnn", lambda x: nn.Rnn(4, 2)(x[None])[0]),
        ("ctc_loss", lambda x: F.ctc_loss(x[:, None].log_softmax(), [[1]], [3], [1])),
        ("double", bg.primitive(name="double")(lambda x: 2 * x)),
    ],
)
def test_an_operation_without_second_derivatives_is_named(backend, name, function):
    x = Tensor(A).require_grad()
    with pytest.raises(GradientError, match=rf"create_graph=True\) reached {name}.*jax\.grad"):
        function(x).sum().backward(create_graph=True)


def test_a_compiled_scan_is_named(jax):
    x = Tensor(A).require_grad()
    total, _ = bg.scan(lambda total, row: (total * row, None), x[0], x)
    with pytest.raises(GradientError, match=r"reached .*scan.*Python loop"):
        total.sum().backward(create_graph=True)


def test_a_freed_graph_and_a_plain_gradient_are_refused():
    w = Tensor([1.0, 2.0]).require_grad()
    loss = (w**3).sum()
    plain = w.grad(loss.backward())
    with pytest.raises(GradientError, match="has freed"):
        loss.backward(create_graph=True)
    for tainted in (w * plain, F.layer_norm(w, plain)):
        with pytest.raises(GradientError, match="depends on a gradient"):
            tainted.sum().backward(create_graph=True)
