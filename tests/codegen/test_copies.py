"""Generated code at work: the reviewed snapshots, and debugging."""

import inspect
import io
import pdb
import traceback
from pathlib import Path

import pytest

import burngen as bg
from burngen import nn
from burngen.errors import DefinitionError
from tests.codegen.project import NET, ROOT, burngen, generate_source, imported, python
from tests.support import assert_close

SNAPSHOTS = Path(__file__).parent / "snapshots"
REVIEWED = SNAPSHOTS / "reviewed"


def test_snapshots():
    """After a change to the templates: `burngen gen` with these arguments, and read the diff."""
    result = burngen("gen", *sorted(SNAPSHOTS.glob("*.py")), "-o", REVIEWED, "--check")
    assert result == (0, f"{REVIEWED}: 2 up to date\n", "")


@pytest.mark.parametrize("folder", [SNAPSHOTS, REVIEWED], ids=["decorated", "generated"])
def test_snapshots_run(folder, backend):
    def block(value):
        one = bg.Tensor([value])
        layers = [nn.Linear(1, 1) for _ in range(3)]
        state = bg.RunningState(one)
        return kinds.Block(
            bg.Param(one), state, layers[0], [layers[1]], {"a": layers[2:]}, abs, one
        )

    with imported(folder, "kinds") as kinds, imported(folder, "family") as family:
        first, second = block(1.0), block(2.0)
        assert first.num_params() == 8
        assert first.devices() == [bg.Device(backend)]
        assert_close(first.map(lambda t: t * 3).scale.val(), [3.0])
        loaded = second.load_record(first.into_record())
        assert_close(loaded.mask, [1.0])
        assert_close(loaded(bg.Tensor([[2.0]])), first(bg.Tensor([[2.0]])))
        model = family.Translator([nn.Linear(1, 1)], family.Settings(), [nn.Linear(1, 1)] * 2)
        assert model.num_params() == 4
        assert model.load_record(model.into_record()).into_record() == model.into_record()
        assert family.Empty().map(abs).num_params() == 0


def test_a_copy_needs_neither_jinja_nor_libcst(project):
    model = """
        from burngen import Module, module, nn
        from .net import Net

        @module
        class Model(Net):
            head: nn.Linear
    """
    project.write({"src/app/__init__.py": "", "src/app/net.py": NET, "src/app/model.py": model})
    project.gen("src/app")
    script = """if True:
        import sys
        sys.modules["jinja2"] = sys.modules["libcst"] = None
        import burngen as bg
        from app.model import Model
        for name in bg.nn.__all__:
            getattr(bg.nn, name)
        model = Model(bg.Param([1.0]), bg.nn.Linear(2, 3)).map(lambda t: t + 1)
        model = model.load_record(model.into_record())
        print(model.num_params(), model.weight.item(), "self.head.visit" in bg.source(model))
    """
    result = python("-c", script, cwd="generated")
    assert (result.stdout, result.stderr) == ("10 2.0 True\n", "")


@pytest.mark.parametrize(
    ("fields", "name"),
    [("weight: Param\n    bias: Param", "bias"), ("weight: int", "weight"), ("pass", "weight")],
    ids=["added", "retyped", "removed"],
)
def test_a_copy_whose_fields_were_edited_raises(project, fields, name):
    project.write({"model.py": NET})
    text = generate_source(project.root / "model.py")
    project.write({"edited.py": text.replace("weight: Param", fields)})
    with pytest.raises(DefinitionError, match=rf"Net\.{name} has changed.*`burngen gen` again"):  # noqa: SIM117
        with imported(project.root, "edited"):
            pass


def test_output_passes_ruff():
    pytest.importorskip("ruff")
    for command in (["check"], ["format", "--diff"]):
        result = python("-m", "ruff", *command, "--no-cache", "generated", REVIEWED, cwd=ROOT)
        assert result.returncode == 0, result.stdout


@bg.module
class Debugged(bg.Module):
    first: bg.Param
    second: bg.Param


def test_a_traceback_shows_the_generated_line():
    with pytest.raises(ZeroDivisionError) as caught:
        Debugged(bg.Param([1]), bg.Param([1.0])).map(lambda tensor: 1 / 0)
    text = "".join(traceback.format_exception(caught.value))
    assert f'File "<burngen {__name__}.Debugged>"' in text
    assert '"second": self.second.map(mapper)' in text


def test_classes_of_one_name_each_show_their_own_lines():
    def made(field):
        return bg.module(type("Namesake", (), {"__annotations__": {field: bg.Param}}))

    fields = ["left", "right", "left"]
    classes = [made(field) for field in fields]
    for field, cls in zip(fields, classes, strict=True):
        assert f"self.{field}.map(mapper)" in inspect.getsource(cls.map)
    files = [inspect.getfile(inspect.unwrap(cls.map)).rpartition(".")[2] for cls in classes]
    assert files == ["Namesake>", "Namesake-2>", "Namesake>"]


def test_getsource_shows_a_generated_method():
    shown = burngen("show", f"{__file__}:Debugged", "--method", "visit").out
    assert inspect.getsource(Debugged.visit) == shown
    assert "self.second.visit(visitor)" in shown


def test_pdb_steps_through_generated_lines():
    screen = io.StringIO()
    commands = io.StringIO("next\nnext\nstep\nnext\nnext\ncontinue\n")
    debugger = pdb.Pdb(stdin=commands, stdout=screen, nosigint=True, readrc=False)
    debugger.runcall(Debugged(bg.Param([1.0]), bg.Param([2.0])).into_record)
    assert "-> first=self.first.into_record()," in screen.getvalue()
