"""onnxruntime fails exactly where Python raises, and else agrees: at any size, with any indices."""

import itertools
import warnings

import pytest

import burngen as bg
from burngen import Tensor, export, nn
from burngen.export.capture import capture
from burngen.export.examples import outputs_in
from burngen.export.graph import walk
from burngen.nn import functional as F
from tests.export.cases import CASES
from tests.export.onnx_support import assert_program_matches
from tests.export.programs import Program, all_inputs, random_program, single
from tests.support import assert_close

SIZES = [*itertools.product([0, 1, 3], [0, 1, 2, 6]), (2, 3), (2, 4), (7, 5), (1, 17), (2, 41)]

# Python raises for some of the sizes or values below, in each of these.
PARTIAL = """
x.reshape(x.shape[0], x.shape[1] // 5, 30)
x.reshape(-1, 4)
x[:, 3] + x[-2, -4]
x[:, 2 * x.shape[1] - 7]
x.narrow(1, 2, 3)
x.narrow(1, i.min() + 3, 2)
x.slice_assign((slice(None), (1, 4)), y[:, :3])
x.slice_assign((slice(None), (0, 2)), y[:, 3:])
x.slice_assign((..., (i.min() + 3, j.min() + 5)), y[..., :2])
x.topk(3, 1)
x.split(5, 1)
x.gather(1, i[:, :1] - 1)
x[:, [0, -3]]
x[:, 3:4].squeeze(1)
self.table[Tensor.arange(x.shape[1])]
self.table[Tensor.arange(x.shape[1]) - 14 - x.shape[0]]
self.table[i.astype("int64"), j.astype("int8")]
F.embedding(i + 3, self.table[:9])
F.embedding(i.clip(-5, 99) + 3, self.table)
F.one_hot(i + 3, x.shape[1] + 4)
x[:, :5] + Tensor.ones((5, 1))
x[:, 2:5] * y[:, : x.shape[0] + 1].sum(2, keepdims=True)[:, :3]
x + self.table[: x.shape[1]]
bg.where(m[:, :5], x, 0)
x[:, :1].broadcast_to((x.shape[0], x.shape[1] - 2, 6))
bg.concat([x[:, 3:5], y[:, :2]], 2)
bg.stack([x[:, 3:5], y[:, :2]])
x[:, 3:5].mT @ y[:, :2]
x[:2] @ y[-3:].mT.sum(-1, keepdims=True)
bg.einsum("bqd,bqd->b", x[:, 3:], y[:, :2])
self.mha(x, mask_pad=m[:, :5, 0])
Tensor.zeros(x.shape[1] - 2)
x * (x.shape[0] * (x.shape[1] - 2) // (x.shape[1] - 2))
x.pad([(0, 0), (x.shape[1] - 2, 0), (0, 0)])
x.pad([(0, 0), (0, -x.shape[1] % 4), (0, 0)], mode="reflect")
F.max_pool1d(x.mT, 3)
F.interpolate(x.mT, scale_factor=0.25)
F.interpolate(x.mT, x.shape[1] - 2)
i // (j + 4) + i % (x.shape[1] - 2)
2 ** (i + 3).minimum(4) + i ** (x.shape[1] // 20 + x.shape[0] % 3 - 1)
(20 * i).astype("int8")
(i + 3).astype("uint32").astype("int64")
(x.tanh() * 0.9 + i + 3).astype("uint8")
(i * 1e8).astype(int)
(1 / (i + 4)).astype(int)
Tensor.full(2, 4 * x.shape[1], "int8")
m.astype("uint8") + (x.shape[1] - 2)
x.astype("float16").slice_assign(..., i * 1e4) > 0
F.binary_cross_entropy((i + 3) / 8, m)
""".strip().splitlines()


def attempt(function):
    try:
        with warnings.catch_warnings(action="ignore"):
            return function()
    except Exception as error:  # onnxruntime's errors share no narrower base.
        return error


def trials(program):
    """Inputs of every size, and then ones with a single integer far outside the usual range."""
    for sizes in SIZES:
        yield program.inputs(*sizes)
    for name, value in itertools.product("ij", (-40, -7, -4, 6, 9, 40)):
        if name in program.parameters:
            changed = all_inputs(2, 5)[name].at[0, 0, 0].set(value)
            yield program.inputs(2, 5) | {name: changed}


def compare(program, folder, tol=2e-4):
    """How many of the trials Python rejects."""
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    rejected = 0
    with bg.use_backend("numpy"):
        model = program.model(folder)
        path = export.to_onnx(model, folder / "net.onnx", program.inputs(), dynamic=program.dynamic)
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        for inputs in trials(program):
            feed = {each.name: inputs[each.name].numpy() for each in session.get_inputs()}
            found = attempt(lambda feed=feed: session.run(None, feed))
            expected = attempt(lambda inputs=inputs: outputs_in(model.valid()(**inputs), inputs))
            shapes = [x.shape for x in inputs.values()]
            if isinstance(expected, Exception):
                assert isinstance(expected, bg.BurngenError | ZeroDivisionError), expected
                assert isinstance(found, Exception), f"only Python rejects {shapes}: {expected}"
                rejected += 1
                continue
            assert not isinstance(found, Exception), f"only onnxruntime rejects {shapes}: {found}"
            for one, wanted in zip(found, expected.values(), strict=True):
                assert_close(one, wanted, dtype=wanted.dtype, tol=tol * (one.dtype.kind == "f"))
    return rejected


