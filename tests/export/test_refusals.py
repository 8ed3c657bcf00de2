"""What cannot be exported faithfully raises at the user's line, and what can be is not refused."""

import dataclasses
import functools
import re
import threading

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, export, nn
from burngen.errors import ArgumentError, ShapeError
from burngen.export.capture import capture
from burngen.nn import functional as F
from burngen.tensor.nodes import is_open
from burngen.tensor.public import ELEMENTWISE, NAMED
from tests.export.onnx_support import assert_matches, assert_program_matches
from tests.export.programs import Program

VALUES, SIZE = r"needs a tensor's values.*bg\.where", "dynamic size `.*` as a plain number"
BRANCH = "depends on whether `length.*leave the axis out of `dynamic`"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("out = x if x.sum() > 0 else -x", VALUES),
        ("out = x * x.max().item()", VALUES),
        ("out = x * float(self.scalar)", VALUES),
        ("out = Tensor(x.numpy())", VALUES),
        ("out = Tensor(x.array * 2)", VALUES),
        ("out = Tensor(np.cumprod(x, 1))", VALUES),
        ("out = Tensor(x.tolist())", VALUES),
        ("out = x.reshape(-1, abs(i).max() * 0 + 2)", VALUES),
        ("out = bg.scan(lambda c, row: (c + row, c), x[0], x)[1]", "bg.scan cannot be exported"),
        ("with bg.autocast('float16'): out = x.sum()", "bg.autocast cannot be exported"),
        ("out = x[m]", "by a mask.*mask_fill"),
        ("out = x[..., : abs(i).max()]", r"bound is a tensor.*x\.narrow"),
        ("out = Tensor.arange(abs(i).max())", r"arange needs integers"),
        ("out = x / len(x)", SIZE),
        ("out = x / math.sqrt(x.shape[1])", SIZE),
        ("out = x * x.shape[1] ** -0.5", SIZE),
        ("out = x * (1 / x.shape[1])", SIZE),
        ("out = x * (0.5 * x.shape[1])", SIZE),
        ("out = bg.stack([x[:, t] for t in range(x.shape[1])])", SIZE),
        ("out = bg.stack(list(x))", SIZE),
        ("out = x + Tensor(np.ones(x.shape))", SIZE),
        ("out = x.sum(x.shape[0] % 2)", "sum: an axis cannot be the dynamic size"),
        ("out = x.split(x.shape[1], 1)", "sections cannot be.*number of results would vary"),
        ("out = xp.unstack(x, axis=1)", "unstack: .*number of results would vary"),
        ("out = xp.diff(x, n=x.shape[0])", "diff: n cannot be the dynamic size `batch`"),
        ("out = xp.searchsorted(x[0, :, 0].sort(), y)", "searchsorted: the length of x1"),
        ("out = F.local_response_norm(x, x.shape[0])", "local_response_norm: size cannot"),
        ("out = F.conv2d(image, self.kernel, None, x.shape[0], groups=2)", "conv: stride cannot"),
        ("out = x[..., :: 2 * x.shape[1] - 7]", "step `2 . length - 7` may have either sign"),
        ("out = F.cross_entropy(x, y.softmax(), label_smoothing=x.shape[0] % 2)", "of burngen's"),
        ("out = Tensor.arange(0, x.shape[1], 0.1)", "multiples of 1/1024"),
        ("out = x * {5: 1}.get(x.shape[1], 2)", SIZE),
        ("out = x * len([0] * x.shape[1])", SIZE),
        ("out = x if x.shape[1] > 100 else -x", BRANCH),
        ("out = x if x.shape[1] else -x", BRANCH + ".*never 0, assert that"),
        ("out = x if x.shape[1] != 77 else -x", BRANCH),
        ("out = -x if (x.shape[0] > 50, x.shape[1] > 50) == (True, True) else x", BRANCH),
        ("out = x[:, : min(x.shape[1], 100)]", BRANCH),
        ("out = x.categorical()", "Random numbers"),
        ("out = x[..., Tensor.permutation(6)]", "Random numbers"),
        ("out = x.at[[0]].add(1)", r"at\[...\].add can be exported only for integers"),
        ("out = x.at[:, ::2].set(1)", r"at\[...\].set can be exported only for integers"),
        ("out = xp.copysign(x, y)", "xp.copysign cannot be exported"),
        ("out = xp.signbit(x)", "xp.signbit cannot be exported"),
        ("out = xp.nextafter(x, 0)", "xp.nextafter cannot be exported"),
        ("out = i << 1", "xp.bitwise_left_shift cannot be exported"),
        ("out = xp.cumulative_prod(x, axis=1)", "xp.cumulative_prod .* along a dynamic axis"),
        ("out = xp.nonzero(x)[0]", "xp.nonzero cannot be exported"),
        ("out = xp.unique_counts(x).values", "xp.unique_. cannot be exported"),
        ("out = xp.repeat(x, abs(i[0, 0]), axis=-1)", "xp.repeat .* cannot be exported"),
        ("out = x.squeeze()", "would drop a dynamic axis"),
        ("out = x.reshape(2, -1, 6)[:, :5] + x", "'batch' is to be dynamic"),
        ("out = x + Tensor.random(x.shape)", "Random numbers.*as an input"),
        ("out = F.dropout(x)", "training=self.training"),
        ("out = x + np.random.rand()", "Two runs of the model differ"),
        ("out = x; self.state.update(x.mean((0, 1)))", "Updating a RunningState writes state"),
        ("out = x; self.table = self.table + 1", "Assigning to Program.table writes state"),
        ("out = x; self.table.inplace(1, lambda t, n: t + n)", "inplace writes state"),
        (
            "out = self.mha(x, cache=nn.AttentionCache(2, 2, 9, 3))",
            "AttentionCache.*as an argument",
        ),
        (
            "out = F.interpolate(x.mT, scale_factor=1.3)",
            "multiple of 1/1024.*Give F.interpolate a size",
        ),
        ("out = F.ctc_loss(x[:, :2], [[1], [2]], [1, 1], [1, 1])", "ctc_loss cannot be exported"),
        ("out = x.require_grad()", "Gradients cannot be exported"),
        ("out = bg.primitive(lambda a: a * 2)(x)", "primitive <lambda> works on raw arrays"),
        ("out = F.gelu(x.astype('float64'))", "no gelu for float64.*in float32"),
        ("out = abs(i).astype('uint64') + 1", r"no add for uint64.*astype\('int64'\)"),
    ],
)
def test_an_unfaithful_export_is_refused_at_the_line(line, words, tmp_path):
    program = Program((line, "return out"))
    model, before = program.model(tmp_path), sorted(tmp_path.iterdir())
    dynamic = program.dynamic
    with pytest.raises(bg.ExportError, match=words) as caught:
        export.to_onnx(model, tmp_path / "out" / "net.onnx", program.inputs(), dynamic=dynamic)
    file, number = re.match(r"(.*?):(\d+): ", str(caught.value)).groups()
    assert file == str(tmp_path / "program.py")
    assert (tmp_path / "program.py").read_text().splitlines()[int(number) - 1].strip() == line
    assert sorted(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    "lines",
    [
        ["assert x.shape[1] <= 16, f'{x.shape[1]} is too long'", "return x + 1"],
        ["if x.shape[1] > 16 or x.shape[0] > 8:", "    raise ValueError", "return x + 1"],
        ["if x.shape != y.shape:", "    raise ValueError", "return x + y"],
        ["return x + 1 if isinstance(x.shape[0], int) and x.shape[1] >= 0 else x"],
        ["assert x.shape[1] > 0", "return x + 1 if x.shape[1] else x"],
        ["return x / math.sqrt(x.shape[-1]) + len(x.T)"],
        ["return x * Tensor([4.0]).sqrt().item() + nn.Relu()(y)"],
        ["z = x + 1", "z.inplace(2, lambda t, n: t * n)", "return z, x, self.vector, z"],
        ["with bg.no_grad():", "    return bg.jit(lambda t: t * 2)(x)"],
        ["return (x / 1e4).astype('float16') * (i * 30000)"],  # The integers do not fit float16.
        ["return {'a': x, 'x': [y, None]}"],
    ],
)
def test_what_only_looks_doubtful_is_exported(lines, tmp_path):
    assert_program_matches(Program(tuple(lines)), tmp_path)


