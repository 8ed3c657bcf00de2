"""Nothing public is left without a lowering that is tested, or a refusal that is stated."""

import inspect

import pytest

from burngen import Tensor, nn, optim, tensor
from burngen.export.capture import capture
from burngen.export.graph import CORE, Call, walk
from burngen.export.onnx import core, fused
from burngen.nn import functional
from burngen.tensor.methods import Methods
from burngen.tensor.operation import TABLE
from burngen.tensor.public import NAMED
from tests.export.cases import CASES
from tests.export.programs import Program

# The first group needs values or gradients, which stand-ins refuse. The second passes them on.
NOT_OPERATIONS = {
    *("numpy", "item", "tolist", "require_grad", "backward", "grad", "grad_remove", "inplace"),
    *("astype", "to_device", "dequantize", "set_require_grad", "at"),
    *("leaf", "primitive", "quantize", "seed", "use_key", "wrap"),
}
REFUSED = {"random", "categorical", "permutation", "ctc_loss", "AttentionCache"}
REFUSED |= {"copysign", "signbit", "nextafter", "bitwise_left_shift", "bitwise_right_shift"}
NOT_CALLED = {"LstmState", "functional", "init"}


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    program = Program((f"return [{', '.join(f'({case})' for case in CASES)}]",))
    model = program.model(tmp_path_factory.mktemp("all"))
    return list(walk([capture(model, program.inputs(), dynamic={}).root]))


def test_every_public_operation_has_a_case_or_a_refusal(nodes):
    members = {name: getattr(Tensor, name) for name in vars(Methods) if name[0] != "_"}
    for package in (tensor, functional):
        members |= {name: getattr(package, name) for name in package.__all__}
    functions = [each for name, each in members.items() if name not in NOT_OPERATIONS]
    names = {each.__name__ for each in functions if not isinstance(each, type)} | NAMED.keys()
    assert names - {node.op for node in nodes} == REFUSED - {"AttentionCache"}


def test_every_layer_has_a_case_or_a_refusal(nodes):
    called = {type(node.module).__name__ for node in nodes if isinstance(node, Call)}
    layers = {name for name in nn.__all__ if not inspect.isfunction(getattr(nn, name))}
    assert layers - called - REFUSED - NOT_CALLED == set()


def test_the_cases_reach_the_whole_core_and_onnx_lowers_it(nodes):
    rows = [row for row in TABLE.values() if row.shape]
    names = CORE | {row.rule.name: inspect.signature(row.kernel).parameters for row in rows}
    leaves = [node for node in nodes if node.body is None]
    assert {node.op for node in leaves} == names.keys() == core.LOWERINGS.keys()
    assert [node.op for node in leaves if set(node.args) != set(names[node.op])] == []
    assert not names.keys() & NAMED.keys()


def test_each_fusion_knows_all_the_arguments_of_its_operation():
    for name, fusion in fused.FUSIONS.items():
        expected = list(inspect.signature(NAMED[name]).parameters)
        assert list(inspect.signature(fusion).parameters)[1:] == expected, name


def test_every_row_has_a_node_or_a_composed_form_unless_its_callers_refuse():
    assert optim.Adam  # Its rows join the table when it is imported.
    without = {
        row.kernel.__name__
        for row in TABLE.values()
        if not (row.shape or row.node_form or row.composed_form)
    }
    assert without == {
        *("copysign", "signbit", "nextafter", "bitwise_left_shift", "bitwise_right_shift"),
        *("_paths", "_dropout", "_moving_average", "append", "_scattered"),
        *("_quantized_product", "_linear_of_half"),  # Only for speed, and never on stand-ins.
        *("scattered", "_weight_gradient", "_gradient"),  # Only `backward` calls these.
        *("_average", "_scaled_step"),  # The optimizers' own.
    }
