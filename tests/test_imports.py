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
    {"port"},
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
FINDERS = ("import_module", "__import__", "sys.modules", "sys.modules.get")
# `Tensor`'s methods are operations, which take tensors. They are attached to the class when they
# are defined, and this one import, which never runs, shows them to type checkers.
METHODS_FOR_CHECKERS = "if TYPE_CHECKING:\n    from burngen.tensor.methods import Methods\n"


def imported_names(text):
    """Each dotted name that a file imports or looks up among the modules, in whatever place.

    That includes functions and blocks for type checkers. Of an f-string, its fixed start counts.
    """
    for node in ast.walk(ast.parse(text)):
        match node:
            case ast.Import(names):
                yield from (one.name for one in names)
            case ast.ImportFrom(module, names, level):
                assert not level, f"a relative import of {module}"
                yield from (f"{module}.{one.name}" for one in names)
            case ast.Call(finder, [name, *_]) | ast.Subscript(finder, name, ast.Load()):
                if ast.unparse(finder).endswith(FINDERS):
                    start = name.values[0] if isinstance(name, ast.JoinedStr) else name
                    if isinstance(start, ast.Constant):
                        yield start.value


def links(sources):
    """For each module, given its text, the others of `sources` that it needs."""

    def home(name):
        return name if name in sources or not name else home(name.rpartition(".")[0])

    return {name: set(map(home, imported_names(text))) - {""} for name, text in sources.items()}


def circles(graph):
    """Groups of modules that need one another, each as one way round it."""
    graph = {name: needed - {name} for name, needed in graph.items()}
    while True:
        try:
            return graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
            graph[circle[0]].remove(circle[1])
            yield " -> ".join(circle)


def part(name):
    folder = [*name.split("."), "__init__"][1]
    return PART_OF.get(folder, folder)


@pytest.fixture(scope="module")
def sources():
    return {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): (
            path.read_text(encoding="utf-8")
        )
        for path in sorted((ROOT / "burngen").rglob("*.py"))
    }


@pytest.fixture(scope="module")
def graph(sources):
    return links(sources)


@pytest.fixture(scope="module")
def packages(sources):
    """For each module, the top-level packages that it imports."""
    return {
        name: {one.partition(".")[0] for one in imported_names(text)}
        for name, text in sources.items()
    }


def test_imports_point_down(graph):
    assert set(map(part, graph)) == DEPTH.keys()
    upward = [
        f"{name} -> {other}"
        for name, needed in graph.items()
        for other in needed
        if part(other) != part(name) and DEPTH[part(other)] <= DEPTH[part(name)]
    ]
    assert upward == []


def test_no_files_import_one_another_in_a_circle(sources, graph):
    tensor = "burngen.tensor.tensor"
    assert sources[tensor].count("tensor.methods") == 1 and METHODS_FOR_CHECKERS in sources[tensor]
    assert list(circles(graph | {tensor: graph[tensor] - {"burngen.tensor.methods"}})) == []


@pytest.mark.parametrize(
    ("way_back", "found"),
    [
        ("import p.a", True),
        ("def f():\n    from p import a", True),
        ("if TYPE_CHECKING:\n    from p.a import A", True),
        ("def f():\n    importlib.import_module('p.a')", True),
        ("import_module(f'p.a.{name}')", True),
        ("__import__('p.a')", True),
        ("sys.modules['p.a'].A", True),
        ("sys.modules.get('p.a')", True),
        ("print('p.a')", False),
    ],
)
def test_a_circle_is_seen_wherever_its_import_stands(way_back, found):
    graph = links({"p": "", "p.a": "from p.b import B", "p.b": way_back})
    assert any(circles(graph)) == found


def test_layers_and_optimizers_import_no_jax(packages):
    with_jax = [name for name, used in packages.items() if "jax" in used]
    assert with_jax and [name for name in with_jax if part(name) in ("nn", "optim")] == []


def test_every_import_is_a_declared_dependency(packages):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    wanted = [*project["dependencies"], *extras["jax"], *extras["onnx"]]
    known = {line.partition(">=")[0] for line in wanted} | {"burngen"}
    known |= {"annotationlib", "typing_extensions"}  # For Python 3.14, and for type checkers.
    known |= {"einops", "torch"}  # Only for a tensor or a model of theirs, which the user brings.
    assert set().union(*packages.values()) - known - sys.stdlib_module_names == set()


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