def refused(lines, words, folder):
    program = Program(lines)
    with pytest.raises(bg.ExportError, match=words):
        capture(program.model(folder), program.inputs(), dynamic=program.dynamic)


def test_a_refusal_that_the_model_catches_still_ends_the_export(tmp_path):
    lines = "try:", "    return x * int(x.shape[1])", "except Exception:", "    return x"
    refused(lines, SIZE, tmp_path)


def test_a_branch_that_fails_only_on_stand_ins_is_no_check(tmp_path):
    lines = "if x.shape[1] > 99:", "    return x * x.shape[1].bit_length()", "return x + 1"
    refused(lines, BRANCH, tmp_path)


def test_a_result_must_be_tensors(tmp_path):
    refused(("return x, x.shape[1]",), r"program\.py:\d+: forward must return only", tmp_path)


def test_a_list_that_forward_changes_is_state(tmp_path):
    lines = "self.chain.layers.append(F.relu)", "return x + 1"
    refused(lines, r"forward changes self\.chain\.layers\.5", tmp_path)


def running(function):
    @bg.module
    class Runs(bg.Module):
        def forward(self, x):
            return function(x)

    return Runs()


def test_a_tensor_that_goes_into_an_argument_must_come_out_as_a_result():
    def step(past, returns):
        past[0] = bg.concat([past[0], past[1]], 1)
        return (past[0].sum(), past) if returns else past[0].sum()

    inputs = {"x": [Tensor.ones((2, 3)), Tensor.ones((2, 1))]}
    with pytest.raises(bg.ExportError, match=r"puts a tensor into its argument x\.0.*Return it"):
        capture(running(lambda x: step(x, False)), inputs)
    graph = capture(running(lambda x: step(x, True)), inputs)
    assert graph.outputs["output.1.0"].shape[1] == 4


