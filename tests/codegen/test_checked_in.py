"""The code in `generated/` and the layers' typed records, which `make generate` writes."""

import ast
import inspect
import pickle
import textwrap

import pytest

import burngen as bg
from burngen import nn
from burngen.core.schema import schema_of
from tests.codegen.checked_in import ROOT, STUB, expected, present

LAYERS = [x for x in map(vars(nn).get, nn.__all__) if "__burngen__" in getattr(x, "__dict__", ())]


def test_the_files_are_current():
    assert {name: path.read_text("utf-8") for name, path in present().items()} == expected()


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer.__name__)
def test_a_layer_runs_its_checked_in_code(layer):
    file = ROOT / "generated" / "nn" / f"{layer.__module__.rpartition('.')[2]}.py"
    assert inspect.unwrap(layer.map).__code__.co_filename == str(file)
    assert f"class {layer.__name__}:\n" + textwrap.indent(bg.source(layer), "    ") in (
        file.read_text("utf-8")
    )
    assert pickle.loads(pickle.dumps(layer.Record)) is layer.Record


def test_each_layer_with_tensors_has_a_typed_record():
    """Such a layer names `typed.NAME` as its last base."""
    stub = (ROOT / STUB).read_text("utf-8")
    with_tensors = [layer.__name__ for layer in LAYERS if schema_of(layer).holders]
    assert len(with_tensors) > 20
    assert [name for name in with_tensors if f"\nclass {name}(" not in stub] == []


@pytest.mark.parametrize("hints", [{"weight": bg.Param, "scale": bg.Param}, {"weight": bg.Param}])
def test_a_layer_whose_fields_have_changed_is_generated_afresh(hints):
    """Otherwise burngen could not start, to write the files again."""
    body = {"__module__": "burngen.nn.linear", "__annotations__": hints}
    layer = bg.module(type("Linear", (bg.Module,), body))(*(bg.Param(1.0) for _ in hints))
    assert list(vars(layer.map(abs).into_record())) == list(hints)


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer.__name__)
def test_the_text_is_a_record_and_five_plain_methods(layer):
    record, *methods = ast.parse(bg.source(layer)).body
    names = ["visit", "map", "collect_devices", "into_record", "load_record"]
    assert (record.name, [method.name for method in methods]) == ("Record", names)
    assert all(len(method.decorator_list) <= 1 for method in methods)
    nodes = [node for method in methods for node in ast.walk(method)]
    assert not any(isinstance(x, ast.With | ast.Try | ast.Assign | ast.AnnAssign) for x in nodes)