@pytest.mark.parametrize("line", PARTIAL)
def test_what_python_rejects_fails_in_onnxruntime(line, tmp_path):
    assert compare(single(line), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_line_runs_where_python_does(case, tmp_path):
    compare(single(case), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_a_random_program_runs_where_python_does(seed, tmp_path):
    compare(random_program(seed, steps=4), tmp_path, tol=2e-3)


@pytest.mark.parametrize(
    "hiding",
    [
        "mask=hidden",
        "mask=hidden, causal=True",
        "mask=hidden & (Tensor.arange(heads.shape[2])[:, None] % 2 == 0)",
        "bias=bg.where(hidden, -math.inf, 0.5)",
    ],
)
def test_spelled_out_attention_keeps_a_hidden_nan_out(hiding, tmp_path):
    lines = (
        "hidden = Tensor.arange(heads.shape[2])[None] % 3 == 1",
        "junk = heads.mask_fill(hidden.T, math.nan)",
        f"first = F.attention(heads, junk, junk, quiet_softmax=True, {hiding})[:, :, ::2]",
        f"return first, F.attention(heads, heads, junk, quiet_softmax=True, {hiding}).isnan()",
    )
    with bg.use_backend("numpy"):
        assert not Program(lines).model(tmp_path)(**Program(lines).inputs())[0].isnan().any()
    assert_program_matches(Program(lines), tmp_path)


def checks_of(line, folder):
    program = Program((f"return {line}",))
    graph = capture(program.model(folder), program.inputs(), dynamic=program.dynamic)
    values = [node.args["message"] for node in walk([graph.root]) if node.op == "require_range"]
    return values, [check.message for check in graph.checks]


@pytest.mark.parametrize(
    ("line", "messages"),
    [
        ("self.embedding(i + 3)", ["embedding: an index is out of range."]),
        ("F.one_hot((i + 3).astype('int64'), 9)", ["one_hot: an index is out of range."]),
        (
            "F.cross_entropy(x, abs(i[..., 0]), weight=y[0, 0])",
            ["cross_entropy: a label is out of range."],
        ),
        ("self.rotary(x, abs(i[..., 0]))", ["RotaryEncoding: a position is out of range."]),
        ("self.bigru(x, lengths=abs(i[:, 0, 0]) // 2 + 1)", ["BiGru: a length is out of range."]),
        ("x[0, 0][(i % 2 * 2**30 * 4).minimum(5)]", ["index: an index is out of range."]),
        ("self.table[Tensor.arange(x.shape[1]) + 2]", []),
        ("self.table[i % 16] + self.table[i.clip(-4, 4) + 4] + self.table[m.astype(int)]", []),
        ("x.sort(1) + x.topk(1, 1)[0] + x.gather(2, y.argmax(2, keepdims=True))", []),
        ("F.interpolate(x.mT, 7, mode='linear')", []),
        ("i // 3 + i % (x.shape[1] + 1) + i**2", []),
    ],
)
def test_values_are_checked_once_and_only_if_they_can_fail(line, messages, tmp_path):
    assert checks_of(line, tmp_path)[0] == messages


def test_sizes_that_always_fit_are_not_checked(tmp_path):
    line = "(x.reshape(*x.shape[:2], 2, 3).swapaxes(1, 2).flatten(2) @ y.flatten(1)[:, ::2, None])"
    assert checks_of(f"{line}, bg.concat([x + y, x[:, ::-1]], 2)", tmp_path) == ([], [])


@bg.module
class Positioned(bg.Module):
    rotary: nn.RotaryEncoding
    table: Tensor

    def forward(self, x, cache):
        start, length = cache.position, x.shape[2]
        x = x + self.table[start : start + length] + self.table.narrow(0, start + 1, length)
        return F.attention(self.rotary(x, start), x, x, causal=True, cache=cache)


def test_the_position_of_a_cache_serves_as_a_size():
    model = Positioned(nn.RotaryEncoding(20, 4), Tensor.random((20, 4)))
    inputs = {"x": Tensor.ones((2, 1, 3, 4)), "cache": nn.AttentionCache(2, 1, 9, 4)}
    graph = capture(model, inputs, dynamic={"x": {0: "batch", 2: "length"}})
    assert not {node.op for node in walk([graph.root])} & {"take", "require_range"}
    assert str(graph.outputs["output"].shape) == "(batch, 1, length, 4)"
    fits, too_long = ({"batch": 1, "past": 15, "length": length} for length in (4, 5))
    assert not any(check.rejects(fits) for check in graph.checks)
    assert any(check.rejects(too_long) for check in graph.checks)