def test_a_global_on_jax_is_named(jax):
    mean = Tensor([0.5])
    with pytest.raises(bg.ExportError, match=r"refusals\.py:\d+: .*stays on JAX.*in a field"):
        capture(running(lambda x: x - mean), Tensor.ones((2, 3)))


def test_a_cache_that_plain_python_filled_is_a_constant_and_stays_usable(tmp_path):
    ramp = functools.cache(lambda size: Tensor.arange(size, dtype=float))
    model = running(lambda x: x + ramp(x.shape[1]))
    path = export.to_onnx(model, tmp_path / "net.onnx", Tensor.ones((2, 3)))
    assert_matches(path, model, {"x": Tensor.ones((4, 3))})


def test_an_array_in_a_dataclass_is_an_input_and_not_built_in():
    batch = dataclasses.make_dataclass("Batch", ["tokens", "padding"])
    given = batch(Tensor.ones((2, 3)), np.zeros((2, 3), np.float32))
    graph = capture(running(lambda x: x.tokens + x.padding), {"x": given})
    assert list(graph.inputs) == ["x.tokens", "x.padding"]


def test_a_tensor_that_outlives_the_export_says_so():
    kept = []
    capture(running(lambda x: kept.append(x) or x + 1), Tensor.ones((2, 3)))
    with pytest.raises(bg.ExportError, match="made during an export"):
        next(filter(is_open, kept)).numpy()
    with pytest.raises(bg.ExportError, match="left over from an earlier call"):
        capture(running(lambda x: kept.append(x) or x + kept[-2]), Tensor.ones((2, 3)), dynamic={})


def test_other_threads_compute_as_usual_and_no_function_is_patched():
    functions, seen = [*NAMED.values(), *ELEMENTWISE.values()], []
    codes = [function.__code__ for function in functions]

    def elsewhere():
        x = Tensor.arange(3, dtype=float).require_grad()
        seen.append(x.grad(F.relu(x - 1 + Tensor.random(3) * 0).sum().backward()).tolist())

    def forward(x):
        assert [function.__code__ for function in functions] == codes
        thread = threading.Thread(target=elsewhere)
        thread.start()
        thread.join()
        return x * x.sum().item()

    with pytest.raises(bg.ExportError, match=VALUES):
        capture(running(forward), Tensor.ones((2, 3)))
    assert len(seen) >= 2  # In plain Python, and beside the stand-ins.
    assert seen == [[0, 0, 1]] * len(seen)


X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("inputs", "options", "words"),
    [
        ({"y": X}, {}, r"\['y'\] do not fit forward, which takes \['x', 'hidden'\]"),
        (X, {}, "missing a required argument: 'hidden'"),
        ((X, X), {}, "a dict by the names of forward's parameters"),
        ({"x": X, "hidden": X[:1]}, {}, "labelled 'batch' need one size"),
        ({"x": X, "hidden": X}, {"dynamic": {"x": {0: "a + b"}}}, "labelled 'a' alone"),
        ({"x": X, "hidden": X}, {"dynamic": {"y": {0: "n"}}}, "'y' is none of the input tensors"),
        ({"x": X, "hidden": X}, {"dynamic": {"x": {2: "n"}}}, r"\(2, 3\) has no axis 2"),
        ({"x": X, "hidden": X}, {"dynamic": {"x": {0: "a b"}}}, "a label must be a name"),
        ({"x": X, "hidden": X}, {"dynamic": {"x": [0]}}, "dynamic must look like"),
        ({"x": X, "hidden": X}, {"method": "encode"}, "has no method 'encode'"),
        ({"x": X, "hidden": X}, {"method": ["forward"]}, "method must be one name"),
    ],
)
def test_bad_arguments_are_named(inputs, options, words, tmp_path):
    with pytest.raises(ArgumentError, match=words):
        export.to_onnx(nn.GateController(3, 3), tmp_path / "net.onnx", inputs, **options)
    assert not any(tmp_path.iterdir())


def test_an_example_that_the_model_rejects_raises_what_python_does(tmp_path):
    with pytest.raises(ShapeError, match="Linear: expected an input"):
        export.to_onnx(nn.Linear(4, 2), tmp_path / "net.onnx", X)
