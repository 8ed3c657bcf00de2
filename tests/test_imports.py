"""Imports point one way, and nothing heavy is imported before it is used."""

import ast
import graphlib
import sys
import tomllib
import zipfile

import pytest

from tests.codegen.project import ROOT, python

# Each may import from those below it, and not from those beside it.
LAYERS = [
    {"__init__", "__main__"},
    {"cli", "_moved"},
    {"export", "scaffold", "static"},
    {"transforms"},
    {"inspection"},
    {"nn", "optim"},
    {"derive"},
    {"runtime"},
    {"base"},
    {"saving"},
    {"configs"},
    {"record"},
    {"core"},
    {"tensor"},
    {"backend"},
    {"atomic", "containers", "errors", "_version"},
]
# `xp` is another spelling of the tensor's operations, and a tensor hands it out as its namespace.
PART_OF = {"xp": "tensor"}
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
HEAVY = {"cbor2", "jax", "jinja2", "libcst", "ml_dtypes", "msgpack", "rich", "safetensors"}


@pytest.fixture(scope="module")
def imports():
    """The place, the part of burngen it is in, and the dotted name, for every import."""
    found = []
    for path in sorted((ROOT / "burngen").rglob("*.py")):
        part = path.relative_to(ROOT / "burngen").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                place = f"{path.relative_to(ROOT)}:{node.lineno}"
                assert not getattr(node, "level", 0), f"{place}: a relative import"
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                found += [(place, part, (prefix + one.name).split(".")) for one in node.names]
    return found


def test_imports_point_down(imports):
    inner = [(place, part, name[1:]) for place, part, name in imports if name[0] == "burngen"]
    # A name that is no part of the package comes from its top level.
    upward = [
        place
        for place, part, name in inner
        for source, target in [[PART_OF.get(each, each) for each in (part, "".join(name[:1]))]]
        if target != source and DEPTH.get(target, 0) <= DEPTH[source]
    ]
    assert inner
    assert upward == []


def imported_files(tree, modules):
    """The files that a file imports when it runs, from inside functions too."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            node = ast.Module(node.orelse)
        elif isinstance(node, ast.Import):
            yield from (one.name for one in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{one.name}" for one in node.names)
            yield from (name if name in modules else node.module for name in names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            yield getattr(node.args[0], "value", None)
        yield from imported_files(node, modules)


def a_circle(sources):
    """Some files that import one another in a circle, given each module's text, or None."""
    graph = {
        name: set(imported_files(ast.parse(text), sources)) & sources.keys()
        for name, text in sources.items()
    }
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return None


def test_no_files_import_one_another_in_a_circle():
    sources = {}
    for path in (ROOT / "burngen").rglob("*.py"):
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        sources[name] = path.read_bytes()
    assert a_circle(sources) is None


@pytest.mark.parametrize(
    ("way_back", "found"),
    [
        ("import p.a", True),
        ("def f():\n    from p import a", True),
        ("def f():\n    importlib.import_module('p.a')", True),
        ("if TYPE_CHECKING:\n    from p.a import A", False),
    ],
)
def test_a_circle_is_seen_wherever_its_import_runs(way_back, found):
    assert bool(a_circle({"p": "", "p.a": "from p.b import B", "p.b": way_back})) == found


def test_layers_and_optimizers_import_no_jax(imports):
    assert [at for at, part, name in imports if part in ("nn", "optim") and name[0] == "jax"] == []


def test_every_import_is_a_declared_dependency(imports):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    wanted = [*project["dependencies"], *extras["jax"], *extras["onnx"]]
    known = {line.partition(">=")[0] for line in wanted} | {"burngen"}
    known |= {"annotationlib", "typing_extensions"}  # For Python 3.14, and for type checkers.
    assert {name[0] for _, _, name in imports} - known - sys.stdlib_module_names == set()


@pytest.mark.parametrize(
    ("code", "needed"),
    [
        ("", set()),
        ("bg.Tensor([1.0]).exp()", set()),
        (
            "layer = nn.Linear(2, 3); loss = bg.jit(layer)(bg.Tensor.ones((1, 2))).sum()\n"
            "optim.Adam(0.1).step(layer, optim.GradientsParams.from_grads(loss.backward(), layer))",
            set(),
        ),
        ("m = nn.Linear(2, 3); m = m.load_file(m.save_file('m.safetensors'))", set()),
        ("m = nn.Linear(2, 3); m = m.load_file(m.save_file('m.mpk'))", {"msgpack"}),
        ("@bg.module\nclass Net:\n    weight: bg.Param", {"jinja2"}),
    ],
    ids=["import", "tensor", "train", "safetensors", "mpk", "define"],
)
def test_only_what_is_used_is_imported(code, needed, tmp_path, monkeypatch):
    monkeypatch.delenv("BURNGEN_BACKEND", raising=False)
    start = "import sys, burngen as bg; from burngen import nn, optim, record"
    result = python("-c", f"{start}\n{code}\nprint(*sys.modules)", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert HEAVY.intersection(result.stdout.split()) == needed


@pytest.mark.parametrize("listing", ["vars(nn)", "nn.__dict__", "dir(nn)"])
def test_layers_are_imported_on_demand_and_listed_all_the_same(listing, tmp_path):
    code = f"""
import sys
from burngen import nn
assert nn.Linear is nn.linear.Linear and "burngen.nn.conv" not in sys.modules
public = {{name for name in {listing} if name[0].isupper()}}
assert public == {{name for name in nn.__all__ if name[0].isupper()}} and "Conv2d" in public
"""
    result = python("-c", code, cwd=tmp_path)
    assert result.returncode == 0, result.stderr


USE = """
import burngen as bg
from burngen import nn

@bg.module
class Net(bg.Module):
    layer: nn.Linear

net = Net(nn.Linear(1024, 512))
print(bg.__file__, net.load_file(net.save_file("net.safetensors")).num_params())
"""


def test_a_zipapp_on_a_python_without_ctypes_defines_and_saves_a_module(tmp_path):
    """The archive is laid out as the wheel is. The file is large enough to ask for ctypes."""
    places = {"burngen": "", "templates": "_templates", "generated/nn": "_generated/nn"}
    with zipfile.ZipFile(tmp_path / "app.pyz", "w") as archive:
        archive.writestr("__main__.py", f"import sys; sys.modules['_ctypes'] = None{USE}")
        for source, target in places.items():
            for path in (ROOT / source).rglob("*"):
                if path.is_file() and path.suffix != ".pyc":
                    archive.write(path, f"burngen/{target}/{path.relative_to(ROOT / source)}")
    result = python("app.pyz", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "app.pyz" in result.stdout and result.stdout.endswith(f" {1025 * 512}\n")
