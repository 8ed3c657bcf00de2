"""Nothing public is left without a lowering that is tested, or a refusal that is stated."""

import importlib
import inspect
import pkgutil

import pytest

import burngen.tensor
from burngen import ExportError, Tensor, nn
from burngen.export import registry
from burngen.export.capture import capture
from burngen.export.graph import CORE, Call, walk
from burngen.export.onnx import core, fused
from burngen.tensor.methods import Methods
from tests.export.cases import CASES
from tests.export.programs import Program

# The first group needs values or gradients, which stand-ins refuse. The second passes them on.
NOT_OPERATIONS = {
    *("numpy", "item", "tolist", "require_grad", "backward", "grad", "grad_remove", "inplace"),
    *("astype", "to_device", "dequantize", "set_require_grad", "at"),
}
REFUSED = {"random", "categorical", "permutation", "ctc_loss", "AttentionCache"}
NOT_CALLED = {"LstmState", "functional", "init"}


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    program = Program((f"return [{', '.join(f'({case})' for case in CASES)}]",))
    model = program.model(tmp_path_factory.mktemp("all"))
    return list(walk([capture(model, program.inputs(), dynamic={}).root]))


def test_every_public_operation_has_a_case_or_a_refusal(nodes):
    assert registry.operations().keys() - {node.op for node in nodes} - REFUSED == set()
    known = set(registry.operations().values())
    members = {name: getattr(Tensor, name) for name in vars(Methods) if name[0] != "_"}
    assert {name for name, member in members.items() if member not in known} == NOT_OPERATIONS


def test_every_layer_has_a_case_or_a_refusal(nodes):
    called = {type(node.module).__name__ for node in nodes if isinstance(node, Call)}
    layers = {name for name in nn.__all__ if not inspect.isfunction(getattr(nn, name))}
    assert layers - called - REFUSED - NOT_CALLED == set()


def test_the_cases_reach_the_whole_core_and_onnx_lowers_it(nodes):
    leaves = [node for node in nodes if node.body is None]
    assert {node.op for node in leaves} == CORE.keys() == core.LOWERINGS.keys()
    assert [node.op for node in leaves if set(node.args) != set(CORE[node.op])] == []


def test_each_fusion_knows_all_the_arguments_of_its_operation():
    for name, fusion in fused.FUSIONS.items():
        expected = list(inspect.signature(registry.operations()[name]).parameters)
        assert list(inspect.signature(fusion).parameters)[1:] == expected, name


# A rule for the function that calls each of these takes its place.
BEHIND_A_RULE = {
    "_scatter",
    "_scatter_floats",
    "_index",
    "_pad",
    "_slice_assign",
    "_top_indices",
    "_avg_pool",
    "_quantized_product",
    "_linear_of_half",
}
# Only what is refused calls these: training, and the attention cache.
BEHIND_A_REFUSAL = {"_paths", "_dropout", "_batch_norm", "_moving_average", "append"}


def test_an_argument_that_a_rule_does_not_know_is_refused(monkeypatch):
    def shifted(x, by=0):
        return x + by

    def layer(**options):
        return nn.Sequential(lambda x: shifted(x, **options))

    monkeypatch.setattr(registry, "RULES", dict(registry.RULES))
    registry.lowers(shifted)(lambda x: x + 0)
    capture(layer(), Tensor([1.0]))
    with pytest.raises(ExportError, match="shifted cannot be exported with `by`"):
        capture(layer(by=1), Tensor([1.0]))


def test_every_primitive_has_a_rule():
    found = pkgutil.walk_packages(burngen.tensor.__path__, "burngen.tensor.")
    primitives = {
        member: name
        for each in found
        for name, member in vars(importlib.import_module(each.name)).items()
        if inspect.isfunction(member) and hasattr(member, "vjp")
    }
    without = {name for member, name in primitives.items() if member not in registry.RULES}
    assert without == BEHIND_A_RULE | BEHIND_A_REFUSAL
