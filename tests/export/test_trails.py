"""The library passes on the numbers whose formulas a capture follows, and computes the same."""

import pytest

from burngen.backend.formulas import formula_of
from burngen.containers import leaves
from burngen.export.capture import capture
from burngen.export.graph import parts_of, walk
from tests.export.cases import CASES
from tests.export.programs import Program


def traced(line, folder):
    program = Program((f"return {line}",))
    graph = capture(program.model(folder), program.inputs(), dynamic={}, traces=True)
    return list(walk([graph.root]))


def has_formula(node):
    return any(map(formula_of, leaves(node.args, parts_of)))


@pytest.mark.parametrize("cases", [CASES[at::8] for at in range(8)], ids=range(8))
def test_no_line_makes_the_capture_give_up_its_formulas(cases, tmp_path):
    lines = ", ".join(f"({case})" for case in cases)
    assert any(map(has_formula, traced(f"[{lines}, x * x.shape[2]]", tmp_path)))


@pytest.mark.parametrize(
    ("line", "op", "argument"),
    [
        ("x / x.shape[2] ** 0.5", "divide", "b"),
        ("x ** (x.shape[2] // 3)", "power", "b"),
        ("x.mask_fill(m, x.shape[2] * -0.1)", "where", "a"),
        ("x.clip(max=x.shape[2] / 7)", "where", "a"),
        ("i.clip(-x.shape[2])", "maximum", "b"),
        ("F.leaky_relu(x, 1 / x.shape[2])", "multiply", "b"),
        ("F.layer_norm(x, epsilon=1 / x.shape[2])", "add", "b"),
        ("x.reshape(-1, x.shape[2] // 2)", "reshape", "shape"),
        ("x[..., : x.shape[2] // 2]", "slice", "stop"),
        ("x[..., -(x.shape[2] // 3) :]", "slice", "start"),
        ("x[:, x.shape[2] // 2]", "slice", "start"),
        ("x.split(2, -1)", "slice", "stop"),
        ("x.narrow(2, x.shape[0], 3)", "slice", "start"),
        ("x.topk(x.shape[0])", "slice", "stop"),
        ("xp.roll(x, x.shape[0], axis=2)", "slice", "start"),
        ("x.pad((x.shape[0], 0))", "pad", "widths"),
        ("x.pad(1, x.shape[0] * 0.1)", "pad", "value"),
        ("Tensor.full(2, x.shape[2] * 0.1)", "full", "value"),
        ("Tensor.arange(x.shape[2] // 2)", "arange", "stop"),
        ("F.one_hot(i + 3, x.shape[2] + 3)", "arange", "stop"),
        ("F.max_pool1d(x, x.shape[0])", "max_pool", "kernel_size"),
    ],
)
def test_a_core_operation_gets_the_number_with_its_formula(line, op, argument, tmp_path):
    node = next(node for node in traced(line, tmp_path) if node.op == op)
    assert any(map(formula_of, leaves(node.args[argument], parts_of)))
